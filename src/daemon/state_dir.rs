//! Taking over the state directory.

use crate::config::Usable;
use crate::disk::StateLock;
use crate::{admission, sources, store};

/// Locks it, and keeps a copy of the config there. On a newer release's files it fails with nothing changed.
pub fn claim(usable: &Usable) -> anyhow::Result<StateLock> {
    let state_dir = &usable.config().state_dir;
    let lock = StateLock::acquire(state_dir)?;
    store::refuse_newer_formats(state_dir)?;
    sources::refuse_newer_formats(state_dir)?;
    admission::refuse_newer_format(state_dir)?;
    usable.begin_using()?;
    Ok(lock)
}
