//! The way to the apiserver: a session while there is one, and the search for the next.

use std::path::PathBuf;

use super::connector::{Connector, Contact};
use super::keeper::Leadership;
use super::reach::Reach;
use super::session::{Candidacy, Session, SessionEvent};
use crate::client::{ApiError, Fence};
use crate::cluster::{ClusterEvent, Owner, RecordSecret};
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::random;
use crate::object::Checksum;
use crate::status::{Board, Notice, Role, Timestamp};

/// Keys on the board.
const LEASE_NOTICE: &str = "lease";
pub const AUTOSCALERS_NOTICE: &str = "autoscalers";

pub enum LinkEvent {
    Connected,
    /// All that the session's watches said is void.
    Disconnected,
    Cluster(ClusterEvent),
    RecordWritten(Result<RecordSecret, ApiError>),
    /// An attempt to connect failed, or a check passed. At most the status has changed.
    Checked,
}

pub struct Link {
    owner: Owner,
    node_name: String,
    candidacy: Option<Candidacy>,
    embedded: bool,
    board: Board,
    reach: Reach,
    /// Idle while there is a session.
    connector: Connector,
    current: Option<Connected>,
}

/// A session, and what was learnt in it.
struct Connected {
    session: Session,
    role: Option<Role>,
    autoscaler_error: Option<Diagnostic>,
}

impl Link {
    /// With `candidate_node`, it takes part in the leader election under that node's name.
    pub fn start(
        config: &Config,
        kubeconfig: PathBuf,
        board: Board,
        candidate_node: Option<&str>,
    ) -> Self {
        let candidacy = candidate_node.map(|node| Candidacy {
            identity: format!("{node}_{}", &Checksum(random()).hex()[..8]),
            fence: Fence::default(),
        });
        Self {
            owner: Owner::new(&config.name),
            node_name: config.node.node_name(),
            candidacy,
            embedded: config.embedded(),
            board,
            reach: Reach::new(Timestamp::now()),
            connector: Connector::start(kubeconfig, config.name.clone()),
            current: None,
        }
    }

    /// Cancelling loses nothing. Unwinds if one of the link's tasks has panicked.
    pub async fn next(&mut self) -> LinkEvent {
        let Some(session) = self.session_mut() else {
            return self.next_attempt().await;
        };
        match session.next().await {
            SessionEvent::Cluster(event) => LinkEvent::Cluster(event),
            SessionEvent::RecordWritten(result) => LinkEvent::RecordWritten(result),
            SessionEvent::Confirmed => LinkEvent::Checked,
            SessionEvent::Outdated => self.reconnect(),
            SessionEvent::Lost(error) => {
                self.note_failure(&error);
                self.reconnect()
            }
        }
    }

    /// What a watch has already sent.
    pub fn try_next(&mut self) -> Option<ClusterEvent> {
        self.session_mut()?.try_next()
    }

    async fn next_attempt(&mut self) -> LinkEvent {
        match self.connector.next().await {
            Ok(contact) => {
                self.begin_session(contact);
                LinkEvent::Connected
            }
            Err(error) => {
                self.note_failure(&error);
                LinkEvent::Checked
            }
        }
    }

    fn begin_session(&mut self, contact: Contact) {
        if self.is_outage() {
            tracing::info!("the apiserver is reachable");
        }
        self.reach.connected(Timestamp::now());
        let session = Session::start(
            contact,
            self.owner.clone(),
            self.node_name.clone(),
            self.candidacy.clone(),
        );
        self.current = Some(Connected {
            session,
            role: None,
            autoscaler_error: None,
        });
    }

    fn note_failure(&mut self, error: &ApiError) {
        let was_outage = self.is_outage();
        self.reach.failed(error.to_string(), Timestamp::now());
        if self.is_outage() && !was_outage {
            tracing::warn!("waiting for the apiserver: {error}");
        }
    }

    /// An embedded apiserver that has never answered is only starting.
    fn is_outage(&self) -> bool {
        self.reach.is_lost() || self.is_attached_cluster_down()
    }

    /// Nothing that this process does will bring it back.
    pub fn is_attached_cluster_down(&self) -> bool {
        !self.embedded && self.reach.error().is_some()
    }

    fn reconnect(&mut self) -> LinkEvent {
        self.set_autoscaler_error(None);
        self.current = None;
        self.connector.restart();
        LinkEvent::Disconnected
    }

    pub async fn close(mut self) {
        self.set_autoscaler_error(None);
        if let Some(current) = self.current {
            current.session.resign().await;
        }
    }

    pub fn reach(&self) -> &Reach {
        &self.reach
    }

    pub fn session(&self) -> Option<&Session> {
        Some(&self.current.as_ref()?.session)
    }

    pub fn session_mut(&mut self) -> Option<&mut Session> {
        Some(&mut self.current.as_mut()?.session)
    }

    /// Ends the wait before the next attempt to connect.
    pub fn hurry(&self) {
        self.connector.hurry();
    }

    /// Asks the apiserver whether it is still there.
    pub fn probe(&mut self) {
        if let Some(session) = self.session_mut() {
            session.probe();
        }
    }

    /// A kubeconfig that has changed then leads to a new session.
    pub fn check_kubeconfig(&mut self) {
        if let Some(current) = &mut self.current {
            current
                .session
                .check_kubeconfig(self.connector.kubeconfig_checksum());
        }
    }

    /// `None` with no election, and until its result is known.
    pub fn role(&self) -> Option<Role> {
        self.current.as_ref()?.role
    }

    pub fn leadership(&self) -> Leadership {
        let Some(candidacy) = &self.candidacy else {
            return Leadership::NoElection;
        };
        match self.role() {
            None => Leadership::Undecided,
            Some(Role::Standby) => Leadership::Standby,
            Some(Role::Leader) if candidacy.fence.is_open() => Leadership::Leader,
            Some(Role::Leader) => Leadership::Expired,
        }
    }

    pub fn set_role(&mut self, role: Role, error: Option<String>) {
        let diagnostic = error.map(|error| {
            Diagnostic::new(format!("the Lease cannot be held: {error}"))
                .with_remedy("allow the kubeconfig's user to write Leases in kube-system")
        });
        self.board
            .notice(LEASE_NOTICE, diagnostic.map(Notice::blocking));
        if let Some(current) = &mut self.current
            && current.role != Some(role)
        {
            current.role = Some(role);
            match role {
                Role::Leader => tracing::info!("this node is the leader"),
                Role::Standby => tracing::info!("this node is a standby"),
            }
        }
    }

    /// Why the autoscalers have never been listed, which holds up every write.
    pub fn autoscaler_error(&self) -> Option<&Diagnostic> {
        self.current.as_ref()?.autoscaler_error.as_ref()
    }

    /// It stands until the next [`Self::set_autoscaler_error`].
    pub fn warn_of_hidden_autoscalers(&mut self) {
        let diagnostic = Diagnostic::new(
            "HorizontalPodAutoscalers may not be listed, so replicas that one has set may be reset",
        )
        .with_remedy(
            "allow the kubeconfig's user to list and watch horizontalpodautoscalers in all namespaces",
        );
        self.board
            .notice(AUTOSCALERS_NOTICE, Some(Notice::warning(diagnostic)));
        if let Some(current) = &mut self.current {
            current.autoscaler_error = None;
        }
    }

    pub fn set_autoscaler_error(&mut self, error: Option<&ApiError>) {
        let diagnostic = error.map(|error| {
            Diagnostic::new(format!(
                "HorizontalPodAutoscalers cannot be listed, and nothing is written until they can: {error}"
            ))
            .with_remedy("see why `kubectl get hpa -A` fails")
        });
        self.board
            .notice(AUTOSCALERS_NOTICE, diagnostic.clone().map(Notice::blocking));
        if let Some(current) = &mut self.current {
            current.autoscaler_error = diagnostic;
        }
    }
}
