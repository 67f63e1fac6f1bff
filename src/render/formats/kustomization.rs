//! The fields of a kustomization, or of a built-in plugin's settings, that name a file or a folder.

use serde_json::Value;

use crate::render::input::InputKind;

/// The fields that name paths. `*` stands for every item of a list. The order is part of each job's key.
const FIELDS: [(&str, PathRole); 25] = [
    ("resources/*", PathRole::Resource),
    ("bases/*", PathRole::Resource),
    ("components/*", PathRole::Resource),
    ("crds/*", PathRole::Schema),
    ("configurations/*", PathRole::Schema),
    ("openapi/path", PathRole::Schema),
    ("patches/*", PathRole::Patch),
    ("patches/*/path", PathRole::Patch),
    ("patchesJson6902/*/path", PathRole::Patch),
    ("patchesStrategicMerge/*", PathRole::Patch),
    ("replacements/*/path", PathRole::Patch),
    ("generators/*", PathRole::Plugin),
    ("transformers/*", PathRole::Plugin),
    ("validators/*", PathRole::Plugin),
    ("configMapGenerator/*/files/*", PathRole::Data),
    ("configMapGenerator/*/envs/*", PathRole::Env),
    ("configMapGenerator/*/env", PathRole::Env),
    ("secretGenerator/*/files/*", PathRole::Data),
    ("secretGenerator/*/envs/*", PathRole::Env),
    ("secretGenerator/*/env", PathRole::Env),
    ("path", PathRole::Patch),
    ("paths/*", PathRole::Patch),
    ("targetFilePath", PathRole::Data),
    ("files/*", PathRole::Data),
    ("envs/*", PathRole::Env),
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PathRole {
    Resource,
    Patch,
    /// The settings of a generator or transformer, which may name files in their turn.
    Plugin,
    Schema,
    Env,
    Data,
}

impl PathRole {
    pub fn input_kind(self) -> InputKind {
        match self {
            Self::Resource => InputKind::Manifest,
            Self::Patch => InputKind::Patch,
            Self::Plugin => InputKind::Kustomization,
            Self::Schema => InputKind::Schema,
            Self::Env => InputKind::Env,
            Self::Data => InputKind::Data,
        }
    }
}

pub struct PathField<'a> {
    /// The keys that lead to it.
    pub at: Vec<String>,
    pub path: &'a str,
    pub role: PathRole,
    /// Whether it was written as `key=path`.
    has_key: bool,
}

impl PathField<'_> {
    /// Whether the field holds a document. Several fields take a document in place of a path.
    pub fn is_inline(&self) -> bool {
        self.path.contains('\n') || self.path.starts_with('{')
    }

    pub fn looks_remote(&self) -> bool {
        self.path.contains("://")
            || self.path.contains("?ref=")
            || self.path.starts_with("git@")
            || self.path.starts_with("github.com/")
    }

    /// Whether the path may really be a literal. `PASSWORD=hunter2` under `files` instead of `literals` is taken for a
    /// path, which must then not be quoted.
    pub fn may_be_literal(&self) -> bool {
        self.has_key || self.path.contains(['=', ':', '[', '"'])
    }
}

pub fn path_fields(document: &Value) -> Vec<PathField<'_>> {
    let mut fields = Vec::new();
    for (pattern, role) in FIELDS {
        for (at, text) in strings_at(document, pattern) {
            let keyed = text
                .split_once('=')
                .filter(|_| pattern.ends_with("files/*"));
            fields.push(PathField {
                at,
                path: keyed.map_or(text, |(_, path)| path),
                role,
                has_key: keyed.is_some(),
            });
        }
    }
    fields
}

/// The inline patches, each with the keys that lead to it.
pub fn inline_patches(document: &Value) -> Vec<(Vec<String>, &str)> {
    [
        "patches/*/patch",
        "patchesJson6902/*/patch",
        "patchesStrategicMerge/*",
    ]
    .into_iter()
    .flat_map(|pattern| strings_at(document, pattern))
    .collect()
}

fn strings_at<'v>(document: &'v Value, pattern: &str) -> Vec<(Vec<String>, &'v str)> {
    let mut level = vec![(Vec::new(), document)];
    for step in pattern.split('/') {
        let mut next_level = Vec::new();
        for (at, value) in level {
            for (key, child) in children(value, step) {
                next_level.push(([at.clone(), vec![key]].concat(), child));
            }
        }
        level = next_level;
    }
    level
        .into_iter()
        .filter_map(|(at, value)| Some((at, value.as_str()?)))
        .collect()
}

/// Whether a key is the wanted one. kustomize takes its keys in any letter case. To Go, the long s and the kelvin sign
/// are cases of `s` and `k`.
fn is_key(key: &str, wanted: &str) -> bool {
    let plain = key.replace('\u{17f}', "s").replace('\u{212a}', "k");
    plain.eq_ignore_ascii_case(wanted)
}

fn children<'v>(value: &'v Value, step: &str) -> Vec<(String, &'v Value)> {
    match value {
        Value::Array(items) if step == "*" => items
            .iter()
            .enumerate()
            .map(|(index, item)| (index.to_string(), item))
            .collect(),
        Value::Object(entries) => entries
            .iter()
            .filter(|(key, _)| is_key(key, step))
            .map(|(key, value)| (key.clone(), value))
            .collect(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::PathRole::*;
    use super::*;

    #[test]
    fn every_field_that_names_a_file_is_found_with_its_place() {
        let table = [
            (
                json!({"resources": [1, "a"]}),
                Some(("resources.1", "a", Resource)),
            ),
            (
                json!({"Components": ["a"]}),
                Some(("Components.0", "a", Resource)),
            ),
            (
                json!({"re\u{17f}ources": ["a"]}),
                Some(("re\u{17f}ources.0", "a", Resource)),
            ),
            (
                json!({"patches": [{"path": "a"}]}),
                Some(("patches.0.path", "a", Patch)),
            ),
            (
                json!({"patches": ["a=b"]}),
                Some(("patches.0", "a=b", Patch)),
            ),
            (
                json!({"replacements": [{"path": "a"}]}),
                Some(("replacements.0.path", "a", Patch)),
            ),
            (
                json!({"openapi": {"path": "a"}}),
                Some(("openapi.path", "a", Schema)),
            ),
            (
                json!({"transformers": ["a"]}),
                Some(("transformers.0", "a", Plugin)),
            ),
            (
                json!({"secretGenerator": [{"files": ["key=a"]}]}),
                Some(("secretGenerator.0.files.0", "a", Data)),
            ),
            (
                json!({"configMapGenerator": [{"env": "a"}]}),
                Some(("configMapGenerator.0.env", "a", Env)),
            ),
            (json!({"paths": ["a"]}), Some(("paths.0", "a", Patch))),
            (json!({"secretGenerator": [{"literals": ["key=a"]}]}), None),
            (json!({"patches": [{"patch": "a"}]}), None),
            (json!({"resources": "a"}), None),
        ];
        for (document, expected) in table {
            let fields = path_fields(&document);
            let found: Vec<_> = fields
                .iter()
                .map(|field| (field.at.join("."), field.path, field.role))
                .collect();
            let expected = expected.map(|(at, path, role)| (at.to_owned(), path, role));
            assert_eq!(found, Vec::from_iter(expected), "{document}");
        }
    }

    #[test]
    fn a_path_is_told_from_a_document_an_address_and_a_literal() {
        // Inline, remote, literal.
        let table = [
            ("../base", (false, false, false)),
            ("kind: A\nspec: {}", (true, false, true)),
            ("{}", (true, false, false)),
            ("github.com/a/b", (false, true, false)),
            ("https://example.com/a.yaml", (false, true, true)),
            ("PASSWORD=hunter2", (false, false, true)),
        ];
        for (text, expected) in table {
            let document = json!({"files": [text]});
            let field = &path_fields(&document)[0];
            assert_eq!(
                (
                    field.is_inline(),
                    field.looks_remote(),
                    field.may_be_literal()
                ),
                expected,
                "{text}"
            );
        }
    }
}
