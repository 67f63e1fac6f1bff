//! The runs of `helm`. None of them writes to the cluster.

use std::fs;
use std::process::Command;

use serde::Deserialize;
use serde_json::json;

use super::output::{self, file_of};
use super::set;
use super::staged::{INLINE_VALUES, StagedChart};
use crate::diagnostic::Diagnostic;
use crate::object::text::{Reader, RepeatedKeys, decode};
use crate::programs::Tool;
use crate::render::context::ClusterAccess;
use crate::render::error::RenderError;
use crate::render::input::InputKind;
use crate::render::kubeconfig;
use crate::render::spec::RenderSpec;
use crate::render::stage::Stage;
use crate::supervise::Ended;

/// The file on the stage with the releases that Helm is told it has made.
const HISTORY: &str = "history.json";

/// Runs `helm` on a filled stage.
pub struct Helm<'a> {
    pub staged: &'a StagedChart,
    pub stage: &'a Stage<'a>,
}

/// What `helm upgrade` prints.
#[derive(Deserialize)]
struct UpgradedRelease {
    #[serde(default)]
    manifest: String,
    #[serde(default)]
    hooks: Vec<RenderedHook>,
}

#[derive(Deserialize)]
struct RenderedHook {
    path: String,
    manifest: String,
}

impl Helm<'_> {
    /// Renders with the cluster's `.Capabilities`, and with `lookup`.
    pub fn render(&self, revision: u32) -> Result<String, RenderError> {
        if revision <= 1 {
            return self.dry_run("template", &["--include-crds"], &json!([]));
        }
        // `helm template` always gives revision 1.
        let last = json!([{
            "name": self.staged.release,
            "namespace": self.stage.spec.options.namespace,
            "version": revision - 1,
            "info": {"status": "deployed"},
            "chart": {"metadata": {"name": "last"}},
        }]);
        let upgraded: UpgradedRelease =
            self.json(&self.dry_run("upgrade", &["--output=json"], &last)?)?;
        // `helm upgrade` leaves out `crds/`.
        let mut text = String::new();
        if self.may_have_crds() {
            let flags = ["--include-crds", "--is-upgrade"];
            text = output::only_crds(&self.dry_run("template", &flags, &json!([]))?);
        }
        text += &upgraded.manifest;
        for hook in upgraded.hooks {
            text += &output::part(&hook.path, &hook.manifest);
        }
        Ok(text)
    }

    /// Renders as an install. `apis` are added to Helm's built-in `.Capabilities`.
    pub fn render_offline(&self, apis: &[String]) -> Result<String, RenderError> {
        let mut command = self.command()?;
        command.args(["template", "--include-crds"]);
        let assumed = &self.stage.context.config.assumed_apis;
        command.args(
            apis.iter()
                .chain(assumed)
                .map(|api| format!("--api-versions={api}")),
        );
        self.run_on_chart(command)
    }

    /// The text of every `crds/`, without rendering.
    pub fn every_crd(&self) -> Option<String> {
        if !self.may_have_crds() {
            return None;
        }
        let mut show = self.command().ok()?;
        show.args(["show", "crds"])
            .arg(self.stage.path(self.staged.chart));
        self.text(self.stage.run(&mut show).ok()?).ok()
    }

    fn may_have_crds(&self) -> bool {
        let mut inputs = self.stage.spec.inputs.iter();
        inputs.any(|input| matches!(input.kind, InputKind::Manifest | InputKind::Archive))
    }

    /// Runs Helm as a dry run. With its history in memory, Helm asks the cluster only for what templates use. It
    /// neither validates the objects, which our own dry run does, nor minds whose they are, or whether their kinds are
    /// served yet.
    fn dry_run(
        &self,
        verb: &str,
        flags: &[&str],
        history: &serde_json::Value,
    ) -> Result<String, RenderError> {
        self.stage.write(HISTORY, history.to_string().as_bytes())?;
        let mut command = self.command()?;
        kubeconfig::pass_to(command.arg(verb), self.stage)?;
        command
            .env("HELM_DRIVER", "memory")
            .env("HELM_MEMORY_DRIVER_DATA", HISTORY)
            .arg("--dry-run=server")
            .args(flags);
        self.run_on_chart(command)
    }

    /// Go collects garbage several times while Helm starts, which takes a fifth of the time of a small render. With
    /// these settings it first does so at 16 MB, and as often as it must to keep a large render within the limit.
    fn command(&self) -> Result<Command, RenderError> {
        let mut command = self.stage.command(Tool::Helm)?;
        command.env("GOGC", "400").env("GOMEMLIMIT", "128MiB");
        Ok(command)
    }

    fn run_on_chart(&self, mut command: Command) -> Result<String, RenderError> {
        command.args(["--namespace", &self.stage.spec.options.namespace]);
        for file in &self.staged.values_files {
            command.args(["--values", file]);
        }
        let settings = self.stage.spec.options.helm.as_ref();
        if settings.is_some_and(|helm| helm.skip_schema_validation) {
            command.arg("--skip-schema-validation");
        }
        command
            .args(["--values", INLINE_VALUES])
            .args(set::flags(self.stage)?)
            .args(["--", &self.staged.release])
            .arg(self.stage.path(self.staged.chart));
        self.text(self.stage.run(&mut command)?)
    }

    fn text(&self, ended: Ended) -> Result<String, RenderError> {
        let stage = self.stage;
        if ended.status.success() {
            return stage.text(ended.stdout);
        }
        let stderr = ended.said();
        if stderr.contains("failed to parse") || stderr.contains("cannot load values.yaml") {
            let errors = syntax_errors_in_values(stage);
            if !errors.is_empty() {
                return Err(RenderError::Permanent(errors));
            }
        }
        let mut error = placed_error(stage.spec, &stage.redacted_stderr(&ended));
        if stderr.contains("specifications of the schema") && stderr.contains("failing loading") {
            error = error.with_remedy(
                "the chart's schema refers to one that cannot be fetched; set `helm.skipSchemaValidation: true`",
            );
        }
        // What `lookup` finds in the cluster may change with no edit.
        Err(match stage.context.cluster {
            ClusterAccess::Up => RenderError::Transient(error),
            ClusterAccess::Down | ClusterAccess::Unused => RenderError::permanent(error),
        })
    }

    /// The error quotes none of the text, which holds the values.
    fn json<T: serde::de::DeserializeOwned>(&self, text: &str) -> Result<T, RenderError> {
        serde_json::from_str(text).map_err(|_| {
            let error = self
                .stage
                .spec
                .error("helm printed something other than the JSON that Helm 4 prints");
            RenderError::Transient(error)
        })
    }
}

/// An error, placed in the template that helm names first, as `CHART/templates/a.yaml:3:14`.
fn placed_error(spec: &RenderSpec, stderr: &str) -> Diagnostic {
    let message = format!("helm: {}", stderr.replace("UPGRADE FAILED: ", ""));
    for word in stderr.split([' ', '(', ')', '"']) {
        let mut parts = word.split(':');
        let Some(file) = file_of(spec, parts.next().unwrap_or_default()) else {
            continue;
        };
        let mut numbers = parts.map(|part| part.parse::<u32>().ok());
        return Diagnostic {
            line: numbers.next().flatten(),
            column: numbers.next().flatten().map(|from_0| from_0 + 1),
            ..Diagnostic::new(message).in_file(file)
        };
    }
    spec.error(message)
}

/// The syntax errors in values files. Our reader gives the real file and the place of a mistake in the values, and
/// quotes none of them.
fn syntax_errors_in_values(stage: &Stage) -> Vec<Diagnostic> {
    let mut errors = Vec::new();
    for input in &stage.spec.inputs {
        if input.kind != InputKind::Values {
            continue;
        }
        let reader = Reader {
            secret: input.encrypted.is_some(),
            repeated_keys: RepeatedKeys::LastWins,
            ..Reader::new(&*input.path, "")
        };
        match decode(fs::read(stage.path(&input.staged)).unwrap_or_default()) {
            Ok(text) => errors.extend(reader.values(&text).err().unwrap_or_default()),
            Err(error) => errors.push(error.in_file(&input.path)),
        }
    }
    errors
}
