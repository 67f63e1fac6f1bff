//! A bundle on a web server. Its index is read in place, and then only the blobs that the box lacks are downloaded.

use std::fs::{self, File};
use std::io::{Cursor, Read, Seek};
use std::path::PathBuf;

use super::carrier::{Carrier, Stick};
use super::reader::Bundle;
use super::source::{is_taken, take};
use crate::config::{BundleSource, HttpUrl};
use crate::disk::{Format, children};
use crate::object::Checksum;
use crate::oci::Descriptor;
use crate::sources::remote::fetch::Fetch;
use crate::transfer::{Client, Credentials, Download, Failure, OrFail, RemoteFile, Slice};

const BLOBS: &str = "blobs";
const DOWNLOAD: &str = "download";
/// The checksums of the file that was last taken whole, and of its index.
const TAKEN: Format = Format {
    name: "taken-bundle",
    version: 1,
};

pub fn from_server(fetch: &Fetch, source: &BundleSource, url: &HttpUrl) -> Result<(), Failure> {
    let credentials = Credentials::read(source.credentials_file.as_deref())?;
    let client = &fetch.client(source.ca_file.as_deref(), credentials);
    let Some(mut file) = RemoteFile::open(client, url)? else {
        return fetch_whole(fetch, client, url);
    };
    // The index is at the start, so a bundle with nothing new costs one small request.
    if Bundle::open(Cursor::new(file.block())).is_ok_and(|it| is_taken(fetch, it.digest())) {
        return Ok(());
    }
    let server = Server {
        fetch,
        client,
        url,
        file_size: file.size(),
    };
    match Bundle::open(&mut file).and_then(|bundle| take(fetch, bundle, &server)) {
        Ok(()) => {
            let _ = fs::remove_dir_all(fetch.work_dir().join(BLOBS));
            Ok(())
        }
        Err(failure) => Err(file.into_failure().unwrap_or(failure)),
    }
}

/// For a server that sends no parts of a file.
fn fetch_whole(fetch: &Fetch, client: &Client, url: &HttpUrl) -> Result<(), Failure> {
    let download = Download {
        client,
        url,
        folder: &fetch.work_dir().join(DOWNLOAD),
        limit: u64::MAX,
    };
    let note = fetch.work_dir().join(TAKEN.name);
    let taken: Option<[Checksum; 2]> = TAKEN.read_json(&note).unwrap_or_default();
    let is_known =
        |digest| taken.is_some_and(|[file, index]| file == digest && is_taken(fetch, index));
    let whole = download.latest_unless(&is_known)?;
    if !is_known(whole.digest) {
        whole.check()?;
        let bundle = Bundle::open(File::open(&whole.path).at(&whole.path)?)?;
        let taken = [whole.digest, bundle.digest()];
        take(fetch, bundle, &Stick)?;
        TAKEN.write_json(&note, &taken).at(&note)?;
    }
    whole.discard();
    Ok(())
}

struct Server<'a> {
    fetch: &'a Fetch<'a>,
    client: &'a Client,
    url: &'a HttpUrl,
    file_size: u64,
}

impl Server<'_> {
    fn folder_of(&self, blob: &Descriptor) -> PathBuf {
        self.fetch.work_dir().join(BLOBS).join(blob.digest.hex())
    }
}

impl Carrier for Server<'_> {
    fn keep_only(&self, blobs: &[&Descriptor]) {
        let kept: Vec<_> = blobs.iter().map(|blob| self.folder_of(blob)).collect();
        for folder in children(self.fetch.work_dir().join(BLOBS)) {
            if !kept.contains(&folder) {
                let _ = fs::remove_dir_all(folder);
            }
        }
    }

    fn arrived(&self, blob: &Descriptor) -> u64 {
        Download::arrived_in(&self.folder_of(blob))
    }

    fn download(
        &self,
        bundle: &Bundle<impl Read + Seek>,
        blob: &Descriptor,
    ) -> Result<Option<PathBuf>, Failure> {
        let offer = bundle.digest().to_string();
        self.fetch.repeat_refusal(&offer)?;
        let slice = Slice {
            start: bundle.start_of(blob, self.file_size)?,
            within: self.file_size,
        };
        let download = Download {
            client: self.client,
            url: self.url,
            folder: &self.folder_of(blob),
            limit: blob.size,
        };
        let downloaded = download.slice(slice, blob.digest).inspect_err(|failure| {
            if failure.is_refusal() {
                self.fetch.note_refusal(&offer, failure, blob.size);
            }
        });
        Ok(Some(downloaded?.path))
    }
}
