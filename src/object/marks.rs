//! The annotations with which users steer us, and our peers' names for them.

use super::Flaw;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Enforce,
    CreateOnly,
    Ignore,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub prune: Option<bool>,
    pub mode: Mode,
    /// JSON pointers.
    pub ignore_fields: Box<[String]>,
    pub recreate: Option<bool>,
    pub restart_on_change: bool,
    pub wave: i32,
}

impl Marks {
    /// Reads the marks from annotations. A mark that cannot be read takes its most careful meaning and
    /// is reported, so a typo on a live object never allows a delete.
    pub fn read<'a>(annotation: impl Fn(&str) -> Option<&'a str>) -> (Self, Vec<Flaw>) {
        let mut flaws = Vec::new();
        let mut refuse = |key: &str, expected: &str| {
            let message = format!("`{key}` must be {expected}");
            flaws.push(Flaw::new(&["metadata", "annotations", key], message, "correct or remove the mark"));
        };
        let mut flag = |key: &str| {
            let value = annotation(key)?;
            Some(value.parse().unwrap_or_else(|_| {
                refuse(key, "\"true\" or \"false\"");
                false
            }))
        };
        let says = |key: &str, word: &str| {
            annotation(key).is_some_and(|text| text.split(',').any(|w| w.trim().eq_ignore_ascii_case(word)))
        };
        let kept = says("helm.sh/resource-policy", "keep")
            || says("kustomize.toolkit.fluxcd.io/prune", "disabled")
            || says("argocd.argoproj.io/sync-options", "Prune=false");
        let prune = flag("trueup/prune").or(kept.then_some(false));
        let forced = says("kustomize.toolkit.fluxcd.io/force", "enabled");
        let recreate = flag("trueup/recreate").or(forced.then_some(true));
        let restart_on_change = flag("trueup/restart-on-change").unwrap_or(false);
        let mode = match annotation("trueup/mode") {
            Some("create-only") => Mode::CreateOnly,
            Some("ignore") => Mode::Ignore,
            Some(_) => {
                refuse("trueup/mode", "create-only or ignore");
                Mode::Ignore
            }
            None if says("kustomize.toolkit.fluxcd.io/reconcile", "disabled") => Mode::Ignore,
            None if says("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent") => Mode::CreateOnly,
            None => Mode::Enforce,
        };
        let wave = ["trueup/wave", "argocd.argoproj.io/sync-wave"].into_iter().find_map(|key| {
            Some(annotation(key)?.trim().parse().unwrap_or_else(|_| {
                refuse(key, "a whole number in quotes, such as \"1\"");
                0
            }))
        });
        let pointers = annotation("trueup/ignore-fields").unwrap_or_default().split(',').map(str::trim);
        let ignore_fields: Box<[String]> = pointers.filter(|p| !p.is_empty()).map(Into::into).collect();
        if ignore_fields.iter().any(|pointer| !pointer.starts_with('/')) {
            refuse("trueup/ignore-fields", "JSON pointers parted by commas, such as /spec/replicas");
        }
        let wave = wave.unwrap_or(0);
        (Self { prune, mode, ignore_fields, recreate, restart_on_change, wave }, flaws)
    }
}
