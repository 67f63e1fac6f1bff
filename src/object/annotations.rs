//! The annotations with which users steer us, and our peers' names for them.

use std::collections::BTreeMap;

use super::Flaw;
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
    /// JSON pointers.
    pub ignore_fields: Box<[String]>,
    pub recreate: Option<bool>,
    pub restart_on_change: bool,
    pub wave: i32,
    /// The first `trueup/` annotation or label that means nothing to us.
    pub unknown_key: Option<Box<str>>,
}

/// The labels or the annotations of one object.
pub type Pairs<'a> = BTreeMap<&'a str, &'a str>;

impl Annotations {
    /// Reads the marks from annotations. A mark that cannot be read takes its most careful meaning and
    /// is reported, so a typo on a live object never allows a delete.
    pub fn read(annotations: &Pairs, labels: &Pairs) -> (Self, Vec<Flaw>) {
        let annotation = |key: &str| annotations.get(key).copied();
        let mut flaws = Vec::new();
        let mut refuse = |key: &str, expected: &str| {
            let message = format!("`{key}` must be {expected}");
            flaws.push(Flaw::new(
                &["metadata", "annotations", key],
                message,
                "correct or remove the annotation",
            ));
        };
        let mut flag = |key: &str| {
            let value = annotation(key)?;
            Some(value.parse().unwrap_or_else(|_| {
                refuse(key, "\"true\" or \"false\"");
                false
            }))
        };
        // Flux reads its keys from labels too, and k3s from labels alone.
        let says = |key: &str, word: &str| {
            let texts = annotations.get(key).into_iter().chain(labels.get(key));
            texts
                .flat_map(|text| text.split(','))
                .any(|said| said.trim().eq_ignore_ascii_case(word))
        };
        let kept = says("helm.sh/resource-policy", "keep")
            || says("kustomize.toolkit.fluxcd.io/prune", "disabled")
            || says("argocd.argoproj.io/sync-options", "Prune=false")
            || says("argocd.argoproj.io/sync-options", "Prune=confirm")
            || says("argocd.argoproj.io/sync-options", "Delete=false")
            || says("objectset.rio.cattle.io/prune", "false");
        let prune = flag(keys::PRUNE).or(kept.then_some(false));
        let forced = says("kustomize.toolkit.fluxcd.io/force", "enabled");
        let recreate = flag(keys::RECREATE).or(forced.then_some(true));
        let restart_on_change = flag(keys::RESTART_ON_CHANGE).unwrap_or(false);
        let mode = match annotation(keys::MODE) {
            Some("create-only") => Mode::CreateOnly,
            Some("ignore") => Mode::Ignore,
            Some(_) => {
                refuse(keys::MODE, "create-only or ignore");
                Mode::Ignore
            }
            None if says("kustomize.toolkit.fluxcd.io/reconcile", "disabled") => Mode::Ignore,
            None if says("kustomize.toolkit.fluxcd.io/ssa", "Ignore") => Mode::Ignore,
            None if says("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent") => Mode::CreateOnly,
            None => Mode::Enforce,
        };
        let wave = [keys::WAVE, "argocd.argoproj.io/sync-wave"]
            .into_iter()
            .find_map(|key| {
                Some(annotation(key)?.trim().parse().unwrap_or_else(|_| {
                    refuse(key, "a whole number in quotes, such as \"1\"");
                    0
                }))
            });
        let pointers = annotation(keys::IGNORE_FIELDS)
            .unwrap_or_default()
            .split(',')
            .map(str::trim);
        let ignore_fields: Box<[String]> =
            pointers.filter(|p| !p.is_empty()).map(Into::into).collect();
        if ignore_fields
            .iter()
            .any(|pointer| !pointer.starts_with('/'))
        {
            refuse(
                keys::IGNORE_FIELDS,
                "JSON pointers parted by commas, such as /spec/replicas",
            );
        }
        let wave = wave.unwrap_or(0);
        let unknown_key = unknown_key(annotations, &ANNOTATIONS)
            .or_else(|| unknown_key(labels, &[keys::OWNER_LABEL]));
        (
            Self {
                prune,
                mode,
                ignore_fields,
                recreate,
                restart_on_change,
                wave,
                unknown_key,
            },
            flaws,
        )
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
