//! The planner's judgements, as pure functions of a `View`. None changes anything.
//!
//! | file | answers |
//! |---|---|
//! | `winner` | which claim on an object is wanted, and with which checksum |
//! | `difference` | how the live object differs from that |
//! | `object` | whether to write it now, and what stands in the way |
//! | `write` | what exactly to send |
//! | `health` | whether it really runs, and if not, whose fault that is |
//! | `share` | how it counts in its stack's tally |
//! | `gates` | whether a stack's new revision may be enforced |
//! | `permits` | whether an edit that a policy denies brings its own permission |
//! | `renders` | when a chart is rendered, and as which revision |
//! | `phases` | which objects are hooks, and which wait for them |
//! | `hooks` | the next step of a chart's release |
//! | `removals` | what the files no longer declare |
//! | `prune_facts` | what the pruner's rules need to know of that |
//! | `preview` | what a pass would do |

pub mod crds;
pub mod difference;
pub mod gates;
pub mod health;
pub mod hooks;
pub mod object;
pub mod owners;
pub mod permits;
pub mod phases;
pub mod preview;
pub mod prune_facts;
pub mod removals;
pub mod renders;
pub mod share;
pub mod winner;
pub mod write;
