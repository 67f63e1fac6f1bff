//! kube-controller-manager and kube-scheduler.

use std::sync::Arc;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::plane::Plane;
use super::{credentials, logs};
use crate::config::{Config, Footprint};
use crate::disk::Layout;
use crate::programs::Tool;
use crate::supervise::{Exit, Flags, Probe, Ready, ServerSpec, Serving, flag_value, run_server};

/// How long a controller must run to count as ready. They serve no port that could be asked, so one that outlives its
/// checks of flags and files is ready.
const SETTLING: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub enum Controller {
    Manager,
    Scheduler,
}

impl Controller {
    pub fn tool(self) -> Tool {
        match self {
            Self::Manager => Tool::ControllerManager,
            Self::Scheduler => Tool::Scheduler,
        }
    }

    /// The program's arguments, or `None` while it is turned off.
    fn arguments(self, config: &Config, layout: &Layout) -> Option<Vec<String>> {
        let settings = &config.control_plane;
        let kubeconfig = credentials::controller_kubeconfig(layout, self.tool());
        let mut flags = Flags::default();
        flags.path("kubeconfig", kubeconfig).set("secure-port", 0);
        // With the embedded etcd there is no second node, and a lease costs a disk write every two seconds.
        flags.set("leader-elect", !settings.etcd.servers.is_empty());
        match self {
            Self::Manager => {
                add_manager_flags(&mut flags, layout);
                // That flag stands for all signers, and cannot be combined with those of single ones.
                if flag_value(
                    &settings.extra_args.controller_manager,
                    "cluster-signing-cert-file",
                )
                .is_none()
                {
                    add_signer_flags(&mut flags, layout);
                }
                if settings.footprint == Footprint::Small {
                    // It only adds warnings to a policy's status, but has both servers hold every OpenAPI schema.
                    flags.set(
                        "controllers",
                        "*,-validatingadmissionpolicy-status-controller",
                    );
                }
                let args = flags.with(&settings.extra_args.controller_manager);
                settings.controller_manager.enabled.then_some(args)
            }
            Self::Scheduler => {
                let args = flags.with(&settings.extra_args.scheduler);
                settings.scheduler.enabled.then_some(args)
            }
        }
    }
}

fn add_manager_flags(flags: &mut Flags, layout: &Layout) {
    flags
        .set("use-service-account-credentials", true)
        // Its controllers start one by one, each with a few requests. At the default of 20 that takes five seconds.
        .set("kube-api-qps", 100)
        .set("kube-api-burst", 200)
        .path(
            "service-account-private-key-file",
            layout.pki("service-account.key"),
        )
        .path("root-ca-file", layout.pki("ca.crt"))
        // It creates this folder, by default under /usr.
        .path(
            "flex-volume-plugin-dir",
            layout.run().join("volume-plugins"),
        );
}

/// The signers of CertificateSigningRequests, each with the authority that its certificates are checked against.
fn add_signer_flags(flags: &mut Flags, layout: &Layout) {
    for (signer, authority) in [
        ("kube-apiserver-client", "client-ca"),
        ("kubelet-client", "client-ca"),
        ("kubelet-serving", "ca"),
        ("legacy-unknown", "ca"),
    ] {
        for (part, ending) in [("cert", "crt"), ("key", "key")] {
            let file = layout.pki(&format!("{authority}.{ending}"));
            flags.path(&format!("cluster-signing-{signer}-{part}-file"), file);
        }
    }
}

pub async fn run(
    plane: Arc<Plane>,
    controller: Controller,
    ready: Ready,
    stop: CancellationToken,
) -> anyhow::Result<()> {
    let launch = |config: &Config| {
        let args = controller.arguments(config, &plane.layout)?;
        Some((
            args,
            config.control_plane.footprint,
            credentials::serial(config),
        ))
    };
    let running = launch(&plane.config());
    let edited = plane.until_config(|now| launch(now) != running);
    let Some((args, ..)) = &running else {
        ready.turned_off();
        return match stop.run_until_cancelled(edited).await {
            Some(()) => Err(Exit::Restart("it was turned on".into()).into()),
            None => Ok(()),
        };
    };
    run_server(
        &ready,
        &stop,
        start(&plane, controller.tool(), args, edited),
    )
    .await
}

async fn start<'a>(
    plane: &Plane,
    tool: Tool,
    args: &[String],
    edited: impl Future<Output = ()> + Send + 'a,
) -> anyhow::Result<Serving<'a>> {
    let mut data_replaced = plane.watch_data_replaced();
    let program = plane.program(tool).await?;
    let certificates = credentials::for_controller(&plane.config(), tool);
    let renewal = plane.ensure_certificates(certificates).await?;
    let mut command = tool.command(&program.path, args);
    command.args(plane.emulation_flag());
    let probe = Probe::survives(SETTLING);
    let footprint = plane.config().control_plane.footprint;
    let spec = ServerSpec {
        log_rules: logs::KUBERNETES,
        go_gc_percent: Some(footprint.go_gc_percent()),
        timer_slack: footprint == Footprint::Small,
        ..ServerSpec::new(tool.name(), command, plane.layout.run(), probe)
    };
    let outdated = async move {
        tokio::select! {
            () = edited => "its settings changed",
            _ = data_replaced.changed() => "etcd's data was repaired",
            () = renewal.due() => "its certificate is due for renewal",
        }
    };
    Ok(Serving::until(spec.start().await?, outdated))
}
