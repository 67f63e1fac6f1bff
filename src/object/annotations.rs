//! The annotations with which users steer us, and our peers' names for them.

use std::collections::BTreeMap;

use super::field_error::FieldError;
use super::keys::{self, ANNOTATIONS};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    CreateOnly,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Annotations {
    pub prune: Option<bool>,
    pub mode: Mode,
    /// The fields to ignore, as JSON pointers.
    pub ignore_fields: Box<[String]>,
    pub recreate: Option<bool>,
    pub restart_on_change: bool,
    pub wave: i32,
    /// Whether it has `helm.sh/hook`.
    pub is_hook: bool,
    /// Whether Flux was told to leave edits of it alone. It is written again only when its manifest changes.
    pub may_drift: bool,
    /// The first `trueup/` annotation or label that means nothing to us.
    pub unknown_key: Option<Box<str>>,
}

/// The labels or the annotations of one object.
pub type Pairs<'a> = BTreeMap<&'a str, &'a str>;

impl Annotations {
    /// An annotation that cannot be read takes its most careful meaning and is reported, so a typo on a live object
    /// never allows a delete.
    pub fn read(annotations: &Pairs, labels: &Pairs) -> (Self, Vec<FieldError>) {
        let mut reader = AnnotationReader {
            annotations,
            labels,
            errors: Vec::new(),
        };
        let read = Self {
            prune: reader.prune(),
            recreate: reader.recreate(),
            restart_on_change: reader.flag(keys::RESTART_ON_CHANGE).unwrap_or(false),
            mode: reader.mode(),
            wave: reader.wave(),
            is_hook: annotations.contains_key(keys::HELM_HOOK),
            may_drift: reader.has_word("helm.toolkit.fluxcd.io/driftDetection", "disabled"),
            ignore_fields: reader.ignore_fields(),
            unknown_key: unknown_key(annotations, &ANNOTATIONS)
                .or_else(|| unknown_key(labels, &[keys::OWNER_LABEL])),
        };
        (read, reader.errors)
    }

    /// The cause and the remedy of a warning about [`Self::unknown_key`].
    pub(super) fn explain_unknown_key(&self) -> Option<(String, String)> {
        let key = self.unknown_key.as_deref()?;
        if ANNOTATIONS.contains(&key) {
            return Some((
                format!("the label `{key}` has no effect"),
                "make it an annotation".into(),
            ));
        }
        let nearest = ANNOTATIONS
            .into_iter()
            .min_by_key(|known| strsim::levenshtein(known, key))?;
        let remedy = match strsim::levenshtein(nearest, key) {
            ..=3 => format!("did you mean `{nearest}`?"),
            _ => "correct or remove it".into(),
        };
        Some((format!("`{key}` is unknown, and has no effect"), remedy))
    }
}

/// The keys and words with which Helm, Flux, Argo CD and k3s keep an object from being deleted.
const PEERS_KEEP: [(&str, &str); 6] = [
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("argocd.argoproj.io/sync-options", "Prune=confirm"),
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("objectset.rio.cattle.io/prune", "false"),
];

/// The first that an object has counts.
const PEERS_MODES: [(&str, &str, Mode); 3] = [
    (
        "kustomize.toolkit.fluxcd.io/reconcile",
        "disabled",
        Mode::Ignore,
    ),
    ("kustomize.toolkit.fluxcd.io/ssa", "Ignore", Mode::Ignore),
    (
        "kustomize.toolkit.fluxcd.io/ssa",
        "IfNotPresent",
        Mode::CreateOnly,
    ),
];

/// Reads an object's annotations. Our own annotation always outranks a peer's.
struct AnnotationReader<'a> {
    annotations: &'a Pairs<'a>,
    labels: &'a Pairs<'a>,
    errors: Vec<FieldError>,
}

impl AnnotationReader<'_> {
    fn prune(&mut self) -> Option<bool> {
        let is_kept = PEERS_KEEP
            .iter()
            .any(|(key, word)| self.has_word(key, word));
        self.flag(keys::PRUNE).or(is_kept.then_some(false))
    }

    fn recreate(&mut self) -> Option<bool> {
        let is_forced = self.has_word("kustomize.toolkit.fluxcd.io/force", "enabled");
        self.flag(keys::RECREATE).or(is_forced.then_some(true))
    }

    fn mode(&mut self) -> Mode {
        match self.annotations.get(keys::MODE).copied() {
            Some("create-only") => Mode::CreateOnly,
            Some("ignore") => Mode::Ignore,
            Some(_) => {
                self.refuse(keys::MODE, "create-only or ignore");
                Mode::Ignore
            }
            None => {
                let found = PEERS_MODES
                    .iter()
                    .find(|(key, word, _)| self.has_word(key, word));
                found.map_or(Mode::Enforce, |(_, _, mode)| *mode)
            }
        }
    }

    fn wave(&mut self) -> i32 {
        for key in [keys::WAVE, "argocd.argoproj.io/sync-wave"] {
            let Some(text) = self.annotations.get(key) else {
                continue;
            };
            let Ok(wave) = text.trim().parse() else {
                self.refuse(key, "a whole number in quotes, such as \"1\"");
                break;
            };
            return wave;
        }
        0
    }

    fn ignore_fields(&mut self) -> Box<[String]> {
        let text = self
            .annotations
            .get(keys::IGNORE_FIELDS)
            .copied()
            .unwrap_or_default();
        let pointers = text
            .split(',')
            .map(str::trim)
            .filter(|pointer| !pointer.is_empty());
        let pointers: Box<[String]> = pointers.map(Into::into).collect();
        if pointers.iter().any(|pointer| !pointer.starts_with('/')) {
            self.refuse(
                keys::IGNORE_FIELDS,
                "JSON pointers parted by commas, such as /spec/replicas",
            );
        }
        pointers
    }

    fn flag(&mut self, key: &str) -> Option<bool> {
        let parsed = self.annotations.get(key)?.parse::<bool>();
        if parsed.is_err() {
            self.refuse(key, "\"true\" or \"false\"");
        }
        Some(parsed.unwrap_or(false))
    }

    /// Whether a key has this word. Flux reads its keys from labels too, and k3s from labels alone.
    fn has_word(&self, key: &str, word: &str) -> bool {
        let texts = self
            .annotations
            .get(key)
            .into_iter()
            .chain(self.labels.get(key));
        texts
            .flat_map(|text| text.split(','))
            .any(|found| found.trim().eq_ignore_ascii_case(word))
    }

    fn refuse(&mut self, key: &str, expected: &str) {
        let path = ["metadata", "annotations", key];
        let message = format!("`{key}` must be {expected}");
        self.errors.push(FieldError::new(
            &path,
            message,
            "correct or remove the annotation",
        ));
    }
}

fn unknown_key(pairs: &Pairs, known: &[&str]) -> Option<Box<str>> {
    let is_ours = |key: &str| {
        key.split_once('/')
            .is_some_and(|(prefix, _)| prefix.eq_ignore_ascii_case("trueup"))
    };
    pairs
        .keys()
        .find(|key| is_ours(key) && !known.contains(key))
        .map(|key| (*key).into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Reads annotations and labels from `key=value` pairs parted by `;`.
    fn read(annotations: &str, labels: &str) -> (Annotations, Vec<FieldError>) {
        fn pairs(text: &str) -> Pairs<'_> {
            text.split(';')
                .filter_map(|pair| pair.split_once('='))
                .collect()
        }
        Annotations::read(&pairs(annotations), &pairs(labels))
    }

    #[test]
    fn our_annotation_outranks_a_peers_and_a_typo_takes_the_careful_meaning() {
        use Mode::*;
        // Annotations and labels; then prune, mode, wave and the number of errors.
        let table = [
            ("", "", (None, Enforce, 0, 0)),
            ("trueup/prune=True", "", (Some(false), Enforce, 0, 1)),
            (
                "helm.sh/resource-policy=keep",
                "",
                (Some(false), Enforce, 0, 0),
            ),
            (
                "helm.sh/resource-policy=keep;trueup/prune=true",
                "",
                (Some(true), Enforce, 0, 0),
            ),
            (
                "argocd.argoproj.io/sync-options=Validate=false, Prune=false",
                "",
                (Some(false), Enforce, 0, 0),
            ),
            (
                "",
                "objectset.rio.cattle.io/prune=false",
                (Some(false), Enforce, 0, 0),
            ),
            ("trueup/mode=createonly", "", (None, Ignore, 0, 1)),
            (
                "kustomize.toolkit.fluxcd.io/ssa=IfNotPresent",
                "",
                (None, CreateOnly, 0, 0),
            ),
            (
                "trueup/mode=create-only",
                "kustomize.toolkit.fluxcd.io/reconcile=disabled",
                (None, CreateOnly, 0, 0),
            ),
            (
                "argocd.argoproj.io/sync-wave= -2",
                "",
                (None, Enforce, -2, 0),
            ),
            (
                "argocd.argoproj.io/sync-wave=2;trueup/wave=1.5",
                "",
                (None, Enforce, 0, 1),
            ),
            ("trueup/ignore-fields=/a, spec.b", "", (None, Enforce, 0, 1)),
        ];
        for (annotations, labels, expected) in table {
            let (found, errors) = read(annotations, labels);
            assert_eq!(
                (found.prune, found.mode, found.wave, errors.len()),
                expected,
                "{annotations} {labels}"
            );
        }
    }

    #[test]
    fn a_key_that_has_no_effect_gets_a_remedy() {
        let table = [
            (
                "trueup/prnue=false",
                "",
                Some("did you mean `trueup/prune`?"),
            ),
            ("trueup/something-else=1", "", Some("correct or remove it")),
            ("", "trueup/prune=false", Some("make it an annotation")),
            ("trueup/checksum=1;other/key=1", "trueup/owner=a", None),
        ];
        for (annotations, labels, expected) in table {
            let explanation = read(annotations, labels).0.explain_unknown_key();
            assert_eq!(explanation.map(|(_, remedy)| remedy).as_deref(), expected);
        }
    }
}
