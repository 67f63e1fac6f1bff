//! Takes a bundle's programs onto the daemon's shelf, with the proof by which root can check them for itself.

use std::fs::{self, File};
use std::io::{BufReader, Cursor, Read, Seek};
use std::path::Path;

use flate2::read::GzDecoder;
use serde::{Deserialize, Serialize};

use super::carrier::Carrier;
use super::format::offered;
use super::reader::{Bundle, Signed};
use crate::config::{Config, Source};
use crate::disk::Format;
use crate::object::Checksum;
use crate::oci::Descriptor;
use crate::programs::{self, Offered, Shelf};
use crate::sources::remote::fetch::Fetch;
use crate::sources::snapshots::{Snapshots, keys_checksum};
use crate::transfer::{Failure, OrFail};

const OFFER: Format = Format {
    name: "offered-programs",
    version: 1,
};

/// The programs of the last bundle that a source with `upgrades` has accepted.
#[derive(Clone, Serialize, Deserialize)]
pub struct ProgramOffer {
    /// The digest of the bundle's index.
    index: Checksum,
    /// The digest of the bundle's signed documents, which lie on the shelf as [`Self::PROOF`].
    pub proof: Checksum,
    pub programs: Vec<Offered>,
}

/// What root has found a proof to vouch for.
pub struct Proven {
    pub source: String,
    /// The fingerprint of the key that signed it.
    pub key: String,
    pub serial: u64,
    pub programs: Vec<Offered>,
}

impl ProgramOffer {
    pub const PROOF: &str = "proof";

    /// The last one, even if its bundle has yet to arrive in full.
    pub fn latest(config: &Config, source: &Source) -> Option<Self> {
        let snapshots = Snapshots::of(&config.state_dir, &source.name);
        let file = snapshots.work_dir().join(OFFER.name);
        OFFER.read_json(&file).ok()?
    }

    /// That of the current snapshot, while a key that is trusted now covers it.
    pub fn in_force(config: &Config, source: &Source) -> Option<Self> {
        let snapshots = Snapshots::of(&config.state_dir, &source.name);
        let about = snapshots.current().ok()??;
        let is_trusted = about.keys == Some(keys_checksum(&source.verify));
        Self::latest(config, source).filter(|it| is_trusted && it.index.to_string() == about.offer)
    }

    pub fn is_complete(&self, config: &Config) -> bool {
        let shelf = Shelf::in_home(&config.state_dir);
        (self.programs.is_empty() || shelf.has(Self::PROOF, self.proof))
            && programs::lacking(&self.programs, config).is_empty()
    }
}

/// Whether the box has all that it needs of the programs of the bundle with this index.
pub(super) fn are_taken(fetch: &Fetch, index: Checksum) -> bool {
    let is_whole = |offer: ProgramOffer| offer.index == index && offer.is_complete(fetch.config);
    !fetch.source.upgrades || ProgramOffer::latest(fetch.config, fetch.source).is_some_and(is_whole)
}

/// The offer is noted first, so that what arrives of it is not swept off the shelf.
pub(super) fn note_offer(
    fetch: &Fetch,
    bundle: &mut Bundle<impl Read + Seek>,
    signed: &Signed,
) -> Result<(), Failure> {
    let proof = bundle.signed_documents()?;
    let offer = ProgramOffer {
        index: bundle.digest(),
        proof: Checksum::of(&proof),
        programs: signed.programs.iter().filter_map(offered).collect(),
    };
    let file = fetch.work_dir().join(OFFER.name);
    OFFER.write_json(&file, &offer).at(&file)?;
    if offer.programs.is_empty() {
        return Ok(());
    }
    let shelf = Shelf::in_home(&fetch.config.state_dir);
    let added = shelf.add(ProgramOffer::PROOF, offer.proof, &proof[..]);
    added.at(shelf.folder())
}

pub(super) fn take(
    fetch: &Fetch,
    bundle: &mut Bundle<impl Read + Seek>,
    signed: &Signed,
    carrier: &impl Carrier,
) -> Result<(), Failure> {
    let all: Vec<_> = signed.programs.iter().filter_map(offered).collect();
    let lacking = programs::lacking(&all, fetch.config);
    let blob_of = |program: &Offered| {
        let mut blobs = signed.programs.iter();
        blobs.find(|blob| offered(blob).as_ref() == Some(program))
    };
    let wanted: Vec<_> = (lacking.into_iter())
        .filter_map(|program| Some((program, blob_of(program)?)))
        .collect();
    let to_download = |blob: &Descriptor| blob.size.saturating_sub(carrier.arrived(blob));
    let packed = wanted.iter().map(|(_, blob)| to_download(blob)).max();
    let sizes = wanted.iter().map(|(program, _)| program.size);
    let room = sizes.fold(packed.unwrap_or(0), u64::saturating_add);
    let subject = format!("its programs take {} MB", room / 1_000_000);
    fetch.ask_for_room(room).map_err(|it| it.of(subject))?;

    let shelf = Shelf::in_home(&fetch.config.state_dir);
    for (program, blob) in wanted {
        fetch.cancellation.check()?;
        let shelve = |packed: &mut dyn Read| {
            let content = GzDecoder::new(BufReader::new(packed)).take(program.size);
            let added = shelf.add(&program.name, program.digest, content);
            added.at(Path::new(&program.name))
        };
        match carrier.download(bundle, blob)? {
            Some(file) => {
                shelve(&mut File::open(&file).at(&file)?)?;
                let _ = fs::remove_file(file);
            }
            None => shelve(&mut bundle.unchecked(blob)?)?,
        }
    }
    Ok(())
}

/// Checks a proof against the keys of each source that may upgrade the box.
pub fn prove_programs(proof: &[u8], config: &Config) -> Result<Proven, Failure> {
    let mut failure = Failure::refused("no source in the node's config has `upgrades`");
    for source in config.sources.iter().filter(|source| source.upgrades) {
        let keys: Vec<_> = source.verify.files().map(AsRef::as_ref).collect();
        match Bundle::open(Cursor::new(proof))?.authenticate(&keys) {
            Ok(signed) if signed.source.as_ref().is_none_or(|it| *it == source.name) => {
                return Ok(Proven {
                    source: source.name.clone(),
                    serial: signed.serial,
                    programs: signed.programs.iter().filter_map(offered).collect(),
                    key: signed.signer.key,
                });
            }
            Ok(_) => failure = Failure::refused("its bundle was made for another source"),
            Err(refusal) => failure = refusal,
        }
    }
    Err(failure)
}
