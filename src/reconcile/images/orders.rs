//! Keeps the node's orders equal to the planner's requests, and makes verdicts of its answers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::needs::{Lookup, Need, Needs};
use crate::client::Connection;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::object::{Checksum, MASK};
use crate::plan::{ImageVerdict, Input, Planner};
use crate::stack::StackName;
use crate::status::{Board, ImageFetch, ImageOrders, ImageState, ImageStates, StackStatus};

/// While a login may be missing, it is looked for this often.
const LOOKUP_INTERVAL: Duration = Duration::from_secs(3);
const OPT_OUT: &str = "if only the kubelet can pull it, set `awaitImages: false` in trueup.yaml";

#[derive(Default)]
pub struct Orders {
    stacks: BTreeMap<StackName, Followed>,
    retries: u64,
    /// The board has the orders as they are now.
    is_posted: bool,
}

/// One request of the planner's.
struct Followed {
    id: Checksum,
    is_first: bool,
    needs: Option<Needs>,
    /// When the last lookup ended. `None` while one is under way.
    looked_up_at: Option<Instant>,
    /// The node has been denied an image.
    lacks_login: bool,
}

impl Orders {
    /// Gives the lookups that are due. Each is to be answered with [`Self::take_needs`].
    pub fn follow(
        &mut self,
        planner: &Planner,
        config: &Config,
        connection: Option<&Connection>,
    ) -> Vec<(StackName, Checksum, Lookup)> {
        let mut before = std::mem::take(&mut self.stacks);
        let mut due = Vec::new();
        for (name, request) in planner.image_requests() {
            let known = before.remove(name);
            let is_new = known.as_ref().is_none_or(|known| known.id != request.id);
            let mut followed = known.filter(|_| !is_new).unwrap_or(Followed {
                id: request.id,
                is_first: request.is_first,
                needs: None,
                looked_up_at: None,
                lacks_login: false,
            });
            if is_new
                || followed
                    .next_lookup()
                    .is_some_and(|at| at <= Instant::now())
            {
                followed.looked_up_at = None;
                let (node, declared) = (config.node.node_name(), planner.declared_logins());
                let lookup = Lookup::new(request.clone(), node, declared, connection.cloned());
                due.push((name.clone(), request.id, lookup));
            }
            self.stacks.insert(name.clone(), followed);
        }
        self.is_posted &= before.is_empty();
        due
    }

    pub fn next_timer(&self) -> Option<Instant> {
        self.stacks.values().filter_map(Followed::next_lookup).min()
    }

    pub fn take_needs(&mut self, stack: &StackName, id: Checksum, needs: Needs) {
        let Some(followed) = self.stacks.get_mut(stack).filter(|it| it.id == id) else {
            return;
        };
        followed.looked_up_at = Some(Instant::now());
        // An outage of the apiserver must not take its login from a download.
        if !needs.is_incomplete || followed.needs.is_none() {
            followed.needs = Some(needs);
            self.is_posted = false;
        }
    }

    /// Has what has failed tried at once.
    pub fn retry(&mut self) {
        self.retries += 1;
        self.is_posted = false;
    }

    /// Hands the node its orders.
    pub fn post(&mut self, board: &Board) {
        // Until a lookup has ended, the earlier orders stand, so that an edit does not cut a download off.
        let is_known = self.stacks.values().all(|it| it.needs.is_some());
        if !self.is_posted && is_known {
            let needs = self.stacks.values().flat_map(Followed::needs);
            let orders = ImageOrders {
                orders: needs.map(|need| (need.id, need.order.clone())).collect(),
                retries: self.retries,
            };
            board.edit(|posted| posted.image_orders = Some(Arc::new(orders)));
            self.is_posted = true;
        }
    }

    /// Hands the planner its verdicts.
    pub fn tell(&mut self, board: &Board, planner: &mut Planner) {
        let states = board.image_states();
        for (name, followed) in &mut self.stacks {
            let state = |need: &Need| states.as_ref()?.get(&need.id);
            let is_denied = |state| {
                matches!(
                    state,
                    &ImageState::Refused {
                        is_denied: true,
                        ..
                    }
                )
            };
            let lacks_login = followed.needs().filter_map(state).any(is_denied);
            followed.lacks_login = lacks_login;
            let verdict = followed.verdict(states.as_deref());
            planner.take(Input::Images(name, followed.id, verdict));
        }
    }

    pub fn add_progress_to(&self, stack: &mut StackStatus, states: Option<&ImageStates>) {
        let fetch = |need: &Need| match states?.get(&need.id)? {
            ImageState::Coming { progress, .. } => Some(ImageFetch {
                image: need.shown_name().into(),
                progress: (*progress)?,
            }),
            _ => None,
        };
        let needs = self.stacks.get(&stack.name).into_iter();
        stack.images = needs.flat_map(Followed::needs).filter_map(fetch).collect();
    }
}

impl Followed {
    fn needs(&self) -> impl Iterator<Item = &Need> {
        self.needs.iter().flat_map(|needs| &needs.all)
    }

    fn next_lookup(&self) -> Option<Instant> {
        let is_worth_it = self.lacks_login || self.needs.as_ref()?.is_incomplete;
        Some(self.looked_up_at.filter(|_| is_worth_it)? + LOOKUP_INTERVAL)
    }

    fn verdict(&self, states: Option<&ImageStates>) -> ImageVerdict {
        let Some(needs) = &self.needs else {
            return ImageVerdict::Unknown;
        };
        let waits_for = |what| vec![Diagnostic::new(format!("a new revision waits for {what}"))];
        if needs.lacks_labels {
            return ImageVerdict::Coming(waits_for("the apiserver, to tell which pods run here"));
        }
        let (mut coming, mut refused) = (Vec::new(), Vec::new());
        for need in &needs.all {
            let Some(states) = states else {
                return ImageVerdict::Coming(waits_for("the node, which has its images"));
            };
            match states.get(&need.id) {
                None => return ImageVerdict::Unknown,
                Some(ImageState::There) => {}
                Some(ImageState::Absent) => coming.push(need.wait(None).with_remedy(
                    "its pull policy is Never, so deliver it in a bundle or in a folder of `node.imageDirs`",
                )),
                Some(ImageState::Coming { obstacle, .. }) => {
                    coming.push(need.wait(obstacle.as_deref()))
                }
                Some(ImageState::Refused { cause, is_denied }) => match is_denied {
                    true if needs.is_incomplete => coming.push(need.wait(Some(cause))),
                    // The revision may be what makes the Secret, through a Job or an operator.
                    true if self.is_first && need.missing_secret.is_some() => {}
                    _ => refused.push(need.refusal(cause, *is_denied)),
                },
            }
        }
        match (refused.is_empty(), coming.is_empty()) {
            (false, _) => ImageVerdict::Refused(refused),
            (true, false) => ImageVerdict::Coming(coming),
            (true, true) => ImageVerdict::There,
        }
    }
}

impl Need {
    fn shown_name(&self) -> &str {
        if self.is_sensitive {
            MASK
        } else {
            &self.order.image
        }
    }

    /// A cause can quote the image's name.
    fn problem(&self, what: String, cause: Option<&str>) -> Diagnostic {
        let message = match cause.filter(|_| !self.is_sensitive) {
            Some(cause) => format!("{what}: {cause}"),
            None => what,
        };
        Diagnostic {
            message,
            ..self.place.clone()
        }
    }

    fn wait(&self, obstacle: Option<&str>) -> Diagnostic {
        let what = format!("a new revision waits for the image {}", self.shown_name());
        let remedy = format!("it is tried again by itself, or deliver it as an archive; {OPT_OUT}");
        Diagnostic {
            remedy: obstacle.map(|_| remedy),
            ..self.problem(what, obstacle)
        }
    }

    fn refusal(&self, cause: &str, is_denied: bool) -> Diagnostic {
        let remedy = match (&self.missing_secret, is_denied) {
            (Some(secret), true) => format!("declare {secret}, or make it in an earlier stack"),
            (None, true) => format!(
                "check its name, and the login in `imagePullSecrets` or `node.registries.authFile`; {OPT_OUT}"
            ),
            (_, false) => "push it, or correct its name".into(),
        };
        let what = format!("the image {} cannot be fetched", self.shown_name());
        self.problem(what, Some(cause)).with_remedy(remedy)
    }
}
