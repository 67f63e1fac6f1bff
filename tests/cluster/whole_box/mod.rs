//! Seeded faults against a whole box, judged from outside. `docs/contributing/testing.md` says how to run it.
//!
//! The **site** is the box with all that is around it. Head **office** signs what the box should run, which is the
//! **shop**: a page and a database. A **client** on a neighbouring host uses both. Faults come in **bursts**, and after
//! each burst the **judge** waits for the shop to work again. Faults may know trueup's files, but the judge does not.
//!
//! The **year** is a second script for the same cast, with a calendar in place of the bursts.
//!
//! To add a fault, write a function in `faults`, and give it a row in `faults::ALL`.

pub mod client;
mod faults;
mod journal;
mod judge;
mod neighbours;
mod office;
pub mod shop;
mod site;
mod units;
mod verdicts;
mod year;

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;

use self::faults::{Burst, Deck};
use self::judge::Judge;
use self::site::Site;
use crate::support::program_sets::PINNED;
use crate::support::setting;

#[test]
#[ignore = "needs root, and containerd and the other packages of .ci/run"]
fn the_box_comes_back_by_itself_with_its_data() {
    let seed = setting("TRUEUP_TEST_SEED", 1);
    match setting("TRUEUP_TEST_DAYS", 0) {
        0 => play_bursts(seed),
        days => year::live(seed, days as usize),
    }
}

fn play_bursts(seed: u64) {
    let mut left = setting("TRUEUP_TEST_FAULTS", 20) as usize;
    let longest_burst = setting("TRUEUP_TEST_BURST", 10) as usize;
    let mut deck = Deck::new(
        Rng::with_seed(seed),
        std::env::var("TRUEUP_TEST_KINDS").ok(),
    );

    let kubernetes = std::env::var("TRUEUP_TEST_KUBERNETES").unwrap_or(PINNED.into());
    let mut site = Site::install(seed, &kubernetes);
    site.start_units();
    // This backup is older than the database's claim.
    faults::back_up(&mut site);
    let mut judge = Judge::at_opening(&mut site);
    while left > 0 {
        let burst = deck.deal(longest_burst, left);
        left -= burst.faults.len();
        play(&mut site, &burst);
        judge.after(burst.theme, &mut site);
        site.end_lasting_faults();
        if burst.ends_in_backup {
            faults::back_up(&mut site);
        }
    }
    site.journal.sum_up(site.client.acknowledged().len());
}

fn play(site: &mut Site, burst: &Burst) {
    site.journal.note(format!(
        "a burst of {} begins: {:?}",
        burst.faults.len(),
        burst.theme
    ));
    // With these a guest, a release or the apiserver fails, while the shop is served.
    let hides =
        |name: &str| name.starts_with("greedy-") || ["bad-commit", "full-disk"].contains(&name);
    site.verdicts
        .set_hidden_fault(burst.faults.iter().any(|(fault, _)| hides(fault.name)));
    if burst.theme == faults::Theme::Offline {
        site.office.disconnect();
    }
    for (fault, seed) in &burst.faults {
        // Each fault has a seed of its own, so what one finds on the box does not change the next one's choices.
        let rng = &mut Rng::with_seed(*seed);
        // Not a wait: it moves the fault through the recovery from the last one. Half of the pauses are under a second.
        sleep(Duration::from_millis(rng.u64(..21).pow(3)));
        site.journal.begin_fault(fault.name);
        (fault.play)(site, rng);
        site.is_sound = false;
    }
    site.end_burst();
}
