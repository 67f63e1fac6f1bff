//! The embedded etcd's data outlives damaged files, full disks, power cuts and upgrades.

mod each_file;
mod node;
mod power_cuts;
pub mod released;
mod repairs;
mod upkeep;
mod values;
