//! Which folder each claim had last, and where a claim's data is.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::disk::{Format, ReadError};
use crate::node::paths::DataDir;

const LEDGER: Format = Format {
    name: "claims",
    version: 1,
};

/// The folder of each claim. Without it, the folders' names say whose they are. Its field names are stored.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// What each claim has, by `NAMESPACE/NAME`.
    claims: BTreeMap<String, Holding>,
    retired: BTreeSet<String>,
}

/// What one claim has.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    pub folder: String,
    /// The bytes that it asks for.
    pub size: u64,
}

/// The folders as they are now.
#[derive(Default)]
pub struct Folders {
    pub on_disk: BTreeSet<String>,
    /// The folders that a PersistentVolume names, whether they exist or not.
    pub in_cluster: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub enum Data {
    /// It is in the folder that the claim's volume names.
    InPlace,
    /// It is in this folder, from when the claim had another uid.
    Elsewhere(String),
    /// An earlier volume still has it. Kubernetes is about to release that, if its claim was deleted.
    Taken,
    /// It could be in any of these.
    Ambiguous(Vec<String>),
    /// The claim had data in this folder.
    Gone(String),
    /// The claim never had any, or it was deleted on purpose.
    None,
}

impl Ledger {
    /// Blocks.
    pub fn read(data_dir: &DataDir) -> Result<Self, ReadError> {
        let stored = LEDGER.read_json(&file(data_dir));
        Ok(stored.or_else(ReadError::or_rebuild)?.unwrap_or_default())
    }

    /// Blocks.
    pub(super) fn write(&self, data_dir: &DataDir) -> io::Result<()> {
        LEDGER.write_json(&file(data_dir), self)
    }

    pub fn claims(&self) -> &BTreeMap<String, Holding> {
        &self.claims
    }

    pub(super) fn claim_of(&self, folder: &str) -> Option<&str> {
        let mut claims = self.claims.iter();
        claims.find_map(|(claim, it)| (it.folder == folder).then_some(claim.as_str()))
    }

    /// Gives the claims of a backup's ledger their folders, but for the `occupied` ones, whose data stays where it is.
    pub(super) fn take_in(
        &mut self,
        restored: &Self,
        occupied: &BTreeMap<String, String>,
        on_disk: &BTreeSet<String>,
    ) {
        for (claim, holding) in &restored.claims {
            let mut holding = holding.clone();
            let present = self.claims.get(claim).map(|it| it.folder.clone());
            match (occupied.get(&holding.folder), present) {
                (Some(here), _) => holding.folder = here.clone(),
                // The backup lacks it.
                (None, Some(_)) if !on_disk.contains(&holding.folder) => continue,
                (None, replaced) => self.retired.extend(replaced),
            }
            self.retired.remove(&holding.folder);
            self.claims.insert(claim.clone(), holding);
        }
        let retired = restored.retired.iter();
        let retired: Vec<_> = retired.filter(|it| self.claim_of(it).is_none()).collect();
        self.retired.extend(retired.into_iter().cloned());
    }

    /// Where the data of `claim` is, given that its volume names the folder `own`, or will.
    pub(super) fn find(&self, claim: &str, own: &str, folders: &Folders) -> Data {
        if folders.on_disk.contains(own) {
            return Data::InPlace;
        }
        let last = self.claims.get(claim).map(|holding| &holding.folder);
        match last.filter(|last| *last != own) {
            Some(last) if folders.in_cluster.contains(last) => return Data::Taken,
            Some(last) if folders.on_disk.contains(last) => return Data::Elsewhere(last.clone()),
            _ => {}
        }
        let mut strays: Vec<_> = self.strays(claim, folders).cloned().collect();
        let was_bound = folders.in_cluster.contains(own) && !self.retired.contains(own);
        match (strays.len(), last) {
            (1, _) => Data::Elsewhere(strays.remove(0)),
            (2.., _) => Data::Ambiguous(strays),
            (0, Some(last)) => Data::Gone(last.clone()),
            (0, None) if was_bound => Data::Gone(own.into()),
            (0, None) => Data::None,
        }
    }

    /// From now on this folder, and no other, has the claim's data.
    pub(super) fn record(&mut self, claim: &str, holding: Holding, folders: &Folders) {
        let others: Vec<_> = self.strays(claim, folders).cloned().collect();
        self.retired.extend(others);
        self.retired.remove(&holding.folder);
        self.claims.insert(claim.into(), holding);
    }

    /// The folder's claim was deleted on purpose.
    pub(super) fn retire(&mut self, folder: &str) {
        self.claims.retain(|_, holding| holding.folder != folder);
        self.retired.insert(folder.into());
    }

    pub(super) fn forget_unknown(&mut self, folders: &Folders) {
        self.retired
            .retain(|name| folders.on_disk.contains(name) || folders.in_cluster.contains(name));
    }

    /// The folders that bear the claim's name, and that nothing has.
    fn strays<'a>(&'a self, claim: &str, folders: &'a Folders) -> impl Iterator<Item = &'a String> {
        let ending = format!("_{}", claim.replace('/', "_"));
        let unnamed = folders.on_disk.difference(&folders.in_cluster);
        unnamed.filter(move |name| {
            let is_held = || self.claims.values().any(|it| it.folder == **name);
            name.ends_with(&ending) && !self.retired.contains(*name) && !is_held()
        })
    }
}

fn file(data_dir: &DataDir) -> PathBuf {
    data_dir.root().join(LEDGER.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each digit stands for a folder of the claim `shop/db`, whose volume names folder 1.
    fn find(last: &str, retired: &str, on_disk: &str, in_cluster: &str) -> Data {
        let names = |digits: &str| digits.chars().map(name).collect::<BTreeSet<_>>();
        let holding = |folder| ("shop/db".into(), Holding { folder, size: 1 });
        let ledger = Ledger {
            claims: names(last).into_iter().map(holding).collect(),
            retired: names(retired),
        };
        let mut folders = Folders {
            on_disk: names(on_disk),
            in_cluster: names(in_cluster),
        };
        let of_others = ["pvc-8_workshop_db", "pvc-9_shop_db2"];
        folders.on_disk.extend(of_others.map(String::from));
        ledger.find("shop/db", &name('1'), &folders)
    }

    fn name(digit: char) -> String {
        format!("pvc-{digit}_shop_db")
    }

    #[test]
    fn a_claim_gets_its_own_data_or_none_only_if_it_had_none() {
        let (elsewhere, gone) = (|n| Data::Elsewhere(name(n)), |n| Data::Gone(name(n)));
        let both = Data::Ambiguous(vec![name('2'), name('3')]);
        for (case, [last, retired, on_disk, in_cluster], expected) in [
            ("new", ["", "", "", ""], Data::None),
            ("bound", ["1", "", "1", "1"], Data::InPlace),
            ("etcd lost", ["2", "", "23", ""], elsewhere('2')),
            ("etcd older", ["2", "", "2", "1"], elsewhere('2')),
            ("etcd and ledger lost", ["", "", "2", ""], elsewhere('2')),
            ("the same, with two", ["", "", "23", ""], both),
            ("folder lost", ["1", "", "", "1"], gone('1')),
            ("disk not mounted", ["", "", "", "1"], gone('1')),
            ("etcd and folder lost", ["2", "3", "3", ""], gone('2')),
            ("copied back by hand", ["1", "", "2", "1"], elsewhere('2')),
            ("just deleted", ["2", "", "2", "2"], Data::Taken),
            ("deleted and retained", ["", "2", "2", ""], Data::None),
            ("retained, no ledger", ["", "", "2", "2"], Data::None),
            ("reset", ["", "1", "", "1"], Data::None),
        ] {
            assert_eq!(find(last, retired, on_disk, in_cluster), expected, "{case}");
        }
    }
}
