//! The cluster's keys, and the certificates that follow from them. It knows no server by name.
//!
//! - The [`Keys`] are the secrets that cannot be made again: two certificate *authorities*, the key that signs
//!   service-account tokens, and the key that encrypts Secrets. They are never replaced while etcd has data.
//! - Clients' certificates come from a third authority, which follows from the keys and a [`Serial`].
//! - A *credential* is a certificate with its private key, and its [`CertSubject`] says whose it is.
//! - A [`CertSpec`] asks for a credential in a file. [`Pki::ensure`] issues those that are missing, damaged,
//!   outdated or due, and gives the [`Renewal`] at which to call it again.
//!
//! Everything here blocks, except waiting for a renewal.

mod certificate;
mod issuer;
mod keys;
mod kubeconfig;
mod renewal;
mod serial;
mod spec;
#[cfg(test)]
mod tests;

pub use certificate::{CertSubject, Credential, common_name};
pub use issuer::Pki;
pub use keys::Keys;
pub use kubeconfig::{issue_kubeconfig, text as kubeconfig_text};
pub use renewal::Renewal;
pub use serial::Serial;
pub use spec::{Authority, CertSpec};
