//! What the node needs in the cluster: rights for its parts, a StorageClass, and a Service for its DNS.

use serde_json::{Value, json};

use super::component::{Component, embedded_objects};
use crate::config::Config;
use crate::diagnostic::Diagnostic;

pub const COMPONENT: Component = Component {
    name: "builtin:node",
    depends_on: &[],
    os: None,
    may_adopt: false,
    enabled: |config| config.node.enabled,
    objects,
};

fn objects(config: &Config) -> Result<Vec<Value>, Diagnostic> {
    let mut objects = embedded_objects("node")?;
    for object in &mut objects {
        if object["kind"] == "EndpointSlice" {
            object["endpoints"] = json!([{"addresses": [config.node.gateway()]}]);
        }
    }
    Ok(objects)
}
