//! Moves between rings. A ring is older or newer than the one that sent the box there, so its own config may lack the
//! move, or point back. What the box finds on arrival therefore never sends it back. Only a later change does.

use std::path::Path;

use crate::config::shipped::{Address, Layer, Pin};
use crate::config::{Config, Usable};
use crate::diagnostic::Diagnostic;

/// Where the labels of a pin's files lead, since the ring may have other files under their names.
const KEPT: &str = ".kept";

/// Fills in the ring of `blank`, and the files of its pin. `unpinned` is what the revision comes to with none, and
/// `is_named` tells whether it sets `sources` itself.
pub fn decide(
    in_force: &Usable,
    unpinned: &Config,
    is_named: bool,
    blank: &mut Layer,
) -> Result<(), Diagnostic> {
    let [here, wanted] =
        [in_force.config(), unpinned].map(|config| config.source(&blank.source).map(Address::of));
    let (Some(here), Some(wanted)) = (here, wanted) else {
        return Ok(());
    };
    blank.ring.read_at = here;
    if wanted == here {
        return Ok(());
    }
    let earlier = in_force.layers().of(&blank.source);
    let earlier = earlier.map(|layer| layer.ring.clone()).unwrap_or_default();
    let has_just_come = earlier.read_at != here;
    let stays = match &earlier.pin {
        _ if has_just_come => !is_named || earlier.left.contains(&wanted),
        Some(pin) => pin.overruled == wanted && (pin.points_back || !is_named),
        None => false,
    };
    if stays {
        blank.ring.pin = Some(pin(in_force, blank, wanted, is_named)?);
        return Ok(());
    }
    blank.ring.left = if has_just_come {
        earlier.left
    } else {
        Vec::new()
    };
    blank.ring.left.push(here);
    Ok(())
}

/// Keeps the source's entry as it is in force.
fn pin(
    in_force: &Usable,
    blank: &mut Layer,
    overruled: Address,
    points_back: bool,
) -> Result<Pin, Diagnostic> {
    let entries = in_force.draft(in_force.layers())?.entries;
    let mut entries = entries.into_iter().enumerate();
    let found = entries.find(|(_, entry)| entry["name"] == *blank.source);
    let (place, mut entry) = found.unwrap_or_default();
    Layer::visit_paths(&mut entry, &mut |_, label| {
        if let Some((file, path)) = in_force.layers().file(label).zip(blank.path_of(label)) {
            *label = blank.label(&Path::new(KEPT).join(path.strip_prefix(KEPT).unwrap_or(path)));
            blank.files.insert(label.clone(), file.clone());
        }
    });
    let prefix = format!("/sources/{place}/");
    let decrypted = in_force.config().shipped.decrypted.iter();
    let decrypted = decrypted.filter_map(|it| Some(format!("/{}", it.strip_prefix(&prefix)?)));
    Ok(Pin {
        entry,
        decrypted: decrypted.collect(),
        overruled,
        points_back,
    })
}
