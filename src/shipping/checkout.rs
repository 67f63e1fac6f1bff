//! `_config.yaml` in the folders of `--dir`, as a box would read it from a source. Nothing is verified or stored.

use std::fs;
use std::path::Path;

use tempfile::TempDir;

use super::opener::Opener;
use super::reader::Reader;
use crate::config::Usable;
use crate::config::shipped::{Document, Layer, Layers, NamedFile, Unpacked, refuse_fixed_keys};
use crate::diagnostic::Diagnostic;
use crate::disk::in_memory;
use crate::object::Checksum;
use crate::programs::{self, Tool};
use crate::render::skipped_for_missing_key;

pub struct Checkout {
    /// After an error it is the config without the folders' own.
    pub usable: Usable,
    pub errors: Vec<Diagnostic>,
    /// The encrypted files that were passed over.
    pub skipped: Vec<Diagnostic>,
    /// Holds the files that the config names.
    _unpacked: Option<TempDir>,
}

impl Checkout {
    /// The folders' config takes the place of the layers in force, if they have one. Blocks.
    pub fn read(usable: Usable, may_skip: bool) -> Self {
        let mut checkout = Self {
            usable,
            errors: Vec::new(),
            skipped: Vec::new(),
            _unpacked: None,
        };
        let config = checkout.usable.config();
        let has_config = |it: &std::path::PathBuf| it.join(Layer::FILE_NAME).exists();
        if config.directories_overridden && config.directories.iter().any(has_config) {
            let outcome = checkout.lay_over(may_skip);
            checkout.errors.extend(outcome.err().into_iter().flatten());
        }
        let prefix = Layer::default().label(Path::new(""));
        for diagnostic in checkout.errors.iter_mut().chain(&mut checkout.skipped) {
            diagnostic.file = (diagnostic.file.take()).map(|file| file.replace(&prefix, "/"));
            diagnostic.message = diagnostic.message.replace(&prefix, "/");
        }
        checkout
    }

    fn lay_over(&mut self, may_skip: bool) -> Result<(), Vec<Diagnostic>> {
        let config = self.usable.config();
        let own = self.usable.with_layers(&Layers::default())?;
        let files = |path: &Path| {
            let path = Path::new("/").join(path);
            let bytes = path.is_file().then(|| fs::read(path));
            bytes.transpose().map_err(|error| error.to_string())
        };
        let sops = || programs::find(config, Tool::Sops);
        let reader = Reader {
            in_force: &own,
            opener: Opener::new(&self.usable, &files, &sops),
        };
        let reading = reader.read_folders(&Layer::default(), &config.directories);
        let reading = reading.map_err(|error| vec![error])?;
        let (mut layer, mut errors) = (reading.layer, Vec::new());
        for unopened in reading.unopened {
            let label = unopened.error.file.clone().unwrap_or_default();
            let Some(ciphertext) = unopened.ciphertext.filter(|_| may_skip) else {
                errors.push(unopened.error);
                continue;
            };
            self.skipped.push(skipped_for_missing_key(&label));
            let digest = Checksum::of(&ciphertext);
            if label.ends_with(Layer::FILE_NAME) {
                errors.extend(refuse_fixed_keys(&Document::new(
                    label, digest, ciphertext, None,
                )));
            } else {
                let bytes = Vec::new();
                layer.files.insert(label, NamedFile { digest, bytes });
            }
        }
        if !errors.is_empty() {
            return Err(errors);
        }
        let mut builder = tempfile::Builder::new();
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        self._unpacked = in_memory().find_map(|place| builder.tempdir_in(place).ok());
        let folder = self._unpacked.as_ref().map(TempDir::path);
        let unpacked = Unpacked::at(folder.unwrap_or(Path::new("/dev/null")));
        self.usable = own.with_layers_in(&Layers::default().with(layer), &unpacked)?;
        Ok(())
    }
}
