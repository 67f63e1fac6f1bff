//! The text that Helm prints, as objects. Each **part** of it is one document, or one file of `crds/`, under a
//! `# Source:` comment that gives its objects their origin.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::hooks::{HookAnnotator, skipped_warning};
use super::staged::{FOLDER, StagedChart};
use crate::diagnostic::{Diagnostic, Origin};
use crate::object::text::{Reader, RepeatedKeys};
use crate::object::{Object, keys};
use crate::render::cache::ProgramOutput;
use crate::render::names;
use crate::render::options::{Expansion, ManifestText};
use crate::render::rendered::Rendered;
use crate::render::spec::RenderSpec;
use crate::stack::{CrdPolicy, Hook, HookRole, OwnCrds, Release};

const HEADING: &str = "---\n# Source: ";
const USE_INPUTS: &str =
    "if that `${…}` is the chart's own, as in a script, set `substitute: inputs` in trueup.yaml";

pub struct Part<'a> {
    /// The template's path, such as `shop/templates/web.yaml`.
    pub template: &'a str,
    pub text: &'a str,
}

impl Part<'_> {
    fn is_in_crds(&self) -> bool {
        self.template.split('/').any(|name| name == "crds")
            && !self.template.contains("/templates/")
    }

    /// The part's documents. There are none if it does not parse, which reading it as objects reports.
    pub fn documents(&self) -> Vec<Value> {
        let reader = Reader {
            repeated_keys: RepeatedKeys::LastWins,
            ..Reader::new("", "")
        };
        reader
            .values(&[self.text, "\n"].concat())
            .unwrap_or_default()
    }
}

pub fn parts(text: &str) -> impl Iterator<Item = Part<'_>> {
    let text = text.trim_start_matches('\n');
    let (text, has_heading) = text
        .strip_prefix(HEADING)
        .map_or((text, false), |rest| (rest, true));
    text.split("\n---\n# Source: ")
        .enumerate()
        .map(move |(index, part)| {
            let (template, text) = if index > 0 || has_heading {
                part.split_once('\n').unwrap_or((part, ""))
            } else {
                ("", part)
            };
            Part { template, text }
        })
}

/// One part as Helm prints it.
pub fn part(template: &str, text: &str) -> String {
    format!("{HEADING}{template}\n{text}\n")
}

pub fn only_crds(text: &str) -> String {
    let crds = parts(text).filter(Part::is_in_crds);
    crds.map(|crd| part(crd.template, crd.text)).collect()
}

/// What the CRDs in this text add to `.Capabilities.APIVersions`.
pub fn apis_defined_in(text: &str) -> Vec<String> {
    let mut apis = BTreeSet::new();
    for crd in (Part { template: "", text }).documents() {
        let spec = &crd["spec"];
        let (Some(group), Some(kind)) = (spec["group"].as_str(), spec["names"]["kind"].as_str())
        else {
            continue;
        };
        let versions = spec["versions"].as_array().into_iter().flatten();
        for version in versions.filter(|version| version["served"] == true) {
            let api = format!("{group}/{}", version["name"].as_str().unwrap_or_default());
            apis.insert(format!("{api}/{kind}"));
            apis.insert(api);
        }
    }
    apis.into_iter().collect()
}

/// Helm's name for a file starts with that of the chart.
pub fn file_of<'s>(spec: &'s RenderSpec, name: &str) -> Option<&'s str> {
    let staged = names::join(FOLDER, name.split_once('/')?.1);
    let input = spec.inputs.iter().find(|input| input.staged == staged)?;
    Some(&input.path)
}

pub struct ChartOutput<'a> {
    pub staged: &'a StagedChart,
    pub spec: &'a RenderSpec,
    pub output: &'a ProgramOutput,
}

/// What one part gave.
struct ReadPart {
    rendered: Rendered,
    skipped: Vec<Diagnostic>,
    /// Whether variables changed it.
    was_rewritten: bool,
}

impl ChartOutput<'_> {
    pub fn read(&self) -> Rendered {
        let settings = self.spec.options.helm.clone().unwrap_or_default();
        let annotator = match self
            .staged
            .format_1
            .and_then(|key| key.hooks_of(self.output))
        {
            Some((stamp, waves)) => HookAnnotator::new(stamp, Some(waves)),
            None => HookAnnotator::new(self.spec.key, None),
        };
        let mut rendered = Rendered::default();
        let mut crds = BTreeSet::new();
        let mut skipped = Vec::new();
        let mut first_rewritten = None;
        for part in parts(&self.output.text) {
            if part.is_in_crds() && settings.crds == CrdPolicy::Skip {
                continue;
            }
            let read = self.read_part(&part, &annotator);
            if part.is_in_crds() {
                crds.extend(read.rendered.objects.iter().map(|crd| crd.declared.clone()));
            }
            if read.was_rewritten {
                first_rewritten.get_or_insert(part.template);
            }
            skipped.extend(read.skipped);
            rendered.add(&read.rendered);
        }
        rendered.warnings.extend(first_rewritten.map(|template| {
            let message =
                format!("`substitute: true` rewrites `${{…}}` in the output of {template}");
            self.spec.error(message).with_remedy(USE_INPUTS)
        }));
        if settings.create_namespace {
            rendered
                .objects
                .extend(self.missing_namespace(&rendered.objects));
        }
        let mut rendered = rendered.without_lines();
        // Helm prints hooks in the order of their kinds, which decides among those of one weight and name.
        let templated = rendered
            .objects
            .iter()
            .filter(|object| !crds.contains(&object.declared));
        let mut hooks: Vec<_> = templated.filter_map(Hook::of).collect();
        hooks.sort_by(|a, b| {
            (a.weight, a.object.declared.name()).cmp(&(b.weight, b.object.declared.name()))
        });
        let rendered_as = self.output.release;
        rendered.release = Some(Arc::new(Release {
            chart: self.staged.chart_of(self.spec),
            revision: rendered_as.map_or(1, |release| release.revision),
            order: self.output.order,
            is_inherited: rendered_as.is_none(),
            own_crds: rendered_as.map_or(OwnCrds::Established, |release| release.own_crds),
            crds,
            crd_policy: settings.crds,
            hooks,
            skipped,
            wait: settings.wait,
        }));
        rendered
    }

    /// Reads one part. It is first read as it stands, so that a `${…}` in a hook that is left out is no error.
    fn read_part(&self, part: &Part, annotator: &HookAnnotator) -> ReadPart {
        let verbatim = self.read_once(part, annotator, Expansion::Never);
        let is_left_out =
            verbatim.rendered.objects.is_empty() && verbatim.rendered.errors.is_empty();
        if is_left_out || !self.spec.options.expands_output() || !part.text.contains("${") {
            return verbatim;
        }
        let mut expanded = self.read_once(part, annotator, Expansion::AsSettingsSay);
        let checksums = |read: &ReadPart| -> Vec<_> {
            read.rendered
                .objects
                .iter()
                .map(|object| object.checksum)
                .collect()
        };
        expanded.was_rewritten = checksums(&expanded) != checksums(&verbatim);
        if verbatim.rendered.errors.is_empty() {
            for error in &mut expanded.rendered.errors {
                let remedy = error.remedy.take().map(|remedy| remedy + "; ");
                error.remedy = Some(remedy.unwrap_or_default() + USE_INPUTS);
            }
        }
        expanded
    }

    fn read_once(&self, part: &Part, annotator: &HookAnnotator, expansion: Expansion) -> ReadPart {
        let file = file_of(self.spec, part.template)
            .filter(|path| names::below(path, &self.staged.stack_folder).is_some());
        let source = file.map_or(self.spec.source.clone(), Arc::from);
        let manifests = ManifestText {
            text: &[part.text, "\n"].concat(),
            source: &source,
            secret: self.output.secret,
        };
        let mut skipped = Vec::new();
        let prepare = |object: &mut Value| {
            if part.is_in_crds() {
                annotator.annotate_crd(object);
                return true;
            }
            match HookRole::of(object) {
                HookRole::Ordinary => true,
                HookRole::Runs(events) => {
                    annotator.annotate_hook(object, &events);
                    true
                }
                HookRole::Test => false,
                HookRole::Skipped => {
                    skipped.push(skipped_warning(object).in_file(&*source));
                    false
                }
            }
        };
        let mut rendered =
            self.spec
                .options
                .read_with(manifests, RepeatedKeys::LastWins, expansion, prepare);
        if file.is_none() {
            // The template lies in an archive or another folder, so the place does not name it.
            for found in rendered.errors.iter_mut().chain(&mut rendered.warnings) {
                found.message = format!("in {}: {}", part.template, found.message);
            }
        }
        ReadPart {
            rendered,
            skipped,
            was_rewritten: false,
        }
    }

    /// The release's Namespace, as `--create-namespace` makes it. Being create-only, it gives way to any stack that
    /// declares it in full.
    fn missing_namespace(&self, objects: &[Arc<Object>]) -> Option<Arc<Object>> {
        let name = &self.spec.options.namespace;
        let is_it = |object: &Arc<Object>| {
            object.kind().is_namespace()
                && object.declared.name() == name
                && !object.annotations.is_hook
        };
        let is_built_in = ["default", "kube-system", "kube-public"].contains(&name.as_str());
        if is_built_in || objects.iter().any(is_it) {
            return None;
        }
        let namespace = json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name, "labels": {"name": name}, "annotations": {keys::MODE: "create-only"}},
        });
        let origin = Origin {
            source: self.spec.source.clone(),
            line: 0,
        };
        Object::new(namespace, name, origin).ok().map(Arc::new)
    }
}
