//! What a pass would do. It takes no lock, and writes neither to the cluster nor to the disk.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::{StreamExt, stream};

use super::Engine;
use crate::cluster::{PlannedChange, Prerequisites, diff_write};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::ObjectId;
use crate::panics;
use crate::plan::{Input, Intent, Work};
use crate::sources::{self, ClusterUse};
use crate::stack::StackName;
use crate::status::{Held, Timestamp};

const CONCURRENT_DRY_RUNS: usize = 8;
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
    /// The record says that its live content may come from decrypted text.
    pub was_decrypted: bool,
    pub diff: PlannedChange,
}

pub async fn preview(
    config: Arc<Config>,
    kubeconfig: PathBuf,
    stack: Option<&str>,
) -> anyhow::Result<Preview> {
    let mut engine = list_cluster(&config, kubeconfig).await?;
    let planner = &mut engine.planner;
    if config.directories_overridden {
        let configured: Vec<Arc<str>> = sources::replaced_paths(&config)
            .iter()
            .map(|path| path.to_string_lossy().into())
            .collect();
        planner.take(Input::ReplacedDirectories(&configured));
    }
    planner.take(Input::Resync);
    let intents = planner.intents(stack).map_err(|why| anyhow!(why))?;
    let mut changes: Vec<_> = stream::iter(intents)
        .map(|(object, stack, intent)| preview_object(&engine, object, stack, intent))
        .buffered(CONCURRENT_DRY_RUNS)
        .filter_map(std::future::ready)
        .collect()
        .await;
    let mut held = engine.planner.held_now(stack).map_err(|why| anyhow!(why))?;
    held.extend(hold_deletions_of_refused_stacks(&mut changes));
    let mut diagnostics = Vec::new();
    for (of, error) in engine.planner.source_errors() {
        // An error of a whole directory has no stack, and concerns all.
        if stack.is_none_or(|stack| of.is_empty() || *of == *stack) {
            diagnostics.push(error);
        }
        // What it declares is unknown. The daemon goes on with its last good revision, and nothing is missing.
        if !engine.planner.has_read_stack(&of) {
            held.retain(|held| held.stack != of);
        }
    }
    Ok(Preview {
        changes,
        held,
        diagnostics,
    })
}

/// An engine whose planner has the files, and the live objects of their kinds.
async fn list_cluster(config: &Arc<Config>, kubeconfig: PathBuf) -> anyhow::Result<Engine> {
    let for_engine = config.clone();
    let mut engine = panics::blocking(|| Engine::preview(for_engine, kubeconfig)).await;
    // The files come second, since a chart's `lookup` and its revision need the cluster.
    run_until(&mut engine, |engine| engine.planner.may_read_now()).await?;
    engine.planner.take(Input::Survey);
    run_until(&mut engine, |engine| engine.planner.has_surveyed()).await?;
    let order_of = engine.planner.render_orders();
    let config = config.clone();
    let read = move || sources::read_once_as_ordered(&config, ClusterUse::Online, &order_of);
    let updates = tokio::task::spawn_blocking(read).await?;
    engine.planner.take(Input::Sources(updates));
    run_until(&mut engine, |engine| {
        engine.planner.is_quiet() && engine.planner.knows_autoscalers()
    })
    .await?;
    Ok(engine)
}

/// The daemon prunes nothing of a stack until all of it is applied.
fn hold_deletions_of_refused_stacks(changes: &mut Vec<Previewed>) -> Vec<Held> {
    let errors = changes
        .iter()
        .filter(|change| matches!(change.diff, PlannedChange::Error(_)));
    let refused: HashSet<_> = errors.map(|change| change.stack.clone()).collect();
    let deletions = changes.extract_if(.., |change| {
        matches!(change.diff, PlannedChange::Delete) && refused.contains(&change.stack)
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

async fn run_until(engine: &mut Engine, done: impl Fn(&Engine) -> bool) -> anyhow::Result<()> {
    let end = tokio::time::Instant::now() + LIST_LIMIT;
    loop {
        engine.act();
        if let Some(why) = engine.link.reach().error() {
            bail!("there is no apiserver to ask: {why}");
        }
        if let Some(error) = engine.blocking_error() {
            bail!("{error}");
        }
        if done(engine) {
            return Ok(());
        }
        tokio::time::timeout_at(end, engine.receive())
            .await
            .map_err(|_| anyhow!("the apiserver did not answer in time"))?;
    }
}

/// `None` if nothing would change.
async fn preview_object(
    engine: &Engine,
    object: ObjectId,
    stack: StackName,
    intent: Intent,
) -> Option<Previewed> {
    let mut sensitive = false;
    let diff = match intent {
        Intent::Write(action) => {
            let Work::Write(write) = &action.work else {
                return None;
            };
            sensitive = write.object.sensitive;
            let prerequisites = if engine.planner.prerequisite_comes_first(&object) {
                Prerequisites::Pending
            } else {
                Prerequisites::Applied
            };
            let session = engine.link.session()?;
            diff_write(
                session.connection(),
                session.owner(),
                &action,
                write,
                prerequisites,
                |denial| engine.planner.pass_may_lift(&object, denial),
            )
            .await?
        }
        Intent::CreateLater => PlannedChange::Create,
        Intent::Delete => PlannedChange::Delete,
        Intent::Blocked(why) => PlannedChange::Error(why),
    };
    Some(Previewed {
        was_decrypted: engine.planner.record().was_decrypted(&object),
        object,
        stack,
        sensitive,
        diff,
    })
}
