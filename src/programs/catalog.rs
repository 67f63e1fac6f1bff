//! The upstream programs, and the pinned releases that supply them.

use super::Version;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    /// Restores snapshots up to etcd 3.5.
    Etcdctl,
    Apiserver,
    ControllerManager,
    Scheduler,
    Kubectl,
    Kustomize,
    Helm,
    Sops,
}

/// A conda-forge package.
pub struct Package {
    pub name: &'static str,
    pub version: Version,
    pub programs: &'static [&'static str],
}

/// One of the makers' release files.
pub struct Download {
    pub version: Version,
    pub url: String,
    /// The makers' own list of SHA-256 sums.
    pub checksums_url: String,
    /// The file itself, or members of it if it is a `.tar.gz`.
    pub programs: &'static [&'static str],
}

const KUBERNETES: Version = Version(1, 34, 3);
const ETCD: Version = Version(3, 6, 5);
/// The newest that conda-forge has.
const CONDA_ETCD: Version = Version(3, 4, 16);
const KUSTOMIZE: Version = Version(5, 8, 1);
const HELM: Version = Version(4, 2, 0);
const SOPS: Version = Version(3, 13, 1);

impl Tool {
    pub const fn name(self) -> &'static str {
        self.alone()[0]
    }

    /// Why trueup cannot work with this version, if it cannot.
    pub(super) fn defect(self, version: Version) -> Option<&'static str> {
        match (self, version) {
            (Self::Etcd, Version(..3, _, _) | Version(3, ..4, _)) => {
                Some("which is older than 3.4")
            }
            // Their gateway dials `unix://NAME`, and their gRPC takes NAME for a host and refuses it.
            (Self::Etcd, Version(3, 4, 28..) | Version(3, 5, ..10)) => {
                Some("whose JSON gateway does not work on a Unix socket; 3.5.10 and later do")
            }
            _ => None,
        }
    }

    const fn alone(self) -> &'static [&'static str] {
        match self {
            Self::Etcd => &["etcd"],
            Self::Etcdctl => &["etcdctl"],
            Self::Apiserver => &["kube-apiserver"],
            Self::ControllerManager => &["kube-controller-manager"],
            Self::Scheduler => &["kube-scheduler"],
            Self::Kubectl => &["kubectl"],
            Self::Kustomize => &["kustomize"],
            Self::Helm => &["helm"],
            Self::Sops => &["sops"],
        }
    }

    pub(super) fn package(self) -> Package {
        let (name, version, programs): (_, _, &[&str]) = match self {
            Self::Etcd | Self::Etcdctl => ("etcd", CONDA_ETCD, &["etcd", "etcdctl"]),
            Self::Apiserver | Self::ControllerManager | Self::Scheduler => (
                "kubernetes-server",
                KUBERNETES,
                &[
                    "kube-apiserver",
                    "kube-controller-manager",
                    "kube-scheduler",
                ],
            ),
            Self::Kubectl => ("kubernetes-client", KUBERNETES, self.alone()),
            Self::Kustomize => ("kustomize", KUSTOMIZE, self.alone()),
            Self::Helm => ("kubernetes-helm", HELM, self.alone()),
            Self::Sops => ("go-sops", SOPS, self.alone()),
        };
        Package {
            name,
            version,
            programs,
        }
    }

    pub(super) fn download(self) -> Download {
        let arch = crate::host::go_arch();
        let (version, folder, file, checksums) = match self {
            Self::Etcd | Self::Etcdctl => (
                ETCD,
                format!("github.com/etcd-io/etcd/releases/download/v{ETCD}"),
                format!("etcd-v{ETCD}-linux-{arch}.tar.gz"),
                "SHA256SUMS".into(),
            ),
            Self::Apiserver | Self::ControllerManager | Self::Scheduler | Self::Kubectl => (
                KUBERNETES,
                format!("dl.k8s.io/release/v{KUBERNETES}/bin/linux/{arch}"),
                self.name().into(),
                format!("{}.sha256", self.name()),
            ),
            Self::Kustomize => (
                KUSTOMIZE,
                format!(
                    "github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{KUSTOMIZE}"
                ),
                format!("kustomize_v{KUSTOMIZE}_linux_{arch}.tar.gz"),
                "checksums.txt".into(),
            ),
            Self::Helm => {
                let file = format!("helm-v{HELM}-linux-{arch}.tar.gz");
                (
                    HELM,
                    "get.helm.sh".into(),
                    file.clone(),
                    format!("{file}.sha256sum"),
                )
            }
            Self::Sops => (
                SOPS,
                format!("github.com/getsops/sops/releases/download/v{SOPS}"),
                format!("sops-v{SOPS}.linux.{arch}"),
                format!("sops-v{SOPS}.checksums.txt"),
            ),
        };
        Download {
            version,
            url: format!("https://{folder}/{file}"),
            checksums_url: format!("https://{folder}/{checksums}"),
            programs: if version == ETCD {
                &["etcd", "etcdctl", "etcdutl"]
            } else {
                self.alone()
            },
        }
    }
}
