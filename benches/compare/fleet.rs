//! `trueup fleet` on a real Pushgateway, which holds many copies of one real node's report.

use std::process::Command;
use std::time::Instant;

use serde_json::json;

use crate::report::Report;
use crate::support::upstream::Publisher;
use crate::support::{Output, Sandbox, TestHost, eventually};

const LOOKS: usize = 5;

pub fn run(report: &Report, sizes: &[u32]) {
    let sandbox = Sandbox::offline();
    let publisher = Publisher::new(&sandbox);
    sandbox.write(publisher.home.join("report"), report_of_a_node());
    for &size in sizes {
        // With the check, each push takes as long as a scrape.
        let gateway = publisher.start_pushgateway_with(&["--push.disable-consistency-check"]);
        let url = format!("http://{}", gateway.address);
        publisher.sh(&format!(
            "curl -fsS -X PUT --data-binary @report '{url}/metrics/job/trueup/instance/shop-[1-{size}]'"
        ));
        let case = report.case("boxes").sized(size as usize);
        for _ in 0..LOOKS {
            let start = Instant::now();
            let screen = sandbox.run(&["fleet", &url]);
            case.time("fleet", "trueup", start.elapsed());
            screen.succeeds().says(&format!("{size} healthy"));

            let start = Instant::now();
            let mut curl = Command::new("curl");
            Output::of(
                curl.args(["-fsS", "-o", "/dev/null"])
                    .arg(format!("{url}/metrics")),
            )
            .succeeds();
            case.time("fleet", "the Pushgateway alone", start.elapsed());
        }
    }
}

/// Its metrics, which are what it would push but for two series.
fn report_of_a_node() -> String {
    let host = TestHost::boot();
    host.sandbox
        .write("_revision", "4b825dc642cb6eb9a060e54bf8d69288fbee4904");
    host.sandbox.configure(json!({
        "metrics": {"listen": "127.0.0.1:9464"},
        "report": {"labels": {"ring": "stable", "site": "berlin"}},
    }));
    host.start();
    eventually("the node is healthy, and knows its versions", || {
        let metrics = host.curl("http://127.0.0.1:9464/metrics").ok()?;
        (metrics.contains("trueup_healthy 1") && metrics.contains("program=\"coredns\""))
            .then(|| metrics + "\n")
    })
}
