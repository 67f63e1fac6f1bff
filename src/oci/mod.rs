//! OCI's formats, and the one client of registries, for sources, charts and the node's images.
//!
//! - A *blob* is a file that is named by its digest. A [`Descriptor`] gives that digest and its size.
//! - A [`Manifest`] lists the blobs of one image or artifact. An *index* lists manifests, often one for each *platform*.
//! - [`Logins`] are those of a file from `docker login` or `podman login`, or of an image pull Secret.
//!
//! Everything here blocks.

mod archive;
pub mod auth;
mod logins;
mod manifest;
mod platform;
mod registry;

pub use archive::{ArchivedImage, IMAGE_NAME, ImageArchive, is_gzip};
pub use logins::{Login, Logins, docker_credentials, registry_host};
pub use manifest::{Descriptor, Manifest};
pub use platform::Platform;
pub use registry::{Registry, is_loopback};
