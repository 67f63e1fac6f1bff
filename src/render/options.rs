//! How one stack's text becomes objects: its namespace, variables and exclusions.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Map, Value};

use super::variables::Variables;
use crate::object::text::{self, Expand, Parsed, Reader};
use crate::object::{Diagnostic, GroupKind, Object, ObjectId, ObjectRef, StackSettings};

#[derive(PartialEq)]
pub struct Options {
    pub settings: StackSettings,
    pub namespace: String,
    /// Set if the stack opts in.
    pub variables: Option<Variables>,
    pub exclude: Vec<ObjectRef>,
    pub helm: Option<HelmSettings>,
}

impl Default for Options {
    fn default() -> Self {
        let (settings, namespace) = (StackSettings::default(), "default".into());
        Self {
            settings,
            namespace,
            variables: None,
            exclude: Vec::new(),
            helm: None,
        }
    }
}

#[derive(Clone, Default, PartialEq)]
pub struct HelmSettings {
    pub chart: Option<String>,
    pub release: Option<String>,
    pub values_files: Vec<String>,
    pub values: Map<String, Value>,
}

/// What a file, a render or a whole stack gave.
#[derive(Clone, Default)]
pub struct Yield {
    pub objects: Vec<Arc<Object>>,
    pub diagnostics: Vec<Diagnostic>,
    pub warnings: Vec<Diagnostic>,
    /// The entries of `exclude` that matched.
    pub excluded: BTreeSet<usize>,
}

impl Yield {
    pub fn faulted(diagnostics: Vec<Diagnostic>) -> Self {
        Self {
            diagnostics,
            ..Self::default()
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.objects.extend_from_slice(&other.objects);
        self.diagnostics.extend_from_slice(&other.diagnostics);
        self.warnings.extend_from_slice(&other.warnings);
        self.excluded.extend(&other.excluded);
    }

    /// Takes over the old objects that did not change, so that the planner passes them by.
    pub fn reuse(&mut self, old: &[Arc<Object>]) {
        let old: HashMap<_, _> = old
            .iter()
            .map(|object| ((object.checksum.short(), &object.declared), object))
            .collect();
        for object in &mut self.objects {
            let same = |old: &&&Arc<Object>| {
                (old.checksum, &old.origin, old.decrypted)
                    == (object.checksum, &object.origin, object.decrypted)
            };
            if let Some(old) = old
                .get(&(object.checksum.short(), &object.declared))
                .filter(same)
                .map(|old| (*old).clone())
            {
                *object = old;
            }
        }
    }

    /// For a program's output, whose lines are in no file, and may hold any of its values.
    pub fn without_lines(mut self) -> Self {
        self.objects
            .iter_mut()
            .filter_map(Arc::get_mut)
            .for_each(|object| object.origin.line = 0);
        for diagnostic in self.diagnostics.iter_mut().chain(&mut self.warnings) {
            diagnostic.line = None;
            diagnostic.column = None;
            diagnostic.snippet = None;
        }
        self
    }
}

impl Options {
    /// `prepare` may edit each object that is not excluded, and says whether to keep it.
    pub fn read(
        &self,
        text: &str,
        source: &Arc<str>,
        secret: bool,
        mut prepare: impl FnMut(&mut Value) -> bool,
    ) -> Yield {
        let expand = self
            .variables
            .as_ref()
            .map(|variables| |text: &str| variables.expand(text));
        let expand = expand.as_ref().map(|expand| expand as Expand);
        let reader = Reader {
            secret,
            expand,
            ..Reader::new(source.clone(), &self.namespace)
        };
        let mut excluded = BTreeSet::new();
        let Parsed {
            objects,
            diagnostics,
            warnings,
        } = reader.read(text, &mut |value| {
            let matches = self.exclusions(value);
            excluded.extend(&matches);
            matches.is_empty() && prepare(value)
        });
        Yield {
            objects,
            diagnostics,
            warnings,
            excluded,
        }
    }

    /// Goes by the raw value, so that an object too flawed to read can be excluded too.
    fn exclusions(&self, value: &Value) -> Vec<usize> {
        if self.exclude.is_empty() {
            return Vec::new();
        }
        let text = |pointer| {
            value
                .pointer(pointer)
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty())
        };
        let group = text("/apiVersion")
            .and_then(|version| version.split_once('/'))
            .unwrap_or_default()
            .0;
        let kind = GroupKind::new(group, text("/kind").unwrap_or_default());
        let namespace = text("/metadata/namespace").unwrap_or(&self.namespace);
        let id = ObjectId::new(
            kind,
            Some(namespace),
            text("/metadata/name").unwrap_or_default(),
        );
        (0..self.exclude.len())
            .filter(|index| self.exclude[*index].matches(&id))
            .collect()
    }
}

/// Refuses a file with nothing in it, which would otherwise read as an order to delete.
pub fn text_of(path: &str, bytes: Vec<u8>) -> Result<String, Diagnostic> {
    let text = text::decode(bytes).map_err(|diagnostic| diagnostic.in_file(path))?;
    if text.trim_start().is_empty() {
        Err(empty_file(path))
    } else {
        Ok(text)
    }
}

pub fn empty_file(path: &str) -> Diagnostic {
    let diagnostic =
        Diagnostic::new("the file is empty, as after a power cut or a full disk").in_file(path);
    let remedy = "restore or remove it, or put a comment in it if it is meant to be empty";
    Diagnostic {
        line: Some(1),
        column: Some(1),
        ..diagnostic.with_remedy(remedy)
    }
}
