//! From a bundle on a stick or a server to a snapshot.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{ErrorKind, Read, Seek};
use std::path::Path;

use super::carrier::{Carrier, Stick};
use super::images::{ImageFolder, are_imported};
use super::reader::{Bundle, Signed};
use super::{programs, signature};
use crate::disk;
use crate::object::Checksum;
use crate::sources::remote::fetch::{Accepted, Fetch, Fill, Order, Scratch};
use crate::sources::remote::unpack::unpack_file;
use crate::sources::snapshots::{About, Mark, Reached, Signer, Trust};
use crate::transfer::{Failure, OrFail};

/// The current bundle's archive of files stays on the box, since the stick does not.
const FILES: &str = "files";

pub fn from_stick(fetch: &Fetch, path: &Path) -> Result<(), Failure> {
    match path.metadata() {
        // Most of the time no stick is plugged in.
        Err(error) if error.kind() == ErrorKind::NotFound && fetch.current().is_some() => Ok(()),
        Ok(metadata) if !metadata.is_file() => Err(Failure::refused(format!(
            "{} is no file; name the bundle itself",
            path.display()
        ))),
        _ => {
            let file = File::open(path).at(path)?;
            let taken = Bundle::open(file).and_then(|bundle| take(fetch, bundle, &Stick));
            taken.map_err(|failure| failure.of(path.display()))
        }
    }
}

/// Whether the box has all of the bundle whose index has this digest.
pub(super) fn is_taken(fetch: &Fetch, index: Checksum) -> bool {
    let has_images = |about: &About| are_imported(fetch.config, &about.images);
    fetch.has(&index.to_string())
        && fetch.current().is_some_and(has_images)
        && programs::are_taken(fetch, index)
}

pub(super) fn take(
    fetch: &Fetch,
    mut bundle: Bundle<impl Read + Seek>,
    carrier: &impl Carrier,
) -> Result<(), Failure> {
    if is_taken(fetch, bundle.digest()) {
        return Ok(());
    }
    let offer = bundle.digest().to_string();
    let signed = bundle.authenticate(&signers(fetch))?;
    let mut accepted = accept(fetch, &signed, offer, bundle.proof()?)?;

    let blobs = signed.images.iter().chain(&signed.programs);
    carrier.keep_only(&Vec::from_iter(blobs.chain([&signed.files])));
    fetch.ask_for_room(signed.files.size)?;
    let scratch = Scratch::new(fetch.work_dir().join("scratch"))?;
    let files = scratch.path().join("files");
    match carrier.download(&bundle, &signed.files)? {
        Some(downloaded) => fs::hard_link(downloaded, &files).at(&files)?,
        None => bundle.copy(&signed.files, &mut File::create(&files).at(&files)?)?,
    }
    let fill: Fill = &|tree| unpack_file(&files, tree);
    fetch.check(fill)?;
    super::proof::stage(fetch, &mut bundle, &signed, &files)?;

    let digests: Vec<_> = signed.images.iter().map(|image| image.digest).collect();
    let images = ImageFolder::lock(fetch.config);
    images.sweep(&digests);
    let lacking = images.lacking(&signed.images, |image| carrier.arrived(image))?;
    // A download may take days, and must not hold up a stick.
    drop(images);
    let mut downloads = BTreeMap::new();
    for image in lacking {
        downloads.extend(
            carrier
                .download(&bundle, image)?
                .map(|it| (image.digest, it)),
        );
    }
    // The files land without the programs too: they may be what frees the room.
    let mut programs_taken = Ok(());
    if fetch.source.upgrades {
        programs::note_offer(fetch, &mut bundle, &signed)?;
        programs_taken = programs::take(fetch, &mut bundle, &signed, carrier);
    }
    let images = ImageFolder::lock(fetch.config);
    images.deliver(&signed.images, |image, draft| {
        match downloads.remove(&image.digest) {
            Some(downloaded) => fs::rename(downloaded, draft).at(draft),
            None => bundle.copy(image, &mut disk::create_private_file(draft).at(draft)?),
        }
    })?;
    for image in &signed.images {
        images.await_import(image, fetch.cancellation)?;
    }
    accepted.images = digests;
    fetch.land(accepted, fill)?;
    images.sweep(&[]);
    fs::rename(&files, fetch.work_dir().join(FILES)).at(&files)?;
    programs_taken
}

/// Writes the snapshot again from the archive that is kept.
pub fn restore(fetch: &Fetch, about: &About) -> Result<(), Failure> {
    // Only the inventory shows that the archive is this revision's.
    if about.inventory.is_none() {
        return Err(Failure::transient("its files are unknown"));
    }
    fetch.write(about, &|tree| {
        unpack_file(&fetch.work_dir().join(FILES), tree)
    })
}

pub fn trust(fetch: &Fetch, reached: &Reached) -> Result<Trust, Failure> {
    match &reached.mark.signer {
        Some(signer) => signature::still_holds(&signer.proof, &signers(fetch)).map(Trust::known),
        None => Ok(Trust::Unknown),
    }
}

fn signers<'a>(fetch: &'a Fetch) -> Vec<&'a Path> {
    fetch.source.verify.files().map(AsRef::as_ref).collect()
}

fn accept(
    fetch: &Fetch,
    signed: &Signed,
    offer: String,
    proof: String,
) -> Result<Accepted, Failure> {
    let name = &fetch.source.name;
    if let Some(other) = signed.source.as_ref().filter(|source| *source != name) {
        return Err(Failure::refused(format!(
            "it was made for the source {other}, not {name}"
        )));
    }
    let serial = signed.serial;
    let offered = Reached {
        revision: serial.to_string(),
        offer,
        mark: Mark {
            // The path is no part of the identity: a stick may be mounted anywhere.
            source_identity: Checksum::of("bundle"),
            serial: Some(serial),
            signer: Some(Signer {
                key: signed.signer.key.clone(),
                proof,
            }),
            ..Mark::default()
        },
    };
    let explain = |reached: &Reached, _| {
        let relation = if reached.mark.serial == Some(serial) {
            "the same as"
        } else {
            "older than"
        };
        let cause = format!("its serial {serial} is {relation} {}", reached.revision);
        (cause, "make it with a higher serial".into())
    };
    let order = Order {
        is_pinned: false,
        kinship: &|_| Ok(None),
        trust: &|reached| trust(fetch, reached),
        explain: &explain,
    };
    fetch.advance(offered, &order)
}
