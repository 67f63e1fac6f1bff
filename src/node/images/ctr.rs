//! containerd's images, through its client `ctr`. Everything here blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::PathBuf;
use std::process::Stdio;
use std::time::Duration;

use anyhow::Context;
use flate2::bufread::MultiGzDecoder;
use serde::{Deserialize, Serialize};

use super::own::append_file;
use crate::node::programs::Programs;
use crate::node::runtime::{ctr, ctr_command};
use crate::object::Checksum;
use crate::oci::{ArchivedImage, ImageArchive, Platform, is_gzip};
use crate::programs::Version;
use crate::supervise;

/// Enough for gigabytes on a slow card.
const IMPORT_LIMIT: Duration = Duration::from_secs(3600);

/// Images by name. One image has several: its tags, its digest, and the id that the kubelet knows it by.
pub type Images = BTreeMap<String, Target>;

/// The manifest or index that a name leads to, or a part of that. Its field names are OCI's.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Target {
    #[serde(default)]
    pub media_type: String,
    pub digest: Checksum,
}

/// The words of each line below a table's heading.
fn rows(table: &str) -> impl Iterator<Item = Vec<&str>> {
    let lines = table.lines().skip(1);
    lines.map(|line| line.split_whitespace().collect())
}

/// containerd runs on even if it cannot open its databases, and then fails each request that needs them.
pub fn check_index(programs: &Programs) -> anyhow::Result<()> {
    layer_keys(programs).map(drop)
}

pub fn images(programs: &Programs) -> anyhow::Result<Images> {
    let image = |row: Vec<&str>| {
        let [name, media_type, digest, ..] = row[..] else {
            return None;
        };
        let target = Target {
            media_type: media_type.into(),
            digest: Checksum::parse(digest)?,
        };
        Some((name.into(), target))
    };
    let table = ctr(programs, &["images", "list"])?;
    Ok(rows(&table).filter_map(image).collect())
}

/// The image of each container, also of those that have ended.
pub fn containers_images(programs: &Programs) -> anyhow::Result<Vec<String>> {
    let table = ctr(programs, &["containers", "list"])?;
    let images = rows(&table).filter_map(|row| Some(row.get(1)?.to_string()));
    Ok(images.collect())
}

/// The room is free once this returns.
pub fn remove(programs: &Programs, names: &[&str]) -> anyhow::Result<()> {
    ctr(programs, &[&["images", "remove", "--sync"], names].concat()).map(drop)
}

/// Removes those of the names that lead to this image.
pub fn remove_if_at(programs: &Programs, names: &[&str], image: Checksum) -> anyhow::Result<()> {
    let listed = images(programs)?;
    let mut names = names.to_vec();
    names.retain(|name| listed.get(*name).is_some_and(|it| it.digest == image));
    remove(programs, &names)
}

pub fn blobs(programs: &Programs) -> anyhow::Result<BTreeSet<Checksum>> {
    let listed = ctr(programs, &["content", "list", "--quiet"])?;
    Ok(listed.lines().filter_map(Checksum::parse).collect())
}

/// If the blob lies in containerd's folder already, containerd reads and writes none of it. Nothing holds it afterwards,
/// so the next collection of garbage takes it.
pub fn add_blob(programs: &Programs, digest: Checksum, file: File) -> anyhow::Result<()> {
    let size = format!("--expected-size={}", file.metadata()?.len());
    let (expected, name) = (
        format!("--expected-digest={digest}"),
        format!("trueup-{}", digest.hex()),
    );
    let mut ingest = ctr_command(programs, &["content", "ingest", &size, &expected, &name])?;
    supervise::output(ingest.stdin(file), IMPORT_LIMIT)?;
    Ok(())
}

/// containerd calls a layer a committed snapshot.
pub fn layer_keys(programs: &Programs) -> anyhow::Result<BTreeSet<String>> {
    let table = ctr(programs, &["snapshots", "list"])?;
    let layers = rows(&table).filter(|row| row.last() == Some(&"Committed"));
    Ok(layers.map(|row| row[0].into()).collect())
}

/// containerd tells it only in the mounts of a view, where the layer is the topmost.
pub fn layer_folder(programs: &Programs, key: &str) -> anyhow::Result<PathBuf> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Mount {
        source: String,
        options: Vec<String>,
    }
    let view = format!("trueup-{}", hex::encode(crate::disk::random::<8>()));
    let printed = ctr(programs, &["snapshots", "view", "--mounts", &view, key])?;
    // Nothing holds the view, so containerd may have collected it already.
    let _ = ctr(programs, &["snapshots", "remove", &view]);
    let [mount]: [Mount; 1] = serde_json::from_str(&printed)?;
    let mut options = mount.options.iter();
    let lower = options.find_map(|option| option.strip_prefix("lowerdir=")?.split(':').next());
    Ok(lower.unwrap_or(&mount.source).into())
}

/// Imports the archive's images that have a name and run on this machine, and gives their names. Each can also be asked
/// for by its digest afterwards.
pub fn import(programs: &Programs, file: File) -> anyhow::Result<BTreeSet<String>> {
    let (archive, machine) = (ImageArchive::read(&file)?, Platform::of_this_machine());
    let named = archive.images.iter().filter(|it| !it.names.is_empty());
    let runs = |it: &&ArchivedImage| it.platforms.is_empty() || it.platform_on(&machine).is_some();
    let (ours, foreign): (Vec<_>, Vec<_>) = named.partition(runs);
    if ours.is_empty() {
        let image = foreign.first().context("it holds no image with a name")?;
        let mismatch = Platform::mismatch(image.platforms.iter(), &machine);
        anyhow::bail!("{} {mismatch}", image.names[0]);
    }
    // containerd would otherwise look for each other image of an index that this machine can run.
    let platforms = BTreeSet::from_iter(ours.iter().filter_map(|it| it.platform_on(&machine)));
    let platform = platforms.first().copied().filter(|_| platforms.len() == 1);
    let stream = with_list(file, archive.length, archive.list_of(&ours))?;
    let printed = import_plain(programs, stream, platform)?;
    let mut names = BTreeSet::new();
    for image in printed.lines().filter_map(Unpacked::parse) {
        if image.name != image.by_digest {
            let tag = ["images", "tag", "--force", image.name, &image.by_digest];
            ctr(programs, &tag)?;
        }
        names.insert(image.name.into());
    }
    Ok(names)
}

/// Gives what `ctr` printed.
pub fn import_plain(
    programs: &Programs,
    tar: Stdio,
    platform: Option<&Platform>,
) -> anyhow::Result<String> {
    let mut import = ctr_command(programs, &["images", "import"])?;
    import.args(platform.map(|platform| format!("--platform={platform}")));
    // From 2.0 it leaves the work to the server unless told, and then prints progress bars and not names.
    let version = Version::first_in(&programs.output("ctr", &["--version"])?);
    if version.is_some_and(|version| version >= Version(2, 0, 0)) {
        import.arg("--local");
    }
    import.arg("-").stdin(tar);
    Ok(supervise::output(&mut import, IMPORT_LIMIT)?)
}

/// The plain archive's first `length` bytes, and then another list of its images. One that is cut short gets no list,
/// and `ctr` reports it.
fn with_list(file: File, length: u64, (name, list): (&'static str, String)) -> io::Result<Stdio> {
    let (reader, mut writer) = io::pipe()?;
    std::thread::Builder::new().spawn(move || {
        let copied = match is_gzip(&file)? {
            true => {
                let plain = MultiGzDecoder::new(BufReader::new(file));
                io::copy(&mut plain.take(length), &mut writer)?
            }
            false => io::copy(&mut file.take(length), &mut writer)?,
        };
        if copied == length {
            append_file(&mut tar::Builder::new(writer), name, list.as_bytes())?;
        }
        io::Result::Ok(())
    })?;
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
