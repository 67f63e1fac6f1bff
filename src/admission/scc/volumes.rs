//! Which volumes a pod may have.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::{Value, json};

const HOST_PATH: &str = "hostPath";
/// The volume types that give a pod nothing of the host and no lasting storage, and so add nothing to an SCC's score.
const TRIVIAL: [&str; 6] = [
    "configMap",
    "downwardAPI",
    "emptyDir",
    "none",
    "projected",
    "secret",
];

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, Value>")]
pub struct Volume {
    /// The volume's types, as an SCC spells them. The apiserver refuses a volume with more than one, but only after
    /// admission.
    types: Vec<String>,
    flex_driver: Option<String>,
    /// Whether it is the projection that the apiserver adds to hand a pod its service account's token.
    is_standard_token: bool,
}

impl From<BTreeMap<String, Value>> for Volume {
    fn from(mut fields: BTreeMap<String, Value>) -> Self {
        fields.retain(|key, source| key != "name" && !source.is_null());
        let flex_driver = fields.get("flexVolume").map(|flex| &flex["driver"]);
        let projected = fields.get("projected");
        Self {
            types: fields.keys().map(|key| type_name(key).into()).collect(),
            flex_driver: flex_driver.map(|driver| driver.as_str().unwrap_or_default().into()),
            is_standard_token: projected
                .is_some_and(|projected| items(&projected["sources"]).iter().all(is_token_source)),
        }
    }
}

fn type_name(key: &str) -> &str {
    match key {
        "cephfs" => "cephFS",
        "storageos" => "storageOS",
        "vsphereVolume" => "vsphere",
        other => other,
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn is_token_source(source: &Value) -> bool {
    let is_standard = |(kind, settings): (&String, &Value)| match kind.as_str() {
        "serviceAccountToken" => {
            let audience = settings["audience"].as_str().unwrap_or_default();
            settings["path"] == "token" && audience.is_empty()
        }
        "configMap" => {
            let file = match settings["name"].as_str() {
                Some("kube-root-ca.crt") => "ca.crt",
                Some("openshift-service-ca.crt") => "service-ca.crt",
                _ => return false,
            };
            matches!(items(&settings["items"]), [item] if item["key"] == file && item["path"] == file)
        }
        "downwardAPI" => {
            let namespace = json!({"apiVersion": "v1", "fieldPath": "metadata.namespace"});
            let is_namespace =
                |item: &Value| item["path"] == "namespace" && item["fieldRef"] == namespace;
            items(&settings["items"]).iter().all(is_namespace)
        }
        _ => false,
    };
    source
        .as_object()
        .is_some_and(|source| !source.is_empty() && source.iter().all(is_standard))
}

/// An SCC's `volumes`, `allowHostDirVolumePlugin` and `allowedFlexVolumes`.
#[derive(Clone, Debug, PartialEq)]
pub struct AllowedVolumes {
    /// The allowed types. `None` allows every type. It never decides about `hostPath`.
    listed: Option<BTreeSet<String>>,
    host_path: bool,
    /// The FlexVolume drivers that are allowed. An empty list allows every driver.
    flex_drivers: Vec<String>,
}

impl AllowedVolumes {
    /// Builds the rule. `host_path` wins over the list, in both directions.
    pub fn new(listed: Option<Vec<String>>, host_path: bool, flex_drivers: Vec<String>) -> Self {
        let listed = listed.filter(|types| !types.iter().any(|name| name == "*"));
        let without_host_path =
            |types: Vec<String>| types.into_iter().filter(|name| name != HOST_PATH).collect();
        Self {
            listed: listed.map(without_host_path),
            host_path,
            flex_drivers,
        }
    }

    pub fn allow_host_path(&self) -> bool {
        self.host_path
    }

    pub fn are_trivial(&self) -> bool {
        let is_trivial = |name: &String| TRIVIAL.contains(&name.as_str());
        let listed = self.listed.as_ref();
        !self.host_path && listed.is_some_and(|types| types.iter().all(is_trivial))
    }

    pub fn refused_type<'a>(&self, volume: &'a Volume) -> Option<&'a str> {
        let is_allowed = |name: &str| {
            let is_token = name == "projected" && volume.is_standard_token;
            self.allow_type(name) || (is_token && self.allow_type("secret"))
        };
        let mut types = volume.types.iter().map(String::as_str);
        types.find(|name| !is_allowed(name))
    }

    pub fn refused_driver<'a>(&self, volume: &'a Volume) -> Option<&'a str> {
        let driver = volume.flex_driver.as_ref()?;
        let is_allowed = self.flex_drivers.is_empty() || self.flex_drivers.contains(driver);
        (!is_allowed).then_some(driver)
    }

    fn allow_type(&self, name: &str) -> bool {
        match &self.listed {
            _ if name == HOST_PATH => self.host_path,
            Some(types) => types.contains(name),
            None => true,
        }
    }
}
