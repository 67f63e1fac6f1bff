//! From a bundle on a stick to a snapshot.

use std::fs::File;
use std::io::ErrorKind;
use std::path::Path;

use super::images::ImageFolder;
use super::reader::{Bundle, Signed};
use crate::config::BundleSource;
use crate::object::Checksum;
use crate::sources::remote::fetch::{Accepted, Fetch, Fill, Scratch};
use crate::sources::remote::unpack::unpack_file;
use crate::sources::snapshots::Mark;
use crate::transfer::{Failure, OrFail};

pub fn fetch(fetch: &Fetch, source: &BundleSource) -> Result<(), Failure> {
    let path = &source.path;
    match path.metadata() {
        // Most of the time no stick is plugged in.
        Err(error) if error.kind() == ErrorKind::NotFound && fetch.current().is_some() => Ok(()),
        Ok(metadata) if !metadata.is_file() => Err(Failure::refused(format!(
            "{} is no file; name the bundle itself",
            path.display()
        ))),
        _ => {
            let file = File::open(path).at(path)?;
            take(fetch, file).map_err(|failure| failure.of(path.display()))
        }
    }
}

fn take(fetch: &Fetch, file: File) -> Result<(), Failure> {
    let mut bundle = Bundle::open(file)?;
    let offer = bundle.digest().to_string();
    if fetch.has(&offer) {
        return Ok(());
    }
    let signers: Vec<&Path> = fetch.source.verify.files().map(AsRef::as_ref).collect();
    let signed = bundle.authenticate(&signers)?;
    let mark = check_freshness(fetch, &signed, &offer)?;

    let scratch = Scratch::new(fetch.workshop("scratch"))?;
    let files = scratch.path().join("files");
    bundle.copy(&signed.files, &mut File::create(&files).at(&files)?)?;
    let fill: Fill = &|tree| unpack_file(&files, tree);
    fetch.check(fill)?;

    let digests: Vec<_> = signed.images.iter().map(|image| image.digest).collect();
    let images = ImageFolder::lock(fetch.config);
    images.sweep(&digests);
    for image in &signed.images {
        images.add(&mut bundle, image)?;
    }
    for image in &signed.images {
        images.await_import(image, fetch.cancellation)?;
    }
    let accepted = Accepted {
        offer,
        revision: signed.serial.to_string(),
        mark: Some(mark),
        images: digests,
    };
    fetch.land(accepted, fill)?;
    images.sweep(&[]);
    Ok(())
}

fn check_freshness(fetch: &Fetch, signed: &Signed, offer: &str) -> Result<Mark, Failure> {
    let name = &fetch.source.name;
    if let Some(other) = signed.source.as_ref().filter(|source| *source != name) {
        return Err(Failure::refused(format!(
            "it was made for the source {other}, not {name}"
        )));
    }
    // The path is no part of the line: a stick may be mounted anywhere.
    let mark = Mark {
        line: Checksum::of("bundle"),
        serial: Some(signed.serial),
        ..Mark::default()
    };
    let is_current = fetch.current().is_some_and(|about| about.offer == offer);
    match fetch.mark_on(mark.line) {
        Some((current, reached)) if mark.serial <= reached.serial && !is_current => {
            let serial = signed.serial;
            let relation = if mark.serial == reached.serial {
                "the same as"
            } else {
                "older than"
            };
            Err(Failure::refused(format!(
                "its serial {serial} is {relation} {current}, which this node has, and a verified source never goes backwards; make it with a higher serial"
            )))
        }
        _ => Ok(mark),
    }
}
