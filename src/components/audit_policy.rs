//! The audit policy's text. Plain mistakes are caught here, so that they cost no apiserver restart and
//! `check` finds them; the apiserver judges the rest.

use std::fs;
use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use super::component::embedded_text;
use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, decode, value_error_at};

const REMEDY: &str = "correct the file, or remove `auditPolicyFile` to get the embedded policy";

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a Policy")]
struct AuditPolicy {
    api_version: String,
    kind: String,
    rules: Vec<Value>,
}

#[derive(Deserialize)]
#[serde(expecting = "a rule")]
struct AuditRule {
    #[serde(rename = "level")]
    _level: AuditLevel,
}

#[derive(Deserialize)]
enum AuditLevel {
    None,
    Metadata,
    Request,
    RequestResponse,
}

pub fn read(file: Option<&Path>) -> Result<String, Diagnostic> {
    let Some(file) = file else {
        return embedded_text("apiserver-config/audit-policy.yaml").map(Into::into);
    };
    let bytes = fs::read(file).map_err(|error| {
        Diagnostic::new(format!("cannot read the audit policy: {error}"))
            .in_file(file)
            .with_remedy(REMEDY)
    })?;
    let text = decode(bytes).map_err(|error| error.in_file(file))?;
    check(&text).map_err(|error| {
        let message = format!("the audit policy is not valid: {}", error.message);
        Diagnostic { message, ..error }
            .in_file(file)
            .with_remedy(REMEDY)
    })?;
    Ok(text)
}

fn check(text: &str) -> Result<(), Diagnostic> {
    let documents = Reader::new("", "")
        .values(text)
        .map_err(|mut errors| errors.remove(0))?;
    if documents.len() > 1 {
        return Err(Diagnostic::new("it holds more than one document"));
    }
    let document = documents.first().unwrap_or(&Value::Null);
    let policy =
        AuditPolicy::deserialize(document).map_err(|error| Diagnostic::new(error.to_string()))?;
    for (index, rule) in policy.rules.iter().enumerate() {
        if let Err(error) = AuditRule::deserialize(rule) {
            let path = ["rules".to_owned(), index.to_string(), "level".to_owned()];
            let field = if rule["level"].is_null() {
                ""
            } else {
                ".level"
            };
            return Err(value_error_at(
                text,
                "",
                &path,
                format!("rules[{index}]{field}: {error}"),
            ));
        }
    }
    if policy.api_version != "audit.k8s.io/v1" || policy.kind != "Policy" {
        return Err(Diagnostic::new(
            "it must have apiVersion audit.k8s.io/v1 and kind Policy",
        ));
    }
    if policy.rules.is_empty() {
        return Err(Diagnostic::new("it has no rules"));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_plain_mistake_is_named_with_its_line() {
        let deep = format!("rules: {}{}", "[".repeat(300), "]".repeat(300));
        let table = [
            ("rules: []", None, "it has no rules"),
            ("omitStages: []", None, "missing field `rules`"),
            (
                "rules:\n- level: None\n- level: Loud",
                Some(5),
                "rules[1].level: unknown variant `Loud`",
            ),
            (
                "rules:\n- verbs: [get]",
                Some(4),
                "rules[0]: missing field `level`",
            ),
            (
                "rules: [{level: None}]\n---\na: b",
                None,
                "it holds more than one document",
            ),
            (&deep, Some(3), "nesting is deeper"),
        ];
        for (rest, line, cause) in table {
            let error = check(&format!(
                "apiVersion: audit.k8s.io/v1\nkind: Policy\n{rest}\n"
            ))
            .unwrap_err();
            assert!(error.message.starts_with(cause), "{error}");
            assert_eq!(error.line, line, "{error}");
        }
        assert_eq!(check(&read(None).unwrap()), Ok(()));
    }
}
