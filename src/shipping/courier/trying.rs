//! Runs the trial that the book names, and writes down how it has ended.

use std::sync::Arc;
use std::time::Duration;

use super::{Courier, Daemon};
use crate::config::shipped::Layer;
use crate::shipping::notes::{self, Retry};
use crate::shipping::trial::{Judge, Verdict};
use crate::sources::probe;
use crate::status::Request;
use crate::transfer::Failure;

/// A link that comes back between two fetches must not cost a good config.
const STRIKES: u32 = 2;
const LOOK_EVERY: Duration = Duration::from_millis(100);

impl Courier {
    pub(super) async fn run_trial(&mut self, daemon: &Daemon) {
        let Some(layer) = self.book.on_trial.clone() else {
            return;
        };
        let (source, revision) = (&layer.source, &layer.revision);
        tracing::info!("source {source}: trying the config of {revision}");
        let verdict = self.judge(daemon, &layer).await;
        match &verdict {
            Verdict::Passed => {
                tracing::info!("source {source}: the config of {revision} has passed its trial");
                notes::keep_trial(&mut self.book);
            }
            Verdict::Failed(cause, retry) => notes::undo_trial(&mut self.book, cause, *retry),
            Verdict::CutOff(failure) => {
                let cause = format!("the source cannot be fetched with it: {failure}");
                notes::undo_trial(&mut self.book, &cause, Retry::WithLink);
            }
        }
        if let Err(error) = self.save(daemon).await {
            tracing::warn!("the end of the config's trial cannot be stored yet: {error}");
        }
        if let Err(errors) = (daemon.apply)(self.book.in_force()).await {
            self.refusals.insert(source.clone(), errors);
        }
        self.poster.on_trial(&daemon.usable(), &layer);
        self.disturbed = tokio::time::Instant::now();
        if let Verdict::CutOff(failure) = verdict {
            self.blame(daemon, source, &failure).await;
        }
    }

    async fn judge(&self, daemon: &Daemon, layer: &Layer) -> Verdict {
        if let Err(errors) = (daemon.apply)(self.book.in_force()).await {
            let causes: Vec<_> = errors.iter().map(ToString::to_string).collect();
            return Verdict::Failed(causes.join("; "), Retry::Never);
        }
        let usable = daemon.usable();
        self.poster.on_trial(&usable, layer);
        // Once the loop answers, it has dropped the fetcher of the earlier config.
        let _ = tokio::time::timeout(LOOK_EVERY * 50, daemon.reconciler.ask(Request::Ping)).await;
        let earlier = usable.draft(&self.book.kept).map(|it| it.config);
        let earlier = earlier.unwrap_or_else(|_| usable.own().clone());
        let judge = Judge {
            trial: &self.book.notes.trial,
            step: self.book.notes.handover.last_number,
            source: &layer.source,
            configs: [usable.config().clone(), earlier].map(Arc::new),
            board: &daemon.board,
            reconciler: &daemon.reconciler,
        };
        // A new ring's manifests are part of what is judged, so they must not wait for the next look.
        let let_revisions_in = async {
            loop {
                self.poster.on_trial(&daemon.usable(), layer);
                tokio::time::sleep(LOOK_EVERY).await;
            }
        };
        tokio::select! {
            verdict = judge.verdict() => verdict,
            verdict = let_revisions_in => verdict,
        }
    }

    /// The earlier config is back. Only if that can fetch is the fault the new one's.
    async fn blame(&mut self, daemon: &Daemon, source: &str, failure: &Failure) {
        if self.link_is_down(daemon, source).await {
            return;
        }
        if let Some(setback) = self.book.notes.setbacks.get_mut(source) {
            setback.strikes += 1;
            if setback.strikes >= STRIKES || failure.is_refusal() {
                setback.retry = Retry::Never;
            }
        }
        let _ = self.save(daemon).await;
    }

    /// Tries a fetch with the config in force, and shows how it has ended.
    pub(super) async fn link_is_down(&self, daemon: &Daemon, source: &str) -> bool {
        let config = Arc::new(daemon.usable().config().clone());
        let failure = probe::fetch(&config, source).await.err();
        daemon.board.edit(|posted| {
            match &failure {
                Some(failure) => posted
                    .fetch_errors
                    .insert(source.into(), failure.to_string()),
                None => posted.fetch_errors.remove(source),
            };
        });
        failure.is_some()
    }
}
