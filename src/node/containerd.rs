//! containerd, with a socket and folders of its own, so that it can run beside the system's or Docker's.

use std::path::Path;
use std::sync::Arc;

use serde_json::{Value, json};

use super::ladder::Unusable;
use super::machine::{Capability, runs_systemd};
use super::paths::{CONTAINERD_SOCKET, RUN_DIR, in_run_dir};
use super::round::Round;
use super::runtime::{CONFIG, PAUSE, runc_root};
use super::{images, network, registries, space};
use crate::panics::blocking;
use crate::supervise::{LogRules, Probe, ServerSpec, Serving};

pub const NAME: &str = "containerd";

const LOG_RULES: LogRules = LogRules {
    // The kubelet asks after each container that it has just removed.
    is_harmless: |text| text.contains("when try to find container"),
    ..LogRules::NONE
};

pub async fn start(round: Arc<Round>) -> anyhow::Result<Serving<'static>> {
    let its_round = round.clone();
    let spec = blocking(move || prepare(&its_round)).await?;
    let child = spec.start().await?;
    blocking(move || images::check_index(round.programs()))
        .await
        .map_err(|error| Unusable(format!("{error:#}")))?;
    Ok(Serving::until(child, std::future::pending()))
}

fn prepare(round: &Round) -> anyhow::Result<ServerSpec> {
    round.report("node-registries", round.registries().problems());
    round.registries().write_hosts(&registries::folder())?;
    let config = round.write(CONFIG, &config(round)?)?;
    let mut command = round.programs().command(NAME)?;
    command.arg("--config").arg(config);
    let probe = Probe::new(|| async {
        tokio::net::UnixStream::connect(CONTAINERD_SOCKET).await?;
        Ok(())
    });
    Ok(ServerSpec {
        log_rules: LOG_RULES,
        ..round.server(NAME, command, RUN_DIR.into(), probe)
    })
}

/// containerd's config, in version 2 of the format, which containerd 1.6 to 2.x read.
fn config(round: &Round) -> anyhow::Result<String> {
    const CRI: &str = r#"plugins."io.containerd.grpc.v1.cri""#;
    let programs = round.programs();
    let plugins = network::link_plugins(programs)?;
    let base_spec = space::base_runtime_spec(programs)?;
    let base_spec = round.write("base-spec.json", &base_spec.to_string())?;
    let top = json!({
        "version": 2,
        "imports": [],
        "root": round.data_dir().containerd(),
        "state": in_run_dir("containerd"),
        // The first adds /opt/containerd/bin to PATH. The others are slow to find that they have nothing to work on.
        "disabled_plugins": [
            "io.containerd.internal.v1.opt",
            "io.containerd.snapshotter.v1.aufs",
            "io.containerd.snapshotter.v1.btrfs",
            "io.containerd.snapshotter.v1.devmapper",
            "io.containerd.snapshotter.v1.zfs",
        ],
    });
    let mut text = keys(&top);
    let mut table = |name: &str, content: Value| text += &format!("[{name}]\n{}", keys(&content));
    table("grpc", json!({"address": CONTAINERD_SOCKET}));
    // At the level `info` it prints its config, logins included.
    table("debug", json!({"level": "warn", "format": "json"}));
    // From containerd 2.0 these two would run programs from /opt, and the first would take the machine's NRI socket.
    table(
        r#"plugins."io.containerd.nri.v1.nri""#,
        json!({"disable": true}),
    );
    table(
        r#"plugins."io.containerd.image-verifier.v1.bindir""#,
        json!({"bin_dir": in_run_dir("image-verifiers")}),
    );
    table(
        CRI,
        json!({
            "sandbox_image": PAUSE,
            "restrict_oom_score_adj": !Capability::SysResource.is_held(),
            "disable_apparmor": !Path::new("/sbin/apparmor_parser").exists(),
            "enable_selinux": Path::new("/sys/fs/selinux/enforce").exists(),
            "netns_mounts_under_state_dir": true,
        }),
    );
    table(
        &format!("{CRI}.cni"),
        json!({"bin_dir": plugins, "conf_dir": in_run_dir("cni")}),
    );
    table(
        &format!("{CRI}.containerd.runtimes.runc"),
        json!({"runtime_type": "io.containerd.runc.v2", "base_runtime_spec": base_spec}),
    );
    table(
        &format!("{CRI}.containerd.runtimes.runc.options"),
        json!({"BinaryName": programs.require("runc")?, "Root": runc_root(), "SystemdCgroup": runs_systemd()}),
    );
    table(
        &format!("{CRI}.registry"),
        json!({"config_path": registries::folder()}),
    );
    for (host, login) in round.registries().logins() {
        table(
            &format!("{CRI}.registry.configs.{}.auth", json!(host)),
            json!(login),
        );
    }
    Ok(text)
}

/// TOML spells strings, numbers, booleans and lists of them as JSON does.
fn keys(table: &Value) -> String {
    let entries = table.as_object().into_iter().flatten();
    entries
        .map(|(key, value)| format!("{key} = {value}\n"))
        .collect()
}
