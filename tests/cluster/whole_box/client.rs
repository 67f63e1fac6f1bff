//! A till on the neighbouring host. It reads the page and writes to the database all the time.

use std::collections::BTreeSet;
use std::io;
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread;
use std::time::Duration;

use super::shop::{DATABASE_PORT, PAGE_PORT};
use crate::support::Neighbour;

const PACE: Duration = Duration::from_millis(250);

pub struct Client {
    neighbour: Arc<Neighbour>,
    ledger: Mutex<Ledger>,
}

#[derive(Default)]
struct Ledger {
    last_sale: u64,
    acknowledged: BTreeSet<u64>,
    pages: BTreeSet<String>,
    is_power_cut: bool,
    sent: u64,
    lost: u64,
}

impl Client {
    /// It works until it is dropped.
    pub fn start(neighbour: Arc<Neighbour>) -> Arc<Self> {
        let client = Arc::new(Self {
            neighbour,
            ledger: Mutex::default(),
        });
        repeat(Arc::downgrade(&client), Self::page);
        repeat(Arc::downgrade(&client), Self::write);
        client
    }

    pub fn page(&self) -> io::Result<String> {
        let page = self.neighbour.get(PAGE_PORT, "/")?;
        let mut ledger = self.ledger();
        // A server that is killed between the head and the body sends an empty page.
        if !ledger.is_power_cut && !page.is_empty() {
            ledger.pages.insert(page.clone());
        }
        Ok(page)
    }

    pub fn write(&self) -> io::Result<()> {
        let sale = {
            let mut ledger = self.ledger();
            ledger.last_sale += 1;
            ledger.last_sale
        };
        let answer = self
            .neighbour
            .get(DATABASE_PORT, &format!("/cgi-bin/write?{sale}"))?;
        let mut ledger = self.ledger();
        if answer != "stored" || ledger.is_power_cut {
            return Err(io::Error::other(format!("the database said {answer:?}")));
        }
        ledger.acknowledged.insert(sale);
        Ok(())
    }

    /// The sales that the database holds now.
    pub fn read(&self) -> io::Result<BTreeSet<u64>> {
        let answer = self.neighbour.get(DATABASE_PORT, "/cgi-bin/read")?;
        let lines = answer
            .strip_suffix("end")
            .ok_or(io::ErrorKind::UnexpectedEof)?
            .lines();
        Ok(lines
            .filter_map(|line| line.split_once(';')?.0.parse().ok())
            .collect())
    }

    /// A word from the page and one from the database, which each makes up when it starts.
    pub fn starts(&self) -> io::Result<[String; 2]> {
        let of = |port| self.neighbour.get(port, "/started");
        Ok([of(PAGE_PORT)?, of(DATABASE_PORT)?])
    }

    /// The database's words from [`Self::starts`], of each run that it had the time to close.
    pub fn closed_runs(&self) -> io::Result<String> {
        self.neighbour.get(DATABASE_PORT, "/closed")
    }

    pub fn acknowledged(&self) -> BTreeSet<u64> {
        self.ledger().acknowledged.clone()
    }

    /// How many of its steady requests were sent, and how many of those failed.
    pub fn requests(&self) -> (u64, u64) {
        let ledger = self.ledger();
        (ledger.sent, ledger.lost)
    }

    pub fn pages_seen(&self) -> BTreeSet<String> {
        self.ledger().pages.clone()
    }

    /// Processes outlive the disk for a moment, so an answer in that time may be one that a real cut would prevent.
    pub fn set_power_cut(&self, is_cut: bool) {
        self.ledger().is_power_cut = is_cut;
    }

    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap()
    }
}

fn repeat<T: 'static>(client: Weak<Client>, request: fn(&Client) -> io::Result<T>) {
    thread::spawn(move || {
        while let Some(client) = client.upgrade() {
            // Requests fail while the box is down. The judge says when they must not.
            let is_lost = request(&client).is_err();
            let mut ledger = client.ledger();
            ledger.sent += 1;
            ledger.lost += u64::from(is_lost);
            drop(ledger);
            drop(client);
            thread::sleep(PACE);
        }
    });
}
