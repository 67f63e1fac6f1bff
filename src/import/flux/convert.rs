//! Makes the stacks, and lists what is in none of them.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::{Value, json};

use super::build::Kustomize;
use super::kustomization::{COPY, append, deletion_patch, relocated};
use super::order::{NamedStack, Order};
use super::release;
use super::repository::{Repository, Unit};
use super::resource::{FLUX_ITSELF, Reference, Resource, UnitIndex};
use super::substitution::{Substitution, Uses};
use super::variables::SharedVariables;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::Owner;
use crate::import::draft::Draft;
use crate::import::fields::text_at;
use crate::import::output::{FileContent, Import};
use crate::import::secrets::SecretValues;
use crate::object::text::{peek, to_yaml};
use crate::render::SopsFormat;

const PREAMBLE: &str = "# Flux's own objects are patched out below. Each HelmRelease is now a stack beside this one.\n";

struct Converter<'a> {
    repository: &'a Repository,
    shared: SharedVariables,
    import: Import,
    /// The paths of the checkout that go into the copy.
    inputs: BTreeSet<String>,
    chart_sources: Vec<Reference>,
    namespaces_in_use: BTreeSet<String>,
}

/// kustomize runs as `user`.
pub fn from_flux(cluster: &Path, config: &Config, user: Option<Owner>) -> anyhow::Result<Import> {
    let repository = Repository::read(cluster, &Kustomize::find(config, user)?)?;
    anyhow::ensure!(
        repository.resources.iter().any(Resource::is_for_flux),
        "{} declares nothing for Flux; name the cluster's folder, such as clusters/production",
        cluster.display()
    );
    let substitutions = repository
        .units
        .iter()
        .filter_map(|unit| unit.substitution.as_ref());
    let mut converter = Converter {
        repository: &repository,
        shared: SharedVariables::of(substitutions),
        import: Import::default(),
        inputs: BTreeSet::new(),
        chart_sources: Vec::new(),
        namespaces_in_use: BTreeSet::new(),
    };
    let stacks = converter.name_stacks();
    let order = Order {
        repository: &repository,
        stacks: &stacks,
    };
    for stack in &stacks {
        let mut draft = match stack.release {
            Some(release) => converter.release_stack(release),
            None => converter.unit_stack(stack.unit),
        };
        draft.set(&["dependsOn"], order.dependencies(stack));
        converter.freeze_if_suspended(stack, &mut draft);
        draft.finish(&stack.name, &mut converter.import);
    }
    for omission in repository
        .omissions
        .iter()
        .cloned()
        .chain(order.omissions())
    {
        converter.import.omit(omission);
    }
    converter.shared.add_to(&mut converter.import);
    converter.keep_flux_namespace();
    converter.list_what_is_left_out();
    converter.copy_inputs()?;
    let objects = repository.resources.iter().map(|resource| &resource.value);
    converter.import.protect(&SecretValues::of(objects));
    Ok(converter.import)
}

impl<'a> Converter<'a> {
    /// Releases choose first: a Kustomization is often named after the one that it holds.
    fn name_stacks(&mut self) -> Vec<NamedStack<'a>> {
        let wishes = |resource: &Resource, suffix: &str| {
            let namespace = resource.namespace();
            let name = resource.name();
            [
                name.to_owned(),
                format!("{name}{suffix}"),
                format!("{namespace}-{name}{suffix}"),
            ]
        };
        let mut stacks: Vec<NamedStack> = Vec::new();
        for release in self
            .repository
            .resources
            .iter()
            .filter(|resource| resource.is_release())
        {
            let reference = release.reference();
            let why = if release.value["spec"].get("kubeConfig").is_some() {
                "left out: it is for another cluster"
            } else if stacks
                .iter()
                .filter_map(|stack| stack.release)
                .any(|other| other.is(&reference))
            {
                "left out: another Kustomization declares it too, and that one was taken"
            } else {
                stacks.push(NamedStack {
                    name: self
                        .import
                        .name_stack(&wishes(release, ""), reference.to_string()),
                    unit: release.unit,
                    release: Some(release),
                });
                continue;
            };
            self.import.omit(release.place(Diagnostic::new(why)));
        }
        for (index, unit) in self.repository.units.iter().enumerate() {
            let has_objects = self.resources_of(UnitIndex(index)).any(Resource::is_kept);
            if has_objects || !unit.inputs.with_remote_bases.is_empty() {
                let from = unit.declaration.reference().to_string();
                stacks.push(NamedStack {
                    name: self
                        .import
                        .name_stack(&wishes(&unit.declaration, "-manifests"), from),
                    unit: UnitIndex(index),
                    release: None,
                });
            }
        }
        stacks
    }

    fn resources_of(&self, unit: UnitIndex) -> impl Iterator<Item = &'a Resource> + use<'a> {
        self.repository
            .resources
            .iter()
            .filter(move |resource| resource.unit == unit)
    }

    fn release_stack(&mut self, resource: &Resource) -> Draft {
        let mut release = release::convert(self.repository, resource);
        if let Some(substitution) = self.repository.substitution_of(resource) {
            let vars = self.stack_vars(substitution, &release.uses);
            release.draft.set(&["vars"], vars);
        }
        self.inputs.extend(release.inputs);
        self.chart_sources.extend(release.sources);
        self.namespaces_in_use.insert(release.namespace);
        for omission in release.omissions {
            self.import.omit(resource.place(omission));
        }
        release.draft
    }

    fn stack_vars(&mut self, substitution: &Substitution, uses: &Uses) -> Value {
        let (withheld, mut omissions) = (&self.repository.withheld, Vec::new());
        let vars = self
            .shared
            .stack_vars(substitution, uses, withheld, &mut omissions);
        for omission in omissions {
            self.import.omit(omission);
        }
        vars
    }

    fn unit_stack(&mut self, index: UnitIndex) -> Draft {
        let unit = self.repository.unit(index);
        let mut draft = Draft::new();
        draft.set(&["healthTimeout"], unit.health_timeout.clone());
        let kustomization = self.kustomization_text(index, unit);
        if unit.substitution.is_none() && self.repository.withheld.are_in(&kustomization) {
            let omission = Diagnostic::new(
                "it uses a variable whose value is encrypted or missing, and its stack expands none",
            );
            let remedy = "write the value into the stack's kustomization.yaml";
            self.import
                .omit(unit.declaration.place(omission.with_remedy(remedy)));
        }
        draft.add_file("kustomization.yaml", kustomization);
        self.inputs.extend(unit.inputs.files.keys().cloned());

        let kept: Vec<_> = self
            .resources_of(index)
            .filter(|resource| resource.is_kept())
            .collect();
        self.namespaces_in_use
            .extend(kept.iter().map(|resource| resource.namespace().to_owned()));
        if let Some(substitution) = &unit.substitution {
            let mut uses = Uses::default();
            for resource in kept
                .iter()
                .filter(|resource| !resource.opts_out_of_variables())
            {
                uses.note(&resource.text, &resource.file);
            }
            // These may use any variable, unseen.
            if kept.iter().any(|resource| resource.is_encrypted())
                || !unit.inputs.with_remote_bases.is_empty()
            {
                uses.all.extend(substitution.variables.keys().cloned());
            }
            draft.set(&["vars"], self.stack_vars(substitution, &uses));
            draft.set(&["substitute"], "flux");
        }
        draft
    }

    fn kustomization_text(&self, index: UnitIndex, unit: &Unit) -> String {
        let for_flux = self
            .resources_of(index)
            .filter(|resource| resource.is_for_flux());
        let groups: BTreeSet<_> = for_flux.map(Resource::group).collect();
        let mut targets: Vec<Value> = groups.iter().map(|group| json!({"group": group})).collect();
        if self.resources_of(index).any(Resource::is_flux_itself) {
            targets.push(json!({"labelSelector": FLUX_ITSELF}));
        }
        let preamble = if targets.is_empty() { "" } else { PREAMBLE };
        let patches = targets
            .into_iter()
            .map(deletion_patch)
            .chain(unit.metadata_patch.clone());
        let mut kustomization =
            relocated(&unit.kustomization, &unit.folder, &self.repository.checkout);
        append(&mut kustomization, "patches", patches.collect());
        preamble.to_owned() + &to_yaml(&kustomization)
    }

    fn freeze_if_suspended(&mut self, stack: &NamedStack, draft: &mut Draft) {
        let unit = self.repository.unit(stack.unit);
        let suspended = match stack.release {
            Some(release) if release.value["spec"]["suspend"] == true => release,
            _ if unit.is_suspended => &unit.declaration,
            _ => return,
        };
        draft.freeze();
        let omission = Diagnostic::new(format!(
            "it is suspended, so the stack {} is frozen",
            stack.name
        ));
        let remedy = format!("remove {}.skip to apply it", stack.name);
        self.import
            .omit(suspended.place(omission.with_remedy(remedy)));
    }

    /// Keeps Flux's namespace. People keep their settings in `flux-system`, which only Flux's own manifests declare.
    fn keep_flux_namespace(&mut self) {
        for namespace in std::mem::take(&mut self.namespaces_in_use) {
            let declarations: Vec<_> = self
                .repository
                .resources
                .iter()
                .filter(|resource| resource.kind() == "Namespace" && resource.name() == namespace)
                .collect();
            let is_flux_s = namespace == "flux-system" || !declarations.is_empty();
            if is_flux_s
                && declarations
                    .iter()
                    .all(|resource| resource.is_flux_itself())
            {
                let from = format!("Namespace/{namespace}");
                let name = self
                    .import
                    .name_stack(&[format!("{namespace}-namespace")], from);
                let object = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
                self.import
                    .add_file(format!("{name}.yaml"), to_yaml(&object));
            }
        }
    }

    fn list_what_is_left_out(&mut self) {
        for resource in &self.repository.resources {
            if resource.is_for_flux() && resource.kind() == "GitRepository" {
                for omission in self.repository.sources().omissions_of(resource) {
                    self.import.omit(omission);
                }
            }
            let omission = match resource.kind() {
                _ if resource.is_flux_itself() => {
                    self.import.omit(Diagnostic::new("left out: these objects are Flux itself").in_file(&resource.file));
                    continue;
                }
                _ if resource.is_kept() || resource.is_kustomization() || resource.is_release() => continue,
                "GitRepository" | "Bucket" | "ArtifactGenerator" => {
                    Diagnostic::new("left out: the stacks hold a copy of the files, which does not follow this source")
                        .with_remedy("commit them, and name that repository under `sources` in the config")
                }
                _ if self.chart_sources.contains(&resource.reference()) => continue,
                "HelmRepository" | "OCIRepository" | "HelmChart" => Diagnostic::new("left out: no imported release uses it"),
                "Alert" | "Provider" => Diagnostic::new("left out: trueup sends no notifications")
                    .with_remedy("use its metrics, or `report` in the config"),
                _ => Diagnostic::new("left out: only Flux acts on this kind"),
            };
            self.import.omit(resource.place(omission));
        }
        let decrypting = self.repository.units.iter().map(|unit| &unit.declaration);
        let keys: BTreeSet<_> = decrypting
            .map(|unit| text_at(&unit.value, "/spec/decryption/secretRef/name"))
            .collect();
        for name in keys.into_iter().filter(|name| !name.is_empty()) {
            let omission = Diagnostic::new(format!(
                "the SOPS key in the Secret {name} is not carried over"
            ));
            self.import.omit(
                omission.with_remedy("put it on the node, and set sops.ageKeyFile in the config"),
            );
        }
    }

    fn copy_inputs(&mut self) -> Result<(), Diagnostic> {
        let checkout = &self.repository.checkout;
        for path in std::mem::take(&mut self.inputs) {
            let bytes = checkout.read(&path)?;
            let has_age_key =
                peek(&bytes).is_some_and(|text| text.contains("BEGIN AGE ENCRYPTED FILE"));
            if SopsFormat::detect(&path, &bytes).is_some() && !has_age_key {
                let omission = Diagnostic::new(
                    "it is not encrypted to an age key, the only kind that trueup uses",
                );
                let omission = omission.in_file(checkout.on_disk(&path));
                self.import.omit(
                    omission.with_remedy("add one to its copy with: sops rotate -i --add-age"),
                );
            }
            self.import.add_file(
                format!("{COPY}{path}"),
                FileContent::CopyOf(checkout.on_disk(&path)),
            );
        }
        Ok(())
    }
}
