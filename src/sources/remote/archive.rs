//! A `.tar.gz` on a web server. Its revision is its checksum.

use super::fetch::{Accepted, Fetch};
use super::tree::MAX_BYTES;
use super::unpack::unpack_file;
use crate::config::ArchiveSource;
use crate::object::Checksum;
use crate::sources::snapshots::About;
use crate::transfer::{Credentials, Download, Failure};

const DOWNLOAD: &str = "download";

pub fn fetch(fetch: &Fetch, source: &ArchiveSource) -> Result<(), Failure> {
    let credentials = Credentials::read(source.credentials_file.as_deref())?;
    let download = Download {
        client: &fetch.client(source.ca_file.as_deref(), credentials),
        url: &source.url,
        folder: &fetch.work_dir().join(DOWNLOAD),
        limit: MAX_BYTES,
    };
    let is_known = |digest: Checksum| {
        let offer = digest.to_string();
        fetch.has(&offer) || fetch.repeat_refusal(&offer).is_err()
    };
    let archive = download
        .latest_unless(&is_known)
        .map_err(|failure| failure.of(&source.url))?;
    let digest = archive.digest.to_string();
    if fetch.has(&digest) {
        return Ok(());
    }
    fetch.repeat_refusal(&digest)?;
    archive.check()?;
    let accepted = Accepted {
        offer: digest.clone(),
        revision: digest.clone(),
        ..Accepted::default()
    };
    let landed = fetch.land(accepted, &|tree| unpack_file(&archive.path, tree));
    if let Err(failure) = &landed
        && failure.is_refusal()
    {
        archive.discard();
        // A power cut may have zeroed the part that was resumed, and no checksum from the server would show it.
        if !archive.was_resumed || failure.lacks_room() {
            fetch.note_refusal(&digest, failure, archive.size);
        }
    }
    landed
}

/// Writes the snapshot again from the download that is kept.
pub fn restore(fetch: &Fetch, about: &About) -> Result<(), Failure> {
    let digest = Checksum::parse(&about.revision).unwrap_or_default();
    let archive = Download::kept(&fetch.work_dir().join(DOWNLOAD), digest)?;
    fetch.write(about, &|tree| unpack_file(&archive, tree))
}
