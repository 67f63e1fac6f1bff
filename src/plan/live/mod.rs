//! What is known of the cluster: a few hashes of each live object, and how far each kind's list can be trusted.

mod baseline;
mod detail;
mod health;
mod kinds;
mod object;

pub use baseline::Baseline;
pub use detail::{Detail, OrderedUpdate, runs_pods};
pub use health::{Health, assess, reports_health};
pub use kinds::{KindEvent, KindState, Kinds};
pub use object::{HandEditor, Live, OtherManager};
