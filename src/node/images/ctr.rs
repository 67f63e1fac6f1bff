//! containerd's images, through its client `ctr`. Everything here blocks.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader};
use std::os::unix::fs::FileExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use flate2::bufread::MultiGzDecoder;

use crate::node::containerd::NAMESPACE;
use crate::node::paths::CONTAINERD_SOCKET;
use crate::node::programs::{HELPER_LIMIT, Programs};
use crate::programs::Version;
use crate::supervise;

/// Enough for gigabytes on a slow card.
const IMPORT_LIMIT: Duration = Duration::from_secs(3600);
const GZIP_MAGIC: [u8; 2] = [0x1f, 0x8b];

fn images_command(programs: &Programs) -> anyhow::Result<Command> {
    let mut command = programs.command("ctr")?;
    command.args([
        "--address",
        CONTAINERD_SOCKET,
        "--namespace",
        NAMESPACE,
        "images",
    ]);
    Ok(command)
}

pub fn image_names(programs: &Programs) -> anyhow::Result<BTreeSet<String>> {
    let listed = supervise::output(
        images_command(programs)?.args(["list", "--quiet"]),
        HELPER_LIMIT,
    )?;
    Ok(listed.lines().map(Into::into).collect())
}

/// Gives the names of the archive's images. Each can also be asked for by its digest afterwards.
pub fn import(programs: &Programs, archive: File) -> anyhow::Result<BTreeSet<String>> {
    let mut import = images_command(programs)?;
    import.arg("import");
    // From 2.0 it leaves the work to the server unless told, and then prints progress bars and not names.
    let version = Version::first_in(&programs.output("ctr", &["--version"])?);
    if version.is_some_and(|version| version >= Version(2, 0, 0)) {
        import.arg("--local");
    }
    import.arg("-").stdin(plain_stream(archive)?);
    let printed = supervise::output(&mut import, IMPORT_LIMIT)?;

    let mut names = BTreeSet::new();
    for image in printed.lines().filter_map(Unpacked::parse) {
        if image.name != image.by_digest {
            let mut tag = images_command(programs)?;
            supervise::output(
                tag.args(["tag", "--force", image.name, &image.by_digest]),
                HELPER_LIMIT,
            )?;
        }
        names.insert(image.name.into());
    }
    Ok(names)
}

/// A damaged gzip stream ends early, which `ctr` then reports.
fn plain_stream(archive: File) -> io::Result<Stdio> {
    let mut start = [0; 2];
    archive.read_at(&mut start, 0)?;
    if start != GZIP_MAGIC {
        return Ok(archive.into());
    }
    let (reader, mut writer) = io::pipe()?;
    let mut plain = MultiGzDecoder::new(BufReader::new(archive));
    std::thread::Builder::new().spawn(move || io::copy(&mut plain, &mut writer))?;
    Ok(reader.into())
}

#[derive(Debug, PartialEq)]
struct Unpacked<'a> {
    name: &'a str,
    by_digest: String,
}

impl<'a> Unpacked<'a> {
    /// `unpacking NAME (DIGEST)...done`
    fn parse(line: &'a str) -> Option<Self> {
        let (name, rest) = line.strip_prefix("unpacking ")?.split_once(" (")?;
        let (digest, _) = rest.split_once(')')?;
        // An image with no name gets one such as `import-2026-01-02:1`, which no pod can ask for.
        let (folder, last) = name.rsplit_once('/')?;
        let repository = last.split([':', '@']).next()?;
        Some(Self {
            name,
            by_digest: format!("{folder}/{repository}@{digest}"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_also_named_by_its_repository_and_digest() {
        for (name, by_digest) in [
            (
                "docker.io/library/nginx:1.27",
                Some("docker.io/library/nginx@sha256:ab"),
            ),
            (
                "plant.test:5000/app:1",
                Some("plant.test:5000/app@sha256:ab"),
            ),
            ("plant.test/app@sha256:ab", Some("plant.test/app@sha256:ab")),
            ("import-2026-01-02:1", None),
        ] {
            let line = format!("unpacking {name} (sha256:ab)...done");
            let parsed = Unpacked::parse(&line);
            assert_eq!(parsed.as_ref().map(|image| &*image.by_digest), by_digest);
        }
    }
}
