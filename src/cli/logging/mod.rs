//! Logs: each `tracing` event becomes one line, in the journal or on standard error.

mod fold;
mod line;
mod sink;

use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use tracing::level_filters::LevelFilter;
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

use fold::Repeats;
use line::LogLine;
pub use sink::LogStyle;
use sink::{LogFormat, Sink};

#[derive(clap::Args)]
pub struct LogOptions {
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

static LOG: Mutex<Option<(Repeats, Sink)>> = Mutex::new(None);

pub fn start(options: &LogOptions, style: LogStyle) {
    *LOG.lock().unwrap_or_else(PoisonError::into_inner) =
        Some((Repeats::default(), Sink::choose(options.log_format, style)));
    let subscriber = tracing_subscriber::registry().with(LogLayer {
        least: options.log_level,
    });
    let _ = tracing::subscriber::set_global_default(subscriber);
}

/// Reports the repeats that are still folded.
pub fn flush() {
    write(Repeats::unfold_all);
}

fn write(lines: impl FnOnce(&mut Repeats) -> Vec<LogLine>) {
    if let Some((repeats, sink)) = &mut *LOG.lock().unwrap_or_else(PoisonError::into_inner) {
        for line in lines(repeats) {
            sink.write(&line);
        }
    }
}

struct LogLayer {
    least: Level,
}

impl<S: Subscriber> Layer<S> for LogLayer {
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
        let line = LogLine::of(event);
        write(|repeats| repeats.pass(line, Instant::now()));
    }
}
