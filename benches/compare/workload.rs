//! Objects, their files, and the check that a cluster holds them.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::{Value, json};

use crate::support::Sandbox;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Layout {
    /// One stack, one object a file
    Files,
    /// One stack in one file
    OneFile,
    /// One stack a file
    Stacks,
}

impl Layout {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Files => "in many files",
            Self::OneFile => "in one file",
            Self::Stacks => "in a stack each",
        }
    }
}

/// One contender's copy, in its own namespace and directory.
pub struct Workload {
    pub sandbox: Sandbox,
    pub objects: Vec<Value>,
    pub layout: Layout,
}

/// About 1 KB, different for each `edition`.
pub fn config_map(sandbox: &Sandbox, name: &str, edition: usize) -> Value {
    let mut random = fastrand::Rng::with_seed(edition as u64);
    let payload: String = std::iter::repeat_with(|| random.lowercase())
        .take(900)
        .collect();
    let metadata = json!({"name": name, "namespace": sandbox.namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"payload": payload}})
}

impl Workload {
    pub fn config_maps(sandbox: Sandbox, size: usize, layout: Layout) -> Self {
        let objects = (0..size)
            .map(|index| config_map(&sandbox, &format!("map-{index}"), index))
            .collect();
        Self::new(sandbox, objects, layout)
    }

    pub fn new(sandbox: Sandbox, objects: Vec<Value>, layout: Layout) -> Self {
        if layout == Layout::Files {
            fs::create_dir(sandbox.manifests.join("all")).unwrap();
        }
        let workload = Self {
            sandbox,
            objects,
            layout,
        };
        workload.save_all();
        workload
    }

    /// Gives a ConfigMap new content, without saving it.
    pub fn edit(&mut self, index: usize) {
        self.objects[index] =
            config_map(&self.sandbox, &format!("map-{index}"), fastrand::usize(..));
    }

    /// The file that holds an object, and its text.
    pub fn file(&self, index: usize) -> (PathBuf, String) {
        let (name, objects) = match self.layout {
            Layout::Files => (format!("all/{index}.yaml"), &self.objects[index..=index]),
            Layout::OneFile => ("all.yaml".into(), &self.objects[..]),
            Layout::Stacks => (format!("stack-{index}.yaml"), &self.objects[index..=index]),
        };
        let documents = objects
            .iter()
            .map(|object| serde_yaml::to_string(object).unwrap());
        (
            self.sandbox.manifests.join(name),
            documents.collect::<Vec<_>>().join("---\n"),
        )
    }

    pub fn save_all(&self) {
        let files = if self.layout == Layout::OneFile {
            1
        } else {
            self.objects.len()
        };
        for (path, text) in (0..files).map(|index| self.file(index)) {
            fs::write(path, text).unwrap();
        }
    }

    pub fn verify(&self) {
        verify(&self.sandbox, &self.objects);
    }
}

/// Asserts that every field of every object is live.
pub fn verify(sandbox: &Sandbox, objects: &[Value]) {
    let (api, mut lists) = (sandbox.api(), HashMap::new());
    for wanted in objects {
        let path = api.path_of(wanted);
        let (collection, name) = path.rsplit_once('/').unwrap();
        let live: &HashMap<_, _> = lists.entry(collection.to_owned()).or_insert_with(|| {
            let named = |object: Value| {
                (
                    object["metadata"]["name"].as_str().unwrap().to_owned(),
                    object,
                )
            };
            api.list(collection).into_iter().map(named).collect()
        });
        let live = live
            .get(name)
            .unwrap_or_else(|| panic!("{path} is missing"));
        // The items of a list carry no type.
        let mut fields = wanted
            .as_object()
            .unwrap()
            .iter()
            .filter(|(key, _)| !["apiVersion", "kind"].contains(&key.as_str()));
        assert!(
            fields.all(|(key, value)| holds(&live[key], value)),
            "{path} differs: {live}"
        );
    }
}

fn holds(live: &Value, wanted: &Value) -> bool {
    match (live, wanted) {
        (_, Value::Object(fields)) => fields.iter().all(|(key, value)| holds(&live[key], value)),
        (Value::Array(live), Value::Array(wanted)) => {
            live.len() == wanted.len()
                && live
                    .iter()
                    .zip(wanted)
                    .all(|(live, wanted)| holds(live, wanted))
        }
        _ => live == wanted,
    }
}
