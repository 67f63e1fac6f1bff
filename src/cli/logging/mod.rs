//! Logs: each `tracing` event becomes one line, in the journal or on standard error.

mod fold;
mod sink;

use std::fmt;
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tracing::field::{Field, Visit};
use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use fold::Folder;
use sink::Sink;

#[derive(clap::Args)]
pub struct Options {
    /// How logs are written; auto is the journal under systemd, else text
    #[arg(
        long,
        global = true,
        env = "TRUEUP_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "auto"
    )]
    log_format: LogFormat,
    /// The least important level that is logged: error, warn, info or debug
    #[arg(
        long,
        global = true,
        env = "TRUEUP_LOG_LEVEL",
        value_name = "LEVEL",
        default_value = "info"
    )]
    log_level: Level,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Auto,
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Line {
    level: Level,
    message: String,
    fields: Vec<(&'static str, String)>,
}

static LOG: Mutex<Option<(Folder, Sink)>> = Mutex::new(None);

/// A daemon's lines carry the time and go to the journal if there is one; a command's read as messages.
pub fn start(options: &Options, daemon: bool) {
    *LOG.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((Folder::default(), Sink::choose(options.log_format, daemon)));
    let subscriber = tracing_subscriber::registry().with(Lines {
        least: options.log_level,
    });
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Reports the repeats that are still folded.
pub fn flush() {
    write(Folder::unfold_all);
}

fn write(lines: impl FnOnce(&mut Folder) -> Vec<Line>) {
    if let Some((folder, sink)) = &mut *LOG.lock().unwrap_or_else(PoisonError::into_inner) {
        lines(folder).iter().for_each(|line| sink.write(line));
    }
}

struct Lines {
    least: Level,
}

impl<S: Subscriber> Layer<S> for Lines {
    fn enabled(&self, metadata: &Metadata<'_>, _: Context<'_, S>) -> bool {
        // The kube client logs a reply that it cannot decode whole, and that may be a Secret.
        const LIBRARIES: [&str; 4] = ["kube_client", "hyper", "tower", "rustls"];
        metadata.is_event()
            && *metadata.level() <= self.least
            && !LIBRARIES
                .iter()
                .any(|library| metadata.target().starts_with(library))
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        Some(self.least.into())
    }

    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let mut line = Line {
            level: *event.metadata().level(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut line);
        write(|folder| folder.pass(line, Instant::now()));
    }
}

impl Visit for Line {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            "message" => self.message = value.into(),
            name => self.fields.push((name, value.into())),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
