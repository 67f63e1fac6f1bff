//! An empty box takes the old one's place, by the manual's steps.

use std::fs;
use std::os::unix::fs::chown;

use serde_json::json;

use crate::support::program_sets::{KUBERNETES, ProgramSet};
use crate::support::{DAEMON_USER, eventually};
use crate::whole_box::site::Site;

/// The repository lies outside the box.
pub fn configure_backups(site: &Site) {
    let sandbox = &site.host.sandbox;
    fs::write(sandbox.root.join("password"), "correct horse").unwrap();
    sandbox.configure(json!({"backup": {"repository": "repository", "passwordFile": "password"}}));
}

/// The shop closes for the last backup, since no backup has the writes that come after it.
pub fn replace_box(site: &mut Site, programs: &ProgramSet) {
    site.host.sh("trueup node stop-pods").succeeds();
    // The timer may be making one.
    eventually("the last backup is made", || {
        let made = site.host.sh("trueup backup --repository");
        (made.code == 0).then_some(()).ok_or(made)
    });
    site.cut_power();

    install_spare(site, programs);
    site.power_on();
    let restored = site.host.sh("trueup restore --repository").succeeds();
    site.journal.detail(restored.text().replace('\n', "; "));
    site.start_units();
    site.host.sh("trueup status --wait 5m --healthy").succeeds();
}

/// It has an empty disk, a name of its own, this year's programs, and the old box's config with the present signer.
fn install_spare(site: &mut Site, programs: &ProgramSet) {
    for entry in fs::read_dir(site.host.disk().folder()).unwrap() {
        fs::remove_dir_all(entry.unwrap().path()).unwrap();
    }
    let sandbox = &site.host.sandbox;
    fs::create_dir_all(&sandbox.state_dir).unwrap();
    chown(&sandbox.state_dir, Some(DAEMON_USER), Some(DAEMON_USER)).unwrap();
    for name in KUBERNETES {
        ProgramSet::new(sandbox, "bin").with_file(name, &programs.folder.join(name));
    }
    site.office.sh("cp next.signers key.signers");
    site.host_name = "spare".into();
}
