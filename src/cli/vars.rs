//! `--var`, for the commands that read the files themselves.

use crate::config::{Config, is_variable_name};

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
    pub fn added_to(&self, mut config: Config) -> Config {
        for Assignment { name, value } in self.assignments.iter().cloned() {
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
