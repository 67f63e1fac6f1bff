//! A chart and its values, as they lie on the stage.

use super::format_1;
use crate::render::spec::RenderSpec;
use crate::stack::Chart;

// Places on the stage.
pub const FOLDER: &str = "chart";
pub const ARCHIVE: &str = "chart.tgz";
pub const INLINE_VALUES: &str = "values/inline.json";

pub struct StagedChart {
    pub release: String,
    /// The chart's place on the stage: `FOLDER` or `ARCHIVE`.
    pub chart: &'static str,
    /// The values files' places on the stage.
    pub values_files: Vec<String>,
    /// The values files whose variables are to be expanded, on the stage.
    pub expanded: Vec<String>,
    /// The values from `trueup.yaml`, as JSON.
    pub inline_values: String,
    pub stack_folder: String,
    /// The job's key in format 1, which has no chart with patches or `set`.
    pub format_1: Option<format_1::Key>,
}

impl StagedChart {
    pub fn chart_of(&self, spec: &RenderSpec) -> Chart {
        Chart {
            release: self.release.as_str().into(),
            namespace: spec.options.namespace.as_str().into(),
            inputs: spec.key,
        }
    }
}
