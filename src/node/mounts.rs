//! The machine's mounts, and deleting folders without going through one. Everything here blocks.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use super::programs::Programs;

const TABLE: &str = "/proc/self/mountinfo";

#[derive(Debug, PartialEq)]
pub struct Mount {
    /// The folder of the file system that shows at `point`. For a bind mount it is not `/`.
    pub root: PathBuf,
    pub point: PathBuf,
    /// Where an overlay, such as a container's root, keeps what is written to it.
    pub upper_dir: Option<PathBuf>,
}

impl Mount {
    /// `ID PARENT DEVICE ROOT POINT … OPTIONS`
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|byte| *byte == b' ').skip(3);
        let (root, point) = (fields.next()?, fields.next()?);
        let mut options = fields.last()?.split(|byte| *byte == b',');
        let upper_dir = options.find_map(|option| option.strip_prefix(b"upperdir="));
        Some(Self {
            root: unescape(root),
            point: unescape(point),
            upper_dir: upper_dir.map(unescape),
        })
    }
}

/// The mounts, in the order in which they were mounted.
pub fn all() -> anyhow::Result<Vec<Mount>> {
    let table = fs::read(TABLE).with_context(|| format!("cannot read {TABLE}"))?;
    let lines = table.split(|byte| *byte == b'\n');
    Ok(lines.filter_map(Mount::parse).collect())
}

pub fn unmount_below(programs: &Programs, folder: &Path) -> anyhow::Result<()> {
    let points_below = || {
        let mut points = points_at_or_below(folder)?;
        points.retain(|point| folder.canonicalize().is_ok_and(|folder| *point != folder));
        anyhow::Ok(points)
    };
    for point in points_below()?.iter().rev() {
        // One may have gone with another, so only what is left in the end counts.
        let _ = programs.output("umount", &["--lazy", &point.to_string_lossy()]);
    }
    require_none(&points_below()?)
}

/// Deletes a folder, if it is there, but never through a mount, which could lead to any folder of the machine.
pub fn remove_folder(folder: &Path) -> anyhow::Result<()> {
    require_none(&points_at_or_below(folder)?)?;
    match fs::remove_dir_all(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot delete {}", folder.display())),
    }
}

fn points_at_or_below(folder: &Path) -> anyhow::Result<Vec<PathBuf>> {
    let Ok(folder) = folder.canonicalize() else {
        return Ok(Vec::new());
    };
    let points = all()?.into_iter().map(|mount| mount.point);
    Ok(points.filter(|point| point.starts_with(&folder)).collect())
}

fn require_none(points: &[PathBuf]) -> anyhow::Result<()> {
    ensure!(
        points.is_empty(),
        "{} is still mounted; unmount it",
        points[0].display()
    );
    Ok(())
}

/// The kernel writes a space, a tab, a line break and a backslash as three octal digits.
fn unescape(field: &[u8]) -> PathBuf {
    let mut parts = field.split(|byte| *byte == b'\\');
    let mut bytes = parts.next().unwrap_or_default().to_vec();
    for part in parts {
        let (digits, rest) = part.split_at(part.len().min(3));
        bytes.extend(u8::from_str_radix(&String::from_utf8_lossy(digits), 8));
        bytes.extend(rest);
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mount_is_read_as_the_kernel_writes_it() {
        let line = br"9 1 0:5 /a /my\040disk/a\134b\0401 rw shared:1 - overlay x rw,upperdir=/u\040v,index=off";
        let mount = Mount {
            root: "/a".into(),
            point: r"/my disk/a\b 1".into(),
            upper_dir: Some("/u v".into()),
        };
        assert_eq!(Mount::parse(line), Some(mount));
    }
}
