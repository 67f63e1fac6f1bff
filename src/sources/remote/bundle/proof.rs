//! A bundle's proof: the bundle without its layers, and its archive of files.

use std::io::{Cursor, Read, Seek};
use std::path::Path;

use super::reader::{Bundle, Signed};
use crate::config::Source;
use crate::sources::remote::fetch::Fetch;
use crate::sources::remote::parts::{self, Floor, Parts, forged};
use crate::sources::remote::tree::Tree;
use crate::sources::remote::unpack::unpack_file;
use crate::transfer::Failure;

const HEAD: &str = "head";

/// `files` is the checked archive.
pub(super) fn stage(
    fetch: &Fetch,
    bundle: &mut Bundle<impl Read + Seek>,
    signed: &Signed,
    files: &Path,
) -> Result<(), Failure> {
    if !fetch.source.configures {
        return Ok(());
    }
    let documents = [(HEAD.into(), bundle.signed_documents()?)];
    let offer = bundle.digest().to_string();
    parts::stage(fetch, &offer, &documents, &[(signed.files.digest, files)])
}

pub fn prove(
    source: &Source,
    parts: Parts,
    scratch: &Path,
    tree: &mut Tree,
) -> Result<Floor, Failure> {
    let signers: Vec<_> = source.verify.files().map(AsRef::as_ref).collect();
    let signed = Bundle::open(Cursor::new(parts.read(HEAD)?))?.authenticate(&signers)?;
    if signed.source.is_some_and(|name| name != source.name) {
        return Err(forged());
    }
    unpack_file(&parts.copy_checked(&signed.files, scratch)?, tree)?;
    Ok(Floor {
        revision: signed.serial.to_string(),
        serial: Some(signed.serial),
        ..Floor::default()
    })
}
