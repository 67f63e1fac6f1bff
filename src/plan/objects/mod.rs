//! One object's way from its claims to a write.
//!
//! | file | answers |
//! |---|---|
//! | `winner` | which claim is wanted, with which checksum, and which others conflict with it |
//! | `difference` | how the live object differs from that |
//! | `decision` | whether to write it now, and what stands in the way |
//! | `write` | what exactly to send |
//! | `share` | how it counts in its stack's tally |
//! | `problems` | what is wrong with it, in the words of the status |

mod changes;
pub mod decision;
pub mod difference;
pub mod problems;
mod share;
pub mod status;
pub mod winner;
pub mod write;
