//! A plain JSON client that shares no code with the product.
//!
//! An object is named `Kind[.group]/[namespace/]name`, or by its URL path. A namespaced one that names no
//! namespace is in the client's.

use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use http_body_util::BodyExt;
use kube::config::{KubeConfigOptions, Kubeconfig};
use serde_json::{Value, json};
use tokio::runtime::{Builder, Handle};

use super::eventually;

const DISCOVERY: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    namespace: String,
    user_agent: String,
    /// The resources, by `Kind` and by `Kind.group`.
    kinds: Arc<Mutex<HashMap<String, Resource>>>,
}

#[derive(Clone)]
struct Resource {
    api_version: String,
    plural: String,
    namespaced: bool,
}

#[derive(Debug)]
pub struct Answer {
    /// 0 if no answer came.
    pub code: u16,
    /// A string if it was no JSON.
    pub body: Value,
}

impl Answer {
    #[track_caller]
    pub fn succeeds(self) -> Value {
        assert!(
            (200..300).contains(&self.code),
            "the server answered {}: {}",
            self.code,
            self.body
        );
        self.body
    }
}

impl Api {
    pub fn connect(kubeconfig: &Path) -> Self {
        Self::of(Kubeconfig::read_from(kubeconfig).expect("a kubeconfig"))
    }

    /// The server of `kubeconfig`, with a bearer token in place of its credentials.
    pub fn with_token(kubeconfig: &Path, token: &str) -> Self {
        let mut file = Kubeconfig::read_from(kubeconfig).expect("a kubeconfig");
        for user in &mut file.auth_infos {
            user.auth_info = Some(serde_json::from_value(json!({"token": token})).unwrap());
        }
        Self::of(file)
    }

    fn of(file: Kubeconfig) -> Self {
        let client = Self::block_on(async {
            let options = KubeConfigOptions::default();
            let mut config = kube::Config::from_custom_kubeconfig(file, &options)
                .await
                .unwrap();
            (config.proxy_url, config.default_retry) = (None, false);
            kube::Client::try_from(config).unwrap()
        });
        Self {
            client,
            namespace: "default".into(),
            user_agent: "tests".into(),
            kinds: Arc::default(),
        }
    }

    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self {
            namespace: namespace.into(),
            ..self.clone()
        }
    }

    pub fn named(&self, user_agent: &str) -> Self {
        Self {
            user_agent: user_agent.into(),
            ..self.clone()
        }
    }

    pub fn is_ready(&self) -> bool {
        self.send("GET", "/readyz", &Value::Null).code == 200
    }

    /// `None` only if the server says that there is no such object.
    #[track_caller]
    pub fn get(&self, object: &str) -> Option<Value> {
        let answer = self.send("GET", &self.try_path(object)?, &Value::Null);
        (answer.code != 404).then_some(answer).map(Answer::succeeds)
    }

    pub fn exists(&self, object: &str) -> bool {
        self.get(object).is_some()
    }

    /// The object, or null if there is none, so that it can be indexed in a wait.
    #[track_caller]
    pub fn object(&self, object: &str) -> Value {
        self.get(object).unwrap_or_default()
    }

    /// The objects of a `Kind` in the client's namespace, or at a path with any query.
    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        let mut list = self.send("GET", &self.path(kind), &Value::Null).succeeds();
        serde_json::from_value(list["items"].take()).unwrap_or_default()
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        self.send(
            "POST",
            &format!("{}?fieldManager=tests", self.collection_of(object)),
            object,
        )
        .succeeds()
    }

    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        self.apply_as("tests", object)
    }

    /// A forced server-side apply.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, object: &Value) -> Value {
        let path = format!("{}?fieldManager={manager}&force=true", self.path_of(object));
        self.send("PATCH apply", &path, object).succeeds()
    }

    /// A merge patch, or a JSON patch if `patch` is an array.
    #[track_caller]
    pub fn patch(&self, object: &str, manager: &str, patch: &Value) -> Value {
        let method = if patch.is_array() {
            "PATCH json"
        } else {
            "PATCH merge"
        };
        self.send(
            method,
            &format!("{}?fieldManager={manager}", self.path(object)),
            patch,
        )
        .succeeds()
    }

    /// Merges in what a kubelet or a controller would report.
    #[track_caller]
    pub fn set_status(&self, object: &str, status: &Value) -> Value {
        self.patch(
            &format!("{}/status", self.path(object)),
            "kubelet",
            &json!({"status": status}),
        )
    }

    #[track_caller]
    pub fn delete(&self, object: &str) {
        self.send(
            "DELETE",
            &self.path(object),
            &json!({"propagationPolicy": "Background"}),
        )
        .succeeds();
    }

    /// The object as it is now, then after each change, for up to two minutes.
    #[track_caller]
    pub fn watch(&self, object: &str) -> impl Iterator<Item = Value> + use<> {
        let path = self.path(object);
        let (collection, name) = path.rsplit_once('/').unwrap();
        // With no version, the server waits for its cache to catch up with etcd, and on etcd 3.4 may give up.
        let options = "watch=true&resourceVersion=0&timeoutSeconds=120";
        let uri = format!("{collection}?{options}&fieldSelector=metadata.name={name}");
        self.lines(&uri, "application/json").map(|line| {
            let mut event: Value = serde_json::from_slice(&line).unwrap();
            assert_ne!(event["type"], "ERROR", "the watch failed: {event}");
            event["object"].take()
        })
    }

    /// The lines of an answer that is still arriving.
    pub fn lines(&self, uri: &str, accept: &str) -> impl Iterator<Item = Vec<u8>> + use<> {
        let request = http::Request::get(uri).header("accept", accept);
        let request = request.body(Vec::new().into()).unwrap();
        let mut body = Self::block_on(self.client.send(request))
            .unwrap()
            .into_body();
        let mut unread = Vec::new();
        std::iter::from_fn(move || {
            loop {
                if let Some(end) = unread.iter().position(|byte| *byte == b'\n') {
                    return Some(unread.drain(..=end).collect());
                }
                unread.extend(Self::block_on(body.frame())?.ok()?.into_data().ok()?);
            }
        })
    }

    /// Sends any request. A patch's method is `PATCH apply`, `PATCH merge`, `PATCH json` or `PATCH strategic-merge`.
    pub fn send(&self, method: &str, path: &str, body: &Value) -> Answer {
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into()
        };
        self.exchange(method, path, "application/json, */*", body)
    }

    fn exchange(&self, method: &str, path: &str, accept: &str, body: Vec<u8>) -> Answer {
        let (code, bytes) = Self::block_on(self.raw(method, path, accept, body));
        let body = serde_json::from_slice(&bytes)
            .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        Answer { code, body }
    }

    /// The code and the bytes of an answer, for callers that run many at once under [`Self::block_on`].
    pub async fn raw(
        &self,
        method: &str,
        path: &str,
        accept: &str,
        body: Vec<u8>,
    ) -> (u16, bytes::Bytes) {
        let (method, content_type) = match method.split_once(' ') {
            Some((method, "apply")) => (method, "application/apply-patch+yaml".into()),
            Some((method, kind)) => (method, format!("application/{kind}-patch+json")),
            None => (method, "application/json".into()),
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("accept", accept);
        let request = request
            .header("content-type", content_type)
            .header("user-agent", &self.user_agent);
        let exchange = async {
            let (head, body) = self
                .client
                .send(request.body(body.into()).unwrap())
                .await?
                .into_parts();
            Ok::<_, kube::Error>((head.status.as_u16(), body.collect_bytes().await?))
        };
        match tokio::time::timeout(Duration::from_secs(60), exchange).await {
            Ok(answer) => answer.unwrap_or_else(|error| (0, error.to_string().into())),
            Err(late) => (0, late.to_string().into()),
        }
    }

    /// Runs `work` with the help of one thread that tends every client's connections.
    pub fn block_on<T>(work: impl Future<Output = T>) -> T {
        static RUNTIME: LazyLock<Handle> = LazyLock::new(|| {
            let runtime = Builder::new_current_thread().enable_all().build().unwrap();
            let handle = runtime.handle().clone();
            std::thread::spawn(move || runtime.block_on(std::future::pending::<()>()));
            handle
        });
        RUNTIME.block_on(work)
    }

    /// The URL path of a named object, or of the collection of a bare `Kind`.
    #[track_caller]
    pub fn path(&self, object: &str) -> String {
        eventually(&format!("the kind of {object} is served"), || {
            self.try_path(object)
        })
    }

    /// The URL path of a manifest, in its own API version.
    #[track_caller]
    pub fn path_of(&self, object: &Value) -> String {
        format!(
            "{}/{}",
            self.collection_of(object),
            object["metadata"]["name"].as_str().expect("a name")
        )
    }

    #[track_caller]
    fn collection_of(&self, object: &Value) -> String {
        let api_version = object["apiVersion"]
            .as_str()
            .expect("an apiVersion")
            .to_owned();
        let group = api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let kind = format!("{}.{group}", object["kind"].as_str().expect("a kind"));
        let resource = eventually(&format!("{kind} is served"), || self.resource(&kind));
        self.collection(
            &Resource {
                api_version,
                ..resource
            },
            object["metadata"]["namespace"].as_str(),
        )
    }

    fn try_path(&self, object: &str) -> Option<String> {
        Some(match object.split('/').collect::<Vec<_>>()[..] {
            ["", ..] => object.into(),
            [kind] => self.collection(&self.resource(kind)?, None),
            [kind, name] => format!("{}/{name}", self.collection(&self.resource(kind)?, None)),
            [kind, namespace, name] => {
                format!(
                    "{}/{name}",
                    self.collection(&self.resource(kind)?, Some(namespace))
                )
            }
            _ => panic!("{object} names no object"),
        })
    }

    fn collection(&self, resource: &Resource, namespace: Option<&str>) -> String {
        let Resource {
            api_version,
            plural,
            namespaced,
        } = resource;
        let root = if api_version.contains('/') {
            "apis"
        } else {
            "api"
        };
        match namespace.unwrap_or(&self.namespace) {
            namespace if *namespaced => {
                format!("/{root}/{api_version}/namespaces/{namespace}/{plural}")
            }
            _ => format!("/{root}/{api_version}/{plural}"),
        }
    }

    fn resource(&self, kind: &str) -> Option<Resource> {
        let known = self.kinds.lock().unwrap().get(kind).cloned();
        known.or_else(|| {
            let found = self.discover();
            let resource = found.get(kind).cloned();
            *self.kinds.lock().unwrap() = found;
            resource
        })
    }

    /// The server lists groups and versions by preference, so the first of a name wins.
    fn discover(&self) -> HashMap<String, Resource> {
        fn each(list: &Value) -> impl Iterator<Item = &Value> {
            list.as_array().into_iter().flatten()
        }
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let mut kinds = HashMap::new();
        let lists = ["/api", "/apis"]
            .map(|root| self.exchange("GET", root, DISCOVERY, Vec::new()).succeeds());
        for group in lists.iter().flat_map(|list| each(&list["items"])) {
            let name = text(&group["metadata"]["name"]);
            for version in each(&group["versions"]) {
                let api_version = format!("{name}/{}", text(&version["version"]))
                    .trim_start_matches('/')
                    .to_owned();
                for resource in each(&version["resources"]) {
                    let kind = text(&resource["responseKind"]["kind"]);
                    let (plural, namespaced) = (
                        text(&resource["resource"]),
                        resource["scope"] == "Namespaced",
                    );
                    let resource = Resource {
                        api_version: api_version.clone(),
                        plural,
                        namespaced,
                    };
                    kinds
                        .entry(format!("{kind}.{name}"))
                        .or_insert(resource.clone());
                    kinds.entry(kind).or_insert(resource);
                }
            }
        }
        kinds
    }
}
