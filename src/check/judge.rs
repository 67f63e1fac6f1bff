//! Has the throwaway server judge the objects, and enters what it says in the report.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Context as _;
use futures::{StreamExt, stream};
use serde_json::json;

use super::foundation::{AT_ONCE, Foundation};
use super::place::{placed, value_at};
use super::report::CheckReport;
use super::unserved::Unserved;
use crate::cluster::Objection;
use crate::diagnostic::Diagnostic;
use crate::object::Object;
use crate::render::{holds_stand_in, is_about_whole_render};

/// What to make of an object whose Namespace or CRD is in none of the files.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Missing {
    IsError,
    /// The cluster may have it from elsewhere.
    IsAllowed,
}

pub struct Subject {
    pub object: Arc<Object>,
    /// The file or folder of the object's stack.
    pub stack: Arc<str>,
}

struct Judge<'a> {
    server: &'a Foundation,
    missing: Missing,
    report: &'a mut CheckReport,
}

pub async fn judge(
    server: &Foundation,
    subjects: &[Subject],
    mut missing: Missing,
    report: &mut CheckReport,
) -> anyhow::Result<()> {
    // What could not be rendered without its key may have declared them.
    if report.skipped.iter().any(is_about_whole_render) {
        missing = Missing::IsAllowed;
    }
    report.server = Some(server.validator().version().await?);
    let mut judge = Judge {
        server,
        missing,
        report,
    };
    let served = judge.kinds(subjects);
    judge.namespaces(&served).await?;
    judge.fields(&served).await?;
    judge.node_ports(&served).await?;
    report
        .errors
        .sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    Ok(())
}

impl Judge<'_> {
    /// Returns those whose kind is served.
    fn kinds<'s>(&mut self, subjects: &'s [Subject]) -> Vec<&'s Subject> {
        let kinds = self.server.served();
        let all: Vec<&Object> = subjects.iter().map(|it| &*it.object).collect();
        let is_served = |it: &&Subject| kinds.has(it.object.kind(), &it.object.version);
        let (served, unserved): (Vec<_>, Vec<_>) = subjects.iter().partition(is_served);
        for subject in unserved {
            match Unserved::explain(&subject.object, &all, kinds) {
                Unserved::Mistyped(error) => self.report.errors.push(self.about(subject, error)),
                Unserved::Undefined(error) => self.add_missing(subject, error),
                Unserved::Aggregated(note) => self.report.skipped.push(self.about(subject, note)),
                Unserved::RefusedDefinition => {}
            }
        }
        served
    }

    /// A missing one is reported once for each file. It is then made, so that the objects in it can be judged.
    async fn namespaces(&mut self, subjects: &[&Subject]) -> anyhow::Result<()> {
        let mut reported = HashSet::new();
        for subject in subjects {
            let id = self.server.served().identify(&subject.object);
            let Some(name) = id.namespace().filter(|it| !self.server.has_namespace(it)) else {
                continue;
            };
            if reported.insert((name.to_owned(), &subject.object.origin.source)) {
                self.server.store_bare_namespace(name).await?;
                let error = Objection::new(
                    &["metadata", "namespace"],
                    format!("no stack declares the Namespace {name}"),
                    "declare it, or use --allow-missing if the cluster has it from elsewhere",
                );
                self.add_missing(subject, error);
            }
        }
        Ok(())
    }

    async fn fields(&mut self, subjects: &[&Subject]) -> anyhow::Result<()> {
        let server = self.server;
        let open = subjects
            .iter()
            .filter(|it| !server.has_accepted(&it.object));
        let dry_runs = open.map(|subject| async move {
            (subject, server.validator().dry_run(&subject.object).await)
        });
        let mut verdicts = stream::iter(dry_runs).buffered(AT_ONCE);
        while let Some((subject, verdict)) = verdicts.next().await {
            let id = &subject.object.declared;
            let verdict =
                verdict.with_context(|| format!("the throwaway apiserver could not judge {id}"))?;
            for error in verdict.errors {
                if !may_be_about_stand_in(&error, &subject.object) {
                    self.report.errors.push(self.about(subject, error));
                }
            }
            for warning in verdict.warnings {
                self.report.warnings.push(self.about(subject, warning));
            }
        }
        Ok(())
    }

    /// A dry run tells neither that a port is out of range nor that two Services ask for it. So these are
    /// stored, one by one, with nothing but their ports.
    async fn node_ports(&mut self, subjects: &[&Subject]) -> anyhow::Result<()> {
        let validator = self.server.validator();
        for subject in subjects {
            let object = &subject.object;
            if object.kind().pair() != ("", "Service") || !object.json().contains("\"nodePort\":") {
                continue;
            }
            let whole = validator.body_of(object);
            let metadata =
                json!({"name": object.declared.name(), "namespace": object.declared.namespace()});
            let spec = json!({"type": whole["spec"]["type"], "ports": whole["spec"]["ports"]});
            let ports =
                json!({"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec});
            for objection in validator
                .objections_to_storing(ports, object.sensitive)
                .await?
            {
                let is_about_port = objection.field.last().is_some_and(|key| key == "nodePort");
                let error = self.about(subject, objection);
                if is_about_port && !self.report.errors.contains(&error) {
                    self.report.errors.push(error);
                }
            }
        }
        Ok(())
    }

    fn add_missing(&mut self, subject: &Subject, objection: Objection) {
        let error = self.about(subject, objection);
        match self.missing {
            Missing::IsError => self.report.errors.push(error),
            Missing::IsAllowed => self.report.skipped.push(Diagnostic {
                remedy: None,
                snippet: None,
                ..error
            }),
        }
    }

    fn about(&self, subject: &Subject, objection: Objection) -> Diagnostic {
        let diagnostic = Diagnostic {
            object: Some(self.server.served().identify(&subject.object).to_string()),
            remedy: Some(objection.remedy).filter(|remedy| !remedy.is_empty()),
            ..Diagnostic::new(objection.message)
        };
        placed(
            diagnostic,
            &subject.object,
            &objection.field,
            &subject.stack,
        )
    }
}

/// A stand-in need not be valid in the place of the real value.
fn may_be_about_stand_in(error: &Objection, object: &Object) -> bool {
    if error.is_about_unknown_field() || !holds_stand_in(object.json()) {
        return false;
    }
    let whole = object.to_value(&object.declared);
    value_at(&whole, &error.field).is_some_and(|value| holds_stand_in(&value.to_string()))
}
