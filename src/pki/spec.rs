//! How a server asks for a credential.

use std::path::PathBuf;

use super::certificate::CertSubject;

pub struct CertSpec {
    pub subject: CertSubject,
    pub authority: Authority,
    pub files: CertFiles,
}

#[derive(Clone, Copy)]
pub enum Authority {
    /// The authority in `pki/ca.crt` for a server, and `pki/client-ca.crt` for a client.
    Cluster,
    /// The authority in `pki/front-proxy-ca.crt`. Aggregated APIs believe the user names that its clients forward.
    FrontProxy,
}

pub enum CertFiles {
    /// The files `pki/NAME.crt` and `pki/NAME.key`.
    Pair { name: &'static str },
    /// A self-contained kubeconfig for the apiserver at the URL `server`.
    Kubeconfig { path: PathBuf, server: String },
}

impl CertSpec {
    pub fn pair(name: &'static str, subject: CertSubject) -> Self {
        Self {
            subject,
            authority: Authority::Cluster,
            files: CertFiles::Pair { name },
        }
    }

    pub fn kubeconfig(path: PathBuf, server: String, subject: CertSubject) -> Self {
        Self {
            subject,
            authority: Authority::Cluster,
            files: CertFiles::Kubeconfig { path, server },
        }
    }

    pub fn signed_by(self, authority: Authority) -> Self {
        Self { authority, ..self }
    }
}
