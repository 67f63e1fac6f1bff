//! Kubernetes Events.

use serde_json::json;

use super::owner::{HOME, Owner};
use super::{ApiError, Call, Connection};
use crate::object::StackName;
use crate::plan::Reference;
use crate::status::Timestamp;

pub struct Event {
    pub stack: StackName,
    /// Without one, the Event is about the stack, and goes to `kube-system`.
    pub about: Option<Reference>,
    pub warning: bool,
    pub reason: &'static str,
    pub message: String,
    pub time: Timestamp,
}

impl Event {
    pub async fn post(
        &self,
        connection: &Connection,
        owner: &Owner,
        node: &str,
    ) -> Result<(), ApiError> {
        let (namespace, involved) = match &self.about {
            Some(Reference { id, version, uid }) => {
                let (api_version, kind, namespace) = (
                    id.kind().api_version(version),
                    id.kind().kind(),
                    id.namespace(),
                );
                let involved = json!({"apiVersion": api_version, "kind": kind, "namespace": namespace, "name": id.name(), "uid": uid});
                (namespace.unwrap_or("default"), involved)
            }
            None => (
                HOME,
                json!({"kind": "Stack", "namespace": HOME, "name": self.stack}),
            ),
        };
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"generateName": format!("{}.", owner.object_name()).replace('.', "-")},
            "involvedObject": involved,
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason,
            "message": self.message.chars().take(1000).collect::<String>(),
            "source": {"component": "trueup", "host": node},
            "reportingComponent": "trueup",
            "reportingInstance": owner.name,
            "firstTimestamp": self.time,
            "lastTimestamp": self.time,
            "count": 1,
        });
        connection
            .send(
                Call::post(format!("/api/v1/namespaces/{namespace}/events"), &event)
                    .metadata_only(),
            )
            .await
            .map(drop)
    }
}
