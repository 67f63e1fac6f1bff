//! Commits and bundles that the box must refuse, or outlast.

use std::thread::sleep;
use std::time::Duration;

use fastrand::Rng;
use serde_json::{Value, json};

use super::aim;
use crate::support::images::noise;
use crate::whole_box::shop::{self, Release};
use crate::whole_box::site::Site;

/// The box looks for a new commit every two seconds.
const TIME_TO_FETCH: Duration = Duration::from_secs(3);

/// A signed mistake. The office takes it back when the burst ends.
pub fn break_page(site: &mut Site, rng: &mut Rng) {
    let mistakes: [(&str, Value); 4] = [
        ("image", shop::image_name(0).into()),
        ("command", json!(["/bin/sh", "-c", "exit 1"])),
        ("name", "Not a name".into()),
        ("ports", "not a list".into()),
    ];
    let mut page = shop::page(site.office.release());
    if let Some((field, value)) = mistakes.get(rng.usize(..=mistakes.len())) {
        site.journal
            .detail(format!("the page's {field} is {value}"));
        page[0]["spec"]["template"]["spec"]["containers"][0][field] = value.clone();
        site.office.write("page", &page);
    } else {
        site.journal.detail("the page's file is no YAML");
        site.office.write_file("page.yaml", "kind: [Deployment\n");
    }
    site.office.commit();
    sleep(TIME_TO_FETCH);
    site.when_the_burst_ends(|site| {
        site.office
            .write("page", &shop::page(site.office.release()));
        site.office.commit();
    });
}

/// A dozen of these fill the disk, unless the earlier ones go.
pub fn send_large_image(site: &mut Site, _: &mut Rng) {
    site.office.send_new_image(40);
    let wanted = site.office.publish_release().to_string();
    let has_started = aim(20, || site.client.page().is_ok_and(|page| page == wanted));
    site.journal
        .detail(format!("{wanted} has started: {has_started}"));
}

/// Someone who can push, and lacks the key, changes the page and drops the database. The commit may be large.
pub fn forge(site: &mut Site, rng: &mut Rng) {
    let (is_signed, mebibytes) = (rng.bool(), rng.choice([0, 0, 20]).unwrap());
    site.journal.detail(format!(
        "signed by a stranger: {is_signed}; with {mebibytes} MiB"
    ));
    let forged = Release {
        number: u32::MAX,
        ..site.office.release()
    };
    site.office.write("page", &shop::page(forged));
    site.office.write_file("db.yaml", "# closed\n");
    site.office
        .write_file("film", noise(rng.u64(..), mebibytes << 20));
    site.office.push_forgery(is_signed);
    sleep(TIME_TO_FETCH);
    // A box that has to fetch its files again gets none while the forgery is the branch's head.
    site.when_the_burst_ends(|site| site.office.commit());
}
