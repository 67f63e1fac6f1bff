//! Where each variable goes: into `_vars.yaml` if stacks share it, else into a stack's `vars`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value, json};

use super::substitution::{Substitution, Uses, Variable, Withheld};
use crate::config::is_variable_name;
use crate::diagnostic::Diagnostic;
use crate::import::output::{FileContent, Import};
use crate::import::place::line_with;
use crate::object::text::to_yaml;

const FILE: &str = "_vars.yaml";

/// What `_vars.yaml` will define.
pub struct SharedVariables {
    /// An encrypted file of variables. It cannot be merged with anything, since that would take its key.
    encrypted_file: Option<PathBuf>,
    variables: BTreeMap<String, Variable>,
}

impl SharedVariables {
    pub fn of<'a>(substitutions: impl Iterator<Item = &'a Substitution>) -> Self {
        let all: Vec<_> = substitutions.flat_map(|each| &each.variables).collect();
        let encrypted_file = all.iter().find_map(|(_, variable)| match variable {
            Variable::Encrypted(file) => Some(file.clone()),
            _ => None,
        });
        let mut variables = BTreeMap::new();
        for (name, variable) in all {
            let fits = match variable {
                Variable::Encrypted(file) => Some(file) == encrypted_file.as_ref(),
                Variable::Shared(_) => encrypted_file.is_none(),
                Variable::Inline(_) => false,
            };
            if fits {
                variables
                    .entry(name.clone())
                    .or_insert_with(|| variable.clone());
            }
        }
        Self {
            encrypted_file,
            variables,
        }
    }

    pub fn add_to(&self, import: &mut Import) {
        if let Some(file) = &self.encrypted_file {
            import.add_file(FILE.into(), FileContent::CopyOf(file.clone()));
            return;
        }
        let mut values = Map::new();
        for (name, variable) in &self.variables {
            if let Variable::Shared(text) = variable {
                values.insert(name.clone(), json!(text));
            }
        }
        if !values.is_empty() {
            import.add_file(FILE.into(), to_yaml(&values.into()));
        }
    }

    /// The `vars` with which a stack's variables come out as they did under Flux.
    pub fn stack_vars(
        &self,
        substitution: &Substitution,
        uses: &Uses,
        withheld: &Withheld,
        omissions: &mut Vec<Diagnostic>,
    ) -> Value {
        let mut vars = json!({});
        for name in &uses.all {
            let variable = substitution.variables.get(name);
            let shared = self.variables.get(name);
            match (variable, uses.without_fallback.get(name)) {
                (Some(_), _) if variable == shared => {}
                (Some(Variable::Inline(text) | Variable::Shared(text)), _) => {
                    vars[name] = json!(withheld.template_of(text))
                }
                (Some(Variable::Encrypted(file)), _) => omissions.push(in_second_file(file)),
                // Rather fail than apply an object with a value left out.
                (None, _) if substitution.is_incomplete && is_variable_name(name) => {}
                (None, Some(file)) => {
                    if is_variable_name(name) {
                        vars[name] = json!("");
                    }
                    omissions.push(undefined(name, file));
                }
                (None, None) if shared.is_some() => vars[name] = json!(""),
                (None, None) => {}
            }
        }
        vars
    }
}

fn in_second_file(file: &Path) -> Diagnostic {
    let omission = Diagnostic::new(format!(
        "its variables are encrypted, and {FILE} is a copy of another encrypted file"
    ));
    let remedy = format!("add them with `sops edit {FILE}`, before you start trueup");
    omission.in_file(file).with_remedy(remedy)
}

fn undefined(name: &str, file: &Path) -> Diagnostic {
    let omission = Diagnostic::new(format!(
        "nothing defines the variable {name}, so it is empty, as under Flux"
    ));
    let remedy = "give it a value in `vars`, or write `$${` for a literal `${`";
    Diagnostic {
        line: line_with(file, &format!("${{{name}")),
        ..omission.in_file(file).with_remedy(remedy)
    }
}
