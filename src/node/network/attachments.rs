//! Which pod has which address. The CNI chain knows that before the pod's first packet, and its status only later.

use std::collections::BTreeMap;
use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::cni::{BRIDGE, CNI_CACHE, NETWORK_NAME, leases};
use super::ports::Protocol;
use crate::object::{GroupKind, ObjectId};

pub type Attachments = BTreeMap<Ipv4Addr, Attachment>;

/// One pod's place on the bridge.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attachment {
    /// The id of the container that holds the pod's namespaces open.
    pub sandbox: String,
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub address: Ipv4Addr,
    /// The machine's end of its veth pair.
    pub link: String,
    /// The hardware address of the pod's end of the link.
    pub mac: String,
    /// The file of its network namespace.
    pub network: PathBuf,
    pub host_ports: Vec<HostPort>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HostPort {
    pub protocol: Protocol,
    /// `None` for every address of the machine.
    pub address: Option<Ipv4Addr>,
    pub port: u16,
    pub container_port: u16,
}

impl Attachment {
    /// Reads what the runtime gives the CNI plugins, and what the plugin `bridge` has made.
    pub fn from_cni(
        sandbox: &str,
        args: &BTreeMap<String, String>,
        capabilities: &Value,
        result: &Value,
    ) -> Option<Self> {
        let interfaces = result["interfaces"].as_array()?;
        let is_veth = |it: &&Value| it["sandbox"].is_null() && it["name"] != BRIDGE;
        let inner = interfaces.iter().find(|it| it["sandbox"].is_string())?;
        let (address, _prefix) = result["ips"][0]["address"].as_str()?.split_once('/')?;
        let mappings = capabilities["portMappings"].as_array();
        let arg = |name| args.get(name).cloned().unwrap_or_default();
        Some(Self {
            sandbox: sandbox.into(),
            namespace: arg("K8S_POD_NAMESPACE"),
            name: arg("K8S_POD_NAME"),
            uid: arg("K8S_POD_UID"),
            address: address.parse().ok()?,
            link: interfaces.iter().find(is_veth)?["name"].as_str()?.into(),
            mac: inner["mac"].as_str()?.into(),
            network: inner["sandbox"].as_str()?.into(),
            host_ports: (mappings.into_iter().flatten())
                .filter_map(HostPort::from_cni)
                .collect(),
        })
    }

    pub fn pod(&self) -> ObjectId {
        ObjectId::new(GroupKind::new("", "Pod"), Some(&self.namespace), &self.name)
    }
}

impl HostPort {
    /// `None` for one on an IPv6 address.
    fn from_cni(mapping: &Value) -> Option<Self> {
        // Go reads JSON keys in any case, and containerd's versions spell these differently.
        let field = |name: &str| {
            let mut fields = mapping.as_object()?.iter();
            Some(fields.find(|(key, _)| key.eq_ignore_ascii_case(name))?.1)
        };
        let port = |name| u16::try_from(field(name)?.as_u64()?).ok();
        let protocol = field("protocol")?.as_str()?.to_uppercase();
        Some(Self {
            protocol: serde_json::from_value(protocol.into()).ok()?,
            address: match field("hostIP").and_then(Value::as_str) {
                None | Some("" | "0.0.0.0") => None,
                Some(address) => Some(address.parse().ok()?),
            },
            port: port("hostPort")?,
            container_port: port("containerPort")?,
        })
    }
}

/// The attachments that have outlived an earlier process, from the leases and the CNI cache. Blocks.
pub fn of_running_pods() -> Attachments {
    let leases = fs::read_dir(leases().join(NETWORK_NAME));
    let files = leases.into_iter().flatten().flatten();
    let found = files.filter_map(|file| of_lease(&file.path()));
    found.map(|it| (it.address, it)).collect()
}

fn of_lease(lease: &Path) -> Option<Attachment> {
    let lease = fs::read_to_string(lease).ok()?;
    let (sandbox, interface) = lease.split_once("\r\n")?;
    let file = Path::new(CNI_CACHE).join(format!("{NETWORK_NAME}-{sandbox}-{interface}"));
    let cached: Value = serde_json::from_slice(&fs::read(file).ok()?).ok()?;
    let args = Vec::<(String, String)>::deserialize(&cached["cniArgs"]).ok()?;
    let args = args.into_iter().collect();
    Attachment::from_cni(sandbox, &args, &cached["capabilityArgs"], &cached["result"])
}
