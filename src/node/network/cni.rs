//! How the CNI plugins connect a pod.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::PathBuf;

use anyhow::Context;
use serde_json::json;

use crate::disk::create_private_dir;
use crate::node::paths::in_run_dir;
use crate::node::programs::{CNI_PLUGINS, CNI_VERSION, Programs};
use crate::node::round::Round;

pub const BRIDGE: &str = "trueup0";
/// The leases and the files of the CNI cache go by it.
pub const NETWORK_NAME: &str = "trueup";
/// Where the CNI library keeps what it did for each pod, whatever the runtime. It never syncs those files.
pub const CNI_CACHE: &str = "/var/lib/cni/results";
/// The name under which this program is a plugin.
pub const PLUGIN: &str = "trueup-cni";

/// The folder of the pods' addresses. It is under /run, so that a power cut leaks no address.
pub fn leases() -> PathBuf {
    in_run_dir("addresses")
}

/// containerd notices an edit. Blocks.
pub fn write_config(round: &Round, mtu: u32) -> anyhow::Result<()> {
    let node = &round.config().node;
    let config = json!({
        "cniVersion": CNI_VERSION,
        "name": NETWORK_NAME,
        "plugins": [
            // With `isGateway` it would turn on forwarding for the whole machine.
            {
                "type": "bridge",
                "bridge": BRIDGE,
                "hairpinMode": true,
                "mtu": mtu,
                "ipam": {
                    "type": "host-local",
                    "dataDir": leases(),
                    "ranges": [[{"subnet": node.pod_cidr}]],
                    "routes": [{"dst": "0.0.0.0/0", "gw": node.gateway()}],
                },
            },
            {"type": PLUGIN, "capabilities": {"portMappings": true}},
        ],
    });
    round.write("cni/trueup.conflist", &config.to_string())?;
    Ok(())
}

/// Gives a folder with all the plugins, since containerd looks into only one. Blocks.
pub fn link_plugins(programs: &Programs) -> anyhow::Result<PathBuf> {
    let theirs = programs.cni_folder().context("the CNI plugins are gone")?;
    let folder = in_run_dir("cni-plugins");
    create_private_dir(&folder)?;
    // This is the program that runs, also after an upgrade has replaced its file.
    let ours = (PLUGIN, format!("/proc/{}/exe", std::process::id()).into());
    let theirs = CNI_PLUGINS.map(|name| (name, theirs.join(name)));
    for (name, target) in theirs.into_iter().chain([ours]) {
        let link = folder.join(name);
        let _ = fs::remove_file(&link);
        symlink(target, &link).with_context(|| format!("cannot create {}", link.display()))?;
    }
    Ok(folder)
}
