//! Whether the apiserver answers.

use crate::status::{Apiserver, Timestamp};

/// Connecting again for a changed kubeconfig stays `Up` unless an attempt fails.
pub enum Reach {
    /// `error` is `None` until the first attempt has failed.
    NeverUp {
        error: Option<String>,
        since: Timestamp,
    },
    Up {
        since: Timestamp,
    },
    Down {
        error: String,
        since: Timestamp,
    },
}

impl Reach {
    pub fn new(now: Timestamp) -> Self {
        Self::NeverUp {
            error: None,
            since: now,
        }
    }

    pub fn connected(&mut self, now: Timestamp) {
        *self = Self::Up { since: now };
    }

    pub fn failed(&mut self, error: String, now: Timestamp) {
        *self = match *self {
            Self::NeverUp { since, .. } => Self::NeverUp {
                error: Some(error),
                since,
            },
            Self::Up { .. } => Self::Down { error, since: now },
            Self::Down { since, .. } => Self::Down { error, since },
        };
    }

    pub fn is_up(&self) -> bool {
        matches!(self, Self::Up { .. })
    }

    /// It answered before, and no longer does.
    pub fn is_lost(&self) -> bool {
        matches!(self, Self::Down { .. })
    }

    /// The error of the last attempt to connect.
    pub fn error(&self) -> Option<&str> {
        match self {
            Self::NeverUp { error, .. } => error.as_deref(),
            Self::Up { .. } => None,
            Self::Down { error, .. } => Some(error),
        }
    }

    pub fn status(&self) -> Apiserver {
        let (Self::NeverUp { since, .. } | Self::Up { since } | Self::Down { since, .. }) = *self;
        let message = (!self.is_up()).then(|| self.error().unwrap_or("connecting").into());
        Apiserver {
            reachable: self.is_up(),
            message,
            since,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn since_moves_only_when_the_apiserver_comes_or_goes() {
        let mut reach = Reach::new(Timestamp(0));
        assert_eq!(reach.status().message.as_deref(), Some("connecting"));
        assert_eq!(reach.error(), None);
        for (now, error, since, is_lost) in [
            (1, Some("refused"), 0, false),
            (2, None, 2, false),
            (3, Some("reset"), 3, true),
            (4, Some("refused"), 3, true),
            (5, None, 5, false),
        ] {
            match error {
                Some(error) => reach.failed(error.into(), Timestamp(now)),
                None => reach.connected(Timestamp(now)),
            }
            let status = reach.status();
            assert_eq!(
                (
                    status.reachable,
                    status.message.as_deref(),
                    status.since,
                    reach.is_lost()
                ),
                (error.is_none(), error, Timestamp(since), is_lost)
            );
        }
    }
}
