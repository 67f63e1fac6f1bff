//! The steps from the programs that a box runs to those of an offer.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::journal::{Delivered, Programs, Step};
use super::launcher::{FileMark, launched};
use crate::config::Config;
use crate::disk::Layout;
use crate::host;
use crate::programs::{self, Family, Offered, ServerPrograms, Shelf, Standing, Tool, Version};
use crate::sources::bundle::ProgramOffer;
use crate::supervise::flag_value;

/// Why none of an offer is taken.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub from: String,
    pub to: String,
    pub reason: String,
}

/// What is known of one family.
#[derive(Default)]
struct Facts {
    present: Option<Version>,
    /// The version that wrote the box's data.
    writer: Option<Version>,
    /// What the offer has that the box does not run.
    new: Vec<(Tool, Delivered)>,
    /// The highest version among the rest of the offer.
    kept: Option<Version>,
    /// The members that are services of this box.
    serving: Vec<Tool>,
}

/// Runs each new program, to ask for its version. The offer must be complete. Blocks.
pub fn of(offer: &ProgramOffer, config: &Config) -> Result<Vec<Step>, Refusal> {
    let mut steps = Vec::new();
    for family in Family::ALL {
        let is_member = |it: &&Offered| {
            it.tool()
                .is_some_and(|it| it.family() == family && it.is_of_use(config))
        };
        let members: Vec<_> = offer.programs.iter().filter(is_member).collect();
        if members.is_empty() {
            continue;
        }
        let present = programs::in_use(config, family.leader()).map(|it| it.version);
        let planned = facts(family, present, &members, offer, config)
            .and_then(|facts| walk(family, &facts))
            .and_then(|steps| require_way_back(steps, config));
        steps.extend(planned.map_err(|reason| Refusal {
            from: named(family, present),
            to: named(family, members.iter().filter_map(|it| it.version).max()),
            reason,
        })?);
    }
    Ok(steps)
}

fn named(family: Family, version: Option<Version>) -> String {
    let version = version.map(|version| format!(" {version}"));
    format!("{}{}", family.name(), version.unwrap_or_default())
}

/// The versions before the steps, and those after them.
pub fn describe(steps: &[Step]) -> (String, String) {
    let mut spans = BTreeMap::new();
    for step in steps {
        spans.entry(step.family).or_insert((step.from, None)).1 = Some(step.to);
    }
    let names = spans
        .into_iter()
        .map(|(family, (from, to))| (named(family, from), named(family, to)));
    let (from, to): (Vec<_>, Vec<_>) = names.unzip();
    (from.join(", "), to.join(", "))
}

/// The program that a delivered one takes the place of, and that a package upgrade would replace.
pub fn packaged(tool: Tool, config: &Config) -> Option<PathBuf> {
    match tool {
        Tool::Trueup => Some(launched().package.clone()),
        _ => Some(config.programs.bin_dir.as_ref()?.join(tool.name())),
    }
}

fn facts(
    family: Family,
    present: Option<Version>,
    members: &[&Offered],
    offer: &ProgramOffer,
    config: &Config,
) -> Result<Facts, String> {
    let serving = family.members().iter().filter(|it| it.serves(config));
    let servers = ServerPrograms::open(&Layout::new(&config.state_dir));
    let mut facts = Facts {
        present,
        writer: servers
            .ok()
            .and_then(|it| it.writers().remove(family.leader().name())),
        serving: serving.copied().collect(),
        ..Facts::default()
    };
    for (program, tool) in members.iter().filter_map(|it| Some((it, it.tool()?))) {
        let name = tool.name();
        match program.standing(config) {
            Standing::OtherProcessor
                if !members.iter().any(|it| it.name == name && it.runs_here()) =>
            {
                let (theirs, ours) = (
                    program.architecture.as_deref().unwrap_or_default(),
                    host::go_arch(),
                );
                return Err(format!(
                    "its {name} is for {theirs}, and this box is {ours}; add one for {ours} with --programs"
                ));
            }
            Standing::OtherProcessor | Standing::Unused => {}
            Standing::InUse => facts.kept = facts.kept.max(present),
            Standing::Outgrown => facts.kept = facts.kept.max(program.version),
            Standing::New => {
                let file = Shelf::in_home(&config.state_dir).file(name, program.digest);
                let version = (tool.ask_version(&file))
                    .map_err(|error| format!("its {name} does not run here: {error:#}"))?;
                if let Some(defect) = tool.defect(version) {
                    return Err(format!("its {name} is {version}, {defect}"));
                }
                let delivered = Delivered {
                    digest: program.digest,
                    version,
                    proof: offer.proof,
                    package_mark: packaged(tool, config).and_then(|it| FileMark::of(&it)),
                };
                // The package has to be able to start it, and has overtaken it.
                if tool != Tool::Trueup || version >= launched().package_version {
                    facts.new.push((tool, delivered));
                }
            }
        }
    }
    Ok(facts)
}

/// The highest of each member among those that pass.
fn pick(facts: &Facts, passes: impl Fn(Version) -> bool) -> Programs {
    let mut chosen: Vec<_> = facts
        .new
        .iter()
        .filter(|(_, it)| passes(it.version))
        .collect();
    chosen.sort_by_key(|(_, it)| it.version);
    let chosen = chosen.into_iter();
    chosen
        .map(|(tool, it)| (tool.name().into(), it.clone()))
        .collect()
}

fn walk(family: Family, facts: &Facts) -> Result<Vec<Step>, String> {
    let step = |from, programs: Programs| {
        let to = programs.values().map(|it| it.version).max()?;
        let to = programs
            .get(family.leader().name())
            .map_or(to, |it| it.version);
        Some(Step {
            family,
            from,
            to,
            programs,
        })
    };
    let newest = facts.new.iter().map(|(_, it)| it.version).max();
    let is_due = |version| Some(version) > facts.kept || Some(version) == facts.present;
    let Some(goal) = newest.max(facts.kept).filter(|_| family.writes_data()) else {
        return Ok(Vec::from_iter(step(
            facts.present,
            pick(facts, |it| Some(it) > facts.kept),
        )));
    };
    let name = family.name();
    let Some(present) = facts.present else {
        // The box has lost the programs of its data. With those back, the next plan goes on.
        let writer = facts.writer.unwrap_or(goal);
        let rescue = step(None, pick(facts, |it| it.same_minor(writer)));
        let lack = || {
            format!(
                "the box has no {name} for its data, which needs {}; add that with --programs",
                writer.minor()
            )
        };
        return Ok(vec![rescue.ok_or_else(lack)?]);
    };
    if goal.same_minor(present) {
        let programs = pick(facts, |it| it.same_minor(goal) && is_due(it));
        return Ok(Vec::from_iter(step(Some(present), programs)));
    }
    if goal < present {
        return Err(format!(
            "{name} cannot go back to an earlier minor version, and the box has {present}; bundle {} or later",
            present.minor()
        ));
    }
    if goal.0 != present.0 {
        return Err(format!(
            "{name} {goal} is of another major version than the box's {present}"
        ));
    }
    let (mut steps, mut reached) = (Vec::new(), present);
    while !reached.same_minor(goal) {
        let minor = reached.next_minor();
        let programs = pick(facts, |it| it.same_minor(minor));
        if let Some(missing) = facts
            .serving
            .iter()
            .find(|it| !programs.contains_key(it.name()))
        {
            return Err(format!(
                "it has no {} {}, and {name} goes from {present} to {goal} one minor version at a time; add that with --programs",
                missing.name(),
                minor.minor()
            ));
        }
        steps.extend(step(Some(reached), programs));
        reached = steps.last().map_or(minor, |step| step.to);
    }
    Ok(steps)
}

fn require_way_back(steps: Vec<Step>, config: &Config) -> Result<Vec<Step>, String> {
    let plane = &config.control_plane;
    let is_elsewhere = !plane.etcd.servers.is_empty()
        || flag_value(&plane.extra_args.apiserver, "etcd-servers").is_some()
        || ["data-dir", "wal-dir"]
            .iter()
            .any(|it| flag_value(&plane.extra_args.etcd, it).is_some());
    if is_elsewhere && steps.iter().any(|step| step.family.writes_data()) {
        return Err("etcd's data is not in the state directory, so there would be no way back; upgrade the servers in programs.binDir".into());
    }
    Ok(steps)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::object::Checksum;

    /// Each word of `offered` is a version, of both the apiserver and the kubelet unless it starts with `a` or `k`.
    fn planned(present: &str, kept: &str, offered: &str) -> Result<String, String> {
        let mut facts = Facts {
            present: Version::first_in(present),
            kept: Version::first_in(kept),
            writer: Some(Version(1, 33, 4)),
            serving: vec![Tool::Apiserver, Tool::Kubelet],
            ..Facts::default()
        };
        for word in offered.split_whitespace() {
            let delivered = Delivered {
                digest: Checksum::of(word),
                version: Version::first_in(word).unwrap(),
                proof: Checksum::default(),
                package_mark: None,
            };
            for (other, tool) in [('k', Tool::Apiserver), ('a', Tool::Kubelet)] {
                facts
                    .new
                    .extend((!word.starts_with(other)).then(|| (tool, delivered.clone())));
            }
        }
        let steps = walk(Family::Kubernetes, &facts)?.into_iter();
        let words = steps.map(|it| format!("{}>{}x{}", it.from.unwrap(), it.to, it.programs.len()));
        Ok(Vec::from_iter(words).join(" "))
    }

    #[test]
    fn a_box_walks_through_each_minor_version_at_its_highest_patch() {
        for (present, kept, offered, expected) in [
            (
                "1.32.3",
                "",
                "1.34.3 1.33.1 1.33.4 1.32.9 1.31.0",
                "1.32.3>1.33.4x2 1.33.4>1.34.3x2",
            ),
            ("1.33.4", "1.33.4", "1.34.3 1.33.1", "1.33.4>1.34.3x2"),
            ("1.34.3", "1.34.3", "1.34.1 1.33.4", ""),
            ("1.34.3", "", "1.34.1", "1.34.3>1.34.1x2"),
            ("1.34.3", "1.34.3", "k1.34.3", "1.34.3>1.34.3x1"),
        ] {
            assert_eq!(
                planned(present, kept, offered).as_deref(),
                Ok(expected),
                "{offered}"
            );
        }
    }

    #[test]
    fn a_gap_or_a_way_down_refuses_the_whole_offer() {
        for (present, kept, offered, expected) in [
            ("1.32.3", "", "1.34.3", "it has no kube-apiserver 1.33"),
            ("1.32.3", "", "1.33.4 a1.34.3", "it has no kubelet 1.34"),
            ("1.34.3", "", "1.33.4", "cannot go back"),
            ("1.34.3", "1.33.4", "", "cannot go back"),
            ("1.34.3", "", "2.0.0", "another major version"),
            ("", "", "1.34.3", "for its data, which needs 1.33"),
        ] {
            let refusal = planned(present, kept, offered).unwrap_err();
            assert!(refusal.contains(expected), "{refusal}");
        }
    }
}
