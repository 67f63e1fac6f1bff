//! Builds the cluster's folder, then each Kustomization that it declares, and so on.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::build::Kustomize;
use super::checkout::{Checkout, Inputs};
use super::kustomization::{edit_as_flux, metadata_patch};
use super::resource::{Reference, Resource, UnitIndex, find};
use super::sources::Sources;
use super::substitution::{Substitution, Withheld};
use crate::diagnostic::Diagnostic;
use crate::import::fields::{Fields, text_at};
use crate::object::keys;
use crate::render::names;

pub struct Unit {
    /// The unit's Flux Kustomization. That of the cluster's folder is made up if the repository has none.
    pub declaration: Resource,
    pub folder: String,
    /// The kustomization, with its paths still from `folder`.
    pub kustomization: Value,
    /// A patch that does to every object what Flux does after the build.
    pub metadata_patch: Option<Value>,
    pub inputs: Inputs,
    pub substitution: Option<Substitution>,
    pub health_timeout: Option<String>,
    /// Whether it counts as ready only once the Kustomizations that it declares are.
    pub waits: bool,
    pub is_suspended: bool,
    pub prunes: bool,
}

pub struct Repository {
    pub checkout: Checkout,
    pub units: Vec<Unit>,
    pub resources: Vec<Resource>,
    pub omissions: Vec<Diagnostic>,
    pub withheld: Withheld,
    own_source: Option<Reference>,
}

impl Repository {
    pub fn read(cluster: &Path, kustomize: &Kustomize) -> anyhow::Result<Self> {
        let (checkout, folder) = Checkout::around(cluster)?;
        let mut repository = Self {
            checkout,
            units: Vec::new(),
            resources: Vec::new(),
            omissions: Vec::new(),
            withheld: Withheld::default(),
            own_source: None,
        };
        let value = json!({"kind": "Kustomization", "metadata": {"namespace": "flux-system", "name": "flux-system"}});
        let made_up = Resource {
            written: value.clone(),
            text: String::new(),
            value,
            file: repository.checkout.on_disk(&folder),
            unit: UnitIndex(0),
        };
        repository.add_unit(made_up, &folder, kustomize)?;
        // After `flux bootstrap`, the folder declares the Kustomization that applies it.
        let own = repository.resources.iter().find(|resource| {
            resource.is_kustomization()
                && names::resolve("/", text_at(&resource.value, "/spec/path")) == folder
        });
        let mut seen = Vec::new();
        if let Some(own) = own.cloned() {
            repository.own_source = Some(own.referent(&own.value["spec"]["sourceRef"]));
            repository.units.clear();
            repository.resources.clear();
            repository.omissions.clear();
            seen.push(own.reference());
            repository.add_unit(own, &folder, kustomize)?;
        }
        while let Some(declaration) = repository.next_unseen(&seen).cloned() {
            seen.push(declaration.reference());
            let folder = repository.folder_of(&declaration);
            let added = folder
                .and_then(|folder| repository.add_unit(declaration.clone(), &folder, kustomize));
            if let Err(error) = added {
                let message = format!("left out, with all that it applies: {}", error.message);
                let error = Diagnostic { message, ..error }.or_remedy("fix that, and import again");
                repository.omissions.push(declaration.place(error));
            }
        }
        Ok(repository)
    }

    pub fn sources(&self) -> Sources<'_> {
        Sources {
            checkout: &self.checkout,
            resources: &self.resources,
            own: self.own_source.as_ref(),
        }
    }

    pub fn unit(&self, index: UnitIndex) -> &Unit {
        &self.units[index.0]
    }

    /// The substitution that applies to a resource, or `None` if nothing is expanded in it.
    pub fn substitution_of(&self, resource: &Resource) -> Option<&Substitution> {
        let substitution = self.unit(resource.unit).substitution.as_ref();
        substitution.filter(|_| !resource.opts_out_of_variables())
    }

    /// One whose variables or source are still unknown comes last, since another unit may declare them.
    fn next_unseen(&self, seen: &[Reference]) -> Option<&Resource> {
        let kustomizations = self
            .resources
            .iter()
            .filter(|resource| resource.is_kustomization());
        let unseen = kustomizations.filter(|resource| !seen.contains(&resource.reference()));
        unseen.min_by_key(|resource| {
            let mut needed = resource.referents("/spec/postBuild/substituteFrom");
            needed.push(resource.referent(&resource.value["spec"]["sourceRef"]));
            needed.retain(|reference| find(&self.resources, reference).is_none());
            needed.len()
        })
    }

    fn folder_of(&self, declaration: &Resource) -> Result<String, Diagnostic> {
        let spec = &declaration.value["spec"];
        if spec.get("kubeConfig").is_some() {
            return Err(Diagnostic::new("it is for another cluster")
                .with_remedy("import that cluster on its own"));
        }
        let source = declaration.referent(&spec["sourceRef"]);
        let folder = self
            .sources()
            .path_in_checkout(&source, text_at(spec, "/path"));
        folder.ok_or_else(|| {
            let source = self.sources().describe(&source);
            Diagnostic::new(format!(
                "its files are in {source}, and not in this checkout"
            ))
            .with_remedy("import a checkout of that, or add it under `sources` in the config")
        })
    }

    fn add_unit(
        &mut self,
        declaration: Resource,
        folder: &str,
        kustomize: &Kustomize,
    ) -> Result<(), Diagnostic> {
        let mut spec = Fields::of_spec(&declaration.value);
        let mut kustomization = self.checkout.kustomization(folder)?;
        let exists = |path: &str| {
            self.checkout
                .on_disk(&names::resolve(folder, path))
                .exists()
        };
        edit_as_flux(&mut kustomization, &mut spec, exists);
        let inputs = self.checkout.inputs(folder, &kustomization)?;
        let built = kustomize.build(&self.checkout, folder, &kustomization, &inputs)?;

        let first = self.resources.len();
        self.resources
            .extend(built.into_iter().map(|built| Resource {
                written: built.value.clone(),
                text: built.text,
                value: built.value,
                file: self.checkout.on_disk(&built.path),
                unit: UnitIndex(self.units.len()),
            }));
        let mut omissions = Vec::new();
        let substitution =
            Substitution::take_from(&declaration, &mut spec, &self.resources, &mut omissions);
        for resource in &mut self.resources[first..] {
            let Some(substitution) = substitution.as_ref() else {
                break;
            };
            if resource.opts_out_of_variables() || !resource.text.contains('$') {
                continue;
            }
            match substitution.expand(&resource.text, &mut self.withheld) {
                Some(value) => resource.value = value,
                None => omissions.push(
                    resource.place(
                        Diagnostic::new("its variables cannot be expanded, or give no valid YAML")
                            .with_remedy(
                                "`trueup check` names the cause; write `$${` for a literal `${`",
                            ),
                    ),
                ),
            }
        }
        for path in &inputs.with_remote_bases {
            let omission = Diagnostic::new(
                "a base is on the network, so it was not searched for Flux's objects or for variables",
            );
            omissions.push(
                omission
                    .in_file(self.checkout.on_disk(path))
                    .with_remedy("keep a copy of it in the repository"),
            );
        }

        let prunes = declaration.value["spec"]["prune"] != false;
        let metadata_patch =
            metadata_patch(spec.map("/commonMetadata/labels"), annotations(&mut spec));
        let health_timeout = spec.text("/timeout");
        let waits = spec.flag("/wait") == Some(true);
        let is_suspended = spec.flag("/suspend") == Some(true);
        // `order` reads the dependencies, and what is healthy is up to trueup's own rules.
        spec.ignore(&[
            "/path",
            "/sourceRef",
            "/interval",
            "/retryInterval",
            "/deletionPolicy",
            "/validation",
            "/decryption",
            "/dependsOn",
            "/healthChecks",
        ]);
        omissions.extend(declaration.place_all(spec.omissions()));
        self.omissions.extend(
            omissions
                .into_iter()
                .map(|omission| declaration.place(omission)),
        );
        self.units.push(Unit {
            declaration,
            folder: folder.to_owned(),
            kustomization,
            metadata_patch,
            inputs,
            substitution,
            health_timeout,
            waits,
            is_suspended,
            prunes,
        });
        Ok(())
    }
}

fn annotations(spec: &mut Fields) -> Map<String, Value> {
    let mut annotations = spec.map("/commonMetadata/annotations");
    if spec.flag("/prune") == Some(false) {
        annotations.insert(keys::PRUNE.into(), json!("false"));
    }
    if spec.flag("/force") == Some(true) {
        annotations.insert(keys::RECREATE.into(), json!("true"));
    }
    annotations
}
