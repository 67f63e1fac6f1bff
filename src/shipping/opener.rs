//! Reads one file of a revision, and decrypts it if need be.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::age::keys_in;
use crate::config::Usable;
use crate::config::shipped::{Document, Layer, NamedFile};
use crate::diagnostic::Diagnostic;
use crate::object::Checksum;
use crate::object::text::{decode, decode_lossy};
use crate::render::{self, SopsFormat};

/// Gives the file at a path from the top, if there is one.
pub type Files<'a> = &'a dyn Fn(&Path) -> Result<Option<Vec<u8>>, String>;
/// Finds the program, once some file needs it.
pub type Sops<'a> = &'a dyn Fn() -> anyhow::Result<PathBuf>;

pub struct Opener<'a> {
    files: Files<'a>,
    sops: Sops<'a>,
    /// The box's own, the one in force, and any that the revision has brought so far.
    keys: RefCell<BTreeSet<String>>,
    /// By the digest of the ciphertext. A key that has been replaced may be the only one that could open a file again.
    known: RefCell<BTreeMap<Checksum, Vec<u8>>>,
}

impl<'a> Opener<'a> {
    pub fn new(in_force: &Usable, files: Files<'a>, sops: Sops<'a>) -> Self {
        let mut known = BTreeMap::new();
        for layer in in_force.layers().iter() {
            let documents = layer.documents.iter();
            known.extend(documents.map(|it| (it.digest, it.text.clone().into_bytes())));
            known.extend(layer.files.values().map(|it| (it.digest, it.bytes.clone())));
        }
        let opener = Self {
            files,
            sops,
            keys: RefCell::default(),
            known: known.into(),
        };
        for config in [in_force.own(), in_force.config()] {
            opener.add_key_file(config.sops.age_key_file.as_deref());
        }
        opener
    }

    /// Tells whether any key in the file is new.
    pub fn add_key_file(&self, file: Option<&Path>) -> bool {
        let bytes = file.filter(|it| it.is_file()).map(std::fs::read);
        bytes.is_some_and(|bytes| self.add_keys(&bytes.unwrap_or_default()))
    }

    pub fn add_keys(&self, bytes: &[u8]) -> bool {
        let mut keys = self.keys.borrow_mut();
        let before = keys.len();
        keys.extend(keys_in(&decode_lossy(bytes)).map(|(line, _)| line.to_owned()));
        keys.len() > before
    }

    pub fn document(&self, layer: &Layer, folder: &Path) -> Result<Option<Document>, Unopened> {
        let path = folder.join(Layer::FILE_NAME);
        let label = layer.label(&path);
        let Some((file, ciphertext)) = self.open(&label, &path)? else {
            return Ok(None);
        };
        let text = decode(file.bytes).map_err(|error| error.in_file(&label))?;
        let ciphertext = ciphertext.as_deref();
        Ok(Some(Document::new(label, file.digest, text, ciphertext)))
    }

    pub fn named_file(&self, label: &str, path: &Path) -> Result<Option<NamedFile>, Unopened> {
        Ok(self.open(label, path)?.map(|(file, _)| file))
    }

    /// With its ciphertext, if it is encrypted.
    fn open(
        &self,
        label: &str,
        path: &Path,
    ) -> Result<Option<(NamedFile, Option<String>)>, Unopened> {
        let unreadable =
            |cause| Diagnostic::new(format!("it cannot be read: {cause}")).in_file(label);
        let Some(bytes) = (self.files)(path).map_err(unreadable)? else {
            return Ok(None);
        };
        let digest = Checksum::of(&bytes);
        let Some(format) = SopsFormat::detect(label, &bytes) else {
            return Ok(Some((NamedFile { digest, bytes }, None)));
        };
        let ciphertext = decode(bytes).map_err(|error| error.in_file(label))?;
        match self.decrypt(digest, format, &ciphertext) {
            Ok(bytes) => Ok(Some((NamedFile { digest, bytes }, Some(ciphertext)))),
            Err(error) => Err(Unopened {
                error: error.in_file(label),
                ciphertext: Some(ciphertext),
            }),
        }
    }

    fn decrypt(
        &self,
        digest: Checksum,
        format: SopsFormat,
        ciphertext: &str,
    ) -> Result<Vec<u8>, Diagnostic> {
        if let Some(bytes) = self.known.borrow().get(&digest) {
            return Ok(bytes.clone());
        }
        let keys = Vec::from_iter(self.keys.borrow().iter().cloned()).join("\n");
        if keys.is_empty() {
            let error =
                Diagnostic::new("it is encrypted with SOPS, and there is no age key to read");
            return Err(error.with_remedy("set sops.ageKeyFile in the box's own config"));
        }
        let sops = (self.sops)().map_err(|error| Diagnostic::new(format!("{error:#}")))?;
        let bytes = render::decrypt_alone(&sops, &keys, format, ciphertext)?;
        self.known.borrow_mut().insert(digest, bytes.clone());
        Ok(bytes)
    }
}

pub struct Unopened {
    pub error: Diagnostic,
    /// It is there if only the decryption has failed.
    pub ciphertext: Option<String>,
}

impl From<Diagnostic> for Unopened {
    fn from(error: Diagnostic) -> Self {
        Self {
            error,
            ciphertext: None,
        }
    }
}
