//! The effective config. Doc comments here are the descriptions in the JSON Schema.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::sources::{HelmRepository, Source};
use super::urls::HttpUrl;
use super::{Cidr, duration};
use crate::stack::{HandEdits, PrunePolicy, Window};

pub(super) const DEFAULT_POD_CIDR: Cidr = Cidr::around(Ipv4Addr::new(10, 213, 0, 0), 24);

/// Declares sections of the config: each key with its type and its default.
macro_rules! sections {
    ($($(#[$doc:meta])* $name:ident { $($(#[$meta:meta])* $key:ident: $type:ty = $default:expr,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields, default)]
        pub struct $name { $($(#[$meta])* pub $key: $type,)* }

        impl Default for $name {
            fn default() -> Self {
                Self { $($key: $default,)* }
            }
        }
    )*};
}

sections! {
    /// The configuration of trueup.
    Config {
        /// The owner name. Daemons that share a cluster and not their files each need their own.
        name: String = "default".into(),
        /// Manifest directories. A stack in a later one replaces its namesake in an earlier one.
        directories: Vec<PathBuf> = vec!["/usr/lib/trueup/manifests.d".into(), "/etc/trueup/manifests.d".into()],
        /// Where revisions, keys, programs and the embedded control plane's data are kept.
        state_dir: PathBuf = "/var/lib/trueup".into(),
        /// Attach to this cluster and start no control plane.
        kubeconfig: Option<PathBuf> = None,
        /// How often everything is checked again although nothing was seen to change.
        #[serde(with = "duration")]
        #[schemars(with = "String")]
        resync_interval: Duration = Duration::from_secs(300),
        prune: Prune = Prune::default(),
        hand_edits: HandEdits = HandEdits::Report,
        /// Values for `${NAME}` in stacks that turn `substitute` on.
        vars: BTreeMap<String, String> = BTreeMap::new(),
        /// Git repositories, OCI artifacts, archives and bundles from which manifests are fetched.
        sources: Vec<Source> = Vec::new(),
        /// Credentials for the repositories that stacks name as `helm.repository`.
        helm_repositories: Vec<HelmRepository> = Vec::new(),
        /// When a new revision may go out, in local time. Empty: at any time.
        windows: Vec<Window> = Vec::new(),
        report: Report = Report::default(),
        backup: Backup = Backup::default(),
        sops: Sops = Sops::default(),
        metrics: Metrics = Metrics::default(),
        /// Lets several daemons of one name share a cluster, with one writing at a time.
        leader_election: OptIn = OptIn::default(),
        programs: Programs = Programs::default(),
        control_plane: ControlPlane = ControlPlane::default(),
        node: Node = Node::default(),
        components: Components = Components::default(),
        /// `--dir` was given, so the directories are not known to be the whole desired set.
        #[serde(skip)]
        directories_overridden: bool = false,
        /// The `directories` that `--dir` took the place of.
        #[serde(skip)]
        configured_directories: Vec<PathBuf> = Vec::new(),
        /// The APIs that charts take as served with no cluster to ask: `group/version` and `group/version/Kind`.
        #[serde(skip)]
        assumed_apis: Vec<String> = Vec::new(),
        /// The throwaway apiserver of `check --server`, which takes the cluster's place.
        #[serde(skip)]
        stand_in_kubeconfig: Option<PathBuf> = None,
        #[serde(skip)]
        shipped: super::shipped::Shipped = super::shipped::Shipped::default(),
        /// The main config file, which need not exist.
        #[serde(skip)]
        file: PathBuf = super::locations::SYSTEM_CONFIG.into(),
    }

    OptIn {
        enabled: bool = false,
    }

    OptOut {
        enabled: bool = true,
    }

    /// Deletion of objects that are no longer declared.
    Prune {
        enabled: bool = true,
        /// How long an object stays after its declaration is gone.
        #[serde(with = "duration")]
        #[schemars(with = "String")]
        delay: Duration = Duration::from_secs(30),
        /// Tokens from `trueup prune`, which approve held deletions.
        approve: Vec<String> = Vec::new(),
        /// With `hold`, removing a whole stack of five or more objects waits for approval.
        whole_stacks: PrunePolicy = PrunePolicy::Prune,
        /// With `prune`, objects that existed before trueup are pruned like the rest.
        adopted: PrunePolicy = PrunePolicy::Hold,
    }

    /// Sends the status home, on every change and as a heartbeat.
    Report {
        #[schemars(with = "Option<String>")]
        url: Option<HttpUrl> = None,
        format: ReportFormat = ReportFormat::Json,
        /// The time between heartbeats.
        #[serde(with = "duration")]
        #[schemars(with = "String")]
        interval: Duration = Duration::from_secs(900),
        /// Holds a bearer token, or USER:PASSWORD.
        token_file: Option<PathBuf> = None,
        ca_file: Option<PathBuf> = None,
        /// What tells this box from others, such as its site and ring. Values may use variables.
        labels: BTreeMap<String, String> = BTreeMap::new(),
        /// Whether a crashed container's last lines go into the JSON report.
        logs: bool = false,
    }

    /// Saves the keys, etcd and the node's volumes with restic.
    Backup {
        /// A restic repository: a folder, or an address such as sftp:user@host:/box.
        repository: Option<String> = None,
        /// Holds the repository's password.
        password_file: Option<PathBuf> = None,
        /// Holds lines of NAME=VALUE for restic, such as its server's credentials.
        environment_file: Option<PathBuf> = None,
        /// The time between backups.
        #[serde(with = "duration")]
        #[schemars(with = "String")]
        interval: Duration = Duration::from_secs(24 * 3600),
        /// How many backups stay in the repository.
        #[schemars(range(min = 1))]
        keep: u32 = 14,
    }

    Sops {
        /// The age key that decrypts SOPS files.
        age_key_file: Option<PathBuf> = None,
        /// Whether `check --skip-encrypted` was given.
        #[serde(skip)]
        skip_without_key: bool = false,
    }

    Metrics {
        /// Serve /metrics, /healthz and /readyz here, e.g. 127.0.0.1:9464.
        listen: Option<SocketAddr> = None,
    }

    /// The upstream programs that trueup runs.
    Programs {
        /// Look for programs here first.
        bin_dir: Option<PathBuf> = None,
        /// Install programs that are missing.
        install: bool = true,
        #[serde(skip)]
        borrowed: Option<BorrowedPrograms> = None,
    }

    /// The embedded control plane. Unused when `kubeconfig` is set.
    ControlPlane {
        /// The address on which the apiserver listens.
        bind_address: IpAddr = Ipv4Addr::LOCALHOST.into(),
        /// The apiserver's port.
        #[schemars(range(min = 1))]
        port: u16 = 6443,
        /// More host names and addresses for the apiserver's certificate.
        subject_alt_names: Vec<String> = Vec::new(),
        /// Raising it ends every kubeconfig that was printed before.
        credentials_serial: u64 = 0,
        /// With `small`, the control plane and the node take less memory, for more CPU time.
        footprint: Footprint = Footprint::Normal,
        etcd: Etcd = Etcd::default(),
        controller_manager: OptOut = OptOut::default(),
        scheduler: OptOut = OptOut::default(),
        extra_args: ExtraArgs = ExtraArgs::default(),
    }

    /// An etcd cluster to use in place of the embedded one.
    Etcd {
        /// Client URLs. Empty: run the embedded etcd.
        servers: Vec<String> = Vec::new(),
        ca_file: Option<PathBuf> = None,
        cert_file: Option<PathBuf> = None,
        key_file: Option<PathBuf> = None,
    }

    /// More flags for each program, as `--flag=value`.
    ExtraArgs {
        etcd: Vec<String> = Vec::new(),
        apiserver: Vec<String> = Vec::new(),
        controller_manager: Vec<String> = Vec::new(),
        scheduler: Vec<String> = Vec::new(),
    }

    /// Runs pods on this machine. `trueup node run` does that, as root, beside the daemon.
    Node {
        enabled: bool = false,
        /// The Node's name, in place of the host name at its first start.
        name: Option<String> = None,
        /// The Node's address, in place of the first of `podCidr`, which works with no network.
        address: Option<Ipv4Addr> = None,
        /// The pods' addresses.
        #[schemars(with = "String")]
        pod_cidr: Cidr = DEFAULT_POD_CIDR,
        /// The links on which NodePorts, hostPorts and LoadBalancers answer, such as `eth0` or `wlan*`. Empty: all.
        publish_on: Vec<String> = Vec::new(),
        /// The pods' MTU, in place of the least of the machine's links.
        mtu: Option<u16> = None,
        /// Where images, containers, volumes and the node's programs are kept.
        data_dir: PathBuf = "/var/lib/trueup-node".into(),
        /// Image archives in these folders are imported.
        image_dirs: Vec<PathBuf> = vec!["/usr/lib/trueup/images".into(), "/etc/trueup/images".into()],
        registries: Registries = Registries::default(),
        /// Gives LoadBalancer Services this machine's addresses.
        load_balancer: OptOut = OptOut::default(),
        extra_args: NodeArgs = NodeArgs::default(),
        /// The name that it has run under.
        #[serde(skip)]
        kept_name: Option<super::NodeName> = None,
    }

    /// How the node pulls images.
    Registries {
        /// The URLs to try before a registry, by its host.
        mirrors: BTreeMap<String, Vec<String>> = BTreeMap::new(),
        /// Logins for registries and mirrors, as in Docker's config.json.
        auth_file: Option<PathBuf> = None,
        /// More certificate authorities to trust.
        ca_file: Option<PathBuf> = None,
    }

    /// More flags for the node's programs, as `--flag=value`.
    NodeArgs {
        kubelet: Vec<String> = Vec::new(),
    }

    /// The built-in components.
    Components {
        /// OpenShift's default security context constraints. On unless `kubeconfig` is set.
        default_sccs: DefaultSccs = DefaultSccs::default(),
        apiserver_config: ApiserverConfig = ApiserverConfig::default(),
        /// Suspends the static tokens of service accounts that turn automount off.
        token_invalidator: OptIn = OptIn::default(),
        aws_security_groups: AwsSecurityGroups = AwsSecurityGroups::default(),
        cdi_rbac: CdiRbac = CdiRbac::default(),
    }

    /// OpenShift's security context constraints.
    DefaultSccs {
        /// Install the default ones. On unless `kubeconfig` is set.
        enabled: bool = true,
        /// With `warn`, the status names the workloads that `enforce` would refuse.
        enforcement: Enforcement = Enforcement::None,
        /// Pods in these namespaces are neither changed nor refused.
        exempt_namespaces: Vec<String> = EXEMPT_ON_OPENSHIFT.map(String::from).into(),
    }

    /// The apiserver's audit policy and admission configuration.
    ApiserverConfig {
        /// Whether it runs, which it does unless `kubeconfig` is set.
        enabled: bool = true,
        /// The namespace of the two ConfigMaps.
        namespace: String = "kube-system".into(),
        /// Starts the name of the admission ConfigMap.
        prefix: String = "trueup".into(),
        /// Replaces the embedded audit policy.
        audit_policy_file: Option<PathBuf> = None,
        /// Credentials that the apiserver presents to validating webhooks.
        validating_webhook_kubeconfig: Option<PathBuf> = None,
        /// Credentials that the apiserver presents to mutating webhooks.
        mutating_webhook_kubeconfig: Option<PathBuf> = None,
    }

    /// The Job that opens AWS security groups for Calico on OpenShift.
    AwsSecurityGroups {
        enabled: bool = false,
        namespace: String = "tigera-operator".into(),
        /// The registry that replaces quay.io/.
        registry: Option<String> = None,
        /// Replaces `tigera` in the image's path.
        image_path: Option<String> = None,
        /// Goes directly before the last part of the image's path.
        image_prefix: Option<String> = None,
        /// The image's tag, in place of v1.34.0.
        version: Option<String> = None,
        /// Pins the image by digest. Unless empty, it must list tigera/operator.
        image_set: Vec<PinnedImage> = Vec::new(),
        /// Names of image pull Secrets in the namespace.
        pull_secrets: Vec<String> = Vec::new(),
    }

    /// The RBAC of the Containerized Data Importer's controller.
    CdiRbac {
        enabled: bool = false,
        /// The namespace of the ServiceAccount `cdi-sa`.
        namespace: String = "cdi".into(),
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct PinnedImage {
    /// The image's name, without registry or tag, e.g. tigera/operator.
    pub image: String,
    /// Starts with `sha256:`.
    pub digest: String,
}

/// A node's installed programs, which `check --server` may use and adds nothing to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BorrowedPrograms {
    pub from: PathBuf,
    pub install_into: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ReportFormat {
    Json,
    Pushgateway,
}

const EXEMPT_ON_OPENSHIFT: [&str; 6] = [
    "default",
    "kube-public",
    "kube-system",
    "openshift",
    "openshift-infra",
    "openshift-node",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Enforcement {
    None,
    Warn,
    Enforce,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Footprint {
    Normal,
    Small,
}

impl Footprint {
    /// Go collects when the heap has grown by this percentage.
    pub fn go_gc_percent(self) -> u32 {
        match self {
            Self::Normal => 50,
            Self::Small => 12,
        }
    }
}

impl DefaultSccs {
    /// Turning the component off prunes the SCCs, and with none every pod would be refused.
    pub fn in_effect(&self) -> Enforcement {
        if self.enabled {
            self.enforcement
        } else {
            Enforcement::None
        }
    }
}

impl Config {
    /// None with `--dir`, which takes the place of sources as it does of directories.
    pub fn followed_sources(&self) -> &[Source] {
        if self.directories_overridden {
            &[]
        } else {
            &self.sources
        }
    }

    /// Whether trueup runs its own control plane.
    pub fn embedded(&self) -> bool {
        self.kubeconfig.is_none()
    }

    /// The kubeconfig with which the daemon reaches its cluster.
    pub fn cluster_kubeconfig(&self) -> PathBuf {
        self.stand_in_kubeconfig
            .clone()
            .or_else(|| self.kubeconfig.clone())
            .unwrap_or_else(|| crate::disk::Layout::new(&self.state_dir).reconciler_kubeconfig())
    }

    /// The JSON Schema of a config file.
    pub fn schema() -> serde_json::Value {
        let settings =
            schemars::generate::SchemaSettings::draft2020_12().with(|s| s.inline_subschemas = true);
        settings
            .into_generator()
            .into_root_schema_for::<Self>()
            .to_value()
    }
}
