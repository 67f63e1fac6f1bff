//! From a revision to a layer. The config says which folders count, and those hold the config, so it is read in
//! rounds until the two agree.

use std::path::PathBuf;

use super::age::keys_in;
use super::opener::{Opener, Unopened};
use super::ring;
use crate::config::shipped::{Layer, Layers};
use crate::config::{Config, Draft, Usable};
use crate::diagnostic::Diagnostic;
use crate::object::text::decode_lossy;
use crate::render::Variables;
use crate::sources::expanded_path;

const MOST_ROUNDS: usize = 8;

pub struct Reader<'a> {
    /// The config with the layers that were kept.
    pub in_force: &'a Usable,
    pub opener: Opener<'a>,
}

pub struct Reading {
    pub layer: Layer,
    /// What the box's config would be with it.
    pub draft: Draft,
    /// The files that it lacks for that.
    pub unopened: Vec<Unopened>,
}

/// An entry of `paths` as it was typed, and the folders that it stands for.
type Entry = (String, Vec<PathBuf>);

#[derive(Clone, Copy, PartialEq)]
enum Expansions {
    /// A folder that a variable leads away from no longer counts.
    Latest,
    /// It still counts, below the new one. That is needed where its own config has set the variable.
    All,
}

impl Reader<'_> {
    /// Fails for a layer that cannot be put in force.
    pub fn read(&self, source: &str, revision: &str) -> Result<Layer, Vec<Diagnostic>> {
        let mut blank = Layer {
            source: source.into(),
            revision: revision.into(),
            ..Layer::default()
        };
        let mut reading = self.settle(&blank).map_err(|error| vec![error])?;
        let is_named = reading.layer.sets_sources();
        ring::decide(self.in_force, &reading.draft.config, is_named, &mut blank)
            .map_err(|error| vec![error])?;
        if blank.ring.pin.is_some() {
            reading = self.settle(&blank).map_err(|error| vec![error])?;
        }
        let mut errors: Vec<_> = reading.unopened.into_iter().map(|it| it.error).collect();
        if errors.is_empty() {
            errors = reading.draft.errors;
        }
        reading.layer.ring = blank.ring;
        errors.is_empty().then_some(reading.layer).ok_or(errors)
    }

    /// It starts from the box's own `paths`, so that a new box and an old one agree. Those in force are for a
    /// repository that no longer has a config there.
    fn settle(&self, blank: &Layer) -> Result<Reading, Diagnostic> {
        let from_own = self.settle_from(blank, &self.read_folders(blank, &[])?.draft.config)?;
        if from_own.layer.documents.is_empty() && from_own.unopened.is_empty() {
            return self.settle_from(blank, self.in_force.config());
        }
        Ok(from_own)
    }

    fn settle_from(&self, blank: &Layer, start: &Config) -> Result<Reading, Diagnostic> {
        for expansions in [Expansions::Latest, Expansions::All] {
            let mut entries = next_entries(&[], start, &blank.source, expansions);
            for _ in 0..MOST_ROUNDS {
                let reading = self.read_folders(blank, &folders(&entries))?;
                let next = next_entries(&entries, &reading.draft.config, &blank.source, expansions);
                if folders(&next) == folders(&entries) {
                    return Ok(reading);
                }
                entries = next;
            }
        }
        let error = Diagnostic::new("each `_config.yaml` leads on to other folders");
        Err(error.with_remedy("set `paths`, and the variables in them, in fewer files"))
    }

    /// `blank` has no documents yet. A key that one file brings may open another, so this takes rounds too.
    pub fn read_folders(&self, blank: &Layer, folders: &[PathBuf]) -> Result<Reading, Diagnostic> {
        loop {
            let (mut layer, mut unopened) = (blank.clone(), Vec::new());
            for folder in folders {
                match self.opener.document(blank, folder) {
                    Ok(document) => layer.documents.extend(document),
                    Err(why) => unopened.push(why),
                }
            }
            let has_new_key = self.add_named_files(&mut layer, &mut unopened)?;
            if unopened.is_empty() || !has_new_key {
                let layers = self.in_force.layers().with(layer.clone());
                return Ok(Reading {
                    draft: self.in_force.draft(&layers)?,
                    layer,
                    unopened,
                });
            }
        }
    }

    /// Tells whether that has brought another age key.
    fn add_named_files(
        &self,
        layer: &mut Layer,
        unopened: &mut Vec<Unopened>,
    ) -> Result<bool, Diagnostic> {
        // Alone, since another source may cease to override a key at any time.
        let alone = self
            .in_force
            .draft(&Layers::default().with(layer.clone()))?;
        let on_the_box = alone.config.sops.age_key_file.as_deref();
        let mut has_new_key = self.opener.add_key_file(on_the_box);
        for (label, key) in alone.labels {
            let Some(path) = layer
                .path_of(&label)
                .filter(|_| !layer.files.contains_key(&label))
            else {
                continue;
            };
            let file = match self.opener.named_file(&label, path) {
                Ok(Some(file)) => file,
                Ok(None) => continue,
                Err(why) => {
                    unopened.push(why);
                    continue;
                }
            };
            if key == "sops.ageKeyFile" {
                if keys_in(&decode_lossy(&file.bytes)).next().is_none() {
                    let error = Diagnostic::new("it holds no age key").in_file(&label);
                    unopened.push(error.with_remedy("make it with `age-keygen`").into());
                }
                has_new_key |= self.opener.add_keys(&file.bytes);
            }
            layer.files.insert(label, file);
        }
        Ok(has_new_key)
    }
}

/// An entry that `config` has dropped stays, below the others, since its folder may be where `paths` was changed.
/// One whose variable is not set yet stands for no folder.
fn next_entries(
    earlier: &[Entry],
    config: &Config,
    source: &str,
    expansions: Expansions,
) -> Vec<Entry> {
    let mut listed = (config.source(source)).map_or(Vec::new(), |it| it.paths.clone());
    if listed.is_empty() {
        listed.push(".".into());
    }
    let variables = Variables::of(config, []);
    let dropped = earlier.iter().map(|(typed, _)| typed);
    let dropped = dropped.filter(|typed| !listed.contains(typed));
    let expand = |typed: &String| {
        let known = earlier.iter().filter(|(other, _)| other == typed);
        let known = known.filter(|_| expansions == Expansions::All);
        let mut folders: Vec<_> = known.flat_map(|(_, folders)| folders.clone()).collect();
        let folder = expanded_path(typed, &variables).ok();
        folders.extend(folder.filter(|folder| !folders.contains(folder)));
        (typed.clone(), folders)
    };
    dropped.chain(&listed).map(expand).collect()
}

/// A folder that comes twice counts where it comes last.
fn folders(entries: &[Entry]) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for folder in entries.iter().flat_map(|(_, folders)| folders) {
        folders.retain(|other| other != folder);
        folders.push(folder.clone());
    }
    folders
}
