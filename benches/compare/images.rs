//! An image over a good link and over one that is cut, beside containerd's own pull; and the switch to it.

use std::cell::Cell;
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::json;

use crate::report::{Report, Unit};
use crate::support::far_registry::{FarRegistry, Link};
use crate::support::images::{Layer, noise};
use crate::support::objects::{CONTAINER, Manifest, config_map, deployment, object};
use crate::support::{Neighbour, TestHost, eventually_within};

const MEGABYTE: usize = 1_000_000;
const SMALL_MB: usize = 5;
/// In bytes a second.
const GOOD_LINK: u64 = 12_500_000;
const CUTS: u64 = 5;
/// containerd gets this many tries, with the kubelet's first pause between them.
const TRIES: usize = 8;
const PAUSE: Duration = Duration::from_secs(10);
const PATIENCE: Duration = Duration::from_secs(900);
/// Lets the node finish syncing and measuring the last image.
const SETTLE: Duration = Duration::from_secs(5);
const SWITCHES: usize = 3;

struct Bench {
    registry: FarRegistry,
    host: TestHost,
    /// Each image is new, since containerd shares blobs between its namespaces.
    images: Cell<u64>,
}

pub fn run(report: &Report, megabytes: usize) {
    let host = TestHost::boot();
    let neighbour = Neighbour::of(&host);
    let bench = Bench {
        registry: FarRegistry::start(&host.sandbox, &neighbour, false),
        host,
        images: Cell::new(0),
    };
    bench.host.start();
    bench.host.await_health();

    for (name, bytes_per_second) in [("100 Mbit/s", Some(GOOD_LINK)), ("no limit", None)] {
        let case = report.case(&format!("{megabytes} MB, {name}"));
        let link = Link {
            bytes_per_second,
            ..Link::default()
        };
        let time = bench.fetch(&bench.push(megabytes, link));
        case.time("image: fetched and unpacked", "trueup", time);
        let (image, start) = (bench.push(megabytes, link), Instant::now());
        assert!(bench.pull_with_containerd(&image));
        case.time("image: fetched and unpacked", "containerd", start.elapsed());
    }

    let size = (megabytes * MEGABYTE) as u64;
    let case = report.case(&format!("{megabytes} MB, cut every fifth"));
    let link = Link {
        bytes_per_second: Some(GOOD_LINK),
        cut_every: Some(size / CUTS),
        is_down: false,
    };
    let note = |who, has_arrived: bool| {
        let share = bench.registry.moved() as f64 / size as f64 * 100.0;
        case.add("image: bytes moved, of its size", who, Unit::Percent, share);
        case.add("image: has arrived", who, Unit::Count, has_arrived.into());
    };
    bench.fetch(&bench.push(megabytes, link));
    note("trueup", true);
    let image = bench.push(megabytes, link);
    let has_arrived = (0..TRIES).any(|tries| {
        sleep(PAUSE * u32::from(tries > 0));
        bench.pull_with_containerd(&image)
    });
    note("containerd", has_arrived);

    for megabytes in [SMALL_MB, megabytes] {
        let case = report.case("MB").sized(megabytes);
        for _ in 0..SWITCHES {
            case.time(
                "image: window to the new pod",
                "trueup",
                bench.switch(megabytes),
            );
        }
    }
}

impl Bench {
    /// An image of a shell and one large layer.
    fn push(&self, megabytes: usize, link: Link) -> String {
        let number = self.images.replace(self.images.get() + 1);
        let bytes = (megabytes * MEGABYTE).saturating_sub(Layer::shell().bytes().len());
        let (shell, goods) = (std::fs::read("/bin/busybox").unwrap(), noise(number, bytes));
        let layer = Layer::of(&[("bin/sh", &shell), ("goods", &goods)]);
        let image = self.registry.push(&format!("app:{number}"), &[layer]);
        self.host.sh("sync -f /var/lib").succeeds();
        sleep(SETTLE);
        self.registry.set_link(link);
        image
    }

    /// From the saved file until the revision is out.
    fn fetch(&self, image: &str) -> Duration {
        let (sandbox, start) = (&self.host.sandbox, Instant::now());
        let stack = format!("ahead-{}", self.images.get());
        sandbox.write(
            format!("../{stack}/trueup.yaml"),
            json!({"images": [image]}),
        );
        sandbox.write(format!("../{stack}/map.json"), config_map(&stack, "1"));
        let made = sandbox.root.join(&stack);
        std::fs::rename(made, sandbox.root.join("manifests").join(&stack)).unwrap();
        let api = sandbox.api();
        eventually_within(PATIENCE, "the revision is out", || {
            api.exists(&format!("ConfigMap/{stack}"))
        });
        let time = start.elapsed();
        self.ctr("k8s.io", &format!("images check name=={image}"))
            .says("complete")
            .says("true");
        time
    }

    fn pull_with_containerd(&self, image: &str) -> bool {
        let pull = format!("images pull --plain-http {image} >/dev/null");
        self.ctr("bench", &pull).code == 0
    }

    fn ctr(&self, namespace: &str, line: &str) -> crate::support::Output {
        let address = "--address /run/trueup-node/containerd.sock";
        self.host
            .sh(&format!("ctr {address} -n {namespace} {line}"))
    }

    /// `sync --now` opens the window.
    fn switch(&self, megabytes: usize) -> Duration {
        let (sandbox, image) = (&self.host.sandbox, self.push(megabytes, Link::default()));
        let day = self.host.sh("date -d '+3 days' +%a").stdout;
        let window = json!({"days": [day.trim()], "from": "02:00", "to": "03:00"});
        let script = format!("mkdir /www; echo {image}. >/www/index.html; exec httpd -f -h /www");
        let page = deployment("page", &image)
            .with(
                &format!("{CONTAINER}/command"),
                json!(["/bin/sh", "-c", script]),
            )
            .with("/spec/template/spec/terminationGracePeriodSeconds", 1);
        let spec = json!({"clusterIP": "10.96.0.80", "selector": {"app": "page"}, "ports": [{"port": 80}]});
        sandbox.write("page/trueup.yaml", json!({"windows": [window]}));
        let service = object("v1", "Service", "page").with("/spec", spec);
        sandbox.declare("page/page.yaml", [page, service]);
        eventually_within(PATIENCE, "only the window is left", || {
            let listed = self.ctr("k8s.io", "images list --quiet").stdout;
            listed.lines().any(|name| name == image)
                && sandbox.stack("page")["errors"]
                    .to_string()
                    .contains("window")
        });
        sleep(SETTLE);
        let start = Instant::now();
        sandbox.run(&["sync", "--now"]);
        let until = format!(
            "until curl -fs --connect-timeout 0.1 10.96.0.80 | grep -qF {image}.; do sleep 0.05; done"
        );
        self.host.sh(&until).succeeds();
        start.elapsed()
    }
}
