//! `trueup fleet`

use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;
use serde_json::json;

use super::context::Context;
use super::exit::CommandExit;
use super::output::{self, OutputFormat};
use super::view::{self, Extent, Page};
use crate::config::HttpUrl;
use crate::fleet::{BoxState, BoxStatus, Gateway, Selector};
use crate::timing::parse_duration;

/// List the boxes that report to a Pushgateway, worst first
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  trueup fleet https://push.example.com
  trueup fleet https://push.example.com --select ring=canary \\
    --revision 4b825dc --wait 20m --for 5m

Exits 0 if each of them is healthy, and 1 if one is not, is silent, or if there
is none.")]
pub struct Args {
    /// The Pushgateway, as the boxes have it in report.url
    #[arg(value_parser = |text: &str| HttpUrl::try_from(text.to_owned()))]
    url: HttpUrl,
    /// Only the boxes with this label; repeatable
    #[arg(long = "select", value_name = "KEY=VALUE")]
    selectors: Vec<Selector>,
    /// Also require that this commit, digest or serial is in force
    #[arg(long, value_name = "REV")]
    revision: Option<String>,
    /// Wait this long for each of them to be healthy
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    wait: Option<Duration>,
    /// Then require that they all stay so for this long
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    steady: Option<Duration>,
    /// List every box and cause, however many
    #[arg(long)]
    all: bool,
    /// Holds a bearer token, or USER:PASSWORD
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The server's CA, if the system does not trust it
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);

pub fn run(args: Args, context: &Context) -> anyhow::Result<CommandExit> {
    let gateway = Gateway {
        url: args.url,
        token_file: args.token_file,
        ca_file: args.ca_file,
    };
    let look = || gateway.boxes(&args.selectors, args.revision.as_deref());
    let boxes = watch(
        look,
        args.wait.unwrap_or_default(),
        args.steady.unwrap_or_default(),
    )?;
    let hint = match args.selectors.is_empty() {
        true => "set `report.url` to it, and `report.format` to pushgateway",
        false => "compare --select with their `report.labels`",
    };
    ensure!(
        !boxes.is_empty(),
        "no such box has reported to {}; {hint}",
        gateway.url.origin()
    );
    let extent = if args.all {
        Extent::Everything
    } else {
        Extent::OneScreen
    };
    match context.output {
        OutputFormat::Json => {
            output::print_json(&json!({"healthy": are_healthy(&boxes), "boxes": boxes}))?
        }
        OutputFormat::Text => output::print(view::fleet(Page::for_stdout(extent), &boxes))?,
    }
    Ok(CommandExit::success_if(are_healthy(&boxes)))
}

fn are_healthy(boxes: &[BoxStatus]) -> bool {
    !boxes.is_empty() && boxes.iter().all(|it| it.state == BoxState::Healthy)
}

/// The last look: once all have been healthy for `steady`, or once one is not and `wait` is over.
fn watch(
    look: impl Fn() -> anyhow::Result<Vec<BoxStatus>>,
    wait: Duration,
    steady: Duration,
) -> anyhow::Result<Vec<BoxStatus>> {
    let (start, mut healthy_since) = (Instant::now(), None);
    loop {
        let (asked, boxes) = (Instant::now(), look());
        let is_healthy = boxes.as_deref().is_ok_and(are_healthy);
        healthy_since = is_healthy.then(|| healthy_since.unwrap_or(asked));
        let (since, span) = healthy_since.map_or((start, wait), |since| (since, steady));
        if asked - since >= span {
            return boxes;
        }
        // A large fleet is much work for its Pushgateway.
        let pause = SHORTEST_PAUSE.max(asked.elapsed() * 4);
        sleep(pause.min(span.saturating_sub(since.elapsed())));
    }
}
