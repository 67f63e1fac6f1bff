//! Root's side: it copies what the daemon has ordered onto a shelf of its own, once it has checked the signature.

use std::collections::BTreeMap;
use std::io::Read;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};

use super::CHECK_DELAY;
use super::launcher::{self, FileMark, Launch, Release, launched};
use super::order::{Answer, Order, Ordered};
use crate::config::Config;
use crate::disk::{Allowance, Format, ReadError};
use crate::file_events::PathWatcher;
use crate::node::{Trust, open_in_state_dir};
use crate::panics::blocking;
use crate::programs::{Shelf, Tool};
use crate::sources::bundle::{self, ProgramOffer};

const TAKEN: Format = Format {
    name: "taken-order",
    version: 1,
};
const LARGEST_PROOF: u64 = 4 << 20;
/// A refusal may pass, as when there is room again.
const RETRY: Duration = Duration::from_secs(300);

/// The order that root follows.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Taken {
    order: Order,
    launch: Launch,
    /// The highest serial from which a program was taken, by source and key. A stolen key's thus blocks no other.
    serials: BTreeMap<String, u64>,
}

/// The node's programs, as they were when its process started.
pub struct NodeShelf {
    config: Config,
    trust: Trust,
    shelf: Shelf,
    at_start: Taken,
    /// The order whose trueup the launcher has given up on.
    failed: Option<Answer>,
}

impl NodeShelf {
    /// Puts the ordered programs in force. Call it before any is looked for. Blocks.
    pub fn open(config: &Config, trust: Trust) -> Self {
        launcher::confirm_start(&launcher::folder_of_root());
        let mut opened = Self {
            config: config.clone(),
            trust,
            shelf: Shelf::in_home(&config.node.data_dir),
            at_start: Taken::default(),
            failed: None,
        };
        if let Err(error) = opened.put_in_force() {
            tracing::warn!("the node's programs from bundles cannot be used: {error:#}");
        }
        opened
    }

    /// Whether the last process ran with another order, and so has stopped only for this one. Blocks.
    pub fn has_changed(&self) -> bool {
        Answer::read(&self.config).is_some_and(|it| it.order != self.at_start.order.id())
    }

    fn put_in_force(&mut self) -> anyhow::Result<()> {
        let mut taken = self.taken()?;
        if taken.launch.on_trial.is_some() && !launched().is_on_trial() {
            let why = launched().failure.as_deref();
            self.failed = Some(Answer {
                order: taken.order.id(),
                refusal: Some(why.unwrap_or("it was not started").into()),
            });
            taken.order.on_trial.clear();
            taken.launch.on_trial = None;
        }
        self.save(&taken)?;
        self.shelf
            .link(&taken.order.programs(), &self.shelf.current())?;
        self.at_start = taken;
        Ok(())
    }

    fn taken(&self) -> anyhow::Result<Taken> {
        self.trust.check(self.shelf.folder())?;
        let read = TAKEN.read_json(&self.shelf.folder().join(TAKEN.name));
        Ok(read.or_else(ReadError::or_rebuild)?.unwrap_or_default())
    }

    fn save(&self, taken: &Taken) -> anyhow::Result<()> {
        if self.taken()? != *taken {
            self.shelf.create()?;
            TAKEN.write_json(&self.shelf.folder().join(TAKEN.name), taken)?;
        }
        taken.launch.write(&launcher::folder_of_root())?;
        Ok(())
    }

    /// Resolves once the process has to restart for other programs. `keys` gives root's config as it is now.
    pub async fn until_outdated(self, keys: impl Fn() -> Option<Config> + Send + Sync + 'static) {
        let (shelf, keys) = (Arc::new(self), Arc::new(keys));
        let follow = async {
            let mut watcher = PathWatcher::new();
            let check = Instant::now() + CHECK_DELAY;
            let mut has_checked = false;
            loop {
                watcher.follow(vec![Order::file(&shelf.config)]);
                let checks_files = !has_checked && Instant::now() >= check;
                has_checked |= checks_files;
                let (shelf, keys) = (shelf.clone(), keys.clone());
                let look = move || {
                    if checks_files {
                        shelf.drop_damaged();
                    }
                    shelf.follow_order(&*keys)
                };
                if blocking(look).await {
                    return;
                }
                watcher
                    .changed(if has_checked { RETRY } else { CHECK_DELAY })
                    .await;
            }
        };
        tokio::select! {
            () = follow => {}
            never = launched().keep_showing_life(|| async {}) => match never {},
        }
    }

    /// Gives whether the process has to restart.
    fn follow_order(&self, keys: &dyn Fn() -> Option<Config>) -> bool {
        let Some(order) = Order::read(&self.config) else {
            return false;
        };
        let refusal = match self.failed.as_ref().filter(|it| it.order == order.id()) {
            Some(failed) => failed.refusal.clone(),
            None => match self.take(&order, keys) {
                Ok(true) => return true,
                Ok(false) => None,
                Err(error) => Some(format!("{error:#}")),
            },
        };
        if let Some(why) = &refusal {
            tracing::warn!(
                "the node does not take the programs that the daemon has ordered: {why}"
            );
        }
        let order = order.id();
        if let Err(error) = (Answer { order, refusal }).leave(&self.config) {
            tracing::warn!("cannot answer the daemon's order of programs: {error}");
        }
        false
    }

    /// Gives whether that has changed what a start would run.
    fn take(&self, order: &Order, keys: &dyn Fn() -> Option<Config>) -> anyhow::Result<bool> {
        let before = self.taken()?;
        let mut taken = before.clone();
        let mut has_copied = false;
        for (name, ordered) in order.all() {
            let is_for_root = Tool::named(name).is_some_and(Tool::is_for_root);
            ensure!(is_for_root, "root runs no program of such a name");
            if !self.shelf.has(name, ordered.digest) {
                let keys = keys().context("the node's config cannot be read")?;
                let (signer, serial) = (self.copy(name, ordered, &keys, &before.serials))
                    .with_context(|| format!("root refuses {name}"))?;
                let highest = taken.serials.entry(signer).or_default();
                *highest = serial.max(*highest);
                has_copied = true;
            }
        }
        let trueup = Tool::Trueup.name();
        taken.launch = Launch {
            in_force: self.release(order.in_force.get(trueup), &before.launch)?,
            on_trial: self.release(order.on_trial.get(trueup), &before.launch)?,
        };
        taken.order = order.clone();
        self.save(&taken)?;
        self.shelf
            .keep_only(&order.all().map(|(_, it)| it.digest).collect());
        Ok(has_copied
            || order.programs() != self.at_start.order.programs()
            || taken.launch != self.at_start.launch)
    }

    /// The next order copies them again.
    fn drop_damaged(&self) {
        for (name, ordered) in self.at_start.order.all() {
            self.shelf.drop_if_damaged(name, ordered.digest);
        }
    }

    /// Gives the signer and the serial of its bundle.
    fn copy(
        &self,
        name: &str,
        ordered: &Ordered,
        keys: &Config,
        serials: &BTreeMap<String, u64>,
    ) -> anyhow::Result<(String, u64)> {
        let state_dir = &self.config.state_dir;
        let open = |name, digest| {
            open_in_state_dir(state_dir, &Shelf::in_home(state_dir).file(name, digest))
        };
        for source in keys.sources.iter().filter(|source| source.upgrades) {
            source
                .verify
                .files()
                .try_for_each(|it| self.trust.check(it))?;
        }
        let mut proof = Vec::new();
        let file = open(ProgramOffer::PROOF, ordered.proof).context("it has no signature")?;
        file.take(LARGEST_PROOF).read_to_end(&mut proof)?;
        let proven = bundle::prove_programs(&proof, keys)?;

        let mut programs = proven.programs.iter();
        let signed =
            programs.find(|it| it.name == name && it.digest == ordered.digest && it.runs_here());
        let size = signed.context("its bundle holds no such program")?.size;
        let signer = format!("{} {}", proven.source, proven.key);
        ensure!(
            serials.get(&signer).is_none_or(|it| *it <= proven.serial),
            "its bundle is older than one that the node has had"
        );
        self.shelf.create()?;
        Allowance(self.shelf.folder()).ask(0, size)?;
        self.shelf
            .add(name, ordered.digest, open(name, ordered.digest)?.take(size))?;
        Ok((signer, proven.serial))
    }

    /// One that is known keeps its mark of the package, so that a later package still takes over.
    fn release(
        &self,
        ordered: Option<&Ordered>,
        known: &Launch,
    ) -> anyhow::Result<Option<Release>> {
        let Some(&Ordered { digest, .. }) = ordered else {
            return Ok(None);
        };
        let mut known = known.in_force.iter().chain(&known.on_trial);
        if let Some(release) = known.find(|release| release.digest == digest) {
            return Ok(Some(release.clone()));
        }
        let (path, package) = (
            self.shelf.file(Tool::Trueup.name(), digest),
            &launched().package,
        );
        Ok(Some(Release {
            version: Tool::Trueup.ask_version(&path)?,
            path,
            digest,
            package: package.clone(),
            package_mark: FileMark::of(package),
        }))
    }
}
