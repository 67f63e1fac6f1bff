//! What the control plane's services share.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::watch;

use super::credentials;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::Layout;
use crate::panics::blocking;
use crate::pki::{CertSpec, Pki, Renewal, Serial};
use crate::programs::{FoundProgram, ServerPrograms, Tool, Version};
use crate::status::{Board, Notice, Timestamp};

pub struct Plane {
    pub board: Board,
    pub layout: Layout,
    config: watch::Receiver<Arc<Config>>,
    programs: Arc<ServerPrograms>,
    pki: Arc<Mutex<Pki>>,
    data_replaced: watch::Sender<()>,
    undecodable: watch::Sender<Option<String>>,
    programs_changed: watch::Sender<()>,
    /// The data could not be copied, and the new programs run all the same.
    pub lacks_way_back: AtomicBool,
}

impl Plane {
    pub fn new(
        config: watch::Receiver<Arc<Config>>,
        board: Board,
        layout: Layout,
        programs: ServerPrograms,
        pki: Pki,
    ) -> Self {
        Self {
            board,
            layout,
            config,
            programs: Arc::new(programs),
            pki: Arc::new(Mutex::new(pki)),
            data_replaced: watch::Sender::new(()),
            undecodable: watch::Sender::new(None),
            programs_changed: watch::Sender::new(()),
            lacks_way_back: AtomicBool::new(false),
        }
    }

    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn watch_config(&self) -> watch::Receiver<Arc<Config>> {
        self.config.clone()
    }

    /// Resolves once `holds` does, asking again each time that the config is sent.
    pub async fn until_config(&self, holds: impl Fn(&Config) -> bool) {
        let mut edits = self.watch_config();
        let is_closed = edits.wait_for(|config| holds(config)).await.is_err();
        if is_closed {
            std::future::pending().await
        }
    }

    pub async fn program(&self, tool: Tool) -> anyhow::Result<FoundProgram> {
        let programs = self.programs.clone();
        let config = self.config();
        let found = blocking(move || programs.find(&config, tool)).await?;
        self.board.version(tool.name(), found.version);
        Ok(found)
    }

    pub fn emulated(&self) -> Option<Version> {
        self.programs.emulated()
    }

    pub fn emulation_flag(&self) -> Option<String> {
        Some(format!("--emulated-version={}", self.emulated()?.minor()))
    }

    pub fn programs(&self) -> Arc<ServerPrograms> {
        self.programs.clone()
    }

    /// Tells etcd that a program was exchanged for another minor version.
    pub fn announce_programs_changed(&self) {
        self.programs_changed.send_replace(());
    }

    pub fn watch_programs(&self) -> watch::Receiver<()> {
        self.programs_changed.subscribe()
    }

    pub async fn sound_program(&self, tool: Tool) -> anyhow::Result<FoundProgram> {
        let programs = self.programs.clone();
        let config = self.config();
        blocking(move || programs.find_sound(&config, tool)).await
    }

    /// A failure is only logged: a full disk must not take down a server that runs.
    pub async fn record_version(&self, tool: Tool, found: &FoundProgram) {
        let programs = self.programs.clone();
        let version = found.version;
        if let Err(error) = blocking(move || programs.record(tool, version)).await {
            tracing::warn!("cannot record the version of {}: {error:#}", tool.name());
        }
    }

    pub async fn ensure_certificates(&self, specs: Vec<CertSpec>) -> anyhow::Result<Renewal> {
        let pki = self.pki.clone();
        let config = self.config();
        let configured = credentials::serial(&config);
        let (in_force, renewal) = blocking(move || {
            let mut pki = pki.lock().unwrap_or_else(PoisonError::into_inner);
            let in_force = pki.raise_serial(configured)?;
            anyhow::Ok((in_force, pki.ensure(&specs, Timestamp::now())?))
        })
        .await?;
        let lowered = (configured < in_force).then(|| {
            let Serial(in_force) = in_force;
            let message = format!(
                "controlPlane.credentialsSerial cannot go back, so {in_force} stays in force"
            );
            let remedy = format!("set it to {in_force}, or higher to end the present kubeconfigs");
            Notice::warning(
                Diagnostic::new(message)
                    .in_file(&config.file)
                    .with_remedy(remedy),
            )
        });
        self.board.notice("credentials-serial", lowered);
        Ok(renewal)
    }

    /// Tells the other servers that etcd's data was replaced. etcd may have gone back in time, which the other servers'
    /// watch caches cannot follow.
    pub fn announce_data_replaced(&self) {
        self.data_replaced.send_replace(());
    }

    pub fn watch_data_replaced(&self) -> watch::Receiver<()> {
        self.data_replaced.subscribe()
    }

    /// The apiserver has failed to decode a stored object of this type.
    pub fn report_undecodable(&self, type_name: &str) {
        self.undecodable.send_replace(Some(type_name.into()));
    }

    pub fn clear_undecodable(&self) {
        self.undecodable.send_replace(None);
    }

    pub fn has_undecodable(&self) -> bool {
        self.undecodable.borrow().is_some()
    }

    pub fn watch_undecodable(&self) -> watch::Receiver<Option<String>> {
        self.undecodable.subscribe()
    }
}
