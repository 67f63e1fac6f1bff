//! Fetches a release from upstream, and checks it against the sums that are published with it.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, ensure};
use flate2::read::GzDecoder;

use super::version::Version;
use crate::disk::{SumLine, checksum_of};
use crate::object::Checksum;
use crate::supervise::{command, output};

/// Enough for the Kubernetes servers at 200 kbit/s.
pub const DOWNLOAD_LIMIT: Duration = Duration::from_secs(2 * 3600);

/// One upstream release file.
pub struct Download {
    pub version: Version,
    pub url: String,
    /// Upstream's own list of SHA-256 sums.
    pub checksums_url: String,
    /// The file itself, or members of it if it is a `.tar.gz`.
    pub programs: Vec<&'static str>,
}

/// Leaves the release's programs in `folder`.
pub fn fetch(download: &Download, folder: &Path) -> anyhow::Result<()> {
    let name = download.url.rsplit('/').next().unwrap_or_default();
    let sums = folder.join("checksums");
    let file = folder.join("release");
    curl(&download.checksums_url, &sums)?;
    let published = published_sum(&fs::read_to_string(&sums)?, name)
        .with_context(|| format!("{} gives no checksum for {name}", download.checksums_url))?;
    curl(&download.url, &file)?;
    let found = checksum_of(File::open(&file)?)?;
    ensure!(
        found == published,
        "{} has checksum {found}, but upstream publishes {published}",
        download.url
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
            std::io::copy(&mut entry, &mut File::create(folder.join(program))?)?;
        }
    }
    Ok(())
}

fn curl(url: &str, to: &Path) -> anyhow::Result<()> {
    let mut curl = command("curl");
    curl.args([
        "--fail",
        "--silent",
        "--show-error",
        "--location",
        "--proto-redir",
        "=https",
        "--retry",
        "3",
    ]);
    curl.args([
        "--connect-timeout",
        "20",
        "--speed-limit",
        "100",
        "--speed-time",
        "60",
        "--output",
    ]);
    curl.arg(to).arg(url);
    output(&mut curl, DOWNLOAD_LIMIT).with_context(|| format!("cannot download {url}"))?;
    Ok(())
}

/// Reads `sha256sum` lines, or one bare sum.
fn published_sum(list: &str, file: &str) -> Option<Checksum> {
    if let Some(bare) = Checksum::parse(&format!("sha256:{}", list.trim())) {
        return Some(bare);
    }
    let mut lines = list.lines().map(str::trim).filter_map(SumLine::parse);
    lines.find(|line| line.name == file).map(|line| line.sum)
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    /// Fetches `name` from a loopback server that answers with `sums` and then with `body`.
    fn fetch_served(name: &str, sums: String, body: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let base = format!("http://{}", listener.local_addr()?);
        std::thread::spawn(move || {
            for (body, stream) in [sums.into_bytes(), body]
                .iter()
                .zip(listener.incoming().flatten())
            {
                BufReader::new(&stream)
                    .lines()
                    .map_while(Result::ok)
                    .find(String::is_empty);
                write!(
                    &stream,
                    "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n",
                    body.len()
                )
                .unwrap();
                (&stream).write_all(body).unwrap();
            }
        });
        let url = format!("{base}/{name}");
        let checksums_url = format!("{base}/sums");
        let folder = tempfile::tempdir()?;
        let fetched = fetch(
            &Download {
                version: Version(1, 0, 0),
                url,
                checksums_url,
                programs: vec!["tool"],
            },
            folder.path(),
        );
        assert_eq!(folder.path().join("tool").exists(), fetched.is_ok());
        fetched.and_then(|()| Ok(fs::read(folder.path().join("tool"))?))
    }

    #[test]
    fn a_bare_program_and_an_archived_one_are_fetched() {
        assert_eq!(
            fetch_served("tool", Checksum::of("code").hex(), b"code".into()).unwrap(),
            b"code"
        );

        let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(
            Vec::new(),
            Default::default(),
        ));
        let mut header = tar::Header::new_gnu();
        header.set_size(4);
        archive
            .append_data(&mut header, "linux-amd64/tool", &b"code"[..])
            .unwrap();
        let archive = archive.into_inner().unwrap().finish().unwrap();
        let sums = format!(
            "{}  other.tar.gz\n{}  t.tar.gz\n",
            Checksum::of("").hex(),
            Checksum::of(&archive).hex()
        );
        assert_eq!(fetch_served("t.tar.gz", sums, archive).unwrap(), b"code");
    }

    #[test]
    fn a_download_with_a_wrong_checksum_or_none_is_refused() {
        let refusal = |sums| {
            fetch_served("tool", sums, b"changed".into())
                .unwrap_err()
                .to_string()
        };
        assert!(refusal(Checksum::of("code").hex()).contains("but upstream publishes"));
        assert!(
            refusal("<html>Please log in</html>".into()).contains("gives no checksum for tool")
        );
    }
}
