//! `--var`, for the commands that read the files themselves.

use crate::config::{Config, is_variable_name};
use crate::shipping::Checkout;

#[derive(clap::Args)]
pub struct VarArgs {
    /// Set a variable, as `vars` in the config does; repeatable
    #[arg(long = "var", value_name = "NAME=VALUE", value_parser = assignment)]
    assignments: Vec<Assignment>,
}

#[derive(Clone)]
struct Assignment {
    name: String,
    value: String,
}

impl VarArgs {
    pub fn pairs(&self) -> impl Iterator<Item = (String, String)> {
        let assignments = self.assignments.iter().cloned();
        assignments.map(|Assignment { name, value }| (name, value))
    }

    /// The config of the checkout, which has to outlive its use.
    pub fn added_to(&self, checkout: &Checkout) -> Config {
        let mut config = checkout.usable.config().clone();
        for (name, value) in self.pairs() {
            config.shipped.decrypted.remove(&format!("/vars/{name}"));
            config.vars.insert(name, value);
        }
        config
    }
}

fn assignment(text: &str) -> Result<Assignment, &'static str> {
    match text.split_once('=') {
        Some((name, value)) if is_variable_name(name) => Ok(Assignment {
            name: name.into(),
            value: value.into(),
        }),
        _ => Err("write NAME=VALUE, with letters, digits and `_` in the name, and no digit first"),
    }
}
