//! What goes into the stacks and must not be shown.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::catalog::Catalog;
use super::once::with_catalog;
use super::read::stack::LocalStack;
use crate::config::{Config, read_vars};
use crate::diagnostic::Diagnostic;
use crate::object::PrivateValues;
use crate::object::text::decode;
use crate::render::names::{self, SETTINGS};
use crate::render::{RenderJob, Variables, VariablesFile, read_file, skipped_for_missing_key};

pub struct PrivateInputs {
    /// The values in the encrypted files that the stacks use, and those of secret variables.
    pub decrypted: PrivateValues,
    /// The variables that someone has set, overridden or not. The node's own, such as its name, are left out.
    pub variables: PrivateValues,
    /// False if some file could not be decrypted, or could not be looked for.
    pub is_complete: bool,
}

/// Blocks, and runs SOPS for each encrypted file.
pub fn private_inputs(config: &Config) -> PrivateInputs {
    with_catalog(config, |catalog| gather(config, catalog))
}

/// The names of the variables that every stack could use. Blocks.
pub fn variable_names(config: &Config) -> BTreeSet<String> {
    with_catalog(config, |catalog| {
        let of_config = Variables::of(config, []);
        let variables = catalog.variables().unwrap_or(&of_config);
        variables.names().map(String::from).collect()
    })
}

/// A note for each file of variables that has no key here. Blocks.
pub fn skipped_variables(config: &Config) -> Vec<Diagnostic> {
    let mut strict = config.clone();
    strict.sops.skip_without_key = false;
    let strict = Arc::new(strict);
    with_catalog(&strict, |catalog| {
        let locked =
            encrypted_variables(catalog).filter(|job| job.decrypted_values(&strict).is_none());
        locked
            .map(|job| skipped_for_missing_key(&job.spec.source))
            .collect()
    })
}

fn gather(config: &Config, catalog: &Catalog) -> PrivateInputs {
    let config = Arc::new(config.clone());
    let mut private = PrivateInputs {
        decrypted: PrivateValues::default(),
        variables: PrivateValues::default(),
        is_complete: catalog.stacks().all(LocalStack::is_supplied),
    };
    for value in config.vars.values() {
        private.variables.insert(value);
    }
    for value in catalog.stacks().flat_map(own_variables) {
        private.variables.insert(&value);
    }
    for file in catalog.variables_files() {
        if let VariablesFile::Read(variables) = file {
            for value in variables.values() {
                private.variables.insert(value);
            }
        }
    }
    for value in catalog
        .variables()
        .into_iter()
        .flat_map(Variables::secret_values)
    {
        private.decrypted.insert(value);
    }
    let jobs = catalog.stacks().flat_map(LocalStack::jobs);
    for job in jobs.chain(encrypted_variables(catalog)) {
        match job.decrypted_values(&config) {
            Some(values) => private.decrypted.extend(values),
            None => private.is_complete = false,
        }
    }
    private
}

fn encrypted_variables(catalog: &Catalog) -> impl Iterator<Item = &Arc<RenderJob>> {
    catalog.variables_files().filter_map(|file| match file {
        VariablesFile::Encrypted(job) => Some(job),
        _ => None,
    })
}

/// Reads the stack's variables from the file itself, since a stack with an error in its settings keeps none.
fn own_variables(stack: &LocalStack) -> Vec<String> {
    let file = read_file(&names::join(stack.path(), SETTINGS)).ok();
    let text = file
        .and_then(|file| decode(file.bytes).ok())
        .unwrap_or_default();
    let variables = read_vars(&text, &["vars"]).unwrap_or_default();
    variables.into_values().collect()
}
