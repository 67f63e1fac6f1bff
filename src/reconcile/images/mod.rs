//! Has the node fetch the images of revisions that wait, and tells the planner how that goes.
//!
//! - The planner's *request* names the workloads that one stack's new revision would write.
//! - A *lookup* finds their *needs*: each image that would run on this node, with the logins that the kubelet would use.
//! - The node gets an *order* for each need, and answers with its state. Those states make the request's *verdict*.

mod needs;
mod orders;
mod placement;

pub use needs::Needs;
pub use orders::Orders;
