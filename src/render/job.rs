//! One run of an upstream program: from the cache or the stage, to objects.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::cache::ProgramOutput;
use super::ciphertext;
use super::context::{ClusterAccess, RenderContext};
use super::decrypted_values::of_inputs;
use super::error::RenderError;
use super::recipe::Recipe;
use super::rendered::Rendered;
use super::spec::RenderSpec;
use super::stage::Stage;
use crate::config::Config;
use crate::object::PrivateValues;
use crate::stack::{Chart, OwnCrds};

pub struct RenderJob {
    pub spec: RenderSpec,
    recipe: Box<dyn Recipe>,
}

impl RenderJob {
    pub(super) fn new(spec: RenderSpec, recipe: impl Recipe + 'static) -> Self {
        Self {
            spec,
            recipe: Box::new(recipe),
        }
    }

    pub(super) fn gives_same_objects(&self, other: &Self) -> bool {
        let (ours, theirs) = (&self.spec, &other.spec);
        ours.key == theirs.key && ours.options == theirs.options && ours.warnings == theirs.warnings
    }

    /// The chart, or `None` unless it is a chart.
    pub fn chart(&self) -> Option<Chart> {
        self.recipe.chart(&self.spec)
    }

    /// Takes the output from the cache, or else runs the program. Blocks.
    pub(super) fn run(&self, context: &RenderContext) -> Result<Rendered, RenderError> {
        let is_current =
            |key, output: &_| key == self.spec.key || self.recipe.accepts_other_key(key, output);
        if context.order.is_none()
            && let Some(cache) = &context.cache
            && let Some(output) = cache.load(&self.spec.source, is_current)
        {
            let rendered = self.objects(&output);
            // An output in format 1 may have come of a UTF-16 file that was left encrypted.
            if rendered.errors.is_empty() || !self.spec.decrypts() {
                return Ok(rendered);
            }
        }
        Ok(self.objects(&self.run_program(context)?))
    }

    /// The values in the encrypted inputs. Blocks. `None` if an input cannot be decrypted.
    pub fn decrypted_values(&self, config: &Arc<Config>) -> Option<PrivateValues> {
        if !self.spec.decrypts() {
            return Some(PrivateValues::default());
        }
        let context = RenderContext::without_cluster(config.clone());
        of_inputs(&Stage::create(&self.spec, &context).ok()?)
    }

    fn objects(&self, output: &ProgramOutput) -> Rendered {
        let mut rendered = self.recipe.objects(&self.spec, output);
        let allowed = || self.recipe.allowed_ciphertext(&self.spec);
        let embedded = ciphertext::embedded(&rendered.objects, allowed);
        rendered
            .errors
            .extend(ciphertext::in_values(&rendered.objects));
        rendered.errors.extend(embedded);
        rendered.warnings.extend_from_slice(&self.spec.warnings);
        rendered
    }

    fn run_program(&self, context: &RenderContext) -> Result<ProgramOutput, RenderError> {
        if self.chart().is_some() {
            let is_ordered = context.order.is_some_and(|order| order.release.is_some());
            match context.cluster {
                ClusterAccess::Down => return Err(RenderError::NeedsCluster),
                ClusterAccess::Up if !is_ordered => return Err(RenderError::NeedsOrder),
                ClusterAccess::Up | ClusterAccess::Unused => {}
            }
        }
        let output = self.recipe.run(&Stage::create(&self.spec, context)?)?;
        let is_draft = output
            .release
            .is_some_and(|release| release.own_crds == OwnCrds::Assumed);
        // A job that was overtaken must not replace the entry of the one that is in force.
        if let Some(cache) = &context.cache
            && !is_draft
            && !context.cancelled.load(Ordering::Relaxed)
        {
            cache.save(&self.spec.source, self.spec.key, &output);
        }
        Ok(output)
    }
}
