//! What is known of the cluster: a few hashes of each live object, and how far each kind's list can be trusted.

mod baseline;
mod kinds;
mod object;

pub use baseline::Baseline;
pub use kinds::{KindEvent, KindState, Kinds};
pub use object::{HandEditor, Live, OtherManager};
