//! A lint for orders to Flux or k3s, which are only stored where those do not run.

use std::collections::HashSet;

use super::desired::DesiredSet;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::GroupKind;

pub fn lint(config: &Config, desired: &DesiredSet) -> Vec<Diagnostic> {
    let definitions = desired.objects().filter_map(|it| it.defines.as_ref());
    // Files that bring the CRD bring its controller too.
    let defined: HashSet<_> = definitions.map(|definition| &definition.kind).collect();
    let mut warnings = Vec::new();
    for (id, _, object) in &desired.resolved.objects {
        let Some(tool) = tool_for(id.kind()).filter(|_| !defined.contains(id.kind())) else {
            continue;
        };
        if tool == "k3s" && is_attached_to_k3s(config) {
            continue;
        }
        let message = format!("only {tool} acts on this, and these files do not install it");
        let remedy = format!(
            "turn it into a stack with `trueup import {}`",
            tool.to_lowercase()
        );
        warnings.push(Diagnostic {
            object: Some(id.to_string()),
            ..Diagnostic::new(message)
                .at(&object.origin)
                .with_remedy(remedy)
        });
    }
    warnings
}

fn tool_for(kind: &GroupKind) -> Option<&'static str> {
    match kind.group() {
        "helm.cattle.io" | "k3s.cattle.io" => Some("k3s"),
        group => group.ends_with(".toolkit.fluxcd.io").then_some("Flux"),
    }
}

/// Whether the cluster is k3s. RKE2 has the same Helm controller.
fn is_attached_to_k3s(config: &Config) -> bool {
    let name = config.kubeconfig.as_ref().and_then(|path| path.file_name());
    name.is_some_and(|name| name == "k3s.yaml" || name == "rke2.yaml")
}
