//! What a release does next, or what it waits for.

use std::time::Instant;

use super::Advance;
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::plan::action::Action;
use crate::plan::agenda::Need;

/// What a release means for the state of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Done,
    /// It goes on in a moment, with nobody's help.
    Busy,
    /// A hook runs, or the post hooks wait for health.
    Running,
    /// A hook runs, and nothing is left to write afterwards.
    Finishing,
    /// It waits for something else that the status shows, or for an obstacle that may pass.
    Blocked,
    Failed,
}

pub enum Step {
    Done,
    /// Only the record changes.
    Advance(Advance),
    /// The ordinary objects are applied, and the wait for their health begins.
    AwaitHealth,
    Request(Box<Action>),
    Wait(Box<Wait>),
}

pub struct Wait {
    pub standing: Standing,
    /// `None` if other problems say it all.
    pub problem: Option<Diagnostic>,
    /// The hook that it is about.
    pub hook: Option<ObjectId>,
    /// Decide again when this happens, or at `wake`.
    pub need: Option<Need>,
    pub wake: Option<Instant>,
}

impl Step {
    pub fn standing(&self) -> Standing {
        match self {
            Self::Done => Standing::Done,
            Self::Advance(_) | Self::AwaitHealth | Self::Request(_) => Standing::Busy,
            Self::Wait(wait) => wait.standing,
        }
    }
}

impl Wait {
    pub fn new(standing: Standing) -> Self {
        Self {
            standing,
            problem: None,
            hook: None,
            need: None,
            wake: None,
        }
    }

    pub fn behind(self, need: Need) -> Self {
        Self {
            need: Some(need),
            ..self
        }
    }

    pub fn until(self, wake: Instant) -> Self {
        Self {
            wake: Some(wake),
            ..self
        }
    }

    pub fn with_remedy(self, remedy: Option<String>) -> Self {
        let problem = self.problem.map(|problem| Diagnostic { remedy, ..problem });
        Self { problem, ..self }
    }
}

impl From<Wait> for Step {
    fn from(wait: Wait) -> Self {
        Self::Wait(Box::new(wait))
    }
}
