//! The envelope of every stored file: one header line, `trueup NAME VERSION SHA256`, then the payload.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};

use super::aside::set_aside;
use super::atomic::write_parts;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error(
        "{path} was written by a newer trueup (format {found}, this release reads {known}); run that release again"
    )]
    Newer {
        path: PathBuf,
        found: u32,
        known: u32,
    },
    #[error("{path} is damaged: {why}")]
    Damaged { path: PathBuf, why: &'static str },
    #[error("cannot read {path}: {cause}")]
    Io { path: PathBuf, cause: io::Error },
}

impl Format {
    pub fn write(self, path: &Path, payload: &[u8]) -> io::Result<()> {
        let header = format!(
            "trueup {} {} {}\n",
            self.name,
            self.version,
            digest(payload)
        );
        write_parts(path, &[header.as_bytes(), payload])
    }

    pub fn write_json(self, path: &Path, value: &impl Serialize) -> io::Result<()> {
        self.write(path, &serde_json::to_vec(value)?)
    }

    /// The payload, or `None` if there is no such file. Changes nothing.
    pub fn read(self, path: &Path) -> Result<Option<Vec<u8>>, ReadError> {
        match fs::read(path) {
            Ok(bytes) => self.payload_of(bytes, path).map(Some),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(ReadError::Io {
                path: path.into(),
                cause,
            }),
        }
    }

    /// Reads a file that has to be opened with care, and can be done without.
    pub fn read_json_from<T: DeserializeOwned>(self, mut file: impl Read) -> Option<T> {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok()?;
        let payload = self.payload_of(bytes, Path::new(self.name)).ok()?;
        serde_json::from_slice(&payload).ok()
    }

    fn payload_of(self, mut bytes: Vec<u8>, path: &Path) -> Result<Vec<u8>, ReadError> {
        let damaged = |why| ReadError::Damaged {
            path: path.into(),
            why,
        };
        let end = bytes
            .iter()
            .position(|byte| *byte == b'\n')
            .ok_or_else(|| damaged("it has no header"))?;
        let header = String::from_utf8_lossy(&bytes[..end]);
        let ["trueup", name, version, ref rest @ ..] = header.split(' ').collect::<Vec<_>>()[..]
        else {
            return Err(damaged("it has no header"));
        };
        let Some(found) = version.parse().ok().filter(|_| name == self.name) else {
            return Err(damaged("its header is wrong"));
        };
        self.require_known(found, path)?;
        if *rest != [digest(&bytes[end + 1..])] {
            return Err(damaged("its checksum is wrong"));
        }
        bytes.drain(..=end);
        Ok(bytes)
    }

    /// Looks at the header alone, so that a newer release's files can be refused before any is touched.
    pub fn refuse_newer(self, path: &Path) -> Result<(), ReadError> {
        match self.version_in_header(path) {
            Some(found) => self.require_known(found, path),
            None => Ok(()),
        }
    }

    fn version_in_header(self, path: &Path) -> Option<u32> {
        let mut start = Vec::new();
        let file = File::open(path).ok()?;
        file.take(64).read_to_end(&mut start).ok()?;
        let header = String::from_utf8_lossy(&start);
        let rest = header.strip_prefix(&format!("trueup {} ", self.name))?;
        rest.split([' ', '\n']).next()?.parse().ok()
    }

    fn require_known(self, found: u32, path: &Path) -> Result<(), ReadError> {
        if found > self.version {
            return Err(ReadError::Newer {
                path: path.into(),
                found,
                known: self.version,
            });
        }
        Ok(())
    }

    pub fn read_json<T: DeserializeOwned>(self, path: &Path) -> Result<Option<T>, ReadError> {
        let damaged = |_| ReadError::Damaged {
            path: path.into(),
            why: "its content is not as expected",
        };
        self.read(path)?
            .map(|payload| serde_json::from_slice(&payload).map_err(damaged))
            .transpose()
    }
}

impl ReadError {
    /// Gives up on a file that can be rebuilt. One that is damaged, or that no later try could read, is set aside and
    /// counts as missing.
    pub fn or_rebuild<T>(self) -> Result<Option<T>, Self> {
        let (path, why) = match &self {
            Self::Damaged { path, why } => (path, why.to_string()),
            Self::Io { path, cause } if !may_pass(cause) => (path, cause.to_string()),
            Self::Io { .. } | Self::Newer { .. } => return Err(self),
        };
        if let Err(error) = set_aside(path, &why) {
            tracing::warn!("{self}; it cannot be set aside: {error}");
        }
        Ok(None)
    }
}

/// The machine is short of memory or descriptors. A bad sector or a wrong owner stays until somebody comes.
fn may_pass(cause: &io::Error) -> bool {
    cause.kind() == io::ErrorKind::OutOfMemory
        || matches!(cause.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
}

fn digest(payload: &[u8]) -> String {
    hex::encode(Sha256::digest(payload))
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT: Format = Format {
        name: "sample",
        version: 1,
    };

    #[test]
    fn every_truncation_is_noticed_and_set_aside() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        FORMAT.write(&path, b"one\ntwo").unwrap();
        assert_eq!(FORMAT.read(&path).unwrap().unwrap(), b"one\ntwo");
        let whole = std::fs::read(&path).unwrap();
        for length in 0..whole.len() {
            std::fs::write(&path, &whole[..length]).unwrap();
            assert_eq!(
                FORMAT.read(&path).or_else(ReadError::or_rebuild).unwrap(),
                None
            );
            assert_eq!(
                std::fs::read(folder.path().join("file.damaged")).unwrap(),
                &whole[..length]
            );
        }
    }

    #[test]
    fn a_newer_format_is_refused_untouched() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("file");
        Format {
            version: 2,
            ..FORMAT
        }
        .write(&path, b"later")
        .unwrap();
        let read = FORMAT.read(&path).or_else(ReadError::or_rebuild);
        assert!(matches!(read, Err(ReadError::Newer { found: 2, .. })));
        assert!(path.exists());
    }
}
