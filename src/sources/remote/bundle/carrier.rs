//! How a bundle's blobs reach the box.

use std::io::{Read, Seek};
use std::path::PathBuf;

use super::reader::Bundle;
use crate::oci::Descriptor;
use crate::transfer::Failure;

/// Where a bundle's blobs come from.
pub trait Carrier {
    /// Drops what has arrived of any others.
    fn keep_only(&self, _: &[&Descriptor]) {}

    fn arrived(&self, _: &Descriptor) -> u64 {
        0
    }

    /// The blob as a checked file of its own. `None` if it is to be copied from the bundle.
    fn download(
        &self,
        _: &Bundle<impl Read + Seek>,
        _: &Descriptor,
    ) -> Result<Option<PathBuf>, Failure> {
        Ok(None)
    }
}

/// The whole bundle is at hand.
pub struct Stick;

impl Carrier for Stick {}
