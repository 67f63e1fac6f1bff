//! What the services of one round share.

use std::io::Read;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use tokio::sync::watch;

use super::credentials::{Credentials, LARGEST_FILE};
use super::machine::Machine;
use super::paths::{DataDir, in_run_dir};
use super::programs::Programs;
use super::registries::RegistryAccess;
use super::state_dir;
use super::trust::Trust;
use crate::config::{Config, Footprint};
use crate::control_plane::{EtcdPosition, Network, NodeRole};
use crate::diagnostic::Diagnostic;
use crate::disk::write_if_changed;
use crate::programs::Version;
use crate::status::{Board, Notice, PolicyReport, VolumeStatus};
use crate::supervise::{Probe, ServerSpec};

/// All that the services are started with. It holds secrets.
#[derive(Clone)]
pub struct Inputs {
    config: Config,
    credentials: Credentials,
    registries: RegistryAccess,
    /// `None` until etcd has first run.
    etcd: Option<EtcdPosition>,
    /// The process has restarted for other programs, under pods that serve.
    pub is_upgrade: bool,
}

impl Inputs {
    /// Reads the files that the config names. Blocks.
    pub fn read(mut config: Config, credentials: Credentials, trust: Trust) -> Self {
        config.node.kept_name = credentials.node_name();
        let position = state_dir::open(&config.state_dir, &EtcdPosition::file(&config.state_dir));
        Self {
            etcd: position
                .ok()
                .and_then(|file| EtcdPosition::read(file.take(LARGEST_FILE))),
            registries: RegistryAccess::read(&config.node.registries, trust),
            config,
            credentials,
            is_upgrade: false,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Files whose change calls for another read.
    pub fn watched_paths(&self) -> Vec<PathBuf> {
        let registries = &self.config.node.registries;
        let mut paths = self.config.watched_paths();
        paths.push(Credentials::folder(&self.config.state_dir));
        paths.push(EtcdPosition::file(&self.config.state_dir));
        paths.extend(registries.auth_file.clone());
        paths.extend(registries.ca_file.clone());
        paths
    }

    /// Why the services have to start again for `fresh`, if they do.
    pub fn outdated_by(&self, fresh: &Self) -> Option<&'static str> {
        if self.config.node != fresh.config.node
            || self.config.control_plane.footprint != fresh.config.control_plane.footprint
            || self.config.backup != fresh.config.backup
            || self.registries != fresh.registries
        {
            Some("its settings changed")
        } else if self.credentials != fresh.credentials {
            Some("its certificates changed")
        } else if let (Some(earlier), Some(now)) = (self.etcd, fresh.etcd)
            && !now.follows(earlier)
        {
            Some("etcd's data was replaced")
        } else {
            None
        }
    }

    /// Takes over how far etcd has come, so that a step back from there is noticed.
    pub fn keep_up_with(&mut self, fresh: &Self) {
        self.etcd = fresh.etcd.or(self.etcd);
    }
}

pub struct Round {
    machine: Arc<Machine>,
    inputs: Inputs,
    board: Board,
    firewall_flushes: watch::Sender<()>,
}

impl Round {
    pub fn new(machine: Arc<Machine>, inputs: Inputs, board: Board) -> Self {
        Self {
            machine,
            inputs,
            board,
            firewall_flushes: watch::Sender::new(()),
        }
    }

    pub fn machine(&self) -> &Machine {
        &self.machine
    }

    pub fn programs(&self) -> &Programs {
        self.machine.programs()
    }

    pub fn config(&self) -> &Config {
        &self.inputs.config
    }

    pub fn is_upgrade(&self) -> bool {
        self.inputs.is_upgrade
    }

    pub fn credentials(&self) -> &Credentials {
        &self.inputs.credentials
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    pub fn registries(&self) -> &RegistryAccess {
        &self.inputs.registries
    }

    /// Changes each time that the rules in iptables are found to have been flushed.
    pub fn firewall_flushes(&self) -> &watch::Sender<()> {
        &self.firewall_flushes
    }

    pub fn data_dir(&self) -> DataDir {
        DataDir::new(&self.config().node.data_dir)
    }

    pub fn kubeconfig(&self, role: NodeRole) -> String {
        let server = Network::of(self.config()).local_url();
        self.credentials().kubeconfig(role, &server)
    }

    pub fn footprint(&self) -> Footprint {
        self.config().control_plane.footprint
    }

    pub fn server(
        &self,
        name: &'static str,
        command: Command,
        folder: PathBuf,
        probe: Probe,
    ) -> ServerSpec {
        ServerSpec {
            go_gc_percent: Some(self.footprint().go_gc_percent()),
            ..ServerSpec::new(name, command, folder, probe)
        }
    }

    /// Writes a file for root alone into the run directory, and gives its path. Blocks.
    pub fn write(&self, name: &str, text: &str) -> anyhow::Result<PathBuf> {
        let path = in_run_dir(name);
        write_if_changed(&path, text)?;
        Ok(path)
    }

    /// Shows the first of one service's problems in the status, until it reports none.
    pub fn report(&self, service: &'static str, problems: &[Diagnostic]) {
        self.post(service, problems, Notice::warning);
    }

    /// Reports problems with which the box counts as neither converged nor running.
    pub fn report_blocking(&self, service: &'static str, problems: &[Diagnostic]) {
        self.post(service, problems, |problem| Notice {
            outage: true,
            ..Notice::blocking(problem)
        });
    }

    /// Reports problems with which the box counts as neither healthy nor running.
    pub fn report_outage(&self, service: &'static str, problems: &[Diagnostic]) {
        self.post(service, problems, Notice::outage);
    }

    /// Asks a program that was started. One that tells no version is left out. Blocks.
    pub fn report_version(&self, program: &str) {
        let printed = self.programs().output(program, &["--version"]);
        if let Some(version) = printed.ok().and_then(|text| Version::first_in(&text)) {
            self.board.version(program, version);
        }
    }

    pub fn report_volumes(&self, volumes: Vec<VolumeStatus>) {
        self.board.edit(|posted| posted.node.volumes = volumes);
    }

    pub fn report_policies(&self, policies: Option<Arc<PolicyReport>>) {
        self.board.edit(|posted| posted.node.policies = policies);
    }

    fn post(
        &self,
        service: &'static str,
        problems: &[Diagnostic],
        as_notice: fn(Diagnostic) -> Notice,
    ) {
        let notice = problems.split_first().map(|(first, others)| {
            let mut first = first.clone();
            if !others.is_empty() {
                first.message += &format!(" (and {} more of this kind)", others.len());
            }
            as_notice(first)
        });
        self.board.notice(service, notice);
    }
}
