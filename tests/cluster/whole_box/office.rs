//! Head office. It signs commits, which the box fetches from the neighbour, and bundles with images, on a stick.
//! Some images go to a registry on the neighbour instead.

use std::collections::BTreeSet;
use std::fs;

use serde_json::{Value, json};

use super::shop::{self, Release};
use crate::support::far_registry::{FarRegistry, Link};
use crate::support::objects::config_maps;
use crate::support::program_sets::{ProgramSet, flags};
use crate::support::upstream::Publisher;
use crate::support::{Daemon, Neighbour, Sandbox};

/// The two sources, as paths in the publisher's home.
const SOURCES: [&str; 2] = ["fleet.git", "stick"];
/// The folder of the stacks that run beside the shop until the next judgement.
const GUESTS: &str = "guests";

pub struct Office {
    publisher: Publisher,
    release: Release,
    /// What each release that was signed has the page say.
    signed_pages: BTreeSet<String>,
    registry: FarRegistry,
    /// The flags for the stick's programs.
    programs: String,
    _git_server: Daemon,
}

impl Office {
    /// Points the box's config at both sources, which hold no shop yet.
    pub fn open(node: &Sandbox, neighbour: &Neighbour) -> Self {
        let publisher = Publisher::with_repository(node);
        let signers = publisher.ssh_key("key");
        publisher.ssh_key("stranger");
        let home = publisher.home.display();
        let git_server = neighbour.command([
            "git",
            "daemon",
            "--export-all",
            &format!("--base-path={home}"),
        ]);
        let (url, stick) = (
            format!("git://{}/fleet.git", Neighbour::ADDRESS),
            format!("{home}/stick/site.tar"),
        );
        let verify = json!({"allowedSigners": signers});
        node.configure(json!({"sources": [
            {"name": "fleet", "git": {"url": url, "branch": "main"}, "verify": verify, "interval": "2s", "configures": true},
            {"name": "stick", "bundle": {"path": stick}, "verify": verify, "interval": "2s", "upgrades": true},
        ]}));
        let mut office = Self {
            _git_server: Daemon::spawn(git_server, &node.root.join("git.log")),
            registry: FarRegistry::start(node, neighbour, false),
            publisher,
            programs: String::new(),
            release: Release::default(),
            signed_pages: BTreeSet::new(),
        };
        // With these, dropping the guests of one burst is no mass loss, which would wait for an approval.
        office.write("about", &config_maps("about", 20, "a shop"));
        office.commit();
        office.send_new_image(8);
        office
    }

    pub fn release(&self) -> Release {
        self.release
    }

    pub fn has_signed(&self, page: &str) -> bool {
        self.signed_pages.contains(page)
    }

    /// Commits a new version of the page, with the newest image.
    pub fn publish_release(&mut self) -> Release {
        self.release.number += 1;
        self.signed_pages.insert(self.release.to_string());
        self.write("db", &shop::database());
        self.write("page", &shop::page(self.release));
        self.commit();
        self.release
    }

    /// Puts the next image on the stick, and gives its number.
    pub fn send_new_image(&mut self, mebibytes: usize) -> u32 {
        self.release.image += 1;
        self.release.is_pulled = false;
        let number = self.release.image;
        shop::write_image(&self.publisher.home.join("shop.tar"), number, mebibytes);
        let programs = &self.programs;
        self.publisher.sh(&format!(
            "mkdir -p stick files; map stick {number} >files/stick.yaml
             trueup bundle create --dir files --image shop.tar{programs} --serial {number} --sign-key key site.tar
             chmod a+r site.tar; mv site.tar stick"
        ));
        number
    }

    /// They are on each stick from now on.
    pub fn send_programs(&mut self, set: &ProgramSet) {
        self.programs = flags(&[set]);
        self.send_new_image(1);
    }

    /// Puts the next image in the registry, and gives its number.
    pub fn push_new_image(&mut self, mebibytes: usize) -> u32 {
        self.release.image += 1;
        self.release.is_pulled = true;
        let number = self.release.image;
        let layers = shop::layers(number, mebibytes);
        self.registry.push(&format!("shop:{number}"), &layers);
        number
    }

    pub fn registry(&self) -> &FarRegistry {
        &self.registry
    }

    /// Commits a stack that stays until [`Self::drop_guests`].
    pub fn publish_guest(&self, name: &str, objects: &[Value]) {
        self.write(&format!("{GUESTS}-{name}"), objects);
        self.commit();
    }

    /// The next commit lacks them.
    pub fn drop_guests(&self) {
        self.publisher.sh(&format!("rm -f work/{GUESTS}-*"));
    }

    /// Changes a stack in the checkout.
    pub fn write(&self, stack: &str, objects: &[Value]) {
        let documents = objects.iter().map(|object| format!("---\n{object}\n"));
        self.write_file(&format!("{stack}.yaml"), documents.collect::<String>());
    }

    /// Runs a script in the folder that has the checkout `work`, and the signing keys `key` and `stranger`.
    #[track_caller]
    pub fn sh(&self, script: &str) -> String {
        self.publisher.sh(script)
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.publisher.home.join("work").join(name), content).unwrap();
    }

    pub fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.publisher.home.join("work").join(name)).unwrap()
    }

    /// Signs and pushes the checkout. This also takes back what [`Self::push_forgery`] pushed.
    pub fn commit(&self) {
        self.publisher.commit_with(&signed_with("key"), ":");
    }

    pub fn last_commit(&self) -> String {
        self.publisher.sh("git -C work rev-parse HEAD")
    }

    /// Pushes the checkout's changes unsigned, or under a key that the box does not know, and then drops them.
    pub fn push_forgery(&self, is_signed: bool) {
        let flags = if is_signed {
            signed_with("stranger")
        } else {
            "commit".into()
        };
        self.publisher.commit_with(&flags, ":");
        self.publisher.sh("git -C work reset -q --hard HEAD~");
    }

    /// The box can reach no source and no registry until [`Self::reconnect`].
    pub fn disconnect(&self) {
        self.registry.set_link(Link {
            is_down: true,
            ..Link::default()
        });
        for source in SOURCES {
            self.publisher.sh(&format!("mv {source} away-{source}"));
        }
    }

    pub fn reconnect(&self) {
        self.registry.set_link(Link::default());
        for source in SOURCES {
            self.publisher.sh(&format!("mv away-{source} {source}"));
        }
    }
}

fn signed_with(key: &str) -> String {
    format!("-c gpg.format=ssh -c user.signingKey=../{key} commit -S")
}
