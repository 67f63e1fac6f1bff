//! k3s's `server/manifests`: each file becomes a stack, and so does each HelmChart.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::chart::Chart;
use super::draft::Draft;
use super::fields::{Fields, text_at};
use super::objects::{entries, group_of, namespace_of};
use super::output::{FileContent, Import};
use super::place::line_of_field;
use super::secrets::SecretValues;
use super::values::{Reading, Values, braced};
use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, decode, to_yaml};
use crate::render::names::{SKIP, manifest_stem};
use crate::render::{SopsFormat, as_set_types_it};

const GROUP: &str = "helm.cattle.io";

/// Parts of k3s itself, which it writes again at each start.
const PACKAGED: [&str; 6] = [
    "ccm.yaml",
    "coredns.yaml",
    "local-storage.yaml",
    "metrics-server",
    "rolebindings.yaml",
    "runtimes.yaml",
];

/// The URL under which k3s serves `server/static`.
const STATIC_URL: &str = "https://%{KUBERNETES_API}%/static/charts/";

/// A HelmChart or a HelmChartConfig.
struct HelmObject {
    value: Value,
    file: PathBuf,
    is_skipped: bool,
}

impl HelmObject {
    fn name(&self) -> &str {
        text_at(&self.value, "/metadata/name")
    }

    fn namespace(&self) -> &str {
        namespace_of(&self.value)
    }

    fn is_config(&self) -> bool {
        self.value["kind"] == "HelmChartConfig"
    }

    fn configures(&self, chart: &Self) -> bool {
        self.name() == chart.name() && self.namespace() == chart.namespace()
    }

    fn title(&self) -> String {
        let kind = text_at(&self.value, "/kind");
        format!("{kind}/{}/{}", self.namespace(), self.name())
    }

    fn place(&self, omission: Diagnostic) -> Diagnostic {
        self.place_at("", omission)
    }

    fn place_at(&self, field: &str, omission: Diagnostic) -> Diagnostic {
        Diagnostic {
            line: line_of_field(&self.file, &self.value, field),
            object: Some(self.title()),
            ..omission.in_file(&self.file)
        }
    }
}

/// A file with objects that stay as they are.
struct PlainFile {
    path: PathBuf,
    /// The file's own, unless its charts had to be taken out.
    rest: Option<Vec<Value>>,
    is_skipped: bool,
}

struct Converter<'a> {
    folder: &'a Path,
    import: Import,
    helm_objects: Vec<HelmObject>,
    plain_files: Vec<PlainFile>,
    secrets: Vec<Value>,
}

pub fn from_k3s(folder: &Path) -> anyhow::Result<Import> {
    ensure!(
        folder.is_dir(),
        "{} is not a folder; name k3s's server/manifests",
        folder.display()
    );
    let mut import = Import::default();
    let mut paths = Vec::new();
    let mut walk = ignore::WalkBuilder::new(folder);
    walk.standard_filters(false).follow_links(true);
    for entry in walk.sort_by_file_name(Ord::cmp).build() {
        match entry.map(ignore::DirEntry::into_path) {
            Ok(path) if path.is_file() => paths.push(path),
            Ok(_) => {}
            Err(error) => import.omit(Diagnostic::new(format!("left out: {error}"))),
        }
    }
    let mut converter = Converter {
        folder,
        import,
        helm_objects: Vec::new(),
        plain_files: Vec::new(),
        secrets: Vec::new(),
    };
    for path in paths.iter().filter(|path| !name_of(path).ends_with(SKIP)) {
        // k3s matches by name alone, whichever folder the two are in.
        let skip = name_of(path) + SKIP;
        converter.read(path, paths.iter().any(|other| name_of(other) == skip))?;
    }
    // A chart's values often hold a password that is in no Secret.
    let mut origins = converter
        .helm_objects
        .iter()
        .map(|object| object.file.as_path());
    let has_private_origin = is_private(folder) || origins.any(is_private);
    converter.convert_charts();
    converter.convert_plain_files();
    converter
        .import
        .protect(&SecretValues::of(&converter.secrets));
    if has_private_origin {
        converter.import.keep_all_private();
    }
    Ok(converter.import)
}

impl Converter<'_> {
    fn read(&mut self, path: &Path, is_skipped: bool) -> anyhow::Result<()> {
        if let Some(omission) = self.reason_to_leave(path) {
            self.import.omit(omission.in_file(path));
            return Ok(());
        }
        if is_skipped {
            let omission = Diagnostic::new("k3s skips this file, so its stacks are frozen")
                .with_remedy("remove their .skip files to apply them");
            self.import.omit(omission.in_file(path));
        }
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        let mut file = PlainFile {
            path: path.to_owned(),
            rest: None,
            is_skipped,
        };
        let objects = match objects_in(path, &bytes) {
            Ok(objects) => objects,
            Err(error) => {
                let message = format!("copied as it is, charts and all: {}", error.message);
                self.import.omit(Diagnostic { message, ..error });
                self.plain_files.push(file);
                return Ok(());
            }
        };
        if objects.iter().all(|object| object.get("kind").is_none()) {
            self.import
                .omit(Diagnostic::new("left out: it declares no object").in_file(path));
            return Ok(());
        }
        let (charts, rest): (Vec<_>, Vec<_>) = objects.into_iter().partition(is_helm_object);
        let secrets = rest.iter().filter(|object| object["kind"] == "Secret");
        self.secrets.extend(secrets.cloned());
        if !rest.is_empty() {
            file.rest = (!charts.is_empty()).then_some(rest);
            self.plain_files.push(file);
        }
        self.helm_objects
            .extend(charts.into_iter().map(|value| HelmObject {
                value,
                file: path.to_owned(),
                is_skipped,
            }));
        Ok(())
    }

    fn reason_to_leave(&self, path: &Path) -> Option<Diagnostic> {
        let name = name_of(path);
        let is_packaged = |packaged| path.starts_with(self.folder.join(packaged));
        if name.starts_with('.') || manifest_stem(&name).is_none() {
            Some(Diagnostic::new("left out: k3s does not read it either"))
        } else if PACKAGED.into_iter().any(is_packaged) {
            let omission =
                Diagnostic::new("left out: it is a part of k3s, which writes it at each start");
            Some(omission.with_remedy("if k3s goes and you still need it, copy it"))
        } else {
            None
        }
    }

    fn convert_plain_files(&mut self) {
        for file in std::mem::take(&mut self.plain_files) {
            let relative = file.path.strip_prefix(self.folder).unwrap_or(&file.path);
            let stem = relative.with_extension("").display().to_string();
            let wishes = [stem.clone(), format!("{stem}-manifests")];
            let name = self
                .import
                .name_stack(&wishes, relative.display().to_string());
            let (extension, content) = match file.rest {
                Some(objects) => {
                    let documents: Vec<_> = objects.iter().map(to_yaml).collect();
                    ("yaml".into(), documents.join("---\n").into())
                }
                None => (
                    relative.extension().unwrap_or_default().to_string_lossy(),
                    FileContent::CopyOf(file.path.clone()),
                ),
            };
            let path = format!("{name}.{extension}");
            if file.is_skipped {
                self.import.freeze(&path);
            }
            self.import.add_file(path, content);
        }
    }

    fn convert_charts(&mut self) {
        let (configs, charts): (Vec<_>, Vec<_>) = std::mem::take(&mut self.helm_objects)
            .into_iter()
            .partition(HelmObject::is_config);
        for chart in &charts {
            let is_in_force = |config: &&HelmObject| config.configures(chart) && !config.is_skipped;
            self.convert_chart(chart, configs.iter().rfind(is_in_force), &charts);
        }
        for config in &configs {
            let omission = if config.is_skipped {
                Diagnostic::new("left out: k3s skips its file")
                    .with_remedy("if it was applied before that, copy its values")
            } else if charts.iter().any(|chart| config.configures(chart)) {
                continue;
            } else {
                Diagnostic::new("left out: the folder has no HelmChart of this name and namespace")
                    .with_remedy("leave it with k3s, or make that chart a stack with these values")
            };
            self.import.omit(config.place(omission));
        }
    }

    fn convert_chart(
        &mut self,
        chart: &HelmObject,
        config: Option<&HelmObject>,
        all: &[HelmObject],
    ) {
        let mut spec = Fields::of_spec(&chart.value);
        let mut draft = Draft::new();
        let mut omissions = Vec::new();
        let namespace = spec.text("/targetNamespace");
        draft.set(
            &["namespace"],
            namespace.as_deref().unwrap_or(chart.namespace()),
        );
        draft.set(&["healthTimeout"], spec.text("/timeout"));
        draft.set(&["helm", "release"], chart.name());
        draft.set(&["helm", "createNamespace"], spec.flag("/createNamespace"));
        // k3s runs Helm without `--wait`.
        draft.set(&["helm", "wait"], false);
        if text_at(&chart.value, "/spec/chart").starts_with(STATIC_URL) {
            let omission =
                Diagnostic::new("k3s packages this chart, and installs it at each start");
            omissions.push(omission.with_remedy("while k3s does that, remove this stack"));
            // k3s ships a chart's CRDs as a chart of their own.
            let crds = format!("{}-crd", chart.name());
            if all.iter().any(|other| other.name() == crds) {
                draft.set(&["dependsOn"], json!([crds]));
            }
        }
        omissions.extend(self.chart_of(&mut spec).add_to(&mut draft));

        let mut values = Values::default();
        omissions.extend(self.add_values(chart, &mut spec, "values", &mut values));
        if let Some(config) = config {
            let mut spec = Fields::of_spec(&config.value);
            let omissions = self.add_values(config, &mut spec, "values-config", &mut values);
            spec.ignore(&["/failurePolicy", "/serverSide", "/forceConflicts"]);
            for omission in omissions {
                self.import.omit(config.place(omission));
            }
            for (field, omission) in spec.omissions() {
                self.import.omit(config.place_at(&field, omission));
            }
        }
        for (path, value) in spec.map("/set") {
            if values.set(&path, set_value(value)).is_none() {
                omissions.push(Diagnostic::new(format!(
                    "not carried over: `{path}` in spec.set"
                )));
            }
        }
        values.add_to(&mut draft);

        // These shape the Job in which k3s runs Helm.
        spec.ignore(&[
            "/backOffLimit",
            "/bootstrap",
            "/failurePolicy",
            "/forceConflicts",
            "/helmVersion",
            "/jobImage",
            "/podSecurityContext",
            "/securityContext",
            "/serverSide",
            "/takeOwnership",
        ]);
        for (field, omission) in spec.omissions() {
            self.import.omit(chart.place_at(&field, omission));
        }
        if chart.is_skipped {
            draft.freeze();
        }
        let wishes = [
            chart.name().to_owned(),
            format!("{}-{}", chart.namespace(), chart.name()),
        ];
        let name = self.import.name_stack(&wishes, chart.title());
        draft.finish(&name, &mut self.import);
        for omission in omissions {
            self.import.omit(chart.place(omission));
        }
    }

    fn chart_of(&self, spec: &mut Fields) -> Chart {
        let name = spec.text("/chart").unwrap_or_default();
        let repository = spec.text("/repo");
        let version = spec.text("/version");
        if let Some(content) = spec.text("/chartContent") {
            return match BASE64_STANDARD.decode(content.split_whitespace().collect::<String>()) {
                Ok(bytes) => Chart::Archive(FileContent::Bytes(bytes)),
                Err(_) => Chart::Missing("spec.chartContent is not base64".into()),
            };
        }
        if let Some(file) = name.strip_prefix(STATIC_URL) {
            let path = self
                .folder
                .join("../static/charts")
                .join(name_of(Path::new(file)));
            if path.is_file() {
                return Chart::Archive(FileContent::CopyOf(path));
            }
            return Chart::Missing(format!("{} does not exist", path.display()));
        }
        match repository {
            _ if name.starts_with("oci://") => Chart::in_registry(&name, version),
            _ if name.contains("://") => {
                Chart::Missing("spec.chart is the URL of an archive".into())
            }
            Some(url) => Chart::Repository { url, name, version },
            None => Chart::Missing("spec.repo is not set".into()),
        }
    }

    fn add_values(
        &self,
        owner: &HelmObject,
        spec: &mut Fields,
        stem: &str,
        values: &mut Values,
    ) -> Vec<Diagnostic> {
        if let Some(text) = spec.text("/valuesContent") {
            values.add_file(stem, Reading::AsTheStackSays, text);
        }
        let structured = spec.map("/values");
        if !structured.is_empty() {
            values.add_file(stem, Reading::AsTheStackSays, to_yaml(&structured.into()));
        }
        let mut omissions = Vec::new();
        for reference in spec.list("/valuesSecrets") {
            let name = text_at(&reference, "/name");
            let stem = format!("values-{name}");
            let secret = self.secrets.iter().find(|secret| {
                secret["metadata"]["name"] == name && namespace_of(secret) == owner.namespace()
            });
            let keys = reference["keys"].as_array().into_iter().flatten();
            for key in keys.filter_map(Value::as_str) {
                let bytes = secret.and_then(|secret| entries(secret).remove(key));
                if let Some(text) = bytes.and_then(|bytes| decode(bytes).ok()) {
                    values.add_file(&stem, Reading::AsTheStackSays, text);
                    continue;
                }
                let file = values.add_missing(&stem, Reading::AsTheStackSays);
                let omission = Diagnostic::new(format!(
                    "the folder has no Secret {name} with the key {key}"
                ));
                omissions.push(omission.with_remedy(format!(
                    "put those values in the stack as {file}, encrypted with SOPS; until then the stack fails"
                )));
            }
        }
        omissions
    }
}

/// A value as k3s passes it to Helm. k3s uses `--set` for numbers, booleans and null, and `--set-string` for other
/// text.
fn set_value(value: Value) -> Value {
    let Some(text) = value.as_str() else {
        return value;
    };
    match (as_set_types_it(text), braced(text)) {
        // k3s escapes each comma, so braces hold one item.
        (_, Some(item)) => json!([item]),
        (typed @ (Value::Bool(_) | Value::Null), _) => typed,
        _ => value,
    }
}

fn objects_in(path: &Path, bytes: &[u8]) -> Result<Vec<Value>, Diagnostic> {
    let name = path.to_string_lossy();
    if SopsFormat::detect(&name, bytes).is_some() {
        return Err(Diagnostic::new("it is encrypted").in_file(path));
    }
    let text = decode(bytes).map_err(|error| error.in_file(path))?;
    let documents = Reader::new(&*name, "").values(&text);
    let documents = documents.map_err(|errors| errors.into_iter().next().unwrap_or_default())?;
    let mut objects = Vec::new();
    for document in documents {
        match document["items"].as_array() {
            Some(items) if text_at(&document, "/kind").ends_with("List") => {
                objects.extend_from_slice(items)
            }
            _ => objects.push(document),
        }
    }
    Ok(objects)
}

fn is_private(path: &Path) -> bool {
    path.metadata()
        .is_ok_and(|found| found.permissions().mode() & 0o004 == 0)
}

fn is_helm_object(object: &Value) -> bool {
    group_of(object) == GROUP && text_at(object, "/kind").starts_with("HelmChart")
}

fn name_of(path: &Path) -> String {
    path.file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .into_owned()
}
