//! Brings one chart's file up to date. Everything here blocks.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::index::{IndexEntry, versions_in};
use super::kept::{KeptChart, file_in};
use crate::config::{Config, HelmRepository, HttpUrl, OciUrl, VersionRange};
use crate::disk;
use crate::object::{Checksum, text};
use crate::sources::remote::MAX_BYTES;
use crate::sources::remote::oci::Registry;
use crate::transfer::{
    Cancellation, Client, Credentials, Download, Failure, FailureKind, OrFail, docker_credentials,
};

const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
const LARGEST_INDEX: u64 = 128 << 20;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct RemoteChart {
    pub repository: String,
    pub name: String,
    pub version: VersionRange,
    /// `helm.digest`.
    pub digest: Option<Checksum>,
}

impl RemoteChart {
    /// Whether the chart that is kept is the only one that it can ever be.
    pub fn is_fixed(&self) -> bool {
        self.version.is_exact() || self.digest.is_some()
    }

    /// This chart's folder, below the folder of all charts.
    pub fn folder_in(&self, all: &Path) -> PathBuf {
        let (version, digest) = (self.version.to_string(), self.digest.map(|it| it.hex()));
        let parts = [&self.repository, &self.name, &version];
        all.join(&Checksum::of_parts(parts.into_iter().chain(&digest)).hex()[..32])
    }

    fn unpinned(&self) -> Self {
        Self {
            digest: None,
            ..self.clone()
        }
    }

    /// The folder of the index, which the charts of one repository share.
    pub fn index_folder_in(&self, all: &Path) -> PathBuf {
        all.join(&Checksum::of(&self.repository).hex()[..32])
    }
}

impl fmt::Display for RemoteChart {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let repository = self.repository.split('?').next().unwrap_or_default();
        write!(f, "chart {} {} from {repository}", self.name, self.version)
    }
}

pub struct Pull<'a> {
    pub chart: &'a RemoteChart,
    /// The folder of all charts.
    pub all: &'a Path,
    pub config: &'a Config,
    pub cancellation: &'a Cancellation,
}

impl Pull<'_> {
    /// Leaves the file alone if it is still the highest version.
    pub fn run(&self) -> Result<(), Failure> {
        let folder = self.chart.folder_in(self.all);
        let _turn = lock(&folder)?;
        let downloads = folder.join("download");
        if self.restore(&folder, &downloads) {
            return Ok(());
        }
        let downloaded = if self.chart.repository.starts_with("oci://") {
            self.pull_from_registry(&downloads)?
        } else {
            self.pull_by_index(&downloads)?
        };
        let bytes = fs::read(&downloaded).at(&downloaded)?;
        let digest = Checksum::of(&bytes);
        if KeptChart::find(&folder, self.chart.digest).is_some_and(|kept| kept.digest == digest) {
            return Ok(());
        }
        // An exact version is kept for good, so a captive portal's page must not pass for it.
        if !bytes.starts_with(&[0x1f, 0x8b]) {
            let _ = fs::remove_dir_all(downloads);
            return Err(Failure::transient(
                "what the server sent is no packed chart",
            ));
        }
        self.require_pinned(digest)
            .and_then(|()| KeptChart::write(&folder, &bytes).at(&folder))
            .inspect_err(|_| Download::clear(&downloads))
    }

    /// Whether a chart that is missing or damaged was found on this box: as it was downloaded, or as it was kept
    /// before it was pinned.
    fn restore(&self, folder: &Path, downloads: &Path) -> bool {
        let pinned = self.chart.digest;
        let copies = [
            Download::whole_in(downloads),
            file_in(&self.chart.unpinned().folder_in(self.all)),
        ];
        let restores = |copy: &PathBuf| KeptChart::restore(folder, pinned, copy);
        KeptChart::find(folder, pinned).is_none() && copies.iter().any(restores)
    }

    fn require_pinned(&self, found: Checksum) -> Result<(), Failure> {
        match self.chart.digest.filter(|pinned| *pinned != found) {
            Some(pinned) => Err(Failure::refused(format!(
                "the repository's chart has the digest {found}, and `helm.digest` is {pinned}; find out why, and pin the new one only if you trust it"
            ))),
            None => Ok(()),
        }
    }

    fn access(&self) -> Option<&HelmRepository> {
        let all = self.config.helm_repositories.iter();
        all.filter(|access| access.covers(&self.chart.repository))
            .max_by_key(|access| access.url.len())
    }

    fn client(&self, host: &str) -> Result<Client, Failure> {
        let file = |pick: fn(&HelmRepository) -> &Option<PathBuf>| pick(self.access()?).as_deref();
        let of_docker = docker_credentials(file(|access| &access.auth_file), host)?;
        Ok(Client {
            ca_file: file(|access| &access.ca_file).map(Path::to_owned),
            credentials: Credentials::read(file(|access| &access.credentials_file))?.or(of_docker),
            cancellation: self.cancellation.clone(),
        })
    }

    fn pull_from_registry(&self, downloads: &Path) -> Result<PathBuf, Failure> {
        let RemoteChart {
            repository, name, ..
        } = self.chart;
        let url = format!("{}/{name}", repository.trim_end_matches('/'));
        let url = OciUrl::try_from(url).map_err(Failure::refused)?;
        let pull = |plain_http| {
            let mut registry = Registry::new(&url, plain_http, self.client(url.host())?)?;
            self.pull_layer(&mut registry, downloads)
        };
        match self.access() {
            Some(access) => pull(access.plain_http),
            // As Docker does for a registry on this machine.
            None if is_loopback(url.host()) => match pull(false) {
                Err(failure) if failure.kind() == FailureKind::NotTls => pull(true),
                outcome => outcome,
            },
            None => pull(false),
        }
    }

    fn pull_layer(&self, registry: &mut Registry, downloads: &Path) -> Result<PathBuf, Failure> {
        let tag = registry.tag_for(&self.chart.version)?;
        let digest = registry.digest_of(&tag)?;
        let layers = registry.manifest(digest)?.layers;
        let layer = layers.iter().find(|layer| layer.media_type == CHART_LAYER);
        let layer = layer.ok_or_else(|| Failure::refused(format!("the tag {tag} is no chart")))?;
        self.require_pinned(layer.digest)?;
        registry.download(layer, downloads)
    }

    fn pull_by_index(&self, downloads: &Path) -> Result<PathBuf, Failure> {
        let repository =
            HttpUrl::try_from(self.chart.repository.clone()).map_err(Failure::refused)?;
        let mut client = self.client(repository.origin())?;
        let entry = self.look_up(&repository, &client)?;
        let url = entry
            .url
            .as_deref()
            .and_then(|url| resolve(&repository, url));
        let url = url.ok_or_else(|| Failure::refused("the index gives no HTTP address for it"))?;
        if url.origin() != repository.origin() {
            client.credentials = None;
        }
        let download = Download {
            client: &client,
            url: &url,
            folder: downloads,
            limit: MAX_BYTES,
        };
        let downloaded = match digest_of(&entry) {
            Some(digest) => download.with_digest(digest),
            None => download
                .latest()
                .and_then(|latest| latest.check().map(|()| latest)),
        };
        Ok(downloaded.map_err(|failure| failure.of(&url))?.path)
    }

    fn look_up(&self, repository: &HttpUrl, client: &Client) -> Result<IndexEntry, Failure> {
        let folder = self.chart.index_folder_in(self.all);
        let _turn = lock(&folder)?;
        let download = Download {
            client,
            url: &repository.below("index.yaml").map_err(Failure::refused)?,
            folder: &folder.join("download"),
            limit: LARGEST_INDEX,
        };
        let index = download.latest()?;
        index.check()?;
        let bytes = fs::read(&index.path).at(&index.path)?;
        let mut entries = versions_in(&text::peek(&bytes).unwrap_or_default(), &self.chart.name)
            .inspect_err(|_| index.discard())?;
        if entries.is_empty() {
            return Err(Failure::refused("the repository has no chart of that name"));
        }
        let newest = entries[0].version.clone();
        // A range may have a higher version by now than the one that is pinned.
        let is_pinned = |entry: &IndexEntry| {
            let is_in_range = self.chart.version.highest([entry], |it| &it.version);
            self.chart.digest.is_some()
                && digest_of(entry) == self.chart.digest
                && is_in_range.is_some()
        };
        if entries.iter().any(is_pinned) {
            entries.retain(is_pinned);
        }
        let highest = self.chart.version.highest(entries, |entry| &entry.version);
        highest.ok_or_else(|| {
            Failure::refused(format!(
                "the repository has no such version; its newest is {newest}"
            ))
        })
    }
}

fn digest_of(entry: &IndexEntry) -> Option<Checksum> {
    let hex = entry.digest.as_ref()?.trim_start_matches("sha256:");
    Checksum::parse(&format!("sha256:{hex}"))
}

fn resolve(repository: &HttpUrl, url: &str) -> Option<HttpUrl> {
    if url.contains("://") {
        url.to_owned().try_into().ok()
    } else if url.starts_with('/') {
        format!("{}{url}", repository.origin()).try_into().ok()
    } else {
        repository.below(url).ok()
    }
}

fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    let address = name.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    name == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// Creates the folder, and waits until no other pull works in it.
fn lock(folder: &Path) -> Result<File, Failure> {
    disk::create_private_dir(folder).at(folder)?;
    let lock = File::open(folder).at(folder)?;
    lock.lock().at(folder)?;
    Ok(lock)
}
