//! A box's trouble as one list, for those who look at many boxes.

use super::report::{Cause, CauseKind, ServiceState, StackState, StackStatus, Status};
use super::upgrade::{UpgradeState, UpgradeStatus};
use crate::diagnostic::Diagnostic;

impl Cause {
    fn new(kind: CauseKind, message: String) -> Self {
        Self {
            kind,
            message,
            ..Self::default()
        }
    }

    fn of(kind: CauseKind, diagnostic: &Diagnostic) -> Self {
        Self {
            object: diagnostic.object.clone().or(diagnostic.place()),
            remedy: diagnostic.remedy.clone(),
            ..Self::new(kind, diagnostic.message.clone())
        }
    }

    /// Equal for the same trouble at another time or on another box, where counts and the names of pods differ.
    pub fn likeness(&self) -> String {
        let words = match self.message.split_once("exit code ") {
            // The kubelet's word for a crash changes several times between two starts.
            Some((_, rest)) => Vec::from_iter(rest.split(|c: char| !c.is_ascii_digit()).next()),
            None => {
                let words = self.message.split(' ');
                let is_telling = |(before, word): &(&str, &str)| {
                    *before != "pod" && !word.contains(|c: char| c.is_ascii_digit())
                };
                let pairs = std::iter::once("").chain(words.clone()).zip(words);
                pairs.filter(is_telling).map(|(_, word)| word).collect()
            }
        };
        let place = [&self.stack, &self.object].map(|it| it.as_deref().unwrap_or_default());
        format!("{:?} {} {}", self.kind, place.join(" "), words.join(" "))
    }
}

impl Status {
    /// Worst first.
    pub fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::new();
        for service in &self.services {
            let name = &service.name;
            causes.push(match &service.message {
                _ if service.state == ServiceState::Ready => continue,
                Some(why) => Cause::new(CauseKind::Service, format!("{name} fails: {why}")),
                None => Cause::new(CauseKind::Starting, format!("{name} is not ready yet")),
            });
        }
        if !self.apiserver.reachable {
            let why = self.apiserver.message.as_deref().unwrap_or("no answer yet");
            causes.push(Cause::new(CauseKind::Down, format!("no apiserver: {why}")));
        }
        for notice in &self.notices {
            let kind = match (notice.outage, notice.blocking) {
                (true, _) => CauseKind::Down,
                (false, true) => CauseKind::Blocked,
                (false, false) => CauseKind::Warning,
            };
            causes.push(Cause::of(kind, &notice.diagnostic));
        }
        for source in &self.sources {
            let Some(error) = &source.error else { continue };
            // One that was never fetched is why its stacks are missing.
            let kind = match source.revision {
                Some(_) => CauseKind::Source,
                None => CauseKind::Down,
            };
            causes.push(Cause::new(kind, format!("source {}: {error}", source.name)));
        }
        if let Some(upgrade) = &self.upgrade {
            let kind = upgrade.kind_of_cause();
            causes.extend(kind.map(|kind| Cause::new(kind, upgrade.sentence())));
        }
        causes.extend(self.stacks.iter().flat_map(StackStatus::causes));
        causes.extend(self.held.iter().map(|held| Cause {
            stack: Some(held.stack.to_string()),
            object: Some(held.object.clone()),
            remedy: Some(held.remedy.clone()),
            ..Cause::new(CauseKind::Held, held.reason.clone())
        }));
        causes.sort_by_key(|cause| cause.kind);
        causes
    }

    pub fn with_worst_problem(mut self) -> Self {
        let notices = self.notices.iter_mut().map(|it| &mut it.diagnostic.message);
        let services = self.services.iter_mut().flat_map(|it| &mut it.message);
        let sources = self.sources.iter_mut().flat_map(|it| &mut it.error);
        for message in notices
            .chain(services)
            .chain(sources)
            .chain(&mut self.apiserver.message)
        {
            crate::object::mask_concealed(message);
        }
        self.problem = self.causes().into_iter().next();
        self
    }
}

impl UpgradeStatus {
    /// `None` if it is no trouble, or no longer.
    pub fn kind_of_cause(&self) -> Option<CauseKind> {
        let kind = match self.state {
            UpgradeState::Done => return None,
            UpgradeState::Waiting | UpgradeState::Trying => CauseKind::Waiting,
            UpgradeState::Refused => CauseKind::Failed,
            UpgradeState::RolledBack => CauseKind::Rollback,
        };
        self.outstanding.then_some(kind)
    }
}

impl StackStatus {
    fn causes(&self) -> Vec<Cause> {
        let mut causes = Vec::new();
        for error in &self.errors {
            let kind = match (error.waiting, &error.waits_for) {
                (false, _) => CauseKind::Failed,
                (true, None) => CauseKind::Waiting,
                (true, Some(_)) => CauseKind::Queued,
            };
            causes.push(Cause::of(kind, &error.diagnostic));
        }
        let mut unhealthy: Vec<_> = self.unhealthy.iter().collect();
        unhealthy.sort_by_key(|it| (it.waiting, it.diagnostic.remedy.is_none()));
        let unhealthy = unhealthy.into_iter();
        causes.extend(unhealthy.map(|it| Cause::of(CauseKind::Unhealthy, &it.diagnostic)));
        if self.state == StackState::RolledBack {
            let story = self.note.clone().unwrap_or_default();
            causes.push(Cause::new(CauseKind::Rollback, story));
        }
        if let Some(pause) = &self.paused {
            let reason = pause.reason.as_deref().unwrap_or("no reason was given");
            causes.push(Cause::new(CauseKind::Paused, format!("paused: {reason}")));
        }
        let warnings = self.warnings.iter();
        causes.extend(warnings.map(|it| Cause::of(CauseKind::Warning, it)));
        for cause in &mut causes {
            cause.stack = Some(self.name.to_string());
        }
        causes
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn the_same_trouble_is_alike_whatever_its_pod_and_its_counts() {
        let likeness = |text: &str| Cause::new(CauseKind::Unhealthy, text.into()).likeness();
        let crash = "pod web-6d4-x7k2p: CrashLoopBackOff, exit code 3, 5 restarts, container web";
        let pull = "pod web-bcd-fghjk: ErrImagePull, container web; 0 of 1 replicas ready";
        for (one, other, are_alike) in [
            (
                crash,
                "pod web-6d4-q: Error, exit code 3, container web",
                true,
            ),
            (
                crash,
                "pod web-6d4-q: Error, exit code 31, container web",
                false,
            ),
            (crash, pull, false),
            (
                pull,
                "pod web-zz-zz: ErrImagePull, container web; 1 of 2 replicas ready",
                true,
            ),
            (
                pull,
                "pod web-bcd-fghjk: ContainerCreating, container web; 0 of 1 replicas ready",
                false,
            ),
        ] {
            assert_eq!(likeness(one) == likeness(other), are_alike, "{other}");
        }
    }

    #[test]
    fn a_cause_comes_before_what_follows_from_it() {
        let status: Status = from_value(json!({
            "apiserver": {"reachable": true},
            "notices": [{"message": "the disk is nearly full"}],
            "services": [{"name": "coredns", "state": "restarting", "message": "exit 1"}, {"name": "etcd", "state": "ready"}],
            "stacks": [
                {"name": "a", "errors": [{"message": "waits for b", "waiting": true, "waitsFor": "b"}]},
                {"name": "b", "unhealthy": [{"message": "0 of 1", "object": "Deployment/b/web"}]},
                {"name": "c", "state": "rolledBack", "note": "it crashed"},
            ],
        }))
        .unwrap();
        let messages: Vec<_> = status.causes().into_iter().map(|it| it.message).collect();
        let expected = [
            "coredns fails: exit 1",
            "it crashed",
            "0 of 1",
            "waits for b",
            "the disk is nearly full",
        ];
        assert_eq!(messages, expected);
    }
}
