//! A chart's job: from an order to Helm's output for that revision.

use super::output::{self, ChartOutput};
use super::program::Helm;
use super::staged::{INLINE_VALUES, StagedChart};
use super::{installed, patches, values};
use crate::object::Checksum;
use crate::render::cache::{ProgramOutput, RenderedAs};
use crate::render::ciphertext::{self, AllowedCiphertext};
use crate::render::decrypt;
use crate::render::error::RenderError;
use crate::render::input::InputKind;
use crate::render::recipe::Recipe;
use crate::render::rendered::Rendered;
use crate::render::spec::RenderSpec;
use crate::render::stage::Stage;
use crate::stack::{Chart, NextRevision, OwnCrds, ReleaseOrder};

impl Recipe for StagedChart {
    fn chart(&self, spec: &RenderSpec) -> Option<Chart> {
        Some(self.chart_of(spec))
    }

    fn accepts_other_key(&self, key: Checksum, output: &ProgramOutput) -> bool {
        self.format_1.is_some_and(|own| own.fits(key, output))
    }

    fn run(&self, stage: &Stage) -> Result<ProgramOutput, RenderError> {
        decrypt::copy_inputs(stage)?;
        let has_secret_variable = values::expand_staged(stage, &self.expanded)?;
        stage.write(INLINE_VALUES, self.inline_values.as_bytes())?;
        let helm = Helm {
            staged: self,
            stage,
        };
        let (text, release) = match stage.context.order.and_then(|order| order.release) {
            Some(order) => render_for_cluster(&helm, order)?,
            None => (
                render_offline(&helm)?,
                RenderedAs {
                    revision: 1,
                    own_crds: OwnCrds::Assumed,
                },
            ),
        };
        Ok(ProgramOutput {
            release: Some(release),
            secret: has_secret_variable || stage.spec.decrypts(),
            ..stage.output(patches::apply(stage, text)?)
        })
    }

    fn objects(&self, spec: &RenderSpec, output: &ProgramOutput) -> Rendered {
        ChartOutput {
            staged: self,
            spec,
            output,
        }
        .read()
    }

    /// A chart may ship an encrypted file for its program to decrypt, but its values must have been decrypted.
    fn allowed_ciphertext(&self, spec: &RenderSpec) -> AllowedCiphertext {
        let values = ciphertext::input_texts(spec, &[InputKind::Values]);
        AllowedCiphertext::AllBut(values.flat_map(|text| ciphertext::in_text(&text)).collect())
    }
}

fn render_for_cluster(
    helm: &Helm,
    order: ReleaseOrder,
) -> Result<(String, RenderedAs), RenderError> {
    let revision = match order.revision {
        NextRevision::Known(revision) => revision,
        NextRevision::AfterHelm => {
            installed::revision(helm.stage, &helm.staged.release)?.map_or(1, |last| last + 1)
        }
        NextRevision::AfterLastRender => last_rendered(helm.stage).map_or(1, |last| last + 1),
    };
    let rendered_as = |own_crds| RenderedAs { revision, own_crds };
    match helm.render(revision) {
        Ok(text) if order.has_crds => Ok((text, rendered_as(OwnCrds::Established))),
        Ok(text) => Ok((text, rendered_as(OwnCrds::Unknown))),
        Err(error) if order.has_crds => Err(error),
        // A `lookup` of a kind from `crds/` fails until that is applied. `helm install` applies it first.
        Err(error) => match render_with_every_crd(helm) {
            Some(text) => Ok((text, rendered_as(OwnCrds::Assumed))),
            None => Err(error),
        },
    }
}

fn last_rendered(stage: &Stage) -> Option<u32> {
    let output = stage.context.cache.as_ref()?.last_of(&stage.spec.source)?;
    Some(output.release.map_or(1, |release| release.revision))
}

/// Renders as an install into a cluster that has the chart's own CRDs.
fn render_offline(helm: &Helm) -> Result<String, RenderError> {
    let text = match helm.render_offline(&[]) {
        Ok(text) => text,
        Err(error) => return render_with_every_crd(helm).ok_or(error),
    };
    let apis = output::apis_defined_in(&output::only_crds(&text));
    if apis.is_empty() {
        return Ok(text);
    }
    helm.render_offline(&apis)
}

/// Renders a chart that does not render without its CRDs. Those of disabled subcharts are then assumed too.
fn render_with_every_crd(helm: &Helm) -> Option<String> {
    let apis = output::apis_defined_in(&helm.every_crd()?);
    if apis.is_empty() {
        return None;
    }
    let text = helm.render_offline(&apis).ok()?;
    (!output::only_crds(&text).is_empty()).then_some(text)
}
