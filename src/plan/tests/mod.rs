//! The planner's promises, in a simulated world.
//!
//! - `world`: files, a store and a cluster as plain data, around a real planner.
//! - `judge`: says whether each request was allowed. It shares no code with the planner.
//! - `history`: plays the same events to both, on the files of `disk`.
//! - `judged`, `stories`: the tests.
//! - `charts`, `crds`, `runs`: random histories of a chart's hooks, of its CRD, and of a Job that deletes itself.
//!   Each has a judge of its own.

mod charts;
mod crds;
mod disk;
mod history;
mod judge;
mod judged;
mod owners;
mod probation;
mod runs;
mod stories;
mod world;
