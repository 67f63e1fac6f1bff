//! What a fetch does before it asks any server: it checks the current snapshot, writes it again from what the last
//! fetch has kept, and judges its signature by the keys that are trusted now.

use super::fetch::{Condition, Fetch};
use super::{archive, bundle, git, oci};
use crate::config::SourceKind;
use crate::sources::snapshots::{About, Reached, Trust};
use crate::transfer::Failure;

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only the notes and the keys are read.
    Notes,
    /// Every file is read, and the signature is judged even if the keys are the same, since one may have expired.
    Files,
}

/// Returns what the keys now say of the current revision. Whatever fails here is left to the fetch from the server.
pub fn review(fetch: &Fetch, kind: SourceKind, depth: Depth) -> Trust {
    if depth == Depth::Files {
        fetch.check_files();
    }
    let Some(about) = fetch.current().cloned() else {
        return Trust::Unknown;
    };
    let name = &fetch.source.name;
    if fetch.condition() != Condition::Whole {
        match restore(fetch, kind, &about) {
            Ok(()) => tracing::info!("source {name} was written again from this box's own copy"),
            Err(failure) => tracing::debug!("source {name} needs its server: {failure}"),
        }
    }
    let Some(reached) = about.reached().filter(|_| fetch.source.verify.is_on()) else {
        return Trust::Unknown;
    };
    if depth == Depth::Notes && fetch.is_verified() {
        return Trust::Trusted;
    }
    let trust = trust(fetch, kind, &reached).unwrap_or(Trust::Unknown);
    if let Err(failure) = fetch.note_trust(trust) {
        tracing::warn!("source {name}: {failure}");
    }
    trust
}

fn restore(fetch: &Fetch, kind: SourceKind, about: &About) -> Result<(), Failure> {
    match kind {
        SourceKind::Git(source) => git::restore(fetch, source, about),
        SourceKind::Oci(_) => oci::restore(fetch, about),
        SourceKind::Archive(_) => archive::restore(fetch, about),
        SourceKind::Bundle(_) => bundle::restore(fetch, about),
    }
}

fn trust(fetch: &Fetch, kind: SourceKind, reached: &Reached) -> Result<Trust, Failure> {
    match kind {
        SourceKind::Git(source) => git::trust(fetch, source, reached),
        SourceKind::Oci(source) => oci::trust(fetch, source, reached),
        SourceKind::Archive(_) => Ok(Trust::Unknown),
        SourceKind::Bundle(_) => bundle::trust(fetch, reached),
    }
}
