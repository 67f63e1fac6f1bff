//! Reads the layer of a revision that has been fetched, and leaves its proof. Blocks.

use std::fs;
use std::path::Path;

use super::handover::{Handover, Step};
use super::notes::DaemonBook;
use super::opener::{Opener, Sops};
use super::reader::Reader;
use crate::config::shipped::Layer;
use crate::config::{Config, Source, Usable};
use crate::diagnostic::Diagnostic;
use crate::disk::create_private_dir;
use crate::programs::{self, Tool};
use crate::sources::proof::{self, Floor, Offered, Proven};

pub struct Candidate {
    pub layer: Layer,
    pub step: Step,
    /// Whether the config would differ from the one in force.
    pub changes_config: bool,
}

pub fn take_in(
    in_force: &Usable,
    book: &DaemonBook,
    source: &Source,
    offered: &Offered,
) -> Result<Candidate, Vec<Diagnostic>> {
    let config = in_force.config();
    let fail = |cause: String| vec![Diagnostic::new(cause)];
    let number = book.notes.handover.last_number + 1;
    let folder = Handover::proof_folder(&config.state_dir, number);
    // An earlier reading may have come to nothing.
    let _ = fs::remove_dir_all(&folder);
    create_private_dir(&folder).map_err(|error| fail(format!("{}: {error}", folder.display())))?;
    let read = |proven: &Proven| {
        if let Some(earlier) = book.kept.of(&source.name) {
            // The fetch has judged the order. This only gathers what root may need to judge it too.
            let _ = proven.advance(&Floor {
                revision: earlier.revision.clone(),
                created: earlier.created,
                ..Floor::default()
            });
        }
        let sops = || programs::find(config, Tool::Sops);
        read_proven(in_force, &source.name, proven, &sops)
    };
    let gathered = proof::gather(config, source, &offered.offer, &folder, read);
    let layer = gathered.map_err(|failure| fail(failure.to_string()))??;
    let next = in_force.with_layers(&book.kept.with(layer.clone()))?;
    let mut next = next.config().clone();
    next.shipped.checksum = config.shipped.checksum;
    let is_turn = turn_of(&next, &source.name) != turn_of(config, &source.name)
        || book.kept.of(&source.name).map(|it| &it.ring) != Some(&layer.ring);
    Ok(Candidate {
        step: Step {
            number,
            source: source.name.clone(),
            offer: offered.offer.clone(),
            is_turn,
        },
        changes_config: next != *config,
        layer,
    })
}

pub fn read_proven(
    in_force: &Usable,
    source: &str,
    proven: &Proven,
    sops: Sops,
) -> Result<Layer, Vec<Diagnostic>> {
    let files = |path: &Path| proven.read(path).map_err(|failure| failure.to_string());
    let reader = Reader {
        in_force,
        opener: Opener::new(in_force, &files, sops),
    };
    let mut layer = reader.read(source, &proven.reached.revision)?;
    layer.created = proven.reached.created;
    Ok(layer)
}

/// What the reading of a later revision depends on.
fn turn_of<'a>(config: &'a Config, source: &str) -> impl PartialEq + use<'a> {
    (config.source(source), &config.sops)
}
