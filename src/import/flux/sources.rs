//! Flux's sources: which of them are this checkout, and where the charts of the others are.

use serde_json::{Value, json};

use super::checkout::{Checkout, same_repository};
use super::git_ref::GitRef;
use super::resource::{Reference, Resource, find};
use crate::diagnostic::Diagnostic;
use crate::import::chart::Chart;
use crate::import::fields::{Fields, text_at};
use crate::render::names;

/// What `flux bootstrap` calls the repository that it was run on.
const BOOTSTRAP: &str = "flux-system";

pub struct Sources<'a> {
    pub checkout: &'a Checkout,
    pub resources: &'a [Resource],
    /// The source of the Kustomization that applies the cluster's folder, if the repository declares one.
    pub own: Option<&'a Reference>,
}

impl Sources<'_> {
    /// The path in the checkout for one in `source`. `None` if the source is elsewhere.
    pub fn path_in_checkout(&self, source: &Reference, path: &str) -> Option<String> {
        let path = names::resolve("/", path);
        if source.kind == "ExternalArtifact" {
            return self.path_in_artifact(source, &path);
        }
        self.is_checkout(source, &path).then_some(path)
    }

    /// The source, with the ref that it follows.
    pub fn describe(&self, source: &Reference) -> String {
        match self.ref_of(source) {
            Some(git_ref) => format!("{source} at the {git_ref}"),
            None => source.to_string(),
        }
    }

    /// What the stacks lack of a GitRepository that is this checkout.
    pub fn omissions_of(&self, source: &Resource) -> Vec<Diagnostic> {
        if !self.is_checkout(&source.reference(), "/") {
            return Vec::new();
        }
        let spec = &source.value["spec"];
        let filters = json!({"spec": {"ignore": spec["ignore"], "include": spec["include"]}});
        let mut omissions = Fields::of_spec(&filters).omissions();
        let pinned = GitRef::of(&source.value).filter(|git_ref| !git_ref.is_branch());
        if let Some(git_ref) = pinned.filter(|it| self.is_checked_out(it) != Some(true)) {
            let omission = Diagnostic::new(format!(
                "Flux applies the {git_ref}, and the stacks were made of the work tree, which is elsewhere"
            ));
            let omission = omission.with_remedy("check that out, and import again");
            omissions.push(("spec.ref".into(), omission));
        }
        source.place_all(omissions)
    }

    fn ref_of(&self, source: &Reference) -> Option<GitRef> {
        let source = find(self.resources, source).filter(|it| it.kind() == "GitRepository");
        GitRef::of(&source?.value)
    }

    fn is_checked_out(&self, git_ref: &GitRef) -> Option<bool> {
        git_ref.is_checked_out_in(&self.checkout.on_disk("/"))
    }

    fn is_checkout(&self, source: &Reference, path: &str) -> bool {
        self.own == Some(source)
            || source.name == BOOTSTRAP
            || (self.is_this_repository(source, path) && self.has_this_ref(source))
    }

    /// A second source of one repository is mostly there to hold production at a tag.
    fn has_this_ref(&self, source: &Reference) -> bool {
        let Some(git_ref) = self.ref_of(source) else {
            return true;
        };
        let own_ref = self.own.and_then(|own| self.ref_of(own));
        own_ref.as_ref() == Some(&git_ref)
            || (self.is_checked_out(&git_ref)).unwrap_or(git_ref.is_branch() && own_ref.is_none())
    }

    fn is_this_repository(&self, source: &Reference, path: &str) -> bool {
        let url_of = |source| Some(text_at(&find(self.resources, source)?.value, "/spec/url"));
        // With nothing else to go by, a folder that is here is taken to be the one that is meant.
        let is_here = || path != "/" && self.checkout.on_disk(path).is_dir();
        let Some(url) = url_of(source) else {
            return is_here();
        };
        let own_url = self.own.and_then(url_of);
        let is_same = own_url.map(|own| same_repository(own, url));
        source.kind == "GitRepository"
            && is_same
                .or_else(|| self.checkout.is_clone_of(url))
                .unwrap_or_else(is_here)
    }

    /// An ArtifactGenerator copies folders of a source to new places.
    fn path_in_artifact(&self, artifact: &Reference, path: &str) -> Option<String> {
        let items = |value: &'_ Value| value.as_array().cloned().unwrap_or_default();
        let generators = self.resources.iter().filter(|resource| {
            resource.kind() == "ArtifactGenerator" && resource.namespace() == artifact.namespace
        });
        for generator in generators {
            let spec = &generator.value["spec"];
            let artifacts = items(&spec["artifacts"]);
            let made = artifacts
                .iter()
                .filter(|made| made["name"] == *artifact.name);
            for copy in made.flat_map(|made| items(&made["copy"])).rev() {
                let to = names::resolve("/", text_at(&copy, "/to").trim_start_matches("@artifact"));
                let from = text_at(&copy, "/from").strip_suffix("**");
                let from = from.and_then(|from| from.strip_prefix('@')?.split_once('/'));
                let (Some(rest), Some((alias, folder))) = (names::below(path, &to), from) else {
                    continue;
                };
                let source = items(&spec["sources"])
                    .into_iter()
                    .find(|source| source["alias"] == alias)?;
                let path = names::resolve("/", &names::join(folder, rest));
                return self
                    .is_checkout(&generator.referent(&source), &path)
                    .then_some(path);
            }
        }
        None
    }
}

/// A chart in a HelmRepository, or the one that an OCIRepository is. Also returns what is lost of the source.
pub fn remote_chart(
    source: &Resource,
    name: String,
    version: Option<String>,
) -> (Chart, Vec<Diagnostic>) {
    let mut spec = Fields::of_spec(&source.value);
    let url = spec.text("/url").unwrap_or_default();
    let chart = match source.kind() {
        _ if url.contains('@') => Chart::Missing(format!(
            "the URL of {} holds credentials",
            source.reference()
        )),
        "HelmRepository" => Chart::Repository { url, name, version },
        "OCIRepository" => {
            let tag = spec.text("/ref/tag").filter(|tag| tag != "latest");
            match spec.text("/ref/semver").or(tag) {
                // A tag cannot hold a `+`, so Helm writes `_`.
                Some(version) => Chart::in_registry(&url, Some(version.replace('_', "+"))),
                None => Chart::Missing(format!("{} names no version", source.reference())),
            }
        }
        _ => {
            return (
                Chart::Missing(format!("it is in {}", source.reference())),
                Vec::new(),
            );
        }
    };
    spec.ignore(&["/interval", "/timeout", "/type", "/layerSelector"]);
    spec.ignore_if("/provider", &["generic"]);
    let mut omissions = spec.omissions();
    for (_, omission) in &mut omissions {
        let remedy = "if the chart cannot be fetched without, `helm pull` it into the stack";
        omission.remedy = Some(remedy.into());
    }
    if source.kind() == "OCIRepository" {
        let omission = Diagnostic::new(
            "Flux adds a digest to this chart's version, so pods that have the version in a label restart at the takeover",
        );
        omissions.push((String::new(), omission));
    }
    (chart, source.place_all(omissions))
}
