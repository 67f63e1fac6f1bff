//! The table of upstream programs, and of the pinned releases that supply them.

use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;

use super::download::Download;
use super::version::Version;
use crate::{host, supervise};

const KUBERNETES: Version = Version(1, 34, 3);
const KUSTOMIZE: Version = Version(5, 8, 1);
const HELM: Version = Version(4, 2, 0);
const SOPS: Version = Version(3, 13, 1);
/// A server of 100 MB has to be read from a slow card before it can print its version.
const VERSION_LIMIT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tool {
    Etcd,
    /// Restores snapshots up to etcd 3.5.
    Etcdctl,
    Apiserver,
    ControllerManager,
    Scheduler,
    Kubelet,
    KubeProxy,
    CoreDns,
    Kubectl,
    Kustomize,
    Helm,
    Sops,
}

struct ToolSpec {
    name: &'static str,
    package: Package,
    release: UpstreamRelease,
    /// The versions that trueup works with.
    versions: Range<Version>,
    /// What makes it print its version.
    version_args: &'static [&'static str],
    /// Why trueup cannot work with one of those versions all the same.
    defect: fn(Version) -> Option<&'static str>,
    set_environment: fn(&mut Command),
}

/// A conda-forge package.
pub struct Package {
    pub name: &'static str,
    pub version: Version,
    pub programs: &'static [&'static str],
}

/// The three parts of its URLs may hold `{name}`, `{version}` and `{arch}`.
struct UpstreamRelease {
    version: Version,
    folder: &'static str,
    file: &'static str,
    checksums: &'static str,
    /// What to take from an archive besides the tool itself.
    companions: &'static [&'static str],
}

const ETCD_PACKAGE: Package = Package {
    name: "etcd",
    // The newest that conda-forge has.
    version: Version(3, 4, 16),
    programs: &["etcd", "etcdctl"],
};
const ETCD_RELEASE: UpstreamRelease = UpstreamRelease {
    version: Version(3, 6, 5),
    folder: "github.com/etcd-io/etcd/releases/download/v{version}",
    file: "etcd-v{version}-linux-{arch}.tar.gz",
    checksums: "SHA256SUMS",
    companions: &["etcd", "etcdctl", "etcdutl"],
};
const SERVERS_PACKAGE: Package = Package {
    name: "kubernetes-server",
    version: KUBERNETES,
    programs: &[
        "kube-apiserver",
        "kube-controller-manager",
        "kube-scheduler",
    ],
};
const NODE_PACKAGE: Package = Package {
    name: "kubernetes-node",
    version: KUBERNETES,
    programs: &["kubelet", "kube-proxy"],
};
const KUBERNETES_RELEASE: UpstreamRelease = UpstreamRelease {
    version: KUBERNETES,
    folder: "dl.k8s.io/release/v{version}/bin/linux/{arch}",
    file: "{name}",
    checksums: "{name}.sha256",
    companions: &[],
};

impl Tool {
    /// The table. It is a `match`, so that a tool without a row does not compile.
    const fn spec(self) -> ToolSpec {
        match self {
            Self::Etcd => ToolSpec {
                versions: Version(3, 4, 0)..Version(4, 0, 0),
                defect: etcd_defect,
                set_environment: set_etcd_environment,
                ..ToolSpec::new("etcd", ETCD_PACKAGE, ETCD_RELEASE)
            },
            Self::Etcdctl => ToolSpec::new("etcdctl", ETCD_PACKAGE, ETCD_RELEASE),
            Self::Apiserver => ToolSpec::new("kube-apiserver", SERVERS_PACKAGE, KUBERNETES_RELEASE),
            Self::ControllerManager => ToolSpec::new(
                "kube-controller-manager",
                SERVERS_PACKAGE,
                KUBERNETES_RELEASE,
            ),
            Self::Scheduler => ToolSpec::new("kube-scheduler", SERVERS_PACKAGE, KUBERNETES_RELEASE),
            Self::Kubelet => ToolSpec::new("kubelet", NODE_PACKAGE, KUBERNETES_RELEASE),
            Self::KubeProxy => ToolSpec::new("kube-proxy", NODE_PACKAGE, KUBERNETES_RELEASE),
            Self::CoreDns => ToolSpec::new(
                "coredns",
                Package {
                    name: "coredns",
                    // The newest that conda-forge has.
                    version: Version(1, 8, 4),
                    programs: &["coredns"],
                },
                UpstreamRelease {
                    version: Version(1, 12, 1),
                    folder: "github.com/coredns/coredns/releases/download/v{version}",
                    file: "coredns_{version}_linux_{arch}.tgz",
                    checksums: "coredns_{version}_linux_{arch}.tgz.sha256",
                    companions: &[],
                },
            ),
            Self::Kubectl => ToolSpec {
                version_args: &["version", "--client"],
                ..ToolSpec::new(
                    "kubectl",
                    Package {
                        name: "kubernetes-client",
                        version: KUBERNETES,
                        programs: &["kubectl"],
                    },
                    KUBERNETES_RELEASE,
                )
            },
            Self::Kustomize => ToolSpec {
                versions: Version(5, 0, 0)..Version(6, 0, 0),
                version_args: &["version"],
                ..ToolSpec::new(
                    "kustomize",
                    Package {
                        name: "kustomize",
                        version: KUSTOMIZE,
                        programs: &["kustomize"],
                    },
                    UpstreamRelease {
                        version: KUSTOMIZE,
                        folder: "github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{version}",
                        file: "kustomize_v{version}_linux_{arch}.tar.gz",
                        checksums: "checksums.txt",
                        companions: &[],
                    },
                )
            },
            Self::Helm => ToolSpec {
                // Helm 3 makes up `.Capabilities` even when it renders against a cluster.
                versions: Version(4, 0, 0)..Version(5, 0, 0),
                version_args: &["version", "--short"],
                ..ToolSpec::new(
                    "helm",
                    Package {
                        name: "kubernetes-helm",
                        version: HELM,
                        programs: &["helm"],
                    },
                    UpstreamRelease {
                        version: HELM,
                        folder: "get.helm.sh",
                        file: "helm-v{version}-linux-{arch}.tar.gz",
                        checksums: "helm-v{version}-linux-{arch}.tar.gz.sha256sum",
                        companions: &[],
                    },
                )
            },
            Self::Sops => ToolSpec {
                // The first with age.
                versions: Version(3, 7, 0)..Version(4, 0, 0),
                // It would otherwise ask the internet for the latest release.
                version_args: &["--version", "--disable-version-check"],
                ..ToolSpec::new(
                    "sops",
                    Package {
                        name: "go-sops",
                        version: SOPS,
                        programs: &["sops"],
                    },
                    UpstreamRelease {
                        version: SOPS,
                        folder: "github.com/getsops/sops/releases/download/v{version}",
                        file: "sops-v{version}.linux.{arch}",
                        checksums: "sops-v{version}.checksums.txt",
                        companions: &[],
                    },
                )
            },
        }
    }

    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// Runs the copy of this tool at `program`, in the environment that it needs.
    pub fn command(self, program: &Path, args: &[String]) -> Command {
        let mut command = supervise::command(program);
        command.args(args);
        (self.spec().set_environment)(&mut command);
        command
    }

    pub fn ask_version(self, program: &Path) -> anyhow::Result<Version> {
        let mut command = self.command(program, &[]);
        command.args(self.spec().version_args);
        let printed = supervise::output(&mut command, VERSION_LIMIT)?;
        Version::first_in(&printed).context("it prints no version")
    }

    /// Why trueup cannot work with this version, if it cannot. It goes on from "PATH is VERSION, ".
    pub(super) fn defect(self, version: Version) -> Option<String> {
        let spec = self.spec();
        let Range { start, end } = spec.versions;
        if version < start {
            Some(format!("which is older than {}.{}", start.0, start.1))
        } else if version >= end {
            Some(format!("which is not older than {}.{}", end.0, end.1))
        } else {
            (spec.defect)(version).map(Into::into)
        }
    }

    pub(super) fn package(self) -> Package {
        self.spec().package
    }

    pub(super) fn download(self, arch: &str) -> Download {
        let ToolSpec { name, release, .. } = self.spec();
        let url = |file| {
            format!("https://{}/{file}", release.folder)
                .replace("{name}", name)
                .replace("{version}", &release.version.to_string())
                .replace("{arch}", arch)
        };
        let mut programs = vec![name];
        programs.extend(release.companions.iter().filter(|other| **other != name));
        Download {
            version: release.version,
            url: url(release.file),
            checksums_url: url(release.checksums),
            programs,
        }
    }
}

impl ToolSpec {
    const fn new(name: &'static str, package: Package, release: UpstreamRelease) -> Self {
        Self {
            name,
            package,
            release,
            versions: Version(0, 0, 0)..Version(u32::MAX, 0, 0),
            version_args: &["--version"],
            defect: |_| None,
            set_environment: |_| {},
        }
    }
}

fn etcd_defect(version: Version) -> Option<&'static str> {
    match version {
        // Their gateway dials `unix://NAME`, and their gRPC takes NAME for a host and refuses it.
        Version(3, 4, 28..) | Version(3, 5, ..10) => {
            Some("whose JSON gateway does not work on a Unix socket; 3.5.10 and later do")
        }
        _ => None,
    }
}

fn set_etcd_environment(command: &mut Command) {
    // etcd refuses to start if a variable stands for a flag that it was given.
    for (variable, _) in std::env::vars_os() {
        if variable.as_encoded_bytes().starts_with(b"ETCD_") {
            command.env_remove(variable);
        }
    }
    // Without this, etcd 3.4 on arm64 does not even print its version. Where it is not needed it is ignored.
    command.env("ETCD_UNSUPPORTED_ARCH", host::go_arch());
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_gives_the_urls_and_programs_of_its_release() {
        let scheduler = Tool::Scheduler.download("arm64");
        let url = format!("https://dl.k8s.io/release/v{KUBERNETES}/bin/linux/arm64/kube-scheduler");
        assert_eq!(scheduler.checksums_url, format!("{url}.sha256"));
        assert_eq!(scheduler.url, url);
        assert_eq!(scheduler.programs, ["kube-scheduler"]);
        assert_eq!(
            Tool::Etcdctl.download("arm64").programs,
            ["etcdctl", "etcd", "etcdutl"]
        );
    }
}
