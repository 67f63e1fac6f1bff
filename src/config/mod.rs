//! The daemon's settings: defaults, then files, then the layers that sources have [`shipped`], then the environment,
//! then flags.
//!
//! - The *files* are the main config file and its *drop-ins* in `config.d`. A later one wins.
//! - The *accepted* config is the text of the files that `run` or `apply` last worked with.
//! - A *blank* is a file or key with nothing in it. It is a *loss* if it had content in the accepted config, as
//!   after a power cut. A loss never brings a default back.
//! - A *usable* config has no error and no loss.
//!
//! A [`Config`] that was read from files has passed every rule, and its paths are absolute.

mod accepted;
mod backup;
mod cidr;
mod document;
mod duration;
mod files;
mod flags;
mod layered;
mod lists;
mod load;
mod locations;
mod loss;
mod node;
mod node_name;
mod on_disk;
mod past;
mod reload;
mod rules;
mod settings;
pub mod shipped;
mod sources;
#[cfg(test)]
mod tests;
mod urls;
mod vars;
mod verdict;
mod versions;
mod yaml;

pub use cidr::Cidr;
pub use files::main_file;
pub use flags::ConfigFlags;
pub use layered::Draft;
pub use locations::cache_dir;
pub use node_name::NodeName;
pub use on_disk::{FilesStamp, vars_on_disk};
pub use rules::is_variable_name;
pub use settings::*;
pub use sources::*;
pub use urls::{HttpUrl, OciUrl, RefName};
pub use vars::read_vars;
pub use verdict::{Usable, likely_state_dir};
pub use versions::{VersionRange, parse_version};
pub use yaml::read_placed;
