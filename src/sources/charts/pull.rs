//! Brings one chart's file up to date. Everything here blocks.

use std::fmt;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use reqwest::Url;

use super::index::{IndexEntry, versions_in};
use super::kept::{KeptChart, file_in};
use crate::config::{Config, HelmRepository, HttpUrl, OciUrl, VersionRange, is_oci_tag};
use crate::disk;
use crate::object::{Checksum, text};
use crate::oci::{Registry, docker_credentials, is_loopback};
use crate::sources::remote::MAX_BYTES;
use crate::transfer::{Cancellation, Client, Credentials, Download, Failure, FailureKind, OrFail};

/// The second is what Helm pushed before 3.7.
const CHART_LAYERS: [&str; 2] = [
    "application/vnd.cncf.helm.chart.content.v1.tar+gzip",
    "application/tar+gzip",
];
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
            let folder = self.chart.repository.trim_end_matches('/');
            self.pull_from_registry(&format!("{folder}/{}", self.chart.name), None, &downloads)?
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

    fn access(&self, url: &str) -> Option<&HelmRepository> {
        let all = self.config.helm_repositories.iter();
        all.filter(|access| access.covers(url))
            .max_by_key(|access| access.url.len())
    }

    fn client(
        &self,
        access: Option<&HelmRepository>,
        host: &str,
        path: &str,
    ) -> Result<Client, Failure> {
        let file = |pick: fn(&HelmRepository) -> &Option<PathBuf>| pick(access?).as_deref();
        let of_docker = docker_credentials(file(|access| &access.auth_file), host, path)?;
        Ok(Client {
            ca_file: file(|access| &access.ca_file).map(Path::to_owned),
            credentials: Credentials::read(file(|access| &access.credentials_file))?.or(of_docker),
            cancellation: self.cancellation.clone(),
        })
    }

    /// `url` names the chart. With no tag, the version picks one.
    fn pull_from_registry(
        &self,
        url: &str,
        tag: Option<&str>,
        downloads: &Path,
    ) -> Result<PathBuf, Failure> {
        let access = self.access(url);
        let url = OciUrl::try_from(url.to_owned()).map_err(Failure::refused)?;
        let pull = |plain_http| {
            let client = self.client(access, url.host(), url.repository())?;
            let mut registry = Registry::new(&url, plain_http, client)?;
            self.pull_layer(&mut registry, tag, downloads)
        };
        match access {
            Some(access) => pull(access.plain_http),
            // As Docker does for a registry on this machine.
            None if is_loopback(url.host()) => match pull(false) {
                Err(failure) if failure.kind() == FailureKind::NotTls => pull(true),
                outcome => outcome,
            },
            None => pull(false),
        }
    }

    fn pull_layer(
        &self,
        registry: &mut Registry,
        tag: Option<&str>,
        downloads: &Path,
    ) -> Result<PathBuf, Failure> {
        let tag = match tag {
            Some(tag) => tag.to_owned(),
            None => registry.tag_for(&self.chart.version)?,
        };
        let digest = match Checksum::parse(&tag) {
            Some(digest) => digest,
            None => registry.digest_of(&tag)?,
        };
        let layers = registry.artifact(digest)?.layers;
        let layer = layers
            .iter()
            .find(|layer| CHART_LAYERS.contains(&layer.media_type.as_str()));
        let layer = layer.ok_or_else(|| Failure::refused(format!("the tag {tag} is no chart")))?;
        self.require_pinned(layer.digest)?;
        registry.download(layer, downloads, MAX_BYTES)
    }

    fn pull_by_index(&self, downloads: &Path) -> Result<PathBuf, Failure> {
        let repository =
            HttpUrl::try_from(self.chart.repository.clone()).map_err(Failure::refused)?;
        let client = self.client(self.access(repository.as_str()), repository.origin(), "")?;
        let entry = self.look_up(&repository, &client)?;
        let no_address = || Failure::refused("the index gives no address for it that can be used");
        let address = entry.url.as_deref().ok_or_else(no_address)?;
        if address.starts_with("oci://") {
            let (url, tag) = split_tag(address, &entry.version).ok_or_else(no_address)?;
            let pulled = self.pull_from_registry(url, Some(&tag), downloads);
            return pulled.map_err(|failure| failure.of(url));
        }
        let url = resolve(&repository, address).ok_or_else(no_address)?;
        if is_same_server(&url, &repository) {
            return self.download(&client, &url, &entry, downloads);
        }
        if let Some(access) = self.access(url.as_str()) {
            let client = self.client(Some(access), url.origin(), "")?;
            return self.download(&client, &url, &entry, downloads);
        }
        let has_login = client.credentials.is_some();
        let anonymous = Client {
            credentials: None,
            ..client
        };
        let downloaded = self.download(&anonymous, &url, &entry, downloads);
        downloaded.map_err(|failure| match failure.kind() {
            FailureKind::Unauthorized if has_login => failure.and(format!(
                "the repository's login is not sent to another server; give {} an entry in helmRepositories",
                url.origin()
            )),
            _ => failure,
        })
    }

    fn download(
        &self,
        client: &Client,
        url: &HttpUrl,
        entry: &IndexEntry,
        folder: &Path,
    ) -> Result<PathBuf, Failure> {
        let download = Download {
            client,
            url,
            folder,
            limit: MAX_BYTES,
        };
        // Helm never checks the index's digest, so stale ones go unnoticed. A pin is the better witness.
        let pinned = self.chart.digest;
        let downloaded = match digest_of(entry).filter(|it| pinned.is_none_or(|pin| pin == *it)) {
            Some(digest) => download.with_digest(digest),
            None => download
                .latest()
                .and_then(|latest| latest.check().map(|()| latest)),
        };
        let explain = |failure: Failure| {
            match failure.kind() {
            FailureKind::OtherChecksum => failure.and(
                "the repository's index disagrees with its own file; if you trust the file, set `helm.digest` to the first of these",
            ),
            _ => failure,
        }
        };
        Ok(downloaded.map_err(|failure| explain(failure).of(url))?.path)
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
        // Of a version that is listed twice, Helm takes the first entry.
        entries.reverse();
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

/// As in Helm, a relative address gets the repository's query, which may hold a token.
fn resolve(repository: &HttpUrl, address: &str) -> Option<HttpUrl> {
    let index = Url::parse(repository.below("index.yaml").ok()?.as_str()).ok()?;
    let mut url = index.join(address).ok()?;
    if !address.contains("://") && url.origin() == index.origin() && index.query().is_some() {
        url.set_query(index.query());
    }
    String::from(url).try_into().ok()
}

/// A default port, or the case of the host's letters, makes no other server.
fn is_same_server(url: &HttpUrl, other: &HttpUrl) -> bool {
    let origin = |url: &HttpUrl| Url::parse(url.as_str()).map(|url| url.origin());
    origin(url).is_ok() && origin(url) == origin(other)
}

/// An `oci://` address without its tag or digest, and that tag or digest. With neither, the tag is `version`.
fn split_tag<'a>(address: &'a str, version: &str) -> Option<(&'a str, String)> {
    let (named, digest) = address.split_once('@').unwrap_or((address, ""));
    let (url, tag) = match named.rsplit_once(':') {
        Some((url, tag)) if !tag.contains('/') => (url, tag),
        _ => (named, version),
    };
    // A tag cannot hold a `+`, so Helm writes `_`.
    let tag = tag.replace('+', "_");
    match Checksum::parse(digest) {
        Some(_) => Some((url, digest.to_owned())),
        None => (digest.is_empty() && is_oci_tag(&tag)).then_some((url, tag)),
    }
}

/// Creates the folder, and waits until no other pull works in it.
fn lock(folder: &Path) -> Result<File, Failure> {
    disk::create_private_dir(folder).at(folder)?;
    let lock = File::open(folder).at(folder)?;
    lock.lock().at(folder)?;
    Ok(lock)
}
