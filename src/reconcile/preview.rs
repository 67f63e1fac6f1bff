//! What a pass would do. It takes no lock, and writes neither to the cluster nor to the disk.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::{StreamExt, stream};

use super::{Effect, Engine};
use crate::cluster::foresee;
use crate::config::Config;
use crate::object::{Diagnostic, ObjectId, StackName};
use crate::plan::{Intent, Memory, Options, Work};
use crate::sources::{self, ClusterUse};
use crate::status::{Board, Held, Timestamp};
use crate::store::File;

const LIST_LIMIT: Duration = Duration::from_secs(120);

pub struct Preview {
    pub changes: Vec<Previewed>,
    pub held: Vec<Held>,
    pub diagnostics: Vec<Diagnostic>,
}

pub struct Previewed {
    pub object: ObjectId,
    pub stack: StackName,
    pub sensitive: bool,
    pub effect: Effect,
}

pub async fn preview(
    config: Arc<Config>,
    kubeconfig: PathBuf,
    stack: Option<&str>,
) -> anyhow::Result<Preview> {
    // The daemon's cache spares dry runs; without it, everything gets one.
    let state = &config.state_dir;
    let memory = super::memory(
        File::Record.read_json(state).ok().flatten(),
        File::Applied.read(state).ok().flatten(),
    );
    let memory = Memory {
        holds: File::Holds
            .read_json(state)
            .ok()
            .flatten()
            .unwrap_or_default(),
        ..memory
    };
    let mut options = Options {
        preview: true,
        ..super::options(&config)
    };
    options.prune.delay = Duration::ZERO;
    let configured: Vec<Arc<str>> = config
        .configured_directories
        .iter()
        .map(|path| path.to_string_lossy().into())
        .collect();
    let has_other_files = config.directories_overridden;
    let mut engine = Engine::new(
        config.clone(),
        kubeconfig,
        Board::default(),
        options,
        memory,
    );
    engine
        .run_until(|engine| engine.link.connection().is_some())
        .await?;
    let read = move || sources::read_once(&config, ClusterUse::Online);
    engine
        .planner
        .update_sources(tokio::task::spawn_blocking(read).await?);
    engine
        .run_until(|engine| engine.planner.is_quiet() && engine.planner.knows_autoscalers())
        .await?;
    if has_other_files {
        engine.planner.stand_in_for_directories(&configured);
    }
    engine.planner.resync();
    let intents = engine.planner.intents(stack).map_err(|why| anyhow!(why))?;
    let changes = stream::iter(intents)
        .map(|(object, stack, intent)| engine.foresee(object, stack, intent))
        .buffered(8);
    let mut changes: Vec<_> = changes.filter_map(std::future::ready).collect().await;
    let mut held = engine.planner.held_now(stack).map_err(|why| anyhow!(why))?;
    held.extend(hold_deletions_of_refused_stacks(&mut changes));
    let concerned = |(of, _): &(StackName, Diagnostic)| {
        stack.is_none_or(|stack| of.is_empty() || **of == *stack)
    };
    let diagnostics = engine
        .planner
        .source_errors()
        .into_iter()
        .filter(concerned)
        .map(|(_, diagnostic)| diagnostic)
        .collect();
    Ok(Preview {
        changes,
        held,
        diagnostics,
    })
}

/// The daemon prunes nothing of a stack until all of it is applied.
fn hold_deletions_of_refused_stacks(changes: &mut Vec<Previewed>) -> Vec<Held> {
    let errors = changes
        .iter()
        .filter(|change| matches!(change.effect, Effect::Error(_)));
    let refused: HashSet<_> = errors.map(|change| change.stack.clone()).collect();
    let deletions = changes.extract_if(.., |change| {
        matches!(change.effect, Effect::Delete) && refused.contains(&change.stack)
    });
    let hold = |deletion: Previewed| Held {
        object: deletion.object.to_string(),
        stack: deletion.stack,
        reason: "its stack would not be wholly applied".into(),
        remedy: "Fix that stack's errors.".into(),
        token: None,
        since: Timestamp::now(),
    };
    deletions.map(hold).collect()
}

impl Engine {
    async fn run_until(&mut self, done: impl Fn(&Self) -> bool) -> anyhow::Result<()> {
        let end = tokio::time::Instant::now() + LIST_LIMIT;
        loop {
            self.act();
            if let Some(why) = self
                .link
                .apiserver
                .message
                .as_ref()
                .filter(|_| self.link.found_down)
            {
                bail!("there is no apiserver to ask: {why}");
            }
            if let Some(diagnostic) = self
                .keeper
                .trouble
                .as_ref()
                .or(self.link.autoscaler_error())
            {
                bail!("{diagnostic}");
            }
            if done(self) {
                return Ok(());
            }
            tokio::time::timeout_at(end, self.receive())
                .await
                .map_err(|_| anyhow!("the apiserver did not answer in time"))?;
        }
    }

    async fn foresee(
        &self,
        object: ObjectId,
        stack: StackName,
        intent: Intent,
    ) -> Option<Previewed> {
        let (effect, sensitive) = match intent {
            Intent::Write(action) => {
                let Work::Write(write) = &action.work else {
                    return None;
                };
                let home_first = self.planner.home_comes_first(&object);
                (
                    foresee(
                        self.link.connection()?,
                        &self.owner,
                        &action,
                        write,
                        home_first,
                    )
                    .await?,
                    write.object.sensitive,
                )
            }
            Intent::CreateLater => (Effect::Create, false),
            Intent::Delete => (Effect::Delete, false),
            Intent::Blocked(why) => (Effect::Error(why), false),
        };
        Some(Previewed {
            object,
            stack,
            sensitive,
            effect,
        })
    }
}
