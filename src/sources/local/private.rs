//! What goes into the stacks and must not be shown.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::catalog::Catalog;
use super::once::with_catalog;
use crate::config::Config;
use crate::object::PrivateValues;

pub struct PrivateInputs {
    /// The values in the encrypted files that the stacks use.
    pub decrypted: PrivateValues,
    /// Those that someone has set. The node's own, such as its name, are left out.
    pub variables: PrivateValues,
    /// False if some file could not be decrypted.
    pub is_complete: bool,
}

/// Blocks, and runs SOPS once for each encrypted file.
pub fn private_inputs(config: &Config) -> PrivateInputs {
    with_catalog(config, |catalog| gather(config, catalog))
}

/// Those that any stack could use.
pub fn variable_names(config: &Config) -> BTreeSet<String> {
    let of_node = ["NODE_NAME", "NODE_ARCH", "MACHINE_ID"].map(String::from);
    config.vars.keys().cloned().chain(of_node).collect()
}

fn gather(config: &Config, catalog: &Catalog) -> PrivateInputs {
    let config = Arc::new(config.clone());
    let mut private = PrivateInputs {
        decrypted: PrivateValues::default(),
        variables: PrivateValues::default(),
        is_complete: true,
    };
    for value in config.vars.values() {
        private.variables.insert(value);
    }
    for job in catalog.stacks().flat_map(|stack| stack.jobs()) {
        match job.decrypted_values(&config) {
            Some(values) => private.decrypted.extend(values),
            None => private.is_complete = false,
        }
    }
    private
}
