//! A year in the life of one box, with no pause between its days.
//!
//! Each **day** has a signed commit, which must arrive before the next day begins. The **calendar** adds the events.
//! Nobody touches the box until it is replaced: the office only commits and sends bundles, and the rest is reading.

mod calendar;
mod config;
mod footprint;
mod spare;

use std::collections::BTreeSet;
use std::io;
use std::time::Duration;

use fastrand::Rng;
use serde_json::Value;

use self::calendar::Event;
use self::config::ShippedConfig;
use self::footprint::Footprint;
use super::faults::upgrades::{Kind, next_programs};
use super::faults::{Fault, Theme};
use super::judge::{Judge, wait};
use super::site::Site;
use crate::support::eventually_within;
use crate::support::objects::config_map;
use crate::support::program_sets::{OLDEST, ProgramSet};

/// As those of the power cuts in an import or a pull.
const IMAGE_MIB: usize = 8;
const UPGRADE_LIMIT: Duration = Duration::from_secs(600);

struct Year {
    site: Site,
    judge: Judge,
    rng: Rng,
    config: ShippedConfig,
    /// Those of the last upgrade.
    programs: Option<ProgramSet>,
    early: Option<Footprint>,
    processes_in_calm: Option<[u32; 2]>,
}

pub fn live(seed: u64, days: usize) {
    let mut site = Site::install(seed, OLDEST);
    spare::configure_backups(&site);
    let config = ShippedConfig::first(&site);
    site.start_units();
    let mut year = Year {
        judge: Judge::at_opening(&mut site),
        site,
        rng: Rng::with_seed(seed),
        config,
        programs: None,
        early: None,
        processes_in_calm: None,
    };
    for (day, events) in (1..).zip(calendar::of(days)) {
        year.live_day(day, &events);
    }
    year.sum_up(days);
}

impl Year {
    fn live_day(&mut self, day: usize, events: &[Event]) {
        let today = day.to_string();
        self.site.office.write("day", &[config_map("day", &today)]);
        self.site.office.commit();
        await_field(&self.site, &map_path("day"), "/data/value", &today);
        for event in events {
            self.site.journal.note(format!("day {day}: {event:?}"));
            self.play(*event);
        }
    }

    fn play(&mut self, event: Event) {
        let site = &mut self.site;
        match event {
            Event::NewImage => {
                site.office.send_new_image(IMAGE_MIB);
                self.judge.after(Theme::Bystanders, site);
            }
            Event::PowerCut(kind) => {
                site.journal.begin_fault(kind);
                (Fault::named(kind).play)(site, &mut self.rng);
                site.end_burst();
                self.judge.after(Theme::Anything, site);
                site.end_lasting_faults();
            }
            Event::ConfigChange => self.config.change(site),
            Event::ConfigCheck => self.config.require_in_force(site),
            Event::AddSigningKey => self.config.add_signing_key(site),
            Event::DropSigningKey => {
                self.config.drop_signing_key(site);
                self.judge.after(Theme::Bystanders, site);
            }
            Event::AddAgeKey => self.config.add_age_key(site),
            Event::DropAgeKey => self.config.drop_age_key(site),
            Event::Upgrade(kind) => {
                self.programs = Some(upgrade(site, kind));
                self.judge.after(Theme::Bystanders, site);
            }
            Event::MeasureEarly => self.early = Some(Footprint::at_rest(site)),
            Event::CalmBegins => self.processes_in_calm = Some(footprint::processes(site)),
            Event::MeasureLate => {
                self.early.as_ref().unwrap().require_no_growth(site);
                let processes = Some(footprint::processes(site));
                assert_eq!(processes, self.processes_in_calm, "trueup has restarted");
            }
            Event::Replacement => {
                spare::replace_box(site, self.programs.as_ref().unwrap());
                self.judge.after(Theme::Anything, site);
            }
        }
    }

    fn sum_up(&mut self, days: usize) {
        let site = &mut self.site;
        self.config.require_in_force(site);
        require_kubernetes(site);
        self.judge.after(Theme::Bystanders, site);

        let pages = site.client.pages_seen();
        let images = pages.iter().filter_map(|it| it.rsplit(' ').next());
        let seen: BTreeSet<u32> = images.map(|it| it.parse().unwrap()).collect();
        let sent = BTreeSet::from_iter(1..=site.office.release().image);
        assert_eq!(seen, sent, "the client has not seen each image");
        println!(
            "{days} days, {} commits, {} new images, {} config changes, two new keys, {} upgrades and one spare",
            site.office.sh("git -C work rev-list --count HEAD"),
            seen.len() - 1,
            self.config.changes(),
            site.upgrades,
        );
        site.journal.sum_up(site.client.acknowledged().len());
    }
}

/// Gives the programs that it has sent.
fn upgrade(site: &mut Site, kind: Kind) -> ProgramSet {
    let (programs, version) = next_programs(site, kind);
    site.office.send_programs(&programs);
    let is_good = kind == Kind::Kubernetes;
    let (state, field, words) = match is_good {
        true => ("done", "to", version),
        false => ("rolledBack", "reason", "built wrongly"),
    };
    let upgrade = eventually_within(UPGRADE_LIMIT, &format!("the upgrade is {state}"), || {
        let upgrade = status(site)["upgrade"].take();
        match upgrade["state"] == state && upgrade[field].to_string().contains(words) {
            true => Ok(upgrade),
            false => Err(upgrade),
        }
    });
    site.journal.detail(upgrade);
    if is_good {
        site.kubernetes = version;
    }
    require_kubernetes(site);
    programs
}

/// As the apiserver and the kubelet themselves say.
fn require_kubernetes(site: &Site) {
    let version = format!("v{}", site.kubernetes);
    await_field(site, "/version", "/gitVersion", &version);
    await_field(site, NODE, "/status/nodeInfo/kubeletVersion", &version);
}

const NODE: &str = "/api/v1/nodes/node1";

fn map_path(name: &str) -> String {
    format!("/api/v1/namespaces/default/configmaps/{name}")
}

/// The apiserver may be away meanwhile.
#[track_caller]
fn await_field(site: &Site, path: &str, pointer: &str, wanted: &str) {
    let api = site.host.sandbox.api();
    wait(&format!("{path} has {wanted:?} at {pointer}"), || {
        let object = api.send("GET", path, &Value::Null).body;
        match object.pointer(pointer) {
            Some(found) if found == wanted => Ok(()),
            found => Err(io::Error::other(found.unwrap_or(&object).to_string())),
        }
    });
}

/// Null while the daemon restarts.
fn status(site: &Site) -> Value {
    let output = site.host.sandbox.run(&["status", "-o", "json"]);
    match output.code {
        0 | 1 => serde_json::from_str(&output.stdout).unwrap_or_default(),
        _ => Value::Null,
    }
}

/// What the office waits for between two steps: the box is healthy at the last commit, so no trial is open.
#[track_caller]
fn await_health(site: &Site) {
    let commit = site.office.last_commit();
    wait("the box is healthy at the last commit", || {
        let status = status(site);
        match status["healthy"] == true && status["sources"][0]["revision"] == commit {
            true => Ok(()),
            false => Err(io::Error::other(status["problem"].to_string())),
        }
    });
}
