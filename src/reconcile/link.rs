//! The connection to the apiserver. When it is lost, every watch ends, and the next one lists afresh.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, mpsc};

use super::Engine;
use super::task::{Task, Tasks};
use crate::cluster::{self, Candidate, Connection, Fence, Follower, News, Owner};
use crate::disk::random;
use crate::object::{Checksum, Diagnostic, GroupKind};
use crate::panics;
use crate::status::{Apiserver, Notice, Role, Timestamp};
use crate::timing::doubling;

pub enum Happening {
    Connected(Box<Contact>),
    Unreachable(String),
    News(News),
}

pub struct Contact {
    connection: Connection,
    cluster: String,
    kubeconfig: Option<Checksum>,
}

pub struct Link {
    kubeconfig: PathBuf,
    owner: Arc<Owner>,
    /// Under leader election: this process's name, and its permit to write.
    election: Option<(String, Fence)>,
    embedded: bool,
    state: State,
    tasks: Tasks,
    poke: Arc<Notify>,
    pub apiserver: Apiserver,
    /// An attempt to connect has failed since the last one that did not.
    pub found_down: bool,
    pub was_ever_up: bool,
}

enum State {
    Connecting {
        attempts: mpsc::Receiver<Happening>,
        _task: Task,
    },
    Up(Box<Session>),
}

struct Session {
    contact: Contact,
    news: mpsc::Receiver<News>,
    sender: mpsc::Sender<News>,
    candidate: Option<Candidate>,
    leading: Option<bool>,
    kinds: HashMap<GroupKind, Task>,
    pods: Option<Task>,
    probe: Option<Task>,
    kubeconfig_read: Option<Task>,
    autoscaler_error: Option<Diagnostic>,
    _watches: Vec<Task>,
}

impl Link {
    pub fn start(
        kubeconfig: PathBuf,
        owner: Arc<Owner>,
        electing_as: Option<&String>,
        embedded: bool,
    ) -> Self {
        let identity = |node| format!("{node}_{}", &Checksum(random()).hex()[..8]);
        let election = electing_as.map(|node| (identity(node), Fence::default()));
        let poke = Arc::<Notify>::default();
        let mut tasks = Tasks::default();
        let state = connect(&mut tasks, &kubeconfig, &owner, &poke, Duration::ZERO);
        let apiserver = Apiserver {
            reachable: false,
            message: Some("connecting".into()),
            since: Timestamp::now(),
        };
        Self {
            kubeconfig,
            owner,
            election,
            embedded,
            state,
            tasks,
            poke,
            apiserver,
            found_down: false,
            was_ever_up: false,
        }
    }

    /// Unwinds if one of the link's tasks has panicked.
    pub async fn next(&mut self) -> Happening {
        let received = async {
            match &mut self.state {
                State::Connecting { attempts, .. } => attempts.recv().await,
                State::Up(session) => session.news.recv().await.map(Happening::News),
            }
        };
        let happening = tokio::select! {
            happening = received => happening,
            never = self.tasks.pass_on_panics() => never,
        };
        // A session holds a sender, and the task that connects ends only once it has.
        happening.unwrap_or(Happening::News(News::Suspect))
    }

    pub fn try_next(&mut self) -> Option<Happening> {
        self.session_mut()?
            .news
            .try_recv()
            .ok()
            .map(Happening::News)
    }

    /// Refuses writes once the lease has run out.
    pub fn connection(&self) -> Option<&Connection> {
        Some(&self.session()?.contact.connection)
    }

    pub fn cluster(&self) -> &str {
        self.session()
            .map_or("", |session| &session.contact.cluster)
    }

    pub fn sender(&self) -> Option<mpsc::Sender<News>> {
        Some(self.session()?.sender.clone())
    }

    /// `None` with no election, and until its result is known.
    pub fn role(&self) -> Option<Role> {
        Some(if self.session()?.leading? {
            Role::Leader
        } else {
            Role::Standby
        })
    }

    pub fn is_electing(&self) -> bool {
        self.election.is_some()
    }

    pub fn has_lost_lease(&self) -> bool {
        self.election
            .as_ref()
            .is_some_and(|(_, fence)| !fence.is_open())
    }

    pub fn candidate(&self) -> Option<Candidate> {
        self.session()?.candidate.clone()
    }

    /// Ends the wait before the next attempt to connect.
    pub fn poke(&self) {
        self.poke.notify_one();
    }

    /// Why the autoscalers have never been listed, which holds up every write.
    pub fn autoscaler_error(&self) -> Option<&Diagnostic> {
        self.session()?.autoscaler_error.as_ref()
    }

    pub fn spawn(&mut self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        self.tasks.spawn(work)
    }

    /// Asks the apiserver whether it is still there.
    pub fn suspect(&mut self) {
        let State::Up(session) = &mut self.state else {
            return;
        };
        if session.probe.is_some() {
            return;
        }
        let (connection, sender) = (session.contact.connection.clone(), session.sender.clone());
        session.probe = Some(self.tasks.spawn(async move {
            let _ = sender
                .send(News::Probed(cluster::probe(&connection).await))
                .await;
        }));
    }

    /// A kubeconfig that has changed then leads to a new connection.
    pub fn reread_kubeconfig(&mut self) {
        let State::Up(session) = &mut self.state else {
            return;
        };
        if session.kubeconfig_read.is_some() {
            return;
        }
        let (file, sender) = (self.kubeconfig.clone(), session.sender.clone());
        session.kubeconfig_read = Some(self.tasks.spawn(async move {
            panics::fail_point("link");
            let _ = sender.send(News::Kubeconfig(checksum_of(file).await)).await;
        }));
    }

    pub fn watch(&mut self, kind: GroupKind, version: Option<Box<str>>) {
        let State::Up(session) = &mut self.state else {
            return;
        };
        let follower = Follower {
            connection: session.contact.connection.clone(),
            owner: (*self.owner).clone(),
            kind: kind.clone(),
            news: session.sender.clone(),
        };
        session
            .kinds
            .insert(kind, self.tasks.spawn(follower.run(version)));
    }

    pub fn watch_pods(&mut self, wanted: bool) {
        let State::Up(session) = &mut self.state else {
            return;
        };
        let follow =
            || cluster::follow_pods(session.contact.connection.clone(), session.sender.clone());
        session.pods = wanted.then(|| self.tasks.spawn(follow()));
    }

    pub fn unwatch(&mut self, kind: &GroupKind) {
        self.session_mut()
            .and_then(|session| session.kinds.remove(kind));
    }

    fn begin(&mut self, mut contact: Contact) {
        let (sender, news) = mpsc::channel(256);
        let (connection, owner) = (contact.connection.clone(), (*self.owner).clone());
        let mut watches = vec![
            self.tasks.spawn(cluster::follow_record(
                connection.clone(),
                owner.clone(),
                sender.clone(),
            )),
            self.tasks
                .spawn(cluster::follow_nodes(connection.clone(), sender.clone())),
            self.tasks.spawn(cluster::follow_autoscalers(
                connection.clone(),
                sender.clone(),
            )),
        ];
        let candidate = self.election.clone().map(|(identity, fence)| Candidate {
            connection,
            owner,
            identity,
            fence,
        });
        if let Some(candidate) = &candidate {
            contact.connection = contact.connection.fenced(candidate.fence.clone());
            watches.push(self.tasks.spawn(candidate.clone().run(sender.clone())));
        }
        let kinds = HashMap::new();
        self.state = State::Up(Box::new(Session {
            contact,
            news,
            sender,
            candidate,
            leading: None,
            kinds,
            pods: None,
            probe: None,
            kubeconfig_read: None,
            autoscaler_error: None,
            _watches: watches,
        }));
        if self.found_down && (self.was_ever_up || !self.embedded) {
            tracing::info!("the apiserver is reachable");
        }
        self.apiserver = Apiserver {
            reachable: true,
            message: None,
            since: Timestamp::now(),
        };
        (self.found_down, self.was_ever_up) = (false, true);
    }

    fn note_down(&mut self, why: String) {
        // An embedded apiserver that is still starting is no news.
        if !std::mem::replace(&mut self.found_down, true) && (self.was_ever_up || !self.embedded) {
            tracing::warn!("waiting for the apiserver: {why}");
        }
        let since = if self.apiserver.reachable {
            Timestamp::now()
        } else {
            self.apiserver.since
        };
        self.apiserver = Apiserver {
            reachable: false,
            message: Some(why),
            since,
        };
    }

    fn session(&self) -> Option<&Session> {
        if let State::Up(session) = &self.state {
            Some(session)
        } else {
            None
        }
    }

    fn session_mut(&mut self) -> Option<&mut Session> {
        if let State::Up(session) = &mut self.state {
            Some(session)
        } else {
            None
        }
    }
}

impl Engine {
    pub(super) fn take_happening(&mut self, happening: Happening) {
        match happening {
            Happening::Connected(contact) => {
                self.link.begin(*contact);
                self.inputs
                    .iter()
                    .for_each(|inputs| inputs.sources.cluster_reachable(true));
            }
            Happening::Unreachable(why) => self.link.note_down(why),
            Happening::News(News::Kind(kind, news)) => self.planner.kind_news(&kind, news),
            Happening::News(News::Pods(usage)) => self.planner.set_pod_usage(usage),
            Happening::News(News::Nodes(any)) => self.planner.set_has_nodes(any),
            Happening::News(News::Autoscaled(Ok(targets))) => {
                self.planner.set_autoscaled(targets);
                self.set_autoscaler_error(None);
            }
            // The last list still stands, so writes go on.
            Happening::News(News::Autoscaled(Err(_))) if self.planner.knows_autoscalers() => {}
            Happening::News(News::Autoscaled(Err(why))) => self.set_autoscaler_error(Some(why)),
            Happening::News(News::Kubeconfig(checksum)) => self.take_kubeconfig(checksum),
            Happening::News(News::Record { seen, listed }) => self.saw_record(*seen, listed),
            Happening::News(News::RecordUnreadable(why)) => {
                self.record_trouble(Some(format!("read: {why}")))
            }
            Happening::News(News::RecordWritten(result)) => self.wrote_record(result),
            Happening::News(News::Leading { leading, trouble }) => self.take_role(leading, trouble),
            Happening::News(News::Suspect) => self.link.suspect(),
            Happening::News(News::Probed(Ok(cluster))) if cluster != self.link.cluster() => {
                self.reconnect()
            }
            Happening::News(News::Probed(Err(error))) if error.code() != Some(429) => {
                self.link.note_down(error.to_string());
                self.reconnect();
            }
            Happening::News(News::Probed(_)) => drop(
                self.link
                    .session_mut()
                    .and_then(|session| session.probe.take()),
            ),
        }
    }

    pub(super) fn reconnect(&mut self) {
        let link = &mut self.link;
        link.state = connect(
            &mut link.tasks,
            &link.kubeconfig,
            &link.owner,
            &link.poke,
            Duration::from_millis(100),
        );
        self.inputs
            .iter()
            .for_each(|inputs| inputs.sources.cluster_reachable(false));
        self.keeper.disconnect();
        self.record_trouble(None);
        self.set_autoscaler_error(None);
        self.planner.disconnect();
    }

    fn take_kubeconfig(&mut self, checksum: Option<Checksum>) {
        let Some(session) = self.link.session_mut() else {
            return;
        };
        session.kubeconfig_read = None;
        if checksum.is_some() && checksum != session.contact.kubeconfig {
            tracing::info!("the kubeconfig has changed; connecting again");
            self.reconnect();
        }
    }

    fn set_autoscaler_error(&mut self, why: Option<String>) {
        let diagnostic = why.map(|why| {
            Diagnostic::new(format!(
                "HorizontalPodAutoscalers cannot be listed, and nothing is written until they can: {why}"
            ))
            .with_remedy("see why `kubectl get hpa -A` fails")
        });
        self.board
            .notice("autoscalers", diagnostic.clone().map(Notice::blocking));
        if let Some(session) = self.link.session_mut() {
            session.autoscaler_error = diagnostic;
        }
    }

    fn take_role(&mut self, leading: bool, trouble: Option<String>) {
        let diagnostic = |why| {
            Diagnostic::new(format!("the Lease cannot be held: {why}"))
                .with_remedy("allow the kubeconfig's user to write Leases in kube-system")
        };
        self.board
            .notice("lease", trouble.map(diagnostic).map(Notice::blocking));
        if self
            .link
            .session_mut()
            .is_some_and(|session| session.leading.replace(leading) != Some(leading))
        {
            tracing::info!(
                "this node is {}",
                if leading { "the leader" } else { "a standby" }
            );
        }
    }
}

fn connect(
    tasks: &mut Tasks,
    kubeconfig: &Path,
    owner: &Owner,
    poke: &Arc<Notify>,
    pause: Duration,
) -> State {
    let (kubeconfig, name, poke) = (kubeconfig.to_owned(), owner.name.clone(), poke.clone());
    let (sender, attempts) = mpsc::channel(1);
    let task = tasks.spawn(async move {
        tokio::time::sleep(pause).await;
        for attempt in 0.. {
            let contact = async {
                let checksum = checksum_of(kubeconfig.clone()).await;
                let connection = Connection::open(&kubeconfig, &name).await?;
                Ok(Contact {
                    cluster: cluster::probe(&connection).await?,
                    connection,
                    kubeconfig: checksum,
                })
            };
            let error: cluster::ApiError = match contact.await {
                Ok(contact) => {
                    return drop(sender.send(Happening::Connected(Box::new(contact))).await);
                }
                Err(error) => error,
            };
            let _ = sender.send(Happening::Unreachable(error.to_string())).await;
            let backoff = doubling(
                Duration::from_millis(100),
                Duration::from_secs(if attempt < 60 { 1 } else { 5 }),
                attempt,
            );
            match error.retry_after() {
                Some(asked) => tokio::time::sleep(asked.max(backoff)).await,
                None => drop(tokio::time::timeout(backoff, poke.notified()).await),
            }
        }
    });
    State::Connecting {
        attempts,
        _task: task,
    }
}

async fn checksum_of(file: PathBuf) -> Option<Checksum> {
    panics::blocking(move || std::fs::read(file).ok().map(Checksum::of)).await
}
