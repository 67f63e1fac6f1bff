//! One backup, from the copies to the removal of old ones.

use std::cell::RefCell;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};

use super::contents::{CONTROL_PLANE, Contents, LINEAGE_TAG, PARTIAL_TAG, TAG, VOLUMES};
use super::control_plane::PlaneChild;
use super::progress::Progress;
use super::record::{LastGood, Record};
use super::restic::{Restic, failure};
use super::site::{Site, Turn};
use crate::disk::{RESERVE, Space, create_private_file, random};
use crate::node::Moment;
use crate::status::Timestamp;

/// A file that spoils one attempt is no longer cold, so the next copies it.
const ATTEMPTS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub enum Trigger {
    Command,
    Timer,
}

pub struct Saved {
    pub snapshot: String,
    pub time: Timestamp,
    pub volumes: Vec<String>,
    /// The claims whose folder is gone.
    pub lacking: Vec<String>,
    /// The longest time for which a pod was frozen.
    pub frozen: Duration,
    pub is_new_repository: bool,
    /// Why older backups could not be removed.
    pub warning: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "files of the volume {0} that had been left alone kept changing during the upload; make room on its disk, so that they can be copied first"
)]
struct Spoiled(String);

/// Notes the outcome in the record, unless it was interrupted.
pub fn save(site: &Site, trigger: Trigger, progress: &Progress) -> anyhow::Result<Saved> {
    let turn = site.wait_for_turn(progress)?;
    let mut record = site.record()?;
    let outcome =
        Backup::prepare(site, &mut record, trigger, progress).and_then(|backup| backup.run(&turn));
    record.error = match &outcome {
        Err(_) if progress.is_cancelled() => return outcome,
        Err(error) => Some(format!("the last backup failed: {error:#}")),
        Ok(saved) => saved.warning.clone(),
    };
    // First, since the copies may have filled the disk.
    turn.clear_up();
    let noted = record.write(site.folder());
    outcome.and_then(|saved| noted.map(|()| saved))
}

struct Backup<'a> {
    site: &'a Site,
    restic: Restic<'a>,
    record: &'a mut Record,
    progress: &'a Progress<'a>,
    /// The tags that every backup of this lineage has, as restic takes them.
    tags: String,
    may_create_repository: bool,
    is_new_repository: bool,
}

impl<'a> Backup<'a> {
    fn prepare(
        site: &'a Site,
        record: &'a mut Record,
        trigger: Trigger,
        progress: &'a Progress,
    ) -> anyhow::Result<Self> {
        if let Some(volumes) = &site.volumes {
            volumes.require_no_restore()?;
        }
        let new = || hex::encode(random::<6>());
        let lineage = record.lineage.get_or_insert_with(new).clone();
        record.write(site.folder())?;
        progress.tell("looking for restic", None)?;
        Ok(Self {
            site,
            restic: Restic::open(site)?,
            tags: format!("--tag={TAG},{LINEAGE_TAG}{lineage}"),
            // Else a disk that is not mounted would get a stand-in on the very disk that is to be saved.
            may_create_repository: trigger == Trigger::Command || record.last_good.is_none(),
            is_new_repository: false,
            record,
            progress,
        })
    }

    fn run(mut self, turn: &Turn) -> anyhow::Result<Saved> {
        if self.record.error.is_some() {
            self.require_repository()?;
        }
        let mut attempts = 1..;
        let mut saved = loop {
            match self.attempt(&turn.scratch()?) {
                Err(error) if error.is::<Spoiled>() && attempts.next() < Some(ATTEMPTS) => {}
                outcome => break outcome?,
            }
        };
        turn.clear_up();
        self.record.last_good = Some(LastGood {
            time: saved.time,
            snapshot: saved.snapshot.clone(),
        });
        self.record.error = None;
        self.record.write(self.site.folder())?;
        let keep = format!("--keep-last={}", self.site.config.backup.keep);
        let forgotten = self.forget(&[&self.tags, "--group-by=tags", &keep, "--prune"]);
        let warning = |error| format!("old backups cannot be removed: {error:#}");
        saved.warning = forgotten.err().map(warning);
        Ok(saved)
    }

    /// So that a box with no network does not copy its volumes and freeze its pods at each try.
    fn require_repository(&mut self) -> anyhow::Result<()> {
        let mut watch = |_| self.progress.tell("reading the repository", None);
        let args = ["cat", "config"].map(String::from);
        let outcome = self.restic.read(&args, &mut watch);
        if failure(&outcome).is_some_and(|it| it.lacks_repository()) {
            return self.create_repository();
        }
        outcome.map(drop)
    }

    fn attempt(&mut self, scratch: &Path) -> anyhow::Result<Saved> {
        let time = Timestamp::now();
        // First, so that no claim in it is younger than the copies.
        let archive = create_private_file(&scratch.join(CONTROL_PLANE))?;
        PlaneChild::new(&self.site.config, self.site.trust)?.save_plain(archive, self.progress)?;
        let plan = |store| Moment::plan(store, &scratch.join(VOLUMES));
        let mut moment = self.site.volumes.as_ref().map(plan).transpose()?;
        let inventory = moment.as_ref().map(|it| &it.inventory);
        let contents = Contents {
            volumes: inventory.cloned(),
        };
        Contents::FORMAT.write_json(&scratch.join(Contents::FORMAT.name), &contents)?;
        let lacking = inventory.map(|it| it.lacking()).unwrap_or_default();
        let volumes = inventory.map(|it| it.names()).unwrap_or_default();

        let args = self.arguments(time, moment.is_some(), !lacking.is_empty())?;
        let mut uploaded = self.upload(scratch, &args, moment.as_mut());
        if failure(&uploaded).is_some_and(|it| it.lacks_repository()) {
            self.create_repository()?;
            uploaded = self.upload(scratch, &args, moment.as_mut());
        }
        Ok(Saved {
            snapshot: uploaded?,
            time,
            volumes,
            lacking,
            frozen: moment.as_ref().map(|it| it.frozen).unwrap_or_default(),
            is_new_repository: self.is_new_repository,
            warning: None,
        })
    }

    fn arguments(
        &mut self,
        time: Timestamp,
        has_volumes: bool,
        is_partial: bool,
    ) -> anyhow::Result<Vec<String>> {
        self.record.newest = time.max(self.record.newest.after(Duration::from_secs(1)));
        self.record.write(self.site.folder())?;
        let time = self.record.newest.to_string();
        let time = format!("--time={}", time.trim_end_matches('Z').replace('T', " "));
        let host = format!("--host={}", self.site.config.node.node_name());
        // A copy can have the inode, the size and the times of yesterday's, so restic has to read every file.
        let mut args = vec!["--json", "--force", &self.tags, &time, &host];
        args.extend(
            is_partial
                .then_some(["--tag", PARTIAL_TAG])
                .iter()
                .flatten(),
        );
        args.extend([Contents::FORMAT.name, CONTROL_PLANE]);
        args.extend(has_volumes.then_some(VOLUMES));
        Ok(args.into_iter().map(Into::into).collect())
    }

    /// Gives the snapshot's id. It leaves no snapshot that is not whole and of one moment.
    fn upload(
        &self,
        scratch: &Path,
        args: &[String],
        moment: Option<&mut Moment>,
    ) -> anyhow::Result<String> {
        let copying = |done, all| self.progress.tell("copying the volumes", Some((done, all)));
        let moment = RefCell::new(moment);
        let take = || {
            moment
                .borrow_mut()
                .iter_mut()
                .try_for_each(|it| it.take(&copying))
        };
        let require_moment = || match moment.borrow().as_deref().and_then(Moment::spoiled) {
            Some(volume) => Err(anyhow::Error::new(Spoiled(volume.into()))),
            None => Ok(()),
        };
        let mut next_look = Instant::now();
        let outcome = self.restic.back_up(scratch, args, &take, &mut |bytes| {
            if next_look <= Instant::now() {
                let began = Instant::now();
                require_moment()?;
                next_look = Instant::now() + began.elapsed() * 20;
            }
            // A repository on this disk, or the copies, must not take what etcd needs.
            let has_room = Space::of(self.site.folder())?.free > RESERVE / 2;
            ensure!(has_room, "the disk is full; make room");
            self.progress.tell("saving to the repository", bytes)
        });
        let printed = outcome.as_ref().ok();
        let printed = printed.or(failure(&outcome).map(|it| &it.printed));
        let snapshot = printed.and_then(|printed| snapshot_in(printed));
        let verdict = outcome.and_then(|_| require_moment());
        if let Some(snapshot) = snapshot.as_ref().filter(|_| verdict.is_err()) {
            let forgotten = self.forget(&[snapshot]);
            forgotten
                .with_context(|| format!("the snapshot {snapshot} is not whole, and stays"))?;
        }
        verdict.and_then(|()| snapshot.context("restic named no snapshot"))
    }

    fn create_repository(&mut self) -> anyhow::Result<()> {
        if !self.may_create_repository {
            bail!(
                "the repository {} is gone; mount its disk, or run `trueup backup --repository` to make a new one",
                self.site.repository()?
            );
        }
        self.manage("creating the repository", "init", &[])?;
        self.is_new_repository = true;
        Ok(())
    }

    fn forget(&self, args: &[&str]) -> anyhow::Result<()> {
        self.manage("removing old backups", "forget", args)
    }

    fn manage(&self, what: &'static str, action: &str, args: &[&str]) -> anyhow::Result<()> {
        let args: Vec<_> = [&[action], args]
            .concat()
            .into_iter()
            .map(Into::into)
            .collect();
        let mut watch = |_| self.progress.tell(what, None);
        let outcome = self.restic.write(&args, &mut watch);
        outcome.map(drop)
    }
}

/// The short id in restic's summary.
fn snapshot_in(printed: &str) -> Option<String> {
    printed.lines().find_map(|line| {
        let message: serde_json::Value = serde_json::from_str(line).ok()?;
        Some(message["snapshot_id"].as_str()?.get(..8)?.into())
    })
}
