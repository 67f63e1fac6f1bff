//! A lint for `${NAME}` in a stack that has not turned `substitute` on.
//!
//! Scripts, dashboards and config files have `${…}` of their own. So a name counts if it is a variable here.
//! Any other counts only in capitals, in a value of one line, and outside a command.

use std::collections::{BTreeSet, HashMap};

use super::desired::DesiredSet;
use super::place::placed;
use super::stack_folder::StackFolder;
use crate::config::{Config, is_variable_name};
use crate::diagnostic::Diagnostic;
use crate::object::{Object, TextField, text_fields};
use crate::sources;

const FLUX_OPT_OUT: &str = "kustomize.toolkit.fluxcd.io/substitute";

pub fn lint(config: &Config, desired: &DesiredSet) -> Vec<Diagnostic> {
    let variables = std::cell::LazyCell::new(|| sources::variable_names(config));
    let mut has_chosen = HashMap::new();
    let mut warnings = Vec::new();
    for (id, stack, object) in &desired.resolved.objects {
        let json = object.json();
        if !json.contains("${") || json.contains(FLUX_OPT_OUT) || stack.is_builtin() {
            continue;
        }
        let path = &desired.paths[stack];
        let look = || StackFolder::at(path).has_chosen_substitution;
        if *has_chosen.entry(stack).or_insert_with(look) {
            continue;
        }
        let value = object.to_value(id);
        let fields = text_fields(&value);
        let mut placeholders = fields
            .iter()
            .flat_map(|field| names_in(field.text).map(move |name| (name, field)));
        let Some((name, field)) =
            placeholders.find(|(name, field)| is_meant(name, field, object, &variables))
        else {
            continue;
        };
        let message = format!("${{{name}}} is applied as it stands, since `substitute` is off");
        let warning = Diagnostic {
            object: Some(id.to_string()),
            ..Diagnostic::new(message).with_remedy(
                "put `substitute: true` in the trueup.yaml of the stack's folder, or `substitute: false` if this is meant",
            )
        };
        warnings.push(placed(warning, object, &field.path, path));
    }
    warnings
}

fn is_meant(name: &str, field: &TextField, object: &Object, variables: &BTreeSet<String>) -> bool {
    let is_own_environment = || object.json().contains(&format!(r#""name":"{name}""#));
    let is_in_script = field.text.trim_end().contains('\n')
        || field
            .path
            .iter()
            .any(|key| key == "command" || key == "args");
    if variables.contains(name) {
        return !(is_in_script && is_own_environment());
    }
    let is_in_capitals = name == name.to_uppercase() && name.contains(char::is_alphabetic);
    // In a Secret it may be part of a password, and in a CRD it is documentation.
    let may_be_quoted = !object.sensitive && !object.kind().is_crd();
    is_in_capitals && may_be_quoted && !is_in_script && !is_own_environment()
}

/// The names of the variables that a text uses as `${NAME}` or `${NAME:-fallback}`.
fn names_in(text: &str) -> impl Iterator<Item = &str> {
    text.split("${").skip(1).filter_map(|after| {
        let (inside, _) = after.split_once('}')?;
        let fallback = inside.split_once(":-").or(inside.split_once(":="));
        let name = fallback.map_or(inside, |(name, _)| name);
        is_variable_name(name).then_some(name)
    })
}
