//! The entries of `sources` and `helmRepositories`. Doc comments here are the descriptions in the JSON Schema.

use std::path::{Path, PathBuf};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::urls::{GitUrl, HttpUrl, OciUrl, RefName};
use super::versions::VersionRange;
use crate::object::{Checksum, is_dns_label};

/// How `directories` names a source.
const PLACE_PREFIX: &str = "source:";

/// A place from which manifests are fetched. It has exactly one of `git`, `oci`, `archive` and `bundle`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Source {
    pub name: String,
    git: Option<GitSource>,
    oci: Option<OciSource>,
    archive: Option<ArchiveSource>,
    bundle: Option<BundleSource>,
    /// The folders to read. Each is a manifest directory, later ones higher. Default: the top.
    #[serde(default)]
    pub paths: Vec<String>,
    /// The entries of `paths` that a box need not have. A revision that lacks any other is refused.
    #[serde(default)]
    optional_paths: Vec<String>,
    /// How often to look for a new revision.
    #[serde(with = "super::duration", default = "five_minutes")]
    #[schemars(with = "String")]
    pub interval: Duration,
    #[serde(default)]
    pub verify: Verify,
    /// Whether `_config.yaml` in its paths configures the box. It needs `verify`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub configures: bool,
    /// Whether the programs in its bundles replace the box's. It needs `verify`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upgrades: bool,
}

/// A source's one kind.
#[derive(Clone, Copy)]
pub enum SourceKind<'a> {
    Git(&'a GitSource),
    Oci(&'a OciSource),
    Archive(&'a ArchiveSource),
    Bundle(&'a BundleSource),
}

/// A git repository, with at most one of `branch`, `tag`, `semver` and `commit`. Default: the server's default branch.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct GitSource {
    #[schemars(with = "String")]
    pub url: GitUrl,
    #[schemars(with = "Option<String>")]
    pub branch: Option<RefName>,
    #[schemars(with = "Option<String>")]
    pub tag: Option<RefName>,
    /// The highest tag in this range.
    #[schemars(with = "Option<String>")]
    pub semver: Option<VersionRange>,
    /// A full commit id.
    pub commit: Option<String>,
    pub ssh_key_file: Option<PathBuf>,
    pub known_hosts_file: Option<PathBuf>,
    /// A file that holds USER:PASSWORD, or a token.
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

/// An OCI artifact, with at most one of `tag`, `semver` and `digest`. Default: the tag `latest`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OciSource {
    #[schemars(with = "String")]
    pub url: OciUrl,
    pub tag: Option<String>,
    /// The highest tag in this range.
    #[schemars(with = "Option<String>")]
    pub semver: Option<VersionRange>,
    #[schemars(with = "Option<String>")]
    pub digest: Option<Checksum>,
    #[serde(default)]
    pub plain_http: bool,
    /// Docker's config.json.
    pub auth_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ArchiveSource {
    /// The URL of a .tar.gz.
    #[schemars(with = "String")]
    pub url: HttpUrl,
    /// A file that holds USER:PASSWORD, or a token.
    pub credentials_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
}

/// A file from `trueup bundle create`, at either a `path` or a `url`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct BundleSource {
    /// The file need not always be there.
    pub path: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub url: Option<HttpUrl>,
    /// A file that holds USER:PASSWORD, or a token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub credentials_file: Option<PathBuf>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ca_file: Option<PathBuf>,
}

/// The keys that may sign a source. With none, nothing is checked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields, default)]
pub struct Verify {
    /// OpenSSH's allowed_signers, for git and bundles.
    pub allowed_signers: Option<PathBuf>,
    /// What `gpg --export` writes, for git.
    pub gpg_keyring: Option<PathBuf>,
    /// Public keys, for OCI.
    pub cosign_keys: Vec<PathBuf>,
    /// The repository that the signatures in an OCI mirror may name, as oci://HOST/REPOSITORY.
    #[serde(deserialize_with = "repository")]
    #[schemars(with = "Option<String>")]
    pub signed_as: Option<OciUrl>,
}

/// How to reach the charts whose `helm.repository` starts with `url`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmRepository {
    pub url: String,
    /// A file that holds USER:PASSWORD, or a token.
    pub credentials_file: Option<PathBuf>,
    /// Docker's config.json, for oci://.
    pub auth_file: Option<PathBuf>,
    pub ca_file: Option<PathBuf>,
    /// Whether an oci:// repository is reached without TLS.
    #[serde(default)]
    pub plain_http: bool,
}

/// Reads a repository with or without `oci://`, since cosign prints a repository without.
fn repository<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<OciUrl>, D::Error> {
    let as_url = |text: String| format!("oci://{}", text.trim_start_matches("oci://")).try_into();
    let url = Option::deserialize(deserializer)?.map(as_url).transpose();
    url.map_err(de::Error::custom)
}

fn five_minutes() -> Duration {
    Duration::from_secs(300)
}

/// The name in a `source:NAME` of `directories`.
pub fn placed_source(directory: &Path) -> Option<&str> {
    directory.to_str()?.strip_prefix(PLACE_PREFIX)
}

pub fn is_oci_tag(text: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    (1..=128).contains(&text.len()) && text.chars().all(is_plain) && !text.starts_with(['.', '-'])
}

pub fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.chars().all(|c| c.is_ascii_hexdigit())
}

impl Source {
    /// The kind of source, which is `None` only before the config has been checked.
    pub fn kind(&self) -> Option<SourceKind<'_>> {
        match (&self.git, &self.oci, &self.archive, &self.bundle) {
            (Some(git), None, None, None) => Some(SourceKind::Git(git)),
            (None, Some(oci), None, None) => Some(SourceKind::Oci(oci)),
            (None, None, Some(archive), None) => Some(SourceKind::Archive(archive)),
            (None, None, None, Some(bundle)) => Some(SourceKind::Bundle(bundle)),
            _ => None,
        }
    }

    /// Whether the box can do without the entry of `paths` at this index.
    pub fn is_optional(&self, index: usize) -> bool {
        let typed = self.paths.get(index);
        typed.is_some_and(|typed| has_entry(&self.optional_paths, typed))
    }

    /// What is wrong beyond the keys' types, to follow the source's name.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        require(
            is_dns_label(&self.name),
            "needs a name of at most 63 lower-case letters, digits and `-`",
        )?;
        require(
            self.interval >= Duration::from_secs(1),
            "needs an `interval` of 1s or longer",
        )?;
        let leaves = |path: &String| {
            path.is_empty() || path.starts_with('/') || path.split('/').any(|part| part == "..")
        };
        require(
            !self.paths.iter().any(leaves),
            "needs `paths` that start at its top, with no `..` and no `/` first",
        )?;
        let is_listed = |optional: &String| has_entry(&self.paths, optional);
        require(
            self.optional_paths.iter().all(is_listed),
            "needs each entry of `optionalPaths` in `paths` too, written in the same way",
        )?;
        let verify = &self.verify;
        require(
            verify.signed_as.is_none() || !verify.cosign_keys.is_empty(),
            "has `verify.signedAs`, which is for OCI and needs `cosignKeys`",
        )?;
        require(
            !self.configures || verify.is_on(),
            "has `configures`, which needs `verify`, or whoever can push would own the box",
        )?;
        require(
            !self.upgrades || self.bundle.is_some(),
            "has `upgrades`, but only a signed bundle can bring programs",
        )?;
        match self.kind() {
            None => Err("needs exactly one of `git`, `oci`, `archive` and `bundle`"),
            Some(SourceKind::Git(git)) => git.check(verify),
            Some(SourceKind::Oci(oci)) => oci.check(verify),
            Some(SourceKind::Archive(_)) => require(
                !verify.is_on(),
                "is an archive, which has no signature to `verify`; git, OCI and bundles have",
            ),
            Some(SourceKind::Bundle(bundle)) => bundle.check(verify),
        }
    }
}

impl GitSource {
    fn check(&self, verify: &Verify) -> Result<(), &'static str> {
        require(
            at_most_one(&[
                self.branch.is_some(),
                self.tag.is_some(),
                self.semver.is_some(),
                self.commit.is_some(),
            ]),
            "takes only one of `branch`, `tag`, `semver` and `commit`",
        )?;
        require(
            self.commit.as_deref().is_none_or(is_commit_id),
            "needs the full id as its `commit`, as `git rev-parse` prints it",
        )?;
        require(
            verify.cosign_keys.is_empty(),
            "is git, which is verified with `allowedSigners` or `gpgKeyring`, not `cosignKeys`",
        )
    }
}

impl OciSource {
    fn check(&self, verify: &Verify) -> Result<(), &'static str> {
        require(
            at_most_one(&[
                self.tag.is_some(),
                self.semver.is_some(),
                self.digest.is_some(),
            ]),
            "takes only one of `tag`, `semver` and `digest`",
        )?;
        require(
            self.tag.as_deref().is_none_or(is_oci_tag),
            "needs a `tag` of letters, digits, `.`, `_` and `-`",
        )?;
        require(
            verify.allowed_signers.is_none() && verify.gpg_keyring.is_none(),
            "is OCI, which is verified with `cosignKeys` alone",
        )
    }
}

impl BundleSource {
    fn check(&self, verify: &Verify) -> Result<(), &'static str> {
        require(
            self.path.is_some() != self.url.is_some(),
            "is a bundle, which needs either a `path` or a `url`",
        )?;
        require(
            self.url.is_some() || (self.credentials_file.is_none() && self.ca_file.is_none()),
            "is a bundle at a `path`, which takes no `credentialsFile` or `caFile`",
        )?;
        require(
            verify.allowed_signers.is_some() && verify.files().count() == 1,
            "is a bundle, which needs `verify.allowedSigners` and no other keys",
        )
    }
}

impl Verify {
    pub fn is_on(&self) -> bool {
        self.files().next().is_some()
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        let single = self.allowed_signers.iter().chain(&self.gpg_keyring);
        single.chain(&self.cosign_keys)
    }
}

impl HelmRepository {
    pub(super) fn check(&self) -> Result<(), &'static str> {
        // A registry may be named with no repository.
        let as_http = self.url.replacen("oci://", "https://", 1);
        HttpUrl::try_from(as_http).map(drop)
    }

    pub fn covers(&self, repository: &str) -> bool {
        // Without a default port, and with the host in lower case.
        let normal = |url: &str| reqwest::Url::parse(url).map_or(url.to_owned(), String::from);
        let (own, repository) = (normal(&self.url), normal(repository));
        let rest = repository.strip_prefix(own.trim_end_matches('/'));
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
    }
}

/// Compares as paths, so `site/` is `site`.
fn has_entry(paths: &[String], entry: &str) -> bool {
    paths.iter().any(|path| Path::new(path) == Path::new(entry))
}

fn require(holds: bool, otherwise: &'static str) -> Result<(), &'static str> {
    holds.then_some(()).ok_or(otherwise)
}

fn at_most_one(given: &[bool]) -> bool {
    given.iter().filter(|is_given| **is_given).count() <= 1
}
