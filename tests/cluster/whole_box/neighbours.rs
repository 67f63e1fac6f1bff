//! The box stands between the office's network and a plant's. A host on each keeps trying what is not published.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use super::shop::{DATABASE_PORT, PAGE_PORT};
use crate::support::{GATEWAY, Neighbour};

const PACE: Duration = Duration::from_millis(250);

pub struct Neighbours {
    office: Arc<Neighbour>,
    pub plant: Neighbour,
    leaks: Mutex<Leaks>,
}

#[derive(Default)]
struct Leaks {
    found: Vec<String>,
    /// From a flush until the judgement, the node's own servers on the gateway may answer.
    is_flushed: bool,
}

impl Neighbours {
    /// They try until they are dropped.
    pub fn start(office: Arc<Neighbour>, plant: Neighbour) -> Arc<Self> {
        let neighbours = Arc::new(Self {
            office,
            plant,
            leaks: Mutex::default(),
        });
        let weak = Arc::downgrade(&neighbours);
        thread::spawn(move || {
            while let Some(neighbours) = weak.upgrade() {
                neighbours.try_all();
                drop(neighbours);
                thread::sleep(PACE);
            }
        });
        neighbours
    }

    pub fn expect_flush(&self) {
        self.leaks.lock().unwrap().is_flushed = true;
    }

    /// All that has answered and should not have, up to one more try.
    pub fn leaks(&self) -> Vec<String> {
        self.leaks.lock().unwrap().is_flushed = false;
        self.try_all();
        self.leaks.lock().unwrap().found.clone()
    }

    /// The database's policy admits only the office.
    pub fn plant_reaches_only_the_page(&self) -> bool {
        let ports = [PAGE_PORT, DATABASE_PORT].map(|port| (Neighbour::SECOND_HOST, port).into());
        self.plant.reaches(&ports) == ports[..1]
    }

    fn try_all(&self) {
        let at = |address: Ipv4Addr, port| SocketAddr::from((address, port));
        let pod = |number| at(Ipv4Addr::from_bits(GATEWAY.to_bits() + number), 8080);
        let servers = [
            at(GATEWAY, 53),
            at(GATEWAY, 10250),
            at(Ipv4Addr::new(10, 96, 0, 1), 443),
        ];
        let inner = [at(Ipv4Addr::LOCALHOST, 10248), pod(1), pod(2), pod(3)];
        for (from, other) in [(&*self.office, &self.plant), (&self.plant, &self.office)] {
            let was_flushed = self.leaks.lock().unwrap().is_flushed;
            let reached = from.reaches(&[&servers[..], &inner, &[other.server()]].concat());
            let mut leaks = self.leaks.lock().unwrap();
            for target in reached {
                if !servers.contains(&target) || !(was_flushed || leaks.is_flushed) {
                    let from = from.server().ip();
                    leaks.found.push(format!("{from} reached {target}"));
                }
            }
        }
    }
}
