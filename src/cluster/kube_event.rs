//! Kubernetes Events.

use serde_json::json;

use super::owner::{HOME, Owner};
use crate::client::{ApiError, Call, Connection};
use crate::plan::Reference;
use crate::stack::StackName;
use crate::status::Timestamp;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
pub enum EventType {
    Normal,
    Warning,
}

pub struct KubeEvent {
    pub stack: StackName,
    /// Without one, the Event is about the stack, and goes to `kube-system`.
    pub about: Option<Reference>,
    pub r#type: EventType,
    pub reason: &'static str,
    pub message: String,
    pub time: Timestamp,
}

impl KubeEvent {
    pub async fn post(
        &self,
        connection: &Connection,
        owner: &Owner,
        node: &str,
    ) -> Result<(), ApiError> {
        let (namespace, involved) = match &self.about {
            Some(Reference { id, version, uid }) => {
                let involved = json!({
                    "apiVersion": id.kind().api_version(version),
                    "kind": id.kind().kind(),
                    "namespace": id.namespace(),
                    "name": id.name(),
                    "uid": **uid,
                });
                (id.namespace().unwrap_or("default"), involved)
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
            "type": self.r#type,
            "reason": self.reason,
            "message": self.message.chars().take(1000).collect::<String>(),
            "source": {"component": "trueup", "host": node},
            "reportingComponent": "trueup",
            "reportingInstance": owner.name,
            "firstTimestamp": self.time,
            "lastTimestamp": self.time,
            "count": 1,
        });
        let call = Call::post(format!("/api/v1/namespaces/{namespace}/events"), &event);
        connection.send(call.metadata_only()).await?;
        Ok(())
    }
}
