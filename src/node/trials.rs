//! Asks the node's programs, and through them the kernel, to do what the node will need. Nothing lasts: what touches the
//! network runs in a network namespace of its own, which ends with the command.

use super::dns;
use super::programs::Programs;
use crate::diagnostic::Diagnostic;
use crate::programs::Version;

pub const OTHER_KERNEL: &str = "install the kernel's modules, which may be in the package kernel-modules-extra or \
                                linux-modules-extra, or reboot if the kernel was upgraded";
const OLDEST_CONTAINERD: Version = Version(1, 6, 0);

/// A part of the kernel, and a command that fails without it.
struct Feature {
    name: &'static str,
    /// The kernel's options for it.
    options: &'static str,
    program: &'static str,
    args: &'static str,
}

const FEATURES: [Feature; 6] = [
    Feature {
        name: "bridges",
        options: "CONFIG_BRIDGE",
        program: "ip",
        args: "link add type bridge",
    },
    Feature {
        name: "veth links",
        options: "CONFIG_VETH",
        program: "ip",
        args: "link add type veth",
    },
    Feature {
        name: "policy routing",
        options: "CONFIG_IP_MULTIPLE_TABLES",
        program: "ip",
        args: "-4 rule add pref 901 fwmark 0/0x1000 protocol kernel to 192.0.2.0/24 blackhole",
    },
    Feature {
        name: "NAT with iptables",
        options: "CONFIG_NFT_COMPAT, CONFIG_NETFILTER_XT_NAT and the matches",
        program: "iptables",
        args: "-t nat -A OUTPUT -m comment --comment test -m addrtype --dst-type LOCAL -m conntrack --ctstate NEW \
               -m mark --mark 1 -m statistic --mode random --probability 0.5 -j DNAT --to-destination 192.0.2.1",
    },
    Feature {
        name: "NAT and filters with nftables",
        options: "CONFIG_NF_TABLES_INET, CONFIG_NFT_NAT, CONFIG_NFT_FIB_INET and CONFIG_NFT_REJECT",
        program: "nft",
        args: "add table inet t ; add chain inet t c { type nat hook output priority 0 ; } ; \
               add rule inet t c fib daddr type local ct status dnat dnat ip to 192.0.2.1 ; \
               add chain inet t f ; add rule inet t f meta iifkind \"bridge\" reject",
    },
    Feature {
        name: "nftables' family bridge",
        options: "CONFIG_NF_TABLES_BRIDGE",
        program: "nft",
        args: "add table bridge t ; add chain bridge t c { type filter hook prerouting priority 0 ; } ; \
               add rule bridge t c ether type arp iifname . arp saddr ip { \"a\" . 192.0.2.1 } drop",
    },
];

/// Programs that need only start, each with what makes it end at once.
const STARTERS: [(&str, &[&str]); 5] = [
    ("ctr", &["--version"]),
    ("containerd-shim-runc-v2", &["-v"]),
    ("runc", &["--version"]),
    ("catatonit", &["--version"]),
    ("ip", &["-json", "link"]),
];

/// A program that is missing or not trusted is not asked, since that is the problem to name.
pub fn problems(programs: &Programs, has_rights: bool) -> Vec<Diagnostic> {
    let features = FEATURES.iter().filter(|_| has_rights);
    // Side by side, since the kernel is slow to make a network namespace.
    std::thread::scope(|scope| {
        let mut trials = vec![
            scope.spawn(|| old_containerd(programs)),
            scope.spawn(|| programs.unfit_cni_plugin(&programs.cni_folder()?)),
            scope.spawn(|| unfit_setpriv(programs).filter(|_| has_rights)),
        ];
        trials
            .extend(STARTERS.map(|(name, args)| scope.spawn(|| ask(programs, name, args)?.err())));
        trials.extend(features.map(|feature| scope.spawn(|| feature.missing(programs))));
        let outcomes = trials.into_iter().map(|trial| trial.join());
        outcomes.flatten().flatten().collect()
    })
}

impl Feature {
    fn missing(&self, programs: &Programs) -> Option<Diagnostic> {
        programs.find(self.program).and(programs.find("unshare"))?;
        let mut line = vec!["--net", self.program];
        line.extend(self.args.split_whitespace());
        let error = programs.output("unshare", &line).err()?;
        let message = format!("the kernel does not offer {} ({error})", self.name);
        let remedy = format!(
            "{OTHER_KERNEL}; a kernel of your own needs {}",
            self.options
        );
        Some(Diagnostic::new(message).with_remedy(remedy))
    }
}

/// What the program prints, or `None` if there is none to ask.
fn ask(programs: &Programs, name: &str, args: &[&str]) -> Option<Result<String, Diagnostic>> {
    let path = programs.find(name)?;
    Some(programs.output(name, args).map_err(|error| {
        Diagnostic::new(format!("{} does not work ({error})", path.display())).with_remedy(
            "install the distribution's package of it, and remove this copy if it is another",
        )
    }))
}

fn old_containerd(programs: &Programs) -> Option<Diagnostic> {
    let version = match ask(programs, "containerd", &["--version"])? {
        Ok(printed) => Version::first_in(&printed)?,
        Err(problem) => return Some(problem),
    };
    (version < OLDEST_CONTAINERD).then(|| {
        let message = format!("containerd is {version}, and the kubelet needs 1.6 or later");
        Diagnostic::new(message).with_remedy("upgrade it, or put a later one in programs.binDir")
    })
}

fn unfit_setpriv(programs: &Programs) -> Option<Diagnostic> {
    let mut command = dns::unprivileged(programs).ok()?;
    let error =
        crate::supervise::output(command.arg("true"), super::programs::HELPER_LIMIT).err()?;
    let message = format!("setpriv cannot start CoreDNS without root's rights ({error})");
    Some(Diagnostic::new(message).with_remedy("install util-linux 2.33 or later"))
}
