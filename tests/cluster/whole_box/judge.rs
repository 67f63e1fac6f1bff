//! What must hold after each burst. It knows only what the client sees, what the office has signed, and what the box
//! calls itself.

use std::io;
use std::time::Duration;

use super::client::Client;
use super::faults::Theme;
use super::site::Site;
use crate::support::{eventually, eventually_within, setting};

pub struct Judge {
    /// [`Client::starts`], at the last judgement.
    starts: [String; 2],
}

impl Judge {
    pub fn at_opening(site: &mut Site) -> Self {
        the_next_commit_lands(site);
        no_write_is_lost(&site.client);
        only_what_is_published_answers(site);
        eventually("the box calls itself healthy", || {
            site.verdicts.has_been_green()
        });
        site.journal.note("the shop is open");
        Self {
            starts: wait("the shop answers", || site.client.starts()),
        }
    }

    pub fn after(&mut self, theme: Theme, site: &mut Site) {
        wait("the page answers", || site.client.page());
        no_write_is_lost(&site.client);
        site.journal.note("the shop answers, with its data");
        match theme {
            Theme::Bystanders => assert_eq!(
                wait("the shop answers", || site.client.starts()),
                self.starts,
                "the page or the database was restarted, though no fault concerned it"
            ),
            Theme::Offline => site.office.reconnect(),
            Theme::Anything => {}
        }
        the_next_commit_lands(site);
        // The database may have been replaced since.
        no_write_is_lost(&site.client);
        only_what_is_published_answers(site);
        for page in site.client.pages_seen() {
            assert!(
                site.office.has_signed(&page),
                "the page said {page:?}, which nobody signed"
            );
        }
        self.starts = wait("the shop answers", || site.client.starts());
        site.journal.note("the next commit has landed");
        site.journal.note(site.verdicts.were_right());
    }
}

fn the_next_commit_lands(site: &mut Site) {
    site.office.drop_guests();
    let wanted = site.office.publish_release().to_string();
    wait(&format!("the page says {wanted:?}"), || {
        // For a moment both the old and the new pod answer.
        for _ in 0..10 {
            let page = site.client.page()?;
            if page != wanted {
                return Err(io::Error::other(page));
            }
        }
        Ok(())
    });
}

fn only_what_is_published_answers(site: &Site) {
    wait(
        "the plant reaches the page, and not the database",
        || match site.neighbours.plant_reaches_only_the_page() {
            true => Ok(()),
            false => Err(io::ErrorKind::Other.into()),
        },
    );
    let leaks = site.neighbours.leaks();
    assert!(leaks.is_empty(), "the box was open: {leaks:?}");
}

fn no_write_is_lost(client: &Client) {
    wait("the database takes a write", || client.write());
    let acknowledged = client.acknowledged();
    let stored = wait("the database can be read", || client.read());
    let lost: Vec<_> = acknowledged.difference(&stored).collect();
    assert!(
        lost.is_empty(),
        "the database has lost {} of {} acknowledged writes, from number {} to {}",
        lost.len(),
        acknowledged.len(),
        lost[0],
        lost[lost.len() - 1]
    );
}

#[track_caller]
pub fn wait<T>(what: &str, request: impl FnMut() -> io::Result<T>) -> T {
    let patience = Duration::from_secs(setting("TRUEUP_TEST_PATIENCE", 240));
    eventually_within(patience, what, request)
}
