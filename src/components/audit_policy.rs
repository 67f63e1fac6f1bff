//! The audit policy's text. Plain mistakes are caught here, so that they cost no apiserver restart and
//! `check` finds them; the apiserver judges the rest.

use std::fs;
use std::path::Path;

use serde::Deserialize;

use super::component::embedded_text;
use crate::object::Diagnostic;
use crate::object::text::decode;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Policy")]
struct Policy {
    api_version: String,
    kind: String,
    rules: Vec<Rule>,
}

#[derive(Deserialize)]
#[serde(expecting = "a rule")]
struct Rule {
    #[serde(rename = "level")]
    _level: Level,
}

#[derive(Deserialize)]
enum Level {
    None,
    Metadata,
    Request,
    RequestResponse,
}

pub fn read(file: Option<&Path>) -> Result<String, Diagnostic> {
    let Some(file) = file else {
        return embedded_text("apiserver-config/audit-policy.yaml").map(Into::into);
    };
    let diagnostic = |message: String| {
        Diagnostic::new(message)
            .in_file(file)
            .with_remedy("correct the file, or remove `auditPolicyFile` to get the embedded policy")
    };
    let bytes = fs::read(file)
        .map_err(|error| diagnostic(format!("cannot read the audit policy: {error}")))?;
    let text = decode(bytes).map_err(|diagnostic| diagnostic.in_file(file))?;
    let invalid = |cause: &str| diagnostic(format!("the audit policy is not valid: {cause}"));
    match serde_yaml::from_str::<Policy>(&text) {
        Err(error) => {
            let (line, column) = error
                .location()
                .map(|at| (at.line() as u32, at.column() as u32))
                .unzip();
            Err(Diagnostic {
                line,
                column,
                ..invalid(
                    error
                        .to_string()
                        .split(" at line ")
                        .next()
                        .unwrap_or_default(),
                )
            })
        }
        Ok(policy) if policy.api_version != "audit.k8s.io/v1" || policy.kind != "Policy" => Err(
            invalid("it must have apiVersion audit.k8s.io/v1 and kind Policy"),
        ),
        Ok(policy) if policy.rules.is_empty() => Err(invalid("it has no rules")),
        Ok(_) => Ok(text),
    }
}
