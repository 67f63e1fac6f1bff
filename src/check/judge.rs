//! Has the throwaway server judge the objects, and says where in the files each error is.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Context as _;
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};

use super::place::placed;
use super::report::CheckReport;
use crate::cluster::{Connection, Objection, ServedKinds, Validator, Verdict};
use crate::object::{Checksum, Diagnostic, GroupKind, Object};
use crate::render::STAND_IN;

const AT_ONCE: usize = 8;
/// Every cluster has these.
const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// What to make of an object whose Namespace or CRD is in none of the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    IsError,
    /// The cluster may have it from elsewhere.
    IsAllowed,
}

pub struct Judge {
    connection: Connection,
    missing: Missing,
    served: ServedKinds,
    /// Those that a file declares, or that every cluster has.
    namespaces: HashSet<String>,
    /// The Namespaces and CRDs that were sent, and those of them that need no further judging.
    tried: HashSet<Checksum>,
    accepted: HashSet<Checksum>,
}

/// An object, and its stack's file or folder.
type StackObject = (Arc<str>, Arc<Object>);

impl Judge {
    pub async fn connect(kubeconfig: &Path, missing: Missing) -> anyhow::Result<Self> {
        let connection = Connection::open(kubeconfig, "check").await?;
        let judge = Self {
            served: ServedKinds::discover(&connection, &[]).await?,
            connection,
            missing,
            namespaces: SYSTEM_NAMESPACES.map(String::from).into(),
            tried: HashSet::new(),
            accepted: HashSet::new(),
        };
        // The server makes them itself, but maybe not yet.
        for name in SYSTEM_NAMESPACES {
            judge.add_namespace(name).await?;
        }
        Ok(judge)
    }

    /// Stores the Namespaces and CRDs among these. Returns whether that added a CRD.
    pub async fn install(
        &mut self,
        objects: impl Iterator<Item = &Arc<Object>>,
    ) -> anyhow::Result<bool> {
        let fresh: Vec<_> = objects
            .filter(|it| it.kind().is_namespace() || it.kind().is_crd())
            .filter(|it| self.tried.insert(it.checksum))
            .collect();
        let stored: Vec<bool> = stream::iter(&fresh)
            .map(|object| self.store(object))
            .buffered(AT_ONCE)
            .try_collect()
            .await?;
        let mut awaited = Vec::new();
        for (object, is_stored) in fresh.into_iter().zip(stored) {
            if object.kind().is_namespace() {
                self.namespaces.insert(object.declared.name().into());
            }
            if is_stored && stored_form(object).is_none() {
                self.accepted.insert(object.checksum);
            }
            if let Some(definition) = object.defines.as_ref().filter(|_| is_stored) {
                let versions = object.served_versions().into_iter();
                awaited.extend(versions.map(|version| (definition.kind.clone(), version)));
            }
        }
        if !awaited.is_empty() {
            self.served = ServedKinds::discover(&self.connection, &awaited).await?;
        }
        Ok(!awaited.is_empty())
    }

    /// A Namespace that is refused is stored bare, so that its error does not spread to all that is in it.
    async fn store(&self, object: &Object) -> anyhow::Result<bool> {
        let body = stored_form(object).unwrap_or_else(|| self.body_of(object));
        let is_stored = self.validator().store(body).await?;
        if !is_stored && object.kind().is_namespace() {
            self.add_namespace(object.declared.name()).await?;
        }
        Ok(is_stored)
    }

    async fn add_namespace(&self, name: &str) -> anyhow::Result<()> {
        let bare = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        self.validator().store(bare).await?;
        Ok(())
    }

    pub async fn judge_all(
        &self,
        objects: &[StackObject],
        report: &mut CheckReport,
    ) -> anyhow::Result<()> {
        report.server = Some(self.validator().version().await?);
        // What could not be rendered without its key may have declared them.
        let is_lenient = self.missing == Missing::IsAllowed
            || report
                .skipped
                .iter()
                .any(crate::render::is_about_whole_render);
        let mut missing = self.add_missing_namespaces(objects).await?;
        let (served, unserved): (Vec<_>, Vec<_>) = objects
            .iter()
            .filter(|(_, object)| !self.accepted.contains(&object.checksum))
            .partition(|(_, object)| self.served.has(object.kind(), &object.version));
        for (stack, object) in unserved {
            match self.why_unserved(object, objects) {
                Some(Unserved::Mistyped(error)) => report.errors.push(about(error, object, stack)),
                Some(Unserved::Undefined(error)) => missing.push(about(error, object, stack)),
                Some(Unserved::Aggregated(note)) => report.skipped.push(about(note, object, stack)),
                None => {}
            }
        }
        if is_lenient {
            report.skipped.extend(missing);
        } else {
            report.errors.extend(missing);
        }

        let mut verdicts = stream::iter(&served)
            .map(|(_, object)| self.verdict_on(object))
            .buffered(AT_ONCE)
            .zip(stream::iter(&served));
        while let Some((verdict, (stack, object))) = verdicts.next().await {
            let Verdict { errors, warnings } = verdict?;
            let errors = errors
                .into_iter()
                .filter(|it| !it.message.contains(STAND_IN));
            report
                .errors
                .extend(errors.map(|it| about(it, object, stack)));
            report
                .warnings
                .extend(warnings.into_iter().map(|it| about(it, object, stack)));
        }
        self.claim_node_ports(&served, report).await?;
        report
            .errors
            .sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        Ok(())
    }

    async fn verdict_on(&self, object: &Object) -> anyhow::Result<Verdict> {
        let verdict = self
            .validator()
            .dry_run(self.body_of(object), object.sensitive)
            .await;
        verdict.with_context(|| {
            format!(
                "the throwaway apiserver could not judge {}",
                object.declared
            )
        })
    }

    /// A dry run tells neither that a port is out of range nor that two Services ask for it. So these are
    /// stored, one by one, with nothing but their ports.
    async fn claim_node_ports(
        &self,
        objects: &[&StackObject],
        report: &mut CheckReport,
    ) -> anyhow::Result<()> {
        for (stack, object) in objects {
            let asks_for_port =
                object.kind().pair() == ("", "Service") && object.json().contains("\"nodePort\":");
            if !asks_for_port {
                continue;
            }
            let whole = self.body_of(object);
            let metadata =
                json!({"name": object.declared.name(), "namespace": object.declared.namespace()});
            let spec = json!({"type": whole["spec"]["type"], "ports": whole["spec"]["ports"]});
            let ports =
                json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
            for objection in self
                .validator()
                .objections_to_storing(ports, object.sensitive)
                .await?
            {
                let is_about_port = objection.field.last().is_some_and(|key| key == "nodePort");
                let error = about(objection, object, stack);
                let is_known = |known: &Diagnostic| {
                    (&known.object, &known.message) == (&error.object, &error.message)
                };
                if is_about_port && !report.errors.iter().any(is_known) {
                    report.errors.push(error);
                }
            }
        }
        Ok(())
    }

    /// Returns one error for each of them in each file. Once they are there, the objects in them can be judged.
    async fn add_missing_namespaces(
        &self,
        objects: &[StackObject],
    ) -> anyhow::Result<Vec<Diagnostic>> {
        let mut errors = Vec::new();
        let mut reported = HashSet::new();
        for (stack, object) in objects {
            let Some(name) = self
                .namespace_of(object)
                .filter(|it| !self.namespaces.contains(*it))
            else {
                continue;
            };
            if reported.insert((name, &object.origin.source)) {
                self.add_namespace(name).await?;
                let objection = Objection::new(
                    &["metadata", "namespace"],
                    format!("no stack declares the Namespace {name}"),
                    "declare it, or use --allow-missing if the cluster has it from elsewhere",
                );
                errors.push(about(objection, object, stack));
            }
        }
        Ok(errors)
    }

    /// `None` if its CRD was refused, which is the error to fix.
    fn why_unserved(&self, object: &Object, all: &[StackObject]) -> Option<Unserved> {
        let kind = object.kind();
        let api_version = kind.api_version(&object.version);
        let mut others = all.iter().map(|(_, other)| other);
        let defines_it = |it: &Arc<Object>| it.defines.as_ref().is_some_and(|it| it.kind == *kind);
        if others.clone().any(defines_it) && !self.served.has_kind(kind) {
            return None;
        }
        let api_service = format!("{}.{}", object.version, kind.group());
        if others.any(|it| {
            it.kind().pair() == ("apiregistration.k8s.io", "APIService")
                && it.declared.name() == api_service
        }) {
            let note = format!("not judged: {api_version} is served by a pod, and none runs here");
            return Some(Unserved::Aggregated(Objection::new(&["kind"], note, "")));
        }
        let message = format!("the apiserver has no {} in {api_version}", kind.kind());
        Some(match self.served.correction(kind, &object.version) {
            Some((key, right)) => Unserved::Mistyped(Objection::new(
                &[key],
                message,
                format!("did you mean `{key}: {right}`?"),
            )),
            None if is_reserved(kind) => Unserved::Mistyped(Objection::new(
                &["kind"],
                message,
                "correct kind and apiVersion; Kubernetes may have removed it",
            )),
            None => Unserved::Undefined(Objection::new(
                &["kind"],
                format!("{message}, and no stack declares its CRD"),
                "add the CRD, in a further --dir if it is only for this check, or use --allow-missing",
            )),
        })
    }

    fn namespace_of<'a>(&self, object: &'a Object) -> Option<&'a str> {
        let is_namespaced = self.served.is_namespaced(object.kind(), &object.version);
        object.declared.namespace().filter(|_| is_namespaced)
    }

    fn body_of(&self, object: &Object) -> Value {
        self.validator().body_of(object)
    }

    fn validator(&self) -> Validator<'_> {
        Validator::new(&self.connection, &self.served)
    }
}

enum Unserved {
    Mistyped(Objection),
    Undefined(Objection),
    Aggregated(Objection),
}

/// No CRD can define a kind in such a group, and `policy` and `extensions` have lost theirs.
fn is_reserved(kind: &GroupKind) -> bool {
    !kind.group().contains('.')
}

/// What is stored in place of a Namespace or CRD, if that differs from it. The server must call no conversion
/// webhook, and decrypted annotations must not reach a disk.
fn stored_form(object: &Object) -> Option<Value> {
    const APPROVAL: &str = "api-approved.kubernetes.io";
    if !object.sensitive && !object.json().contains("\"conversion\":") {
        return None;
    }
    let mut body: Value = object.to_value(&object.declared);
    let metadata = body["metadata"].take();
    body["metadata"] = json!({"name": metadata["name"]});
    if let Some(approval) = metadata["annotations"].get(APPROVAL) {
        body["metadata"]["annotations"] = json!({APPROVAL: approval});
    }
    if let Some(Value::Object(spec)) = body.get_mut("spec") {
        spec.remove("conversion");
    }
    Some(body)
}

fn about(objection: Objection, object: &Object, stack: &str) -> Diagnostic {
    let diagnostic = Diagnostic {
        object: Some(format!(
            "{}/{}",
            object.kind().kind(),
            object.declared.name()
        )),
        remedy: Some(objection.remedy).filter(|remedy| !remedy.is_empty()),
        ..Diagnostic::new(objection.message)
    };
    placed(diagnostic, object, &objection.field, stack)
}
