//! Makes way for the cluster in the machine's own firewall. An accept in our table would not override a drop in theirs.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::cni::BRIDGE;
use super::iptables::COMMENT;
use super::netlink::Changes;
use super::ports::{DNS_PORT, KUBELET_PORT, Protocol};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::node::programs::Programs;
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-host-firewall";
/// The legacy iptables tells nobody of a change.
const POLL_INTERVAL: Duration = Duration::from_secs(20);
/// A reload of a firewall comes in many steps.
const SETTLE: Duration = Duration::from_millis(500);
const NODE_PORTS: &str = "KUBE-NODEPORTS";
/// kube-proxy refuses there the published ports of Services that have no endpoints.
const REFUSALS: &str = "KUBE-EXTERNAL-SERVICES";

pub async fn keep_open(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    let changes = Changes::of_nftables()?;
    let mut is_first = true;
    loop {
        let its_round = round.clone();
        let was_flushed = blocking(move || make_way(&its_round, is_first)).await?;
        if was_flushed && !is_first {
            round.firewall_flushes().send_replace(());
        }
        is_first = false;
        ready.signal();
        let _ = timeout(POLL_INTERVAL, changes.next()).await;
        sleep(SETTLE).await;
    }
}

/// Gives whether rules of ours were missing. Blocks.
fn make_way(round: &Round, replace_all: bool) -> anyhow::Result<bool> {
    let programs = round.programs();
    let list = |args: &[&str]| programs.output("iptables", &[&["--wait"], args].concat());
    let (filter, nat) = (list(&["-S"])?, list(&["-t", "nat", "-S", "OUTPUT"])?);
    let (filter, nat) = (Listing::parse(&filter), Listing::parse(&nat));
    // kube-proxy would serve this only by opening 127.0.0.1 on every link, which a flush then leaves unguarded.
    let node_ports = [format!("-d 127.0.0.0/8 -j {NODE_PORTS}")];
    let (input, forward) = accepted(round.config());
    let edits = [
        filter.edit("INPUT", &input, replace_all),
        filter.edit("FORWARD", &forward, replace_all),
        nat.edit("OUTPUT", &node_ports, replace_all),
    ];
    let restore = |table: &str, edit: String| match edit.is_empty() {
        true => Ok(()),
        false => {
            let script = format!("*{table}\n{edit}COMMIT\n");
            programs.feed("iptables-restore", &["--wait", "--noflush"], &script)
        }
    };
    let was_flushed = edits.iter().any(|edit| edit.was_missing);
    let [input, forward, output] = edits.map(|edit| edit.script);
    restore("filter", input + &forward)?;
    if !output.is_empty() {
        // It fails if kube-proxy has made the chain already.
        let _ = list(&["-t", "nat", "-N", NODE_PORTS]);
    }
    restore("nat", output)?;
    // kube-proxy may have withdrawn such a rule itself since it was listed.
    if let Err(error) = restore("filter", filter.without_refusals_of_held_ports()) {
        tracing::debug!("{error:#}");
    }
    round.report(NAME, join_firewalld(programs).as_slice());
    Ok(was_flushed)
}

/// The rules for `INPUT` and for `FORWARD`. Pods get no other port of the machine that its firewall closes.
fn accepted(config: &Config) -> ([String; 4], [String; 2]) {
    let known = "-m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT";
    let (dns, kubelet, apiserver) = (DNS_PORT, KUBELET_PORT, config.control_plane.port);
    let node = config.node.internal_address();
    let input = [
        format!("-i {BRIDGE} {known}"),
        format!("-i {BRIDGE} -p udp --dport {dns} -j ACCEPT"),
        format!("-i {BRIDGE} -p tcp -m multiport --dports {dns},{apiserver},{kubelet} -j ACCEPT"),
        // A published port may lead to a pod on the machine's network.
        format!("-d {node} -m conntrack --ctstate DNAT -j ACCEPT"),
    ];
    let forward = [
        format!("-i {BRIDGE} -j ACCEPT"),
        format!("-o {BRIDGE} {known}"),
    ];
    (input, forward)
}

/// firewalld has a table of its own, which it writes anew at each reload. A zone that someone else has chosen stays.
fn join_firewalld(programs: &Programs) -> Option<Diagnostic> {
    if firewalld_knows_bridge(programs)? {
        return None;
    }
    let interface = format!("--change-interface={BRIDGE}");
    let joined = programs.output("firewall-cmd", &["--zone=trusted", &interface]);
    let problem = format!(
        "firewalld does not take the pods' bridge: {:#}",
        joined.err()?
    );
    Some(Diagnostic::new(problem).with_remedy(format!(
        "run `firewall-cmd --permanent --zone=trusted {interface}`, and reload it"
    )))
}

/// Blocks.
pub fn leave_firewalld(programs: &Programs) {
    if firewalld_knows_bridge(programs) == Some(true) {
        let interface = format!("--remove-interface={BRIDGE}");
        // It fails if someone else has chosen the zone.
        let _ = programs.output("firewall-cmd", &["--zone=trusted", &interface]);
    }
}

/// `None` if it does not run. Its table tells that in a fraction of the time that its command takes.
fn firewalld_knows_bridge(programs: &Programs) -> Option<bool> {
    programs.find("firewall-cmd")?;
    let table = programs.output("nft", &["list", "table", "inet", "firewalld"]);
    Some(table.ok()?.contains(&format!("\"{BRIDGE}\"")))
}

/// What `iptables -S` prints.
struct Listing<'a>(Vec<Rule<'a>>);

struct Rule<'a> {
    chain: &'a str,
    text: &'a str,
    words: Vec<String>,
}

struct Edit {
    /// The input of `iptables-restore --noflush`.
    script: String,
    was_missing: bool,
}

impl<'a> Listing<'a> {
    fn parse(listed: &'a str) -> Self {
        let rule = |line: &'a str| {
            let (chain, text) = line.strip_prefix("-A ")?.split_once(' ')?;
            let words = shlex::split(text).unwrap_or_default();
            Some(Rule { chain, text, words })
        };
        Self(listed.lines().filter_map(rule).collect())
    }

    fn chain(&self, name: &str) -> impl Iterator<Item = &Rule<'a>> {
        self.0.iter().filter(move |rule| rule.chain == name)
    }

    /// Ours go as late as they can, so that a rule which keeps pods from some network still holds.
    fn edit(&self, chain: &str, wanted: &[String], replace_all: bool) -> Edit {
        let before_end = || self.chain(chain).take_while(|it| !self.is_the_end(it));
        let ours = self.chain(chain).filter(|rule| rule.is_ours());
        let mut edit = Edit {
            script: ours.map(Rule::deletion).collect(),
            was_missing: !self.chain(chain).any(Rule::is_ours),
        };
        if !replace_all && before_end().filter(|rule| rule.is_ours()).count() == wanted.len() {
            edit.script.clear();
            return edit;
        }
        let has_end = before_end().count() < self.chain(chain).count();
        let first = before_end().filter(|rule| !rule.is_ours()).count() + 1;
        for (number, rule) in (first..).zip(wanted) {
            let place = match has_end {
                true => format!("-I {chain} {number}"),
                false => format!("-A {chain}"),
            };
            edit.script += &format!("{place} -m comment --comment {COMMENT} {rule}\n");
        }
        edit
    }

    /// Whether it refuses every new connection that comes this far. From its `after` chains on, ufw logs them as blocked.
    fn is_the_end(&self, rule: &Rule) -> bool {
        let target = rule.value_of("-j").unwrap_or_default();
        let mut inner = (self.chain(target)).take_while(|it| it.value_of("-j") != Some("RETURN"));
        rule.is_for_all()
            && (["DROP", "REJECT"].contains(&target)
                || target.starts_with("ufw-after-")
                || inner.any(|rule| self.is_the_end(rule)))
    }

    /// A refusal would shut out the machine's own program on that port as well. Blocks.
    fn without_refusals_of_held_ports(&self) -> String {
        let is_held = |rule: &&Rule| {
            let protocol = match rule.value_of("-p") {
                Some("tcp") => Protocol::Tcp,
                Some("udp") => Protocol::Udp,
                _ => return false,
            };
            let address = rule.value_of("-d").unwrap_or("0.0.0.0");
            let port = rule.value_of("--dport").unwrap_or_default();
            let at = format!("{}:{port}", address.trim_end_matches("/32"));
            at.parse().is_ok_and(|at| protocol.is_taken(at))
        };
        let refusals = self.chain(REFUSALS);
        refusals.filter(is_held).map(Rule::deletion).collect()
    }
}

impl Rule<'_> {
    fn value_of(&self, option: &str) -> Option<&str> {
        let mut from_option = self.words.iter().skip_while(|word| *word != option);
        from_option.nth(1).map(String::as_str)
    }

    fn is_ours(&self) -> bool {
        self.value_of("--comment") == Some(COMMENT)
    }

    fn is_for_all(&self) -> bool {
        let matches: Vec<_> = self.words.iter().take_while(|it| *it != "-j").collect();
        matches.chunks(2).all(|pair| {
            let values: BTreeSet<_> = pair[pair.len() - 1].split(',').collect();
            match pair[0].as_str() {
                "-m" | "--comment" => true,
                "-p" => values.contains("tcp") || values.contains("udp"),
                "--state" | "--ctstate" => values.contains("NEW"),
                _ => false,
            }
        })
    }

    fn deletion(&self) -> String {
        format!("-D {} {}\n", self.chain, self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_rule_goes_before_the_refusal_of_everything_and_after_all_else() {
        const OURS: &str = "-i b -m comment --comment trueup-node -j ACCEPT";
        const ADDED: &str = "-m comment --comment trueup-node -i b -j ACCEPT";
        let (at_end, second) = (format!("-A F {ADDED}\n"), format!("-I F 2 {ADDED}\n"));
        let plant = "-A F -d 10.9.0.0/16 -j DROP";
        for (theirs, expected) in [
            ("-A F -m conntrack --ctstate INVALID -j DROP", &at_end),
            (
                "-A F -p icmp -j DROP\n-A F ! -i lo -d 127.0.0.0/8 -j DROP",
                &at_end,
            ),
            ("-A F -j DOCKER-USER\n-A DOCKER-USER -j RETURN", &at_end),
            ("-A F -j REJECT --reject-with icmp-host-prohibited", &second),
            ("-A F -m comment --comment \"all -j else\" -j DROP", &second),
            (
                "-A F -p tcp -m state --state INVALID,NEW -j REJECT",
                &second,
            ),
            (
                "-A F -j LOGDROP\n-A LOGDROP -j LOG\n-A LOGDROP -j DROP",
                &second,
            ),
            ("-A F -j ufw-after-forward", &second),
            (&format!("-A F {OURS}\n-A F -j DROP"), &String::new()),
            (
                &format!("-A F -j DROP\n-A F {OURS}"),
                &format!("-D F {OURS}\n{second}"),
            ),
        ] {
            let listed = format!("-P F DROP\n{plant}\n{theirs}\n");
            let edit = Listing::parse(&listed).edit("F", &["-i b -j ACCEPT".into()], false);
            assert_eq!(&edit.script, expected, "{theirs}");
        }
    }
}
