//! One try at one image, on a thread of its own. Everything here blocks.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

use super::downloads::Downloads;
use super::routes::{self, Server};
use crate::disk::{Allowance, create_private_dir};
use crate::node::images::ctr::{self, Target};
use crate::node::images::loose::LooseImage;
use crate::node::images::stock::Stock;
use crate::node::round::Round;
use crate::object::{Checksum, ImageName};
use crate::oci::{Descriptor, Manifest, Platform, Registry};
use crate::status::{ImageOrder, PullPolicy};
use crate::transfer::{Cancellation, Client, Failure, FailureKind, OrFail};

/// As many as containerd downloads of one image.
const LAYERS_AT_ONCE: usize = 3;
const DEEPEST_INDEX: usize = 4;

/// The blobs of one image, for this machine.
#[derive(Default)]
pub struct Parts {
    pub all: BTreeSet<Checksum>,
    /// The layers and the config, if containerd lacked them.
    pub lacking: Vec<Descriptor>,
}

pub struct Attempt {
    pub round: Arc<Round>,
    pub stock: Arc<Stock>,
    pub name: ImageName,
    pub order: ImageOrder,
    pub cancellation: Cancellation,
    /// Set as soon as they are known.
    pub parts: watch::Sender<Option<Arc<Parts>>>,
}

impl Attempt {
    /// The error has each server's last word.
    pub fn run(&self) -> Result<(), Vec<Failure>> {
        // An archive that is being imported may bring it.
        drop(self.stock.turn());
        if self.order.policy != PullPolicy::Always && self.present().is_some() {
            return Ok(());
        }
        let mut failures = Vec::new();
        for server in routes::servers(&self.name, &self.order.logins, self.round.registries()) {
            match self.download_from(&server) {
                Ok(Some((target, parts))) => {
                    return self.import(&target, &parts).map_err(|it| vec![it]);
                }
                Ok(None) => return Ok(()),
                Err(failure) if failure.lacks_room() => return Err(vec![failure]),
                Err(failure) => failures.push(failure.of(&server.host)),
            }
        }
        Err(failures)
    }

    fn present(&self) -> Option<Checksum> {
        Some(self.stock.current()?.get(&self.name.to_string())?.digest)
    }

    fn downloads(&self) -> Downloads {
        Downloads::new(&self.round.data_dir())
    }

    fn download_from(&self, server: &Server) -> Result<Option<(Target, Arc<Parts>)>, Failure> {
        let mut failure = Failure::refused("it is no address of a server");
        for root in &server.roots {
            for login in &server.logins {
                let client = Client {
                    ca_file: self.round.registries().ca_file(),
                    credentials: login.clone(),
                    cancellation: self.cancellation.clone(),
                };
                match self.download(Registry::at(root, &self.name.repository, client)?) {
                    Err(denial) if denial.kind() == FailureKind::Unauthorized => failure = denial,
                    Err(plain) if plain.kind() == FailureKind::NotTls => failure = plain,
                    outcome => return outcome,
                }
            }
            if failure.kind() != FailureKind::NotTls {
                break;
            }
        }
        Err(failure)
    }

    /// `None` if the name leads to this very image already.
    fn download(&self, mut registry: Registry) -> Result<Option<(Target, Arc<Parts>)>, Failure> {
        let digest = match self.name.digest {
            Some(digest) => digest,
            None => registry.digest_of(&self.name.tag)?,
        };
        if self.present() == Some(digest) {
            return Ok(None);
        }
        let (target, parts) = self.list_parts(&mut registry, digest)?;
        let parts = Arc::new(parts);
        self.parts.send_replace(Some(parts.clone()));
        let downloads = self.downloads();
        // containerd keeps the layers both packed and unpacked.
        self.require_room(&parts, |it| {
            it.size.saturating_mul(2) - downloads.arrived(it)
        })?;

        let queue = Mutex::new(parts.lacking.iter());
        let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
        let work = || {
            let mut registry = registry.clone();
            std::iter::from_fn(next).try_for_each(|blob| downloads.fetch(&mut registry, blob))
        };
        std::thread::scope(|scope| {
            // With no threads to spare, this one fetches them all.
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let others: Vec<_> = (1..LAYERS_AT_ONCE).filter_map(spawn).collect();
            let mut outcome = work();
            for other in others {
                outcome = outcome.and(other.join().unwrap_or_else(|_| crate::panics::pass_on()));
            }
            outcome
        })?;
        Ok(Some((target, parts)))
    }

    fn list_parts(
        &self,
        registry: &mut Registry,
        top: Checksum,
    ) -> Result<(Target, Parts), Failure> {
        let (downloads, machine) = (self.downloads(), Platform::of_this_machine());
        let mut parts = Parts::default();
        let mut read = |digest| {
            parts.all.insert(digest);
            Manifest::parse(&downloads.manifest(registry, digest)?)
        };
        let mut manifest = read(top)?;
        let target = Target {
            media_type: manifest.stated_or_evident_type().into(),
            digest: top,
        };
        for _ in 0..DEEPEST_INDEX {
            if manifest.manifests.is_empty() {
                break;
            }
            let entry = manifest.entry_for(&machine).ok_or_else(|| {
                let offered = manifest.manifests.iter().flat_map(|it| &it.platform);
                Failure::refused(format!("it {}", Platform::mismatch(offered, &machine)))
            })?;
            manifest = read(entry.digest)?;
        }
        let config = manifest.config;
        let config =
            config.ok_or_else(|| Failure::refused("it is no image of OCI's or Docker's"))?;
        for blob in [config].into_iter().chain(manifest.layers) {
            if parts.all.insert(blob.digest) && !downloads.is_in_containerd(blob.digest) {
                parts.lacking.push(blob);
            }
        }
        Ok((target, parts))
    }

    fn require_room(
        &self,
        parts: &Parts,
        each: impl Fn(&Descriptor) -> u64,
    ) -> Result<(), Failure> {
        let folder = self.round.data_dir().downloads();
        create_private_dir(&folder).at(&folder)?;
        let needed = parts.lacking.iter().map(each).fold(0, u64::saturating_add);
        if Allowance(&folder).total(0).at(&folder)? >= needed {
            return Ok(());
        }
        Err(Failure::no_room(&format!(
            "it takes {} MB of free disk beyond the reserve; make room in {}",
            needed.div_ceil(1_000_000),
            self.round.data_dir().root().display()
        )))
    }

    fn import(&self, target: &Target, parts: &Parts) -> Result<(), Failure> {
        let (downloads, programs) = (self.downloads(), self.round.programs());
        let turn = self.stock.turn();
        let _turn = turn.ok_or_else(|| Failure::transient("it was stopped"))?;
        self.cancellation.check()?;
        self.require_room(parts, |blob| downloads.unpacked_size(blob))?;
        let names = [self.name.at(target.digest), self.name.clone()].map(|it| it.to_string());
        let mut names = Vec::from_iter(names.iter().map(String::as_str));
        names.dedup();
        let image = LooseImage {
            target,
            names: &names,
            blobs: parts
                .all
                .iter()
                .map(|it| (*it, downloads.path(*it)))
                .collect(),
        };
        let imported = image.import(programs, &self.round.data_dir());
        let listed = imported.and_then(|()| ctr::images(programs));
        let images = listed.map_err(|error| {
            // containerd names an image before it unpacks it.
            let _ = ctr::remove_if_at(programs, &names, target.digest);
            Failure::transient(format!("it cannot be unpacked: {error:#}"))
        })?;
        self.stock.publish(&images);
        tracing::info!("fetched {}", self.name);
        for digest in &parts.all {
            downloads.remove(*digest);
        }
        Ok(())
    }
}
