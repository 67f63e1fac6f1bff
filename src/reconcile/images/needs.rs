//! From a revision's workloads to their images and logins.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::placement::{self, list};
use crate::client::{Call, Connection};
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, ImageName, Object, ObjectId, is_dns_subdomain};
use crate::plan::{ImageRequest, pod_spec_pointer};
use crate::status::{ImageOrder, PullPolicy};

#[derive(Default)]
pub struct Needs {
    pub(super) all: Vec<Need>,
    /// The cluster could not be asked for something, so a login may be missing.
    pub(super) is_incomplete: bool,
    /// It could not be asked for the Node's labels, so an image may be missing.
    pub(super) lacks_labels: bool,
}

pub struct Need {
    pub id: Checksum,
    pub order: ImageOrder,
    /// Where the image is named. It has no message.
    pub place: Diagnostic,
    /// The image's name was decrypted, and must not be shown.
    pub is_sensitive: bool,
    /// A pull Secret that the pod names, and that neither a file nor the cluster has.
    pub missing_secret: Option<ObjectId>,
}

#[derive(Clone, Default)]
struct PullLogins {
    texts: BTreeSet<String>,
    missing_secret: Option<ObjectId>,
}

pub struct Lookup {
    request: ImageRequest,
    node: String,
    /// The Secrets and ServiceAccounts of all stacks, of which some may wait along with this one.
    declared: Vec<Arc<Object>>,
    connection: Option<Connection>,
    /// The cluster's answers so far, by their paths.
    live: HashMap<String, Option<Value>>,
    needs: Needs,
}

impl Lookup {
    pub fn new(
        request: ImageRequest,
        node: String,
        declared: Vec<Arc<Object>>,
        connection: Option<Connection>,
    ) -> Self {
        Self {
            request,
            node,
            declared,
            connection,
            live: HashMap::new(),
            needs: Needs::default(),
        }
    }

    pub async fn run(mut self) -> Needs {
        let request = self.request.clone();
        let mut of_stack = PullLogins::default();
        for object in &request.workloads {
            let workload = object.to_value(&object.declared);
            let pod = pod_spec_pointer(object.kind()).and_then(|it| workload.pointer(it));
            let Some(pod) = pod.filter(|_| !placement::is_idle(&workload)) else {
                continue;
            };
            if !self.would_run_here(pod).await {
                continue;
            }
            let logins = self.logins_of(&object.declared, pod).await;
            for (image, policy) in ImageName::in_pod(pod) {
                self.add(image, policy_of(image, policy), &logins, Some(object));
            }
            of_stack.texts.extend(logins.texts);
        }
        let images = &request.revision.settings.images;
        if !images.is_empty() {
            for object in &request.revision.objects {
                let value = || object.to_value(&object.declared);
                if object.kind().is_secret() {
                    of_stack.texts.extend(logins_in(&value()));
                } else if let Some(pointer) = pod_spec_pointer(object.kind()) {
                    let pod = value().pointer(pointer).cloned().unwrap_or_default();
                    let logins = self.logins_of(&object.declared, &pod).await;
                    of_stack.texts.extend(logins.texts);
                }
            }
        }
        for image in images {
            self.add(image, PullPolicy::IfNotPresent, &of_stack, None);
        }
        self.needs
    }

    fn add(&mut self, image: &str, policy: PullPolicy, logins: &PullLogins, by: Option<&Object>) {
        let order = ImageOrder {
            image: image.into(),
            policy,
            logins: logins.texts.iter().cloned().collect(),
        };
        let occasion = (policy == PullPolicy::Always).then(|| self.request.revision.digest());
        let id = Checksum::of(serde_json::json!([order, occasion]).to_string());
        if self.needs.all.iter().any(|need| need.id == id) {
            return;
        }
        let place = by.map(|object| Diagnostic {
            object: Some(object.declared.to_string()),
            ..Diagnostic::default().at(&object.origin)
        });
        self.needs.all.push(Need {
            id,
            order,
            place: place.unwrap_or_default(),
            is_sensitive: by.is_some_and(|object| object.sensitive),
            missing_secret: logins.missing_secret.clone(),
        });
    }

    async fn would_run_here(&mut self, pod: &Value) -> bool {
        let mut labels = placement::first_labels(&self.node);
        if placement::goes_by_labels(pod) {
            let path = format!("/api/v1/nodes/{}", self.node);
            if let Some(mut node) = self.get(&path).await {
                labels = node["metadata"]["labels"].take();
            }
            self.needs.lacks_labels |= !self.live.contains_key(&path);
        }
        placement::fits(pod, &self.node, &labels)
    }

    /// A pod with no `imagePullSecrets` gets those of its ServiceAccount.
    async fn logins_of(&mut self, workload: &ObjectId, pod: &Value) -> PullLogins {
        let mut holders = vec![pod.clone()];
        if list(&pod["imagePullSecrets"]).next().is_none() {
            let name = pod["serviceAccountName"]
                .as_str()
                .filter(|it| !it.is_empty());
            let account = workload.neighbour("ServiceAccount", name.unwrap_or("default"));
            holders = self.versions_of(&account, "serviceaccounts").await;
        }
        let named = holders.iter().flat_map(|it| list(&it["imagePullSecrets"]));
        let names: BTreeSet<_> = named.filter_map(|it| it["name"].as_str()).collect();
        let mut logins = PullLogins::default();
        for name in names {
            let secret = workload.neighbour("Secret", name);
            let versions = self.versions_of(&secret, "secrets").await;
            logins.texts.extend(versions.iter().filter_map(logins_in));
            if versions.is_empty() {
                logins.missing_secret = Some(secret);
            }
        }
        logins
    }

    /// The object as the files declare it and as it is live, since the pod may meet either.
    async fn versions_of(&mut self, id: &ObjectId, plural: &str) -> Vec<Value> {
        let declared = self.declared.iter().filter(|it| it.declared == *id);
        let mut versions: Vec<_> = declared.map(|object| object.to_value(id)).collect();
        let (namespace, name) = (id.namespace().unwrap_or_default(), id.name());
        if is_dns_subdomain(namespace) && is_dns_subdomain(name) {
            let path = format!("/api/v1/namespaces/{namespace}/{plural}/{name}");
            versions.extend(self.get(&path).await);
        }
        versions
    }

    async fn get(&mut self, path: &str) -> Option<Value> {
        if !self.live.contains_key(path)
            && let Some(connection) = &self.connection
            && let Ok(found) = connection.find(Call::get(path)).await
        {
            self.live.insert(path.into(), found);
        }
        self.needs.is_incomplete |= !self.live.contains_key(path);
        self.live.get(path)?.clone()
    }
}

/// Kubernetes pulls the tag `latest` always, unless told otherwise. A digest never leads to another image.
fn policy_of(image: &str, stated: Option<&str>) -> PullPolicy {
    let tag = ImageName::parse(image).and_then(|it| it.digest.is_none().then_some(it.tag));
    match (stated, tag.as_deref()) {
        (Some("Never"), _) => PullPolicy::Never,
        (Some("Always"), Some(_)) | (None, Some("latest")) => PullPolicy::Always,
        _ => PullPolicy::IfNotPresent,
    }
}

/// A pull Secret's logins, from either of its types.
fn logins_in(secret: &Value) -> Option<String> {
    let text = |key: &str| match secret["stringData"][key].as_str() {
        Some(text) => Some(text.to_owned()),
        None => {
            let encoded = secret["data"][key].as_str()?.replace(['\r', '\n'], "");
            String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
        }
    };
    text(".dockerconfigjson").or_else(|| Some(format!(r#"{{"auths": {}}}"#, text(".dockercfg")?)))
}
