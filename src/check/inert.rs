//! A lint for objects that nothing would serve on our own node, where the files are all that there is.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::desired::DesiredSet;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;

const METRICS_API: &str = "v1beta1.metrics.k8s.io";

pub fn lint(config: &Config, desired: &DesiredSet) -> Vec<Diagnostic> {
    if !config.node.enabled {
        return Vec::new();
    }
    let mut offer = Offer::of(config, desired);
    let mut warnings = Vec::new();
    for (id, _, object) in &desired.resolved.objects {
        // A decrypted value may stand in any field that a warning would quote.
        if object.sensitive {
            continue;
        }
        let spec = || object.to_value(id)["spec"].take();
        let lack = match id.kind().pair() {
            ("networking.k8s.io", "Ingress") => offer.for_ingress(&spec()),
            ("gateway.networking.k8s.io", "Gateway") => offer.for_gateway(&spec()),
            ("autoscaling", "HorizontalPodAutoscaler") => offer.for_autoscaler(&spec()),
            ("", "Service") => offer.for_service(id, &spec()),
            ("", "PersistentVolumeClaim") => offer.for_claim(&spec()),
            ("apps", "StatefulSet") => {
                each(&spec()["volumeClaimTemplates"]).find_map(|it| offer.for_claim(&it["spec"]))
            }
            _ => None,
        };
        warnings.extend(lack.map(|lack| Diagnostic {
            object: Some(id.to_string()),
            ..lack.at(&object.origin)
        }));
    }
    warnings
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// What the files and the config provide.
struct Offer<'a> {
    /// Kind and name.
    declared: BTreeSet<(&'a str, &'a str)>,
    /// A PersistentVolume binds claims of its class with no StorageClass.
    volume_classes: Vec<Value>,
    has_load_balancer: bool,
    /// The LoadBalancer that has each port, such as `TCP port 80`.
    ports: BTreeMap<String, ObjectId>,
}

impl<'a> Offer<'a> {
    fn of(config: &Config, desired: &'a DesiredSet) -> Self {
        let objects = desired.resolved.objects.iter();
        let volumes = objects
            .clone()
            .filter(|(id, ..)| id.kind().pair() == ("", "PersistentVolume"));
        Self {
            declared: objects
                .map(|(id, ..)| (id.kind().kind(), id.name()))
                .collect(),
            volume_classes: volumes
                .map(|(id, _, volume)| volume.to_value(id)["spec"]["storageClassName"].take())
                .collect(),
            has_load_balancer: config.node.load_balancer.enabled,
            ports: BTreeMap::new(),
        }
    }

    fn lack_of(&self, kind: &str, name: &str, remedy: &str) -> Option<Diagnostic> {
        let lack = Diagnostic::new(format!(
            "no stack declares the {kind} {name}, so nothing serves it"
        ));
        (!self.declared.contains(&(kind, name))).then(|| lack.with_remedy(remedy))
    }

    fn for_ingress(&self, spec: &Value) -> Option<Diagnostic> {
        let remedy = "add an ingress controller with its class, such as the example stack traefik";
        if let Some(class) = spec["ingressClassName"].as_str() {
            return self.lack_of("IngressClass", class, remedy);
        }
        let has_any = self
            .declared
            .iter()
            .any(|(kind, _)| *kind == "IngressClass");
        let lack = Diagnostic::new("no stack declares an IngressClass, so nothing serves it");
        (!has_any).then(|| lack.with_remedy(remedy))
    }

    fn for_gateway(&self, spec: &Value) -> Option<Diagnostic> {
        let remedy = "add a gateway controller with its class";
        self.lack_of("GatewayClass", spec["gatewayClassName"].as_str()?, remedy)
    }

    fn for_autoscaler(&self, spec: &Value) -> Option<Diagnostic> {
        let is_of_pods = |it: &Value| it["type"] == "Resource" || it["type"] == "ContainerResource";
        // One that names no metric goes by CPU.
        let needs_it = spec["metrics"][0].is_null() || each(&spec["metrics"]).any(is_of_pods);
        self.lack_of(
            "APIService",
            METRICS_API,
            "add the example stack metrics-server",
        )
        .filter(|_| needs_it)
    }

    fn for_claim(&self, spec: &Value) -> Option<Diagnostic> {
        let class = &spec["storageClassName"];
        let name = class.as_str().filter(|name| !name.is_empty())?;
        self.lack_of(
            "StorageClass",
            name,
            "name no class, to get the node's own, or declare this one",
        )
        .filter(|_| !self.volume_classes.contains(class))
    }

    /// With the node's load balancer off, the files may well bring another.
    fn for_service(&mut self, id: &ObjectId, spec: &Value) -> Option<Diagnostic> {
        if !self.has_load_balancer
            || spec["type"] != "LoadBalancer"
            || spec["loadBalancerClass"].is_string()
        {
            return None;
        }
        each(&spec["ports"]).find_map(|port| {
            let protocol = port["protocol"].as_str().unwrap_or("TCP");
            let port = format!("{protocol} port {}", port["port"]);
            let holder = self.ports.entry(port.clone()).or_insert_with(|| id.clone());
            let lack = Diagnostic::new(format!(
                "{holder} has {port} too, so one of them gets no address"
            ));
            (holder != id).then(|| lack.with_remedy("give one of the two another port"))
        })
    }
}
