//! Finds and reads the config file and its drop-ins.

use std::fs;
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::document::ConfigFile;
use super::flags::ConfigFlags;
use super::locations::{Environment, SYSTEM_CONFIG, absolute};
use crate::diagnostic::Diagnostic;
use crate::object::text::decode;

const LARGEST_FILE: u64 = 4 << 20;

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ConfigFiles {
    /// The main config file. It need not exist.
    pub main: PathBuf,
    /// The files, from weakest to strongest.
    pub documents: Vec<ConfigFile>,
}

impl ConfigFiles {
    /// The files that can be read, and an error for each of the others.
    pub fn read(
        flags: &ConfigFlags,
        environment: &Environment,
    ) -> Result<(Self, Vec<Diagnostic>), Diagnostic> {
        let named = flags
            .config
            .as_deref()
            .or(environment.config.as_deref())
            .map(absolute)
            .transpose()?;
        // The systemd unit names the system's file whether or not there is one.
        let required = named
            .as_ref()
            .is_some_and(|file| file != Path::new(SYSTEM_CONFIG));
        let main = named.unwrap_or_else(|| environment.default_config());

        let mut errors = Vec::new();
        let folder = drop_in_folder(&main);
        let mut paths = drop_ins(&folder).unwrap_or_else(|error| {
            errors.push(unreadable(&folder, error));
            Vec::new()
        });
        // A dangling link is a config that was meant to be there.
        let is_absent = main
            .symlink_metadata()
            .is_err_and(|error| error.kind() == ErrorKind::NotFound);
        if required || !is_absent {
            paths.insert(0, main.clone());
        }
        let mut documents = Vec::new();
        for path in paths {
            match read_document(path) {
                Ok(document) => documents.push(document),
                Err(error) => errors.push(error),
            }
        }
        Ok((Self { main, documents }, errors))
    }

    pub fn get(&self, path: &Path) -> Option<&ConfigFile> {
        self.documents.iter().find(|document| document.path == path)
    }

    /// These files and one more, in its place in the order.
    pub fn with(&self, document: &ConfigFile) -> Self {
        let mut files = self.clone();
        files.documents.push(document.clone());
        files
            .documents
            .sort_by_key(|document| (document.path != self.main, document.path.clone()));
        files
    }
}

/// The main config file, which need not exist.
pub fn main_file(flags: &ConfigFlags) -> Result<PathBuf, Diagnostic> {
    Ok(ConfigFiles::read(flags, &Environment::of_process())?.0.main)
}

pub fn drop_in_folder(file: &Path) -> PathBuf {
    file.with_file_name("config.d")
}

fn read_document(path: PathBuf) -> Result<ConfigFile, Diagnostic> {
    let bytes = read_bounded(&path).map_err(|error| unreadable(&path, error))?;
    let text = decode(bytes).map_err(|error| error.in_file(&path))?;
    let is_device = path
        .metadata()
        .is_ok_and(|metadata| metadata.file_type().is_char_device());
    Ok(ConfigFile {
        path,
        text,
        is_device,
    })
}

fn unreadable(path: &Path, error: io::Error) -> Diagnostic {
    Diagnostic::new(format!("cannot read the config: {error}"))
        .in_file(path)
        .with_remedy("check the path and its permissions")
}

pub fn drop_ins(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries?
            .map(|entry| Ok(entry?.path()))
            .collect::<io::Result<Vec<_>>>()?,
    };
    paths.retain(|path| {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        !name.starts_with('.') && (name.ends_with(".yaml") || name.ends_with(".yml"))
    });
    paths.sort();
    Ok(paths)
}

fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    fs::File::open(path)?
        .take(LARGEST_FILE + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > LARGEST_FILE {
        return Err(io::Error::other("it is larger than 4 MiB"));
    }
    Ok(bytes)
}
