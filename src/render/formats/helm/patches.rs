//! `helm.patches`: kustomize's patches, applied to a chart's output.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::output::{self, Part};
use crate::object::text::to_yaml;
use crate::programs::Tool;
use crate::render::error::RenderError;
use crate::render::options::HelmPatch;
use crate::render::stage::Stage;
use crate::stack::HookRole;

/// The folder for patching, on the stage.
const FOLDER: &str = "patched";
/// The annotation that carries an object's template through kustomize, which drops comments.
const TEMPLATE: &str = "trueup/template";

/// Where the file of the patch at this index goes on the stage.
pub fn staged(index: usize) -> String {
    format!("{FOLDER}/patch-{index}.yaml")
}

/// Gives text of the same form as Helm's.
pub fn apply(stage: &Stage, text: String) -> Result<String, RenderError> {
    let settings = stage.spec.options.helm.as_ref();
    let Some(patches) = settings
        .map(|helm| &helm.patches)
        .filter(|patches| !patches.is_empty())
    else {
        return Ok(text);
    };
    let (resources, unpatched) = split(&text);
    let kustomization = kustomization(patches).to_string();
    stage.write(&format!("{FOLDER}/chart.yaml"), resources.as_bytes())?;
    stage.write(
        &format!("{FOLDER}/kustomization.yaml"),
        kustomization.as_bytes(),
    )?;
    let mut command = stage.command(Tool::Kustomize)?;
    let ended = stage.run(command.arg("build").arg(stage.path(FOLDER)))?;
    if !ended.status.success() {
        let said = stage.redacted_stderr_about(&ended, &[&kustomization, &resources]);
        let error = stage
            .spec
            .error(format!("`helm.patches`: kustomize: {said}"));
        return Err(RenderError::permanent(error));
    }
    let built = stage.text(ended.stdout)?;
    let documents = Part {
        template: "",
        text: &built,
    }
    .documents();
    if documents.is_empty() && !built.trim().is_empty() {
        let error = stage
            .spec
            .error("`helm.patches`: the output of kustomize cannot be read");
        return Err(RenderError::permanent(error));
    }
    let patched: String = documents.into_iter().map(as_part).collect();
    Ok(patched + &unpatched)
}

/// The documents for kustomize, and the parts that go around it. It refuses a second object of one name, which a hook
/// may be, and what it cannot parse is better reported by our own reader.
fn split(text: &str) -> (String, String) {
    let mut resources = String::new();
    let mut unpatched = String::new();
    let mut seen = HashSet::new();
    for part in output::parts(text) {
        let documents = part.documents();
        if documents.is_empty() {
            unpatched += &output::part(part.template, part.text);
        }
        for mut object in documents {
            let metadata = &object["metadata"];
            let is_patchable = metadata["name"].is_string()
                && (metadata["annotations"].is_object() || metadata["annotations"].is_null())
                && matches!(
                    HookRole::of(&object),
                    HookRole::Ordinary | HookRole::Runs(_)
                );
            let identity = json!([
                object["apiVersion"],
                object["kind"],
                metadata["namespace"],
                metadata["name"]
            ]);
            if is_patchable && seen.insert(identity.to_string()) {
                object["metadata"]["annotations"][TEMPLATE] = part.template.into();
                resources.extend(["---\n", &to_yaml(&object)]);
            } else {
                unpatched += &output::part(part.template, &object.to_string());
            }
        }
    }
    (resources, unpatched)
}

fn kustomization(patches: &[HelmPatch]) -> Value {
    let entries = patches.iter().enumerate().map(|(index, patch)| HelmPatch {
        path: patch.path.as_ref().map(|_| format!("patch-{index}.yaml")),
        ..patch.clone()
    });
    json!({
        "resources": ["chart.yaml"],
        "patches": entries.collect::<Vec<_>>(),
        // The order of hooks of one weight and name is Helm's.
        "sortOptions": {"order": "fifo"},
    })
}

fn as_part(mut object: Value) -> String {
    let mut template = Value::Null;
    if let Some(Value::Object(metadata)) = object.get_mut("metadata")
        && let Some(Value::Object(annotations)) = metadata.get_mut("annotations")
    {
        template = annotations.remove(TEMPLATE).unwrap_or_default();
        if annotations.is_empty() {
            metadata.remove("annotations");
        }
    }
    output::part(template.as_str().unwrap_or_default(), &object.to_string())
}
