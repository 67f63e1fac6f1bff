//! Keeps the registration in line with the config.
//!
//! - The *endpoint* is the port and the certificate authority in the registration. Daemons that share a name all
//!   serve that one endpoint, each for the apiserver on its own machine.
//! - A *hindrance* is why the webhooks must stay unregistered although the config asks for them.
//! - A *probe* is a dry run that only a temporary webhook of ours sees. It shows that the apiserver reaches us, and
//!   that it has taken in every earlier change of the registration.

mod authority;
mod client;
mod hindrance;
mod hooks;
mod probe;
mod registrar;

pub use client::Registry;
pub use registrar::Registrar;
