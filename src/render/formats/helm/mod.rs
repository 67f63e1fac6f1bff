//! Charts. `helm` only renders them: the planner applies the objects, and runs the hooks.
//!
//! | file | its job |
//! |---|---|
//! | `gather` | finds the inputs |
//! | `chart_files` | which files of a folder are the chart |
//! | `staged` | where they lie on the stage |
//! | `recipe` | the job, from an order to an output |
//! | `program` | the runs of `helm` |
//! | `installed` | Helm's own record of a release |
//! | `values` | variables in values files |
//! | `set` | `helm.set`, as flags |
//! | `patches` | `helm.patches`, through kustomize |
//! | `output` | the text that Helm prints, as objects |
//! | `hooks` | what is added to a hook |
//! | `format_1` | cached outputs that name no release |

mod chart_files;
mod format_1;
mod gather;
mod hooks;
mod installed;
mod output;
mod patches;
mod program;
mod recipe;
mod set;
mod staged;
mod values;

pub use gather::gather;
pub use set::{as_set_types_it, has_only_paths, is_set_path};
pub use values::VERBATIM;
