//! The table of upstream programs, and of the pinned releases that supply them.

use std::ops::Range;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Context;

use super::apt::DebianPackages;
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
    /// Restores them from etcd 3.6 on.
    Etcdutl,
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
    Restic,
    /// Only a bundle brings one.
    Trueup,
}

struct ToolSpec {
    name: &'static str,
    /// `None` if conda-forge has no version that will do.
    package: Option<Package>,
    debian: Option<DebianPackages>,
    /// `None` if no sum of its makers is pinned.
    release: Option<UpstreamRelease>,
    /// The release for data that `release` is too old for.
    later_release: Option<UpstreamRelease>,
    /// The versions that trueup works with.
    versions: Range<Version>,
    /// What makes it print its version.
    version_args: &'static [&'static str],
    /// Why trueup cannot work with one of those versions all the same.
    defect: fn(Version) -> Option<&'static str>,
    /// Why a version should run only while there is no other.
    weakness: fn(Version) -> Option<&'static str>,
    set_environment: fn(&mut Command),
}

/// A conda-forge package.
pub struct Package {
    pub name: &'static str,
    pub version: Version,
    pub programs: &'static [&'static str],
}

/// The two parts of its URL may hold `{version}` and `{arch}`.
struct UpstreamRelease {
    version: Version,
    folder: &'static str,
    file: &'static str,
    /// SHA-256 or SHA-512, whichever upstream publishes, so that its site need not be trusted later.
    amd64: &'static str,
    arm64: &'static str,
    /// What to take from an archive besides the tool itself.
    companions: &'static [&'static str],
}

/// conda-forge's newest is 3.4.16, which has the weakness.
const ETCD_IN_DEBIAN: DebianPackages = DebianPackages {
    suite: "trixie",
    names: &["etcd-server", "etcd-client"],
    version: Version(3, 5, 16),
    programs: &["etcd", "etcdctl"],
};
const ETCD_3_5: UpstreamRelease = UpstreamRelease {
    version: Version(3, 5, 33),
    folder: "github.com/etcd-io/etcd/releases/download/v{version}",
    file: "etcd-v{version}-linux-{arch}.tar.gz",
    amd64: "5025b5b24d81a9616b6e284ccd439b9a3df055ef8fdcdc142af3ec8f6a3b3c95",
    arm64: "0764c5c0acef155f4bfa0487791cc5776adef66315bf16ec0653883bfd463a90",
    companions: &["etcd", "etcdctl", "etcdutl"],
};
const ETCD_3_6: UpstreamRelease = UpstreamRelease {
    version: Version(3, 6, 5),
    amd64: "66bad39ed920f6fc15fd74adcb8bfd38ba9a6412f8c7852d09eb11670e88cac3",
    arm64: "7010161787077b07de29b15b76825ceacbbcedcb77fe2e6832f509be102cab6b",
    ..ETCD_3_5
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
/// Kubernetes' changelog has the sums of these archives, and none of the single programs.
const SERVERS_RELEASE: UpstreamRelease = UpstreamRelease {
    version: KUBERNETES,
    folder: "dl.k8s.io/v{version}",
    file: "kubernetes-server-linux-{arch}.tar.gz",
    amd64: "6dacc62cf3def4873c680bd308fa88eb0ee857e4ca4e19723921172f7e6d4f7f774ea7742d59fa051807856896affb4fe86e55fc2612e2c3f729e5e10cde3200",
    arm64: "788e89509219b22e08ec436bc4ba39ccf47237b78253bdb26b1d2287c22d2edabacb8f2102d657fd259e3c7d2d2b671ba33ca60383beabd480873bcc30773d7b",
    companions: SERVERS_PACKAGE.programs,
};
const NODE_RELEASE: UpstreamRelease = UpstreamRelease {
    file: "kubernetes-node-linux-{arch}.tar.gz",
    amd64: "15e7c285b2a399c9d4587fba182e2ce302a93de20a283f76e5d5fa1ba81eb1f735a8f3f1b264071bb4154c9d51d884cf69240b8f1183763d3db73bacac699946",
    arm64: "7f8ce155ce2b6ac6997fbadf44ba11d1e5adc5dde54c6dc06933e0df25eafbd3d53c18e83674e4ea5fa061c7a7d136b58a58d99f6c9c69514f4f68541fd9f7a7",
    companions: NODE_PACKAGE.programs,
    ..SERVERS_RELEASE
};
const KUBECTL_RELEASE: UpstreamRelease = UpstreamRelease {
    version: KUBERNETES,
    folder: "dl.k8s.io/release/v{version}/bin/linux/{arch}",
    file: "kubectl",
    amd64: "ab60ca5f0fd60c1eb81b52909e67060e3ba0bd27e55a8ac147cbc2172ff14212",
    arm64: "46913a7aa0327f6cc2e1cc2775d53c4a2af5e52f7fd8dacbfbfd098e757f19e9",
    companions: &[],
};

impl Tool {
    /// The table. It is a `match`, so that a tool without a row does not compile.
    const fn spec(self) -> ToolSpec {
        match self {
            Self::Etcd => ToolSpec {
                versions: Version(3, 4, 0)..Version(4, 0, 0),
                defect: etcd_defect,
                weakness: etcd_weakness,
                set_environment: set_etcd_environment,
                debian: Some(ETCD_IN_DEBIAN),
                later_release: Some(ETCD_3_6),
                ..ToolSpec::upstream("etcd", ETCD_3_5)
            },
            Self::Etcdctl => ToolSpec {
                version_args: &["version"],
                debian: Some(ETCD_IN_DEBIAN),
                ..ToolSpec::upstream("etcdctl", ETCD_3_5)
            },
            Self::Etcdutl => ToolSpec {
                version_args: &["version"],
                ..ToolSpec::named("etcdutl")
            },
            Self::Trueup => ToolSpec::named("trueup"),
            Self::Apiserver => ToolSpec::new("kube-apiserver", SERVERS_PACKAGE, SERVERS_RELEASE),
            Self::ControllerManager => {
                ToolSpec::new("kube-controller-manager", SERVERS_PACKAGE, SERVERS_RELEASE)
            }
            Self::Scheduler => ToolSpec::new("kube-scheduler", SERVERS_PACKAGE, SERVERS_RELEASE),
            Self::Kubelet => ToolSpec::new("kubelet", NODE_PACKAGE, NODE_RELEASE),
            Self::KubeProxy => ToolSpec::new("kube-proxy", NODE_PACKAGE, NODE_RELEASE),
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
                    amd64: "886206d686363cd7d71c62ac47287692b954da3dfc9bcbffedd80d4b69358001",
                    arm64: "f1c9030a7fbf3c9f5421894211b3bee62de7e77d260fc4282a0d8104376b6300",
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
                    KUBECTL_RELEASE,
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
                        amd64: "029a7f0f4e1932c52a0476cf02a0fd855c0bb85694b82c338fc648dcb53a819d",
                        arm64: "0953ea3e476f66d6ddfcd911d750f5167b9365aa9491b2326398e289fef2c142",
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
                        amd64: "97dbeb971be4ac4b27e3839976d9564c0fb35c6f3b1da89dd1e292d236af4096",
                        arm64: "1f8de130dfbd04de64978e7b852a7a547be1404956a366608276d2520b678670",
                        companions: &[],
                    },
                )
            },
            Self::Sops => ToolSpec {
                // The first with age.
                versions: Version(3, 7, 0)..Version(4, 0, 0),
                // `--version` asks the internet for the latest release, and 3.7 has no flag against that.
                version_args: &["--help"],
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
                        amd64: "620a9d7e3352ababeca6908cea24a6e8b14ce89a448ddbd3f94f1ef3398f470a",
                        arm64: "19576fb1734dbf8fb77eda0cf0f3a2218f99bf4d33b814318e5e10d6babb9820",
                        companions: &[],
                    },
                )
            },
            Self::Restic => ToolSpec {
                // Debian 12's, and the first that compresses.
                versions: Version(0, 14, 0)..Version(1, 0, 0),
                version_args: &["version"],
                package: Some(Package {
                    name: "restic",
                    version: Version(0, 18, 1),
                    programs: &["restic"],
                }),
                debian: Some(DebianPackages {
                    suite: "trixie",
                    names: &["restic"],
                    version: Version(0, 18, 0),
                    programs: &["restic"],
                }),
                ..ToolSpec::named("restic")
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
        let version = self.printed_version(program)?;
        version.context("it prints no version")
    }

    /// For a caller that can do without an answer, and will not wait long for one.
    pub fn glimpse_version(self, program: &Path) -> Option<Version> {
        self.version_within(program, Duration::from_secs(10)).ok()?
    }

    pub(super) fn printed_version(self, program: &Path) -> anyhow::Result<Option<Version>> {
        self.version_within(program, VERSION_LIMIT)
    }

    fn version_within(self, program: &Path, limit: Duration) -> anyhow::Result<Option<Version>> {
        let mut command = self.command(program, &[]);
        command.args(self.spec().version_args);
        let printed = supervise::output(&mut command, limit)?;
        Ok(Version::first_in(&printed))
    }

    /// Why trueup cannot work with this version, if it cannot. It goes on from "PATH is VERSION, ".
    pub fn defect(self, version: Version) -> Option<String> {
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

    /// It goes on from "NAME VERSION ".
    pub fn weakness(self, version: Version) -> Option<&'static str> {
        (self.spec().weakness)(version)
    }

    pub(super) fn package(self) -> Option<Package> {
        self.spec().package
    }

    pub(super) fn in_debian(self) -> Option<DebianPackages> {
        self.spec().debian
    }

    /// The upstream downloads, in order of preference. There is none for an architecture whose sums are not pinned.
    pub(super) fn downloads(self, arch: &str) -> Vec<Download> {
        let spec = self.spec();
        let download = |release: UpstreamRelease| {
            let sum = match arch {
                "amd64" => release.amd64,
                "arm64" => release.arm64,
                _ => return None,
            };
            let url = format!("https://{}/{}", release.folder, release.file)
                .replace("{version}", &release.version.to_string())
                .replace("{arch}", arch);
            let mut programs = vec![spec.name];
            programs.extend(
                release
                    .companions
                    .iter()
                    .filter(|other| **other != spec.name),
            );
            Some(Download {
                version: release.version,
                url,
                sum,
                programs,
            })
        };
        let releases = spec.release.into_iter().chain(spec.later_release);
        releases.filter_map(download).collect()
    }
}

impl ToolSpec {
    const fn new(name: &'static str, package: Package, release: UpstreamRelease) -> Self {
        Self {
            package: Some(package),
            ..Self::upstream(name, release)
        }
    }

    const fn upstream(name: &'static str, release: UpstreamRelease) -> Self {
        Self {
            release: Some(release),
            ..Self::named(name)
        }
    }

    const fn named(name: &'static str) -> Self {
        Self {
            name,
            package: None,
            debian: None,
            release: None,
            later_release: None,
            weakness: |_| None,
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

fn etcd_weakness(version: Version) -> Option<&'static str> {
    (version < Version(3, 4, 21))
        .then_some("answers before a write is on the disk, so a power cut can lose the last writes")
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
        let scheduler = &Tool::Scheduler.downloads("arm64")[0];
        assert_eq!(
            scheduler.url,
            "https://dl.k8s.io/v1.34.3/kubernetes-server-linux-arm64.tar.gz"
        );
        assert_eq!(
            scheduler.programs,
            [
                "kube-scheduler",
                "kube-apiserver",
                "kube-controller-manager"
            ]
        );
        assert_eq!(
            Tool::Etcdctl.downloads("arm64")[0].programs,
            ["etcdctl", "etcd", "etcdutl"]
        );
        assert!(Tool::Scheduler.downloads("riscv64").is_empty());
    }
}
