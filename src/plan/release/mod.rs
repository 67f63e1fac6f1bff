//! Helm's life cycle, for stacks that are charts.
//!
//! - A **release** is one install or upgrade. It **begins** once its output is enforced, and then goes through its
//!   **phases**: the pre hooks, the ordinary objects, and the post hooks.
//! - Its **progress** is in the record. No hook is created or deleted until the cluster's copy has that progress, so
//!   a restart or another leader goes on from there.
//! - An **order** tells `render` as which revision to render a chart.
//! - **Early** objects, the chart's `crds/` and Namespaces, do not wait for the pre hooks. A **provisional** output was
//!   rendered before those CRDs were established: only its early objects are applied, and then it is rendered again.
//! - A hook is **inherited** if it was made before the record knew of its release. It is not made again.
//!
//! A hook is claimed like any object, so its kind is watched, but only its release ever writes it.
//!
//! | file | holds |
//! |---|---|
//! | `hooks` | the rules for hooks: each one's state, and the release's next `step` |
//! | `phases` | which objects are hooks, and which wait for them |
//! | `renders` | when a chart is rendered, as which revision, and when its release begins |
//! | `crds` | whether a chart may write a CRD from its `crds/` |
//! | `progress`, `charts` | the state: what the record stores, and what lasts only for this process |

mod changes;
pub mod charts;
pub mod crds;
pub mod hooks;
pub mod phases;
mod progress;
pub mod renders;
pub mod status;
pub mod step;

pub use progress::{Advance, HookFailure, Phase, ReleaseProgress, Releases};
pub use step::Standing;
