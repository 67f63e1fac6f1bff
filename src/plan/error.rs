//! Why a command is refused. The text goes to the user as it is.

use crate::diagnostic::suggest;
use crate::stack::StackName;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CommandError {
    #[error("there is no stack `{0}`; `trueup status --all` lists them")]
    NoSuchStack(String),
    #[error("there is no stack `{typed}`; did you mean `{nearest}`?")]
    MistypedStack { typed: String, nearest: String },
    #[error("no stack declares {0}; `trueup render` shows what they do")]
    NotDeclared(String),
    #[error("{0} is not waiting to be deleted; `trueup prune` lists what is held")]
    NotARemoval(String),
    #[error("{target} could be any of {}; name one in full", .candidates.join(", "))]
    Ambiguous {
        target: String,
        candidates: Vec<String>,
    },
    #[error("all stacks are paused, {0} with them; `trueup resume` ends that")]
    AllPaused(StackName),
    #[error(
        "stack {0} has no earlier revision that was not rolled back; name one from `trueup history {0}`"
    )]
    NoEarlierRevision(StackName),
    #[error("stack {stack} has no revision {number}; `trueup history {stack}` lists them")]
    NoSuchRevision { stack: StackName, number: u32 },
    #[error("stack {0} is loading a revision; try again")]
    Loading(StackName),
}

impl CommandError {
    pub fn no_such_stack<'a>(typed: &str, known: impl IntoIterator<Item = &'a StackName>) -> Self {
        match suggest::nearest(typed, known.into_iter().map(|name| &**name)) {
            Some(nearest) => Self::MistypedStack {
                typed: typed.into(),
                nearest: nearest.into(),
            },
            None => Self::NoSuchStack(typed.into()),
        }
    }
}
