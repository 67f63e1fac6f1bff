//! Gets etcd going again after damage to its files, from the newest source that is whole.

use std::fs;
use std::path::PathBuf;
use std::time::UNIX_EPOCH;

use anyhow::{Context, anyhow, bail};

use super::candidate::{CandidateDir, Rejection};
use super::choice::{Choice, EMPTY, TrialResult, choose, loss};
use super::files::{self, DATABASE, LogStart};
use super::history::{Reached, Repaired};
use super::source::DataSource;
use super::{first_start, room};
use crate::config::Config;
use crate::disk::{Layout, create_private_dir, numbered_aside};
use crate::panics::blocking;
use crate::programs::FoundProgram;
use crate::status::Timestamp;

/// What the data directory shows before etcd is started on it.
pub struct Inspection {
    pub reached: Option<Reached>,
    /// Damage on which etcd must not be started: it would put an empty file in place of the lost one.
    pub damage: Option<&'static str>,
}

impl Inspection {
    pub async fn of(layout: &Layout) -> anyhow::Result<Self> {
        let layout = layout.clone();
        blocking(move || {
            let reached = Reached::read(&layout.etcd_data())?;
            let damage = plain_damage(&layout, reached)?;
            Ok(Self { reached, damage })
        })
        .await
    }
}

fn plain_damage(layout: &Layout, reached: Option<Reached>) -> anyhow::Result<Option<&'static str>> {
    let data = layout.etcd_data();
    if let Some(path) = files::forbidden(&data) {
        bail!(
            "cannot open {}: permission denied; give it to the user that trueup runs as",
            path.display()
        );
    }
    if reached.is_none() && first_start::is_under_way(layout) {
        return Ok(None);
    }
    let database_is_whole = files::database_looks_whole(&data.join(DATABASE));
    Ok(match (files::log_start(&data), database_is_whole) {
        (Err(_), _) => Some("its log cannot be read"),
        (Ok(LogStart::Lost), _) => Some("its log is missing or empty"),
        (_, Err(_)) => Some("its database cannot be read"),
        (_, Ok(false)) => Some("its database is missing, empty or cut short"),
        (_, Ok(true)) => None,
    })
}

pub struct Repair<'a> {
    pub config: &'a Config,
    pub layout: &'a Layout,
    pub etcd: &'a FoundProgram,
    pub symptom: &'a str,
    pub reached: Option<Reached>,
}

impl Repair<'_> {
    /// Either replaces the data directory and leaves a [`Repaired`] in it, or changes nothing.
    pub async fn run(&self) -> anyhow::Result<()> {
        let data = self.layout.etcd_data();
        blocking(move || room::release_unused_log(&data)).await;
        let outcome = self.compare_and_replace().await;
        CandidateDir::clear(self.layout).await;
        let sample = self.sample();
        let _ = blocking(move || fs::remove_file(sample)).await;
        outcome.map_err(|error| anyhow!("{}; {error:#}", self.symptom))
    }

    async fn compare_and_replace(&self) -> anyhow::Result<()> {
        self.take_sample()
            .await
            .context("nothing was changed, since etcd fails on an empty directory too")?;
        let mut trials = Vec::new();
        // A small disk has room for one candidate, so only the last is still there afterwards.
        let mut last = None;
        for source in [
            DataSource::Snapshot,
            DataSource::PreviousSnapshot,
            DataSource::Database,
            DataSource::Log,
        ] {
            let superseded = source == DataSource::PreviousSnapshot
                && matches!(trials[..], [(_, TrialResult::Whole { .. })]);
            if superseded {
                continue;
            }
            match source.looks_whole(self.layout).await {
                Ok(true) => {}
                Ok(false) => continue,
                Err(error) => {
                    trials.push((source, TrialResult::Unreadable(error.to_string())));
                    continue;
                }
            }
            last = None;
            let trial = match self.build(source).await {
                Ok((candidate, revision)) => {
                    last = Some((source, candidate));
                    TrialResult::Whole { revision }
                }
                Err(rejection) => self.judge(source, rejection).await,
            };
            tracing::info!("repairing etcd: {source} {trial}");
            trials.push((source, trial));
        }
        match choose(&trials, self.reached) {
            Choice::Take { source, revision } => {
                let candidate = match last {
                    Some((built, candidate)) if built == source => candidate,
                    _ => self.build(source).await?.0,
                };
                let loss = loss(revision, self.saved_at(source).await, self.reached);
                let outcome =
                    format!("it was rebuilt from {source} at revision {revision}; {loss}");
                self.adopt(candidate, revision, outcome).await
            }
            Choice::StartEmpty => {
                let candidate = CandidateDir::new(self.layout).await;
                candidate.prove(self.config, self.etcd).await?;
                let outcome = "nothing whole was left, so it starts empty, and lost all that the manifests do not declare";
                self.adopt(candidate, EMPTY, outcome.into()).await
            }
            Choice::Retry { source, cause } => {
                bail!("nothing was changed, since {source} could not be tried: {cause}")
            }
            Choice::AskForHelp { source, cause } => bail!(
                "{source} looks whole but does not work ({cause}), and nothing else is left; stop trueup and run \
                 `trueup restore`, or to start empty move {} and {} elsewhere",
                self.layout.etcd_data().display(),
                self.layout.snapshot().display()
            ),
        }
    }

    /// A snapshot that is known to be good.
    fn sample(&self) -> PathBuf {
        self.layout.run().join("sample.snapshot")
    }

    /// Runs etcd on nothing. If that fails too, the cause is a flag or the machine, and not the data.
    async fn take_sample(&self) -> anyhow::Result<()> {
        let candidate = CandidateDir::new(self.layout).await;
        let root = self.layout.root().to_owned();
        blocking(move || room::require(&root, 2 * room::LOG_FILE)).await?;
        let server = candidate.start(self.config, self.etcd).await?;
        let taken = server.client.snapshot(&self.sample()).await;
        server.child.stop().await;
        taken
    }

    async fn build(&self, source: DataSource) -> Result<(CandidateDir, u64), Rejection> {
        let candidate = source
            .candidate(self.config, self.layout, self.etcd)
            .await?;
        let revision = candidate.prove(self.config, self.etcd).await?;
        Ok((candidate, revision))
    }

    /// A restorer that is broken, or of the wrong version, refuses good data too.
    async fn judge(&self, source: DataSource, rejection: Rejection) -> TrialResult {
        if let Rejection::Undecided(_) = rejection {
            return TrialResult::Undecided(rejection.to_string());
        }
        if source != DataSource::Log
            && let Err(with_sample) = self.restore_sample().await
        {
            return TrialResult::Undecided(with_sample.to_string());
        }
        TrialResult::Damaged(rejection.to_string())
    }

    async fn restore_sample(&self) -> Result<(), Rejection> {
        let candidate = CandidateDir::new(self.layout).await;
        candidate
            .load(self.config, self.etcd, &self.sample())
            .await?;
        candidate.prove(self.config, self.etcd).await?;
        Ok(())
    }

    async fn saved_at(&self, source: DataSource) -> Option<Timestamp> {
        if source == DataSource::Database {
            return None;
        }
        let snapshot = source.file(self.layout)?;
        let saved = blocking(move || files::modified(&snapshot)).await?;
        Some(Timestamp(saved.duration_since(UNIX_EPOCH).ok()?.as_secs()))
    }

    async fn adopt(
        &self,
        candidate: CandidateDir,
        revision: u64,
        outcome: String,
    ) -> anyhow::Result<()> {
        let data = self.layout.etcd_data();
        let message = format!("etcd's data was damaged ({}); {outcome}", self.symptom);
        blocking(move || {
            create_private_dir(&data)?;
            for name in [Layout::KEYS, Layout::VERSIONS] {
                if data.join(name).exists() {
                    fs::copy(data.join(name), candidate.path().join(name))?;
                }
            }
            Reached::note(candidate.path(), revision)?;
            let kept = numbered_aside(&data, "damaged");
            let name = kept.file_name().unwrap_or_default().into();
            Repaired {
                time: Timestamp::now(),
                message,
                kept: name,
            }
            .write(candidate.path())?;
            candidate.adopt(&kept)
        })
        .await
    }
}
