//! Names each rule, so that a test can take it out and show that the judge notices.

/// Each thing that keeps a removal back. Outside tests, every rule always applies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rule {
    Keep,
    Needed,
    Residents,
    Alone,
    Paused,
    Unread,
    Directory,
    Protected,
    OwnsKept,
    OwnsHeld,
    OwnsProtected,
    MassLoss,
    LastingLoss,
    WholeStack,
    Unlisted,
    Unapplied,
    Disputed,
    Enabled,
    Delay,
    DelayAfterHold,
    DelayAfterChange,
    Rescan,
    InUse,
    Overrides,
    Covers,
    QuietBeforeAdopting,
}

#[cfg(test)]
thread_local!(static TAKEN_OUT: std::cell::Cell<Option<Rule>> = const { std::cell::Cell::new(None) });

impl Rule {
    #[cfg(not(test))]
    pub fn applies(self) -> bool {
        true
    }

    #[cfg(test)]
    pub fn applies(self) -> bool {
        TAKEN_OUT.get() != Some(self)
    }

    /// Turns the rule off for the rest of this thread's life, or until another is taken out.
    #[cfg(test)]
    pub fn take_out(self) {
        TAKEN_OUT.set(Some(self));
    }
}
