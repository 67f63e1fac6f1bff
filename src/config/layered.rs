//! A usable config with the layers of its sources over it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::document::ConfigFile;
use super::files::ConfigFiles;
use super::flags::ConfigFlags;
use super::load::{self, Gathered};
use super::locations::Environment;
use super::settings::Config;
use super::shipped::{self, Book, Layers, Unpacked};
use super::verdict::Usable;
use crate::diagnostic::Diagnostic;
use crate::disk::Owner;

/// What some layers would come to, with their wrong keys left out. No file is unpacked for it.
pub struct Draft {
    pub config: Config,
    pub errors: Vec<Diagnostic>,
    /// The labels of the files that it names, each with the key that does.
    pub labels: BTreeMap<String, &'static str>,
    /// The entries of `sources`, with labels for their files.
    pub entries: Vec<Value>,
}

impl Usable {
    /// What the box's own files would come to if one of them held this text.
    pub fn preview(
        flags: &ConfigFlags,
        path: &Path,
        text: &str,
    ) -> Result<Config, Vec<Diagnostic>> {
        let environment = &Environment::of_process();
        let (mut files, _) = ConfigFiles::read(flags, environment).map_err(|error| vec![error])?;
        files.documents.retain(|document| document.path != path);
        let files = files.with(&ConfigFile {
            path: path.into(),
            text: text.into(),
            is_device: false,
        });
        load::config(&files, flags, environment)
    }

    pub fn draft(&self, layers: &Layers) -> Result<Draft, Diagnostic> {
        self.draft_in(&layers.allowed_by(&self.own), &Unpacked::at("/".as_ref()))
    }

    fn draft_in(&self, layers: &Layers, unpacked: &Unpacked) -> Result<Draft, Diagnostic> {
        let own_files = &self.accepted.files;
        let Gathered {
            mut config,
            mut errors,
            labels,
            entries,
        } = load::gather_with(own_files, layers, unpacked, &self.flags, &self.environment)?;
        config.node.kept_name = self.own.node.kept_name.clone();
        config.prune.enabled &= self.doubt().is_none();
        let files = load::in_order(own_files, layers);
        for (key, error) in shipped::check(&self.own, &config, layers, &labels) {
            let key: Vec<_> = key.split('.').collect();
            errors.push(load::at_strongest_setting(error, &key, &files));
        }
        let masked = |error| {
            layers
                .iter()
                .fold(error, |error, layer| layer.masked(error))
        };
        Ok(Draft {
            config,
            errors: errors.into_iter().map(masked).collect(),
            labels,
            entries,
        })
    }

    /// The box's own files with these layers, in place of any that it had. It unpacks their files.
    pub fn with_layers(&self, layers: &Layers) -> Result<Self, Vec<Diagnostic>> {
        self.with_layers_in(layers, &Unpacked::of(&self.own.state_dir, layers))
    }

    pub fn with_layers_in(
        &self,
        layers: &Layers,
        unpacked: &Unpacked,
    ) -> Result<Self, Vec<Diagnostic>> {
        let mut usable = self.clone();
        usable.layers = layers.allowed_by(&self.own);
        if usable.layers.is_empty() {
            usable.config = self.own.clone();
            return Ok(usable);
        }
        let draft = self.draft_in(&usable.layers, unpacked);
        let draft = draft.map_err(|error| vec![error])?;
        if !draft.errors.is_empty() {
            return Err(draft.errors);
        }
        // Whatever needs one of the files fails meanwhile, and the next reading tries again.
        if let Err(error) = unpacked.fill(&usable.layers) {
            tracing::warn!(
                "the files that `_config.yaml` names cannot be written to a tmpfs: {error}; point XDG_RUNTIME_DIR at one, or mount /dev/shm"
            );
        }
        usable.config = draft.config;
        crate::object::conceal(usable.config.decrypted_values());
        Ok(usable)
    }

    /// Whether this process is root, and the daemon's book another user's, who could write anything into it.
    pub fn distrusts_book(&self) -> bool {
        Owner::other_than_root(&self.own.state_dir).is_some()
    }

    /// With the layers that are in force by the daemon's book.
    pub fn with_stored_layers(&self) -> Result<Self, Vec<Diagnostic>> {
        if self.own.configuring_sources().next().is_none() || self.distrusts_book() {
            return Ok(self.clone());
        }
        let book = Book::<IgnoredAny>::read(&Book::folder_in(&self.own.state_dir));
        let book = book.unwrap_or_default();
        self.with_layers(&book.in_force())
            .or_else(|_| self.with_layers(&book.kept))
    }

    /// The config as the box's own files and the flags have it.
    pub fn own(&self) -> &Config {
        &self.own
    }

    pub fn layers(&self) -> &Layers {
        &self.layers
    }

    /// For each key that is set, the file and line, or the flag, that its value comes from.
    pub fn origins(&self) -> BTreeMap<String, String> {
        let mut origins = BTreeMap::new();
        for file in load::in_order(&self.accepted.files, &self.layers) {
            note_origins(&file, &[], &file.parse().unwrap_or_default(), &mut origins);
        }
        for layer in self.layers.iter().filter(|it| it.ring.pin.is_some()) {
            let origin: &mut String = origins.entry("sources".into()).or_default();
            *origin += &format!(", and the move of `{}` to this ring", layer.source);
        }
        let (flags, environment) = (&self.flags, &self.environment);
        for (key, is_given, origin) in [
            (
                "stateDir",
                environment.state_dir.is_some(),
                "TRUEUP_STATE_DIR",
            ),
            ("stateDir", flags.state_dir.is_some(), "--state-dir"),
            ("kubeconfig", flags.kubeconfig.is_some(), "--kubeconfig"),
            ("directories", !flags.directories.is_empty(), "--dir"),
        ] {
            if is_given {
                origins.insert(key.into(), origin.into());
            }
        }
        origins
    }
}

fn note_origins(
    file: &ConfigFile,
    at: &[&str],
    value: &Value,
    origins: &mut BTreeMap<String, String>,
) {
    match value {
        Value::Object(entries) => {
            for (key, inner) in entries {
                note_origins(file, &[at, &[key]].concat(), inner, origins);
            }
        }
        Value::Null => drop(origins.remove(&at.join("."))),
        _ => {
            let line = file.at_key(Diagnostic::default(), at).line;
            let line = line.map(|line| format!(":{line}")).unwrap_or_default();
            origins.insert(at.join("."), format!("{}{line}", file.path.display()));
        }
    }
}
