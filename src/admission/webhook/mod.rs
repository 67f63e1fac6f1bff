//! The webhooks: HTTPS on loopback, where the apiserver posts a *review* of each request that concerns a pod.
//!
//! A [`Hook`] is one path of the server. The [`Reviewer`] turns a review into a *case*, gathers what the rules need,
//! and gives the *answer*.

mod answer;
mod case;
mod patch;
mod reviewer;
mod server;
#[cfg(test)]
mod tests;

pub use case::Hook;
pub use reviewer::{PROBE_ARRIVED, Reviewer};
pub use server::Server;
