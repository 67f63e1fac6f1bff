//! What only an engine that really applies has.

use super::inputs::LoopSources;
use super::saver::Saver;
use crate::panics;
use crate::sources::SourceBatch;

pub enum EngineMode {
    /// For `run` and `apply`. The process holds the state directory's lock.
    Daemon {
        sources: Box<LoopSources>,
        saver: Box<Saver>,
    },
    /// For `diff`. The caller gives the planner its files once, and nothing is written, saved or logged.
    Preview,
}

impl EngineMode {
    /// Cancelling loses nothing. Unwinds if the thread of the sources or of the store has panicked.
    pub async fn next_batch(&mut self) -> SourceBatch {
        let Self::Daemon { sources, saver } = self else {
            return std::future::pending().await;
        };
        tokio::select! {
            batch = sources.next() => batch,
            () = saver.store().ended().cancelled_owned() => panics::pass_on(),
        }
    }

    pub fn sources_mut(&mut self) -> Option<&mut LoopSources> {
        match self {
            Self::Daemon { sources, .. } => Some(sources),
            Self::Preview => None,
        }
    }

    pub fn saver(&self) -> Option<&Saver> {
        match self {
            Self::Daemon { saver, .. } => Some(saver),
            Self::Preview => None,
        }
    }

    pub fn saver_mut(&mut self) -> Option<&mut Saver> {
        match self {
            Self::Daemon { saver, .. } => Some(saver),
            Self::Preview => None,
        }
    }
}
