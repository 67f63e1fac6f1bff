//! How the CNI plugins connect a pod.

use serde_json::{Value, json};

use crate::config::Cidr;
use crate::node::paths::in_run_dir;

pub const BRIDGE: &str = "trueup0";
/// The CNI plugins put it in the comments of their rules.
pub const NETWORK_NAME: &str = "trueup";

pub fn cni_config(pods: Cidr) -> Value {
    // Under /run, so that a power cut leaks no address.
    let leases = in_run_dir("addresses");
    json!({
        "cniVersion": "1.0.0",
        "name": NETWORK_NAME,
        "plugins": [
            {
                "type": "bridge",
                "bridge": BRIDGE,
                "isDefaultGateway": true,
                "hairpinMode": true,
                "ipam": {"type": "host-local", "dataDir": leases, "ranges": [[{"subnet": pods}]]},
            },
            {"type": "portmap", "capabilities": {"portMappings": true}},
        ],
    })
}
