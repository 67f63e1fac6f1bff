//! Pulls the images that the daemon orders, ahead of the kubelet.
//!
//! - A *pull* follows one order until its image is there or the order is withdrawn. It makes one *attempt* at a time.
//! - A *route* is one way to an image: a mirror or its own registry, with one login.
//! - The *downloads* are the blobs that containerd does not have yet. Each is named by its digest, so it outlives a cut,
//!   a reboot, and a change of the route or of the image.

mod attempt;
mod downloads;
mod meter;
mod puller;
mod routes;

pub use puller::run;
