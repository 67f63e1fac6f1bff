//! What is kept of a pod, and how its trouble is put in words.

use std::time::Duration;

use crate::object::ObjectId;
use crate::status::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodReport {
    pub id: ObjectId,
    pub uid: Box<str>,
    pub workload: ObjectId,
    pub node: Option<Box<str>>,
    pub phase: PodPhase,
    pub created: Timestamp,
    /// A kubelet has written its status.
    pub is_acknowledged: bool,
    /// The start of the container that has been running longest.
    pub started: Option<Timestamp>,
    /// Before this machine's boot, whichever node it is on.
    pub started_before_boot: bool,
    /// The restarts of all its containers together.
    pub restarts: u32,
    /// The revision of its StatefulSet.
    pub revision: Option<Box<str>>,
    /// A ready pod has one if a container has crashed before.
    pub trouble: Option<Box<Trouble>>,
}

/// How far a pod has come. Of two that do not serve, the later phase says more about their workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PodPhase {
    Ended,
    /// Being deleted or evicted.
    Leaving,
    Ready,
    Unready,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Trouble {
    /// Kubernetes' word, such as `CrashLoopBackOff`.
    pub reason: Box<str>,
    pub message: Option<Box<str>>,
    pub container: Option<ContainerTrouble>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ContainerTrouble {
    pub name: Box<str>,
    pub image: Box<str>,
    pub exit: Option<Exit>,
    pub restarts: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Exit {
    pub code: i32,
    /// Such as `OOMKilled`.
    pub reason: Box<str>,
    pub ran_for: Duration,
}

/// A warning Event. Why a volume is not mounted or a probe fails is not in the pod's status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PodWarning {
    pub pod: ObjectId,
    pub uid: Box<str>,
    pub is_about_probe: bool,
    pub message: Box<str>,
}

impl Trouble {
    pub const NOT_READY: &str = "running, but not ready";

    pub fn is_being_created(&self) -> bool {
        matches!(&*self.reason, "ContainerCreating" | "PodInitializing")
    }

    pub fn is_backing_off(&self) -> bool {
        *self.reason == *"CrashLoopBackOff"
    }

    fn exit(&self) -> Option<&Exit> {
        self.container.as_ref()?.exit.as_ref()
    }

    /// Until its container last ended.
    pub fn ran_for(&self) -> Duration {
        self.exit().map_or(Duration::ZERO, |exit| exit.ran_for)
    }

    /// More than a pod that is still starting shows.
    pub fn is_failure(&self) -> bool {
        self.exit().is_some() || !(self.is_being_created() || *self.reason == *Self::NOT_READY)
    }

    /// The image and the kubelet's messages quote the manifest, so they are left out if that `is_sensitive`.
    pub(super) fn describe(&self, warning: Option<&PodWarning>, is_sensitive: bool) -> String {
        let mut parts = vec![self.reason.to_string()];
        if let Some(container) = &self.container {
            if let Some(Exit { code, reason, .. }) = &container.exit {
                let adds_nothing = matches!(&**reason, "" | "Error") || *reason == self.reason;
                parts.push(if adds_nothing {
                    format!("exit code {code}")
                } else {
                    format!("exit code {code} ({reason})")
                });
            }
            match container.restarts {
                0 => {}
                1 => parts.push("1 restart".into()),
                restarts => parts.push(format!("{restarts} restarts")),
            }
            parts.push(format!("container {}", container.name));
            if !is_sensitive {
                parts.push(format!("image {}", container.image));
            }
        }
        let warning = warning.filter(|it| it.is_about_probe != self.is_being_created());
        let message = self.message.as_ref().or(warning.map(|it| &it.message));
        match message.filter(|_| !is_sensitive) {
            Some(message) => format!("{}: {message}", parts.join(", ")),
            None => parts.join(", "),
        }
    }
}
