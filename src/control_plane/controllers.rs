//! kube-controller-manager and kube-scheduler.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::child::Child;
use super::flags::Flags;
use super::pki::Identity;
use super::{Plane, clock};
use crate::config::Config;
use crate::programs::Tool;
use crate::supervise::{Exit, Ready, Service};

/// They serve no port that could be asked, so one that outlives its checks of flags and files is ready.
const SETTLING: Duration = Duration::from_secs(1);

pub fn services(plane: &Arc<super::LazyPlane>) -> [Service; 2] {
    [
        (Tool::ControllerManager, Identity::ControllerManager),
        (Tool::Scheduler, Identity::Scheduler),
    ]
    .map(|(tool, identity)| {
        plane.service(tool, move |plane, ready, stop| {
            run(plane, tool, identity, ready, stop)
        })
    })
}

async fn run(
    plane: Arc<Plane>,
    tool: Tool,
    identity: Identity,
    ready: Ready,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let mut data_replaced = plane.data_replaced.subscribe();
    let args = arguments(&plane, &plane.config(), tool);
    let edited = plane.config_comes_to(|config| arguments(&plane, config, tool) != args);
    let Some(args) = &args else {
        ready.turned_off();
        let turned_on = stop.run_until_cancelled(edited).await;
        return turned_on.map_or(Ok(()), |()| {
            Err(Exit::Restart("it was turned on".into()).into())
        });
    };
    let Some(program) = stop
        .run_until_cancelled(plane.program(tool))
        .await
        .transpose()?
    else {
        return Ok(());
    };
    let renewal = plane.credentials(identity).await?;
    let mut child = Child::spawn(
        tool.name(),
        &program.path,
        args,
        &plane.layout.run(),
        |_| {},
    )
    .await?;
    let settled = || async {
        stop.run_until_cancelled(tokio::time::sleep(SETTLING)).await;
        Ok(())
    };
    child.until_ready(settled).await?;
    ready.signal();
    let outdated = async {
        tokio::select! {
            () = edited => "its settings changed",
            _ = data_replaced.changed() => "etcd's data was repaired",
            () = clock::reaches(renewal) => "its certificate is due for renewal",
        }
    };
    child.serve(&stop, outdated).await
}

/// `None` while it is turned off.
fn arguments(plane: &Plane, config: &Config, tool: Tool) -> Option<Vec<String>> {
    let (settings, layout) = (&config.control_plane, &plane.layout);
    let mut flags = Flags::default();
    flags
        .path(
            "kubeconfig",
            layout.pki(&format!("{}.kubeconfig", tool.name())),
        )
        .set("secure-port", 0);
    // With the embedded etcd there is no second node, and a lease costs a disk write every two seconds.
    flags.set("leader-elect", !settings.etcd.servers.is_empty());
    if tool == Tool::Scheduler {
        return settings
            .scheduler
            .enabled
            .then(|| flags.with(&settings.extra_args.scheduler));
    }
    flags
        .set("use-service-account-credentials", true)
        .path(
            "service-account-private-key-file",
            layout.pki("service-account.key"),
        )
        .path("root-ca-file", layout.pki("ca.crt"))
        .path("cluster-signing-cert-file", layout.pki("ca.crt"))
        .path("cluster-signing-key-file", layout.pki("ca.key"))
        // It creates this folder, by default under /usr.
        .path(
            "flex-volume-plugin-dir",
            layout.run().join("volume-plugins"),
        );
    settings
        .controller_manager
        .enabled
        .then(|| flags.with(&settings.extra_args.controller_manager))
}
