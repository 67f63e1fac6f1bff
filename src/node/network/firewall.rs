//! The one writer of our nftables table. It writes when what is wanted changes, and when anyone else touches the table.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use serde::{Deserialize, Serialize};

use super::attachments::{self, Attachment, Attachments};
use super::claims::{Claim, Held};
use super::conntrack::{self, Flow};
use super::forwarding::Forwarding;
use super::links::{self, Address};
use super::netlink::Changes;
use super::table::{self, Rules, STAMP_CHAIN, Surroundings, TABLE};
use super::wanted::{Firewall, Wanted, is_for_host_port};
use super::{earlier, plugin, policy, routing_rules};
use crate::control_plane::Network;
use crate::diagnostic::Diagnostic;
use crate::disk::Format;
use crate::node::paths::in_run_dir;
use crate::node::programs::Programs;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::status::PolicyReport;
use crate::supervise::Ready;

pub const NAME: &str = "node-firewall";
const PORTS_NOTICE: &str = "node-ports";
const LINKS_NOTICE: &str = "node-publish-on";
const NOTE: Format = Format {
    name: "firewall",
    version: 1,
};
/// Nothing tells when a process takes a port, as an sshd that starts after us does, or lets go of one.
const PORT_INTERVAL: Duration = Duration::from_secs(5);
/// A table that is gone again right after so many writes is being fought over.
const MOST_LOSSES: u32 = 5;

/// Ready once the box is closed.
pub async fn run(
    firewall: Firewall,
    round: Arc<Round>,
    ready: Ready,
) -> anyhow::Result<Infallible> {
    let attachments = blocking(attachments::of_running_pods).await;
    firewall.set_attachments(attachments);
    let listener = plugin::listen()?;
    let Err(error) = tokio::select! {
        failed = plugin::serve(listener, &firewall) => failed,
        failed = keep_written(&firewall, &round, ready) => failed,
    };
    let problem = format!("the firewall's rules are not up to date: {error:#}");
    round.report_blocking(NAME, &[Diagnostic::new(problem)]);
    round.report_policies(None);
    Err(error)
}

async fn keep_written(
    firewall: &Firewall,
    round: &Arc<Round>,
    ready: Ready,
) -> anyhow::Result<Infallible> {
    let link_changes = Changes::of_addresses_and_forwarding()?;
    let mut rule_changes = Changes::of_nftables()?;
    let mut wishes = firewall.subscribe();
    let its_round = round.clone();
    let mut writer = blocking(move || Writer::new(its_round)).await?;
    let mut losses = 0;
    loop {
        let wanted = wishes.borrow_and_update().clone();
        let serial = wanted.serial;
        let has_written;
        (writer, has_written) = blocking(move || {
            let has_written = writer.bring_up_to(&wanted)?;
            anyhow::Ok((writer, has_written))
        })
        .await?;
        firewall.mark_in_force(serial);
        round.report_blocking(NAME, &[]);
        ready.signal();
        if has_written {
            // The old subscription is full of our own write. The stamp shows what was done to the table meanwhile.
            rule_changes = Changes::of_nftables()?;
            writer = blocking(move || writer.checked()).await;
            if writer.written.is_none() {
                losses += 1;
                ensure!(losses < MOST_LOSSES, "another program keeps deleting them");
                continue;
            }
            losses = 0;
        }
        tokio::select! {
            biased;
            () = rule_changes.next_in_table(TABLE) => writer.written = None,
            () = link_changes.next() => writer.addresses = None,
            changed = wishes.changed() => changed?,
            () = tokio::time::sleep(PORT_INTERVAL), if writer.has_claims => {}
        }
    }
}

/// What the next process needs, to write the same table while the apiserver is down.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct Note {
    forwarding: Forwarding,
    policies: Rules,
    claims: Vec<Claim>,
}

impl Note {
    fn file() -> PathBuf {
        in_run_dir(NOTE.name)
    }

    fn read() -> Option<Self> {
        NOTE.read_json(&Self::file()).ok().flatten()
    }
}

/// Every method blocks.
struct Writer {
    round: Arc<Round>,
    note: Note,
    /// The serial from which the note's policies were compiled, and what the status says of them.
    compiled: Option<(u64, Arc<PolicyReport>)>,
    /// `None` when they have to be listed again.
    addresses: Option<Vec<Address>>,
    /// `None` when the kernel may hold anything.
    written: Option<Rules>,
    has_claims: bool,
}

impl Writer {
    fn new(round: Arc<Round>) -> anyhow::Result<Self> {
        let note = Note::read();
        if note.is_none() && links::has_bridge(round.programs()) {
            earlier::undo(round.programs())?;
        }
        Ok(Self {
            round,
            note: note.unwrap_or_default(),
            compiled: None,
            addresses: None,
            written: None,
            has_claims: false,
        })
    }

    /// Gives whether the table had to be written.
    fn bring_up_to(&mut self, wanted: &Wanted) -> anyhow::Result<bool> {
        let round = self.round.clone();
        let mut note = self.note.clone();
        let have_links_changed = self.addresses.is_none();
        let addresses = match self.addresses.take() {
            Some(addresses) => addresses,
            None => links::addresses(round.programs())?,
        };
        note.forwarding.survey(&addresses);
        let is_compiled = (self.compiled.as_ref()).is_some_and(|(at, _)| *at == wanted.serial);
        if let Some(cluster) = wanted.cluster.as_ref().filter(|_| !is_compiled) {
            note.policies = policy::compile(cluster, &wanted.attachments);
            note.claims = cluster.claims.clone();
            let report = policy::describe(cluster, &wanted.attachments);
            self.compiled = Some((wanted.serial, report.into()));
        }
        let held = Held::find(&note.claims, &wanted.attachments, &addresses);
        let surroundings = Surroundings {
            node: &round.config().node,
            services: Network::of(round.config()).service_range(),
            opened: &note.forwarding.opened,
            attachments: &wanted.attachments,
            held: &held.ports,
        };
        let table = surroundings.table(&note.policies);
        let is_outdated = self.written.as_ref() != Some(&table);
        if note != self.note || self.written.is_none() {
            NOTE.write_json(&Note::file(), &note)?;
        }
        if is_outdated {
            self.write(table, &wanted.attachments)?;
        }
        if have_links_changed || note.forwarding != self.note.forwarding {
            let pods = round.config().node.pod_cidr;
            routing_rules::keep(round.programs(), pods, &note.forwarding.opened)?;
        }
        note.forwarding.open(&addresses);

        round.report_policies(self.compiled.as_ref().map(|(_, report)| report.clone()));
        round.report_blocking(PORTS_NOTICE, &held.problems);
        round.report(LINKS_NOTICE, self.unpublished(&addresses).as_slice());
        let mut pods = wanted.attachments.values();
        self.has_claims = !note.claims.is_empty() || pods.any(|pod| !pod.host_ports.is_empty());
        self.note = note;
        self.addresses = Some(addresses);
        Ok(is_outdated)
    }

    fn write(&mut self, table: Rules, attachments: &Attachments) -> anyhow::Result<()> {
        let nft = |script: String| (self.round.programs()).feed("nft", &["-f", "-"], &script);
        // The sets that this builds on may have been flushed just now.
        let written = self.written.take();
        if written.is_none_or(|written| nft(table.script(Some(&written))).is_err()) {
            nft(table.script(None))?;
            let mut pods: Vec<_> = attachments.values().collect();
            pods.retain(|pod| !pod.host_ports.is_empty());
            if !pods.is_empty() {
                let is_untranslated = |flow: &Flow, pod: &Attachment| {
                    is_for_host_port(flow, pod) && !flow.has_end(pod.address)
                };
                conntrack::forget(|flow| pods.iter().any(|pod| is_untranslated(flow, pod)))?;
            }
        }
        self.written = Some(table);
        Ok(())
    }

    fn checked(mut self) -> Self {
        let list = ["list", "chain", "inet", TABLE, STAMP_CHAIN];
        let stamp = (self.round.programs().output("nft", &list)).unwrap_or_default();
        self.written = self.written.filter(|it| stamp.contains(&it.digest()));
        self
    }

    fn unpublished(&self, addresses: &[Address]) -> Option<Diagnostic> {
        let node = &self.round.config().node;
        let is_in_use = addresses.iter().any(|it| node.publishes_on(&it.link));
        (!is_in_use).then(|| {
            let links = node.publish_on.join(", ");
            Diagnostic::new(format!(
                "no published port answers from outside, since no link of node.publishOn has an address: {links}"
            ))
            .with_remedy("compare it with `ip -brief address`")
        })
    }
}

/// Whether the firewall has run since the boot, or since a reset.
pub fn has_run() -> bool {
    Note::file().exists()
}

/// Closes the links first, so that the machine never routes. Blocks.
pub fn tear_down(programs: &Programs) -> anyhow::Result<()> {
    if !has_run() {
        return Ok(());
    }
    let note = Note::read().unwrap_or_default();
    let links = links::all(programs)?.into_iter();
    note.forwarding.undo(links.map(|it| (it.index, it.name)));
    routing_rules::remove(programs)?;
    programs.feed("nft", &["-f", "-"], &table::deletion())
}
