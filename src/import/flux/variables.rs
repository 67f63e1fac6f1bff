//! Where each variable goes: into `_vars.yaml` if stacks share it, else into a stack's `vars`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde_json::{Map, Value, json};

use super::substitution::{Substitution, Uses, Variable};
use crate::diagnostic::Diagnostic;
use crate::import::output::{FileContent, Import};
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
        omissions: &mut Vec<Diagnostic>,
    ) -> Value {
        let mut vars = json!({});
        for name in &uses.all {
            let variable = substitution.variables.get(name);
            let shared = self.variables.get(name);
            if let Some(Variable::Inline(text) | Variable::Shared(text)) = variable
                && uses.alone.contains(name)
                && text.starts_with(['[', '{', '"', '\''])
            {
                let omission = Diagnostic::new(format!(
                    "Flux reads the value of {name} as YAML, and trueup as text"
                ));
                omissions.push(omission.with_remedy("write that value in its place"));
            }
            match variable {
                Some(_) if variable == shared => {}
                Some(Variable::Inline(text) | Variable::Shared(text)) => vars[name] = json!(text),
                Some(Variable::Encrypted(file)) => {
                    let omission = Diagnostic::new(format!(
                        "the variable {name} is encrypted, in a second file"
                    ));
                    omissions.push(
                        omission
                            .in_file(file)
                            .with_remedy(format!("add it with: sops edit {FILE}")),
                    );
                }
                // Rather fail than apply an object with a value left out.
                None if substitution.is_incomplete => {}
                None if uses.without_fallback.contains(name) => {
                    vars[name] = json!("");
                    let omission = Diagnostic::new(format!(
                        "nothing defines the variable {name}, so it is empty, as under Flux"
                    ));
                    omissions.push(omission.with_remedy(
                        "give it a value in `vars`, or write `$${` for a literal `${`",
                    ));
                }
                None if shared.is_some() => vars[name] = json!(""),
                None => {}
            }
        }
        if uses.has_other_forms {
            let omission = Diagnostic::new(
                "it uses `$$`, or a `${…}` other than ${NAME} and ${NAME:=text}, which trueup does not expand",
            );
            omissions.push(omission.with_remedy("write out the result"));
        }
        vars
    }
}
