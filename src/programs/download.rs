//! Fetches a release from upstream, and checks it against the sum that the catalog pins.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use flate2::read::GzDecoder;
use http::Method;
use ring::digest::{self, SHA256, SHA512};

use super::version::Version;
use crate::config::HttpUrl;
use crate::transfer::{Budget, Client, Request};

/// Enough for 400 MB at 200 kbit/s.
pub const DOWNLOAD_LIMIT: Duration = Duration::from_secs(5 * 3600);
/// The seconds to wait before each further try.
const PAUSES: [u64; 3] = [1, 2, 4];

/// One upstream release file.
pub struct Download {
    pub version: Version,
    pub url: String,
    /// SHA-256 or SHA-512, in hex.
    pub sum: &'static str,
    /// The file itself, or members of it if it is a `.tar.gz`.
    pub programs: Vec<&'static str>,
}

/// Leaves the release's programs in `folder`.
pub fn fetch(download: &Download, folder: &Path) -> anyhow::Result<()> {
    let name = download.url.rsplit('/').next().unwrap_or_default();
    let file = folder.join("release");
    save(&download.url, &file).with_context(|| format!("cannot download {}", download.url))?;
    let found = sum_like(download.sum, &file)?;
    ensure!(
        found == download.sum,
        "{} has the checksum {found}, but trueup expects {}",
        download.url,
        download.sum
    );
    if name.ends_with(".tar.gz") || name.ends_with(".tgz") {
        extract(&file, &download.programs, folder)
    } else {
        Ok(fs::rename(file, folder.join(download.programs[0]))?)
    }
}

fn extract(archive: &Path, programs: &[&str], folder: &Path) -> anyhow::Result<()> {
    for entry in tar::Archive::new(GzDecoder::new(File::open(archive)?)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let program = programs.iter().find(|program| path.ends_with(program));
        if let Some(program) = program
            && entry.header().entry_type().is_file()
        {
            io::copy(&mut entry, &mut File::create(folder.join(program))?)?;
        }
    }
    Ok(())
}

/// Tries again after a busy server or a transfer that broke off.
fn save(url: &str, file: &Path) -> anyhow::Result<()> {
    let url = HttpUrl::try_from(url.to_owned()).map_err(anyhow::Error::msg)?;
    let request = Request::new(Method::GET, &url);
    let get = || Client::default().save(&request, Budget::of_answer(u64::MAX), file);
    let mut outcome = get();
    for pause in PAUSES {
        let may_pass = match &outcome {
            Ok(head) => matches!(head.status.as_u16(), 408 | 429 | 500..),
            // A box with no network must not wait before it goes on without the program.
            Err(failure) => !failure.is_refusal() && file.exists(),
        };
        if may_pass {
            std::thread::sleep(Duration::from_secs(pause));
            outcome = get();
        }
    }
    Ok(outcome?.require_success()?)
}

/// The file's sum, of the kind that `pinned` is.
fn sum_like(pinned: &str, file: &Path) -> io::Result<String> {
    let is_sha512 = pinned.len() == 2 * SHA512.output_len();
    let mut sum = digest::Context::new(if is_sha512 { &SHA512 } else { &SHA256 });
    let mut file = BufReader::with_capacity(1 << 16, File::open(file)?);
    while let block @ [_, ..] = file.fill_buf()? {
        sum.update(block);
        let length = block.len();
        file.consume(length);
    }
    Ok(hex::encode(sum.finish()))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Checksum;
    use crate::transfer::tests::{ok, serve};

    /// The sums of `abc`, from FIPS 180.
    const SUMS: [&str; 2] = [
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad",
        "ddaf35a193617abacc417349ae20413112e6fa4e89a97ea20a9eeee64b55d39a\
         2192992a274fc1a836ba3c23a3feebbd454d4423643ce80e2a9ac94fa54ca49f",
    ];

    fn fetch_file(name: &str, sum: &'static str, body: &[u8]) -> anyhow::Result<Vec<u8>> {
        let (folder, (site, _)) = (tempfile::tempdir()?, serve(vec![ok(body)]));
        let download = Download {
            version: Version(1, 0, 0),
            url: format!("{site}/{name}"),
            sum,
            programs: vec!["tool"],
        };
        let fetched = fetch(&download, folder.path());
        assert_eq!(folder.path().join("tool").exists(), fetched.is_ok());
        fetched.and_then(|()| Ok(fs::read(folder.path().join("tool"))?))
    }

    #[test]
    fn a_program_is_taken_only_with_its_pinned_sum() {
        for sum in SUMS {
            assert_eq!(fetch_file("tool", sum, b"abc").unwrap(), b"abc");
            let refusal = fetch_file("tool", sum, b"abd").unwrap_err().to_string();
            assert!(
                refusal.ends_with(&format!("but trueup expects {sum}")),
                "{refusal}"
            );
        }
    }

    #[test]
    fn a_program_is_picked_from_an_archive() {
        let compressed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        let mut archive = tar::Builder::new(compressed);
        for (path, content) in [
            ("server/bin/tool", b"code"),
            ("server/bin/tool.tar", b"junk"),
        ] {
            let mut header = tar::Header::new_gnu();
            header.set_size(4);
            archive
                .append_data(&mut header, path, &content[..])
                .unwrap();
        }
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let sum = Checksum::of(&archive).hex().leak();
        assert_eq!(fetch_file("t.tar.gz", sum, &archive).unwrap(), b"code");
    }
}
