//! One repository of a registry, for reading. Whatever is asked for by digest is checked against it.

use std::path::{Path, PathBuf};

use http::{Method, StatusCode};
use serde_json::Value;

use super::auth;
use super::logins::registry_host;
use super::manifest::{Descriptor, Manifest};
use crate::config::{HttpUrl, OciUrl, VersionRange, is_oci_tag};
use crate::object::Checksum;
use crate::transfer::{Client, Credentials, Download, Failure, FailureKind, Request, Response};

const DOCKER_TYPES: &str = "application/vnd.docker.distribution.manifest.v2+json, \
                            application/vnd.docker.distribution.manifest.list.v2+json";
const MAX_TAG_PAGES: usize = 200;

#[derive(Clone)]
pub struct Registry {
    /// `https://HOST/v2/REPOSITORY`.
    base: HttpUrl,
    repository: String,
    /// Has whatever the last challenge called for.
    client: Client,
    /// The user's own.
    credentials: Option<Credentials>,
}

impl Registry {
    pub fn new(url: &OciUrl, plain_http: bool, client: Client) -> Result<Self, Failure> {
        let scheme = if plain_http { "http" } else { "https" };
        let root = checked(format!("{scheme}://{}/v2", registry_host(url.host())))?;
        Self::at(&root, url.repository(), client)
    }

    /// `root` is the URL to which a repository's name is added, such as `https://HOST/v2`.
    pub fn at(root: &HttpUrl, repository: &str, mut client: Client) -> Result<Self, Failure> {
        Ok(Self {
            base: root.below(repository).map_err(Failure::refused)?,
            repository: repository.into(),
            credentials: client.credentials.take(),
            client,
        })
    }

    /// The tag with the highest version in the range. A version's `+` is `_` in a tag.
    pub fn tag_for(&mut self, range: &VersionRange) -> Result<String, Failure> {
        // Not every account may list tags, and the list can be long.
        let exact = range.to_string().replace('+', "_");
        if range.is_exact() && is_oci_tag(&exact) {
            let head = self
                .request(Method::HEAD, &format!("manifests/{exact}"))?
                .head;
            if head.status.is_success() {
                return Ok(exact);
            }
        }
        let versions = self.tags()?.into_iter().map(|tag| tag.replace('_', "+"));
        let highest = range.highest(versions, String::as_str);
        let version = highest
            .ok_or_else(|| Failure::refused(format!("it has no tag in the range {range}")))?;
        Ok(version.replace('+', "_"))
    }

    fn tags(&mut self) -> Result<Vec<String>, Failure> {
        let mut tags = Vec::new();
        let mut page = String::from("tags/list");
        for _ in 0..MAX_TAG_PAGES {
            let response = self.request(Method::GET, &page)?;
            response.head.require_success()?;
            let body: Value = serde_json::from_slice(&response.body).unwrap_or_default();
            let listed = body["tags"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            tags.extend(listed.filter(|tag| is_oci_tag(tag)).map(String::from));
            // Only the query of the link is taken, so that the token goes to no other server.
            let query = |link: &str| Some(link.split_once('?')?.1.split_once('>')?.0.to_owned());
            match response.head.header("link").and_then(query) {
                Some(query) => page = format!("tags/list?{query}"),
                None => return Ok(tags),
            }
        }
        Err(Failure::refused(format!(
            "it has more than {MAX_TAG_PAGES} pages of tags"
        )))
    }

    pub fn digest_of(&mut self, tag: &str) -> Result<Checksum, Failure> {
        let path = format!("manifests/{tag}");
        let head = self.request(Method::HEAD, &path)?.head;
        if head.status == StatusCode::NOT_FOUND {
            let message = format!("it has no tag {tag}");
            return Err(Failure::transient(message).with_kind(FailureKind::NotFound));
        }
        head.require_success()?;
        match head
            .header("docker-content-digest")
            .and_then(Checksum::parse)
        {
            Some(digest) => Ok(digest),
            None => Ok(Checksum::of(self.get(&path)?)),
        }
    }

    pub fn manifest_text(&mut self, digest: Checksum) -> Result<Vec<u8>, Failure> {
        self.get_checked("manifests", digest)
    }

    /// The manifest of an artifact or a chart, for which an index of that one manifest may stand.
    pub fn artifact(&mut self, digest: Checksum) -> Result<Manifest, Failure> {
        Manifest::of_artifact(digest, |digest| self.manifest_text(digest))
    }

    /// `None` if the registry does not have it.
    pub fn manifest_at(&mut self, path: &str) -> Result<Option<Manifest>, Failure> {
        let response = self.request(Method::GET, path)?;
        // Registries with no referrers API answer in all these ways.
        if matches!(response.head.status.as_u16(), 400 | 404..=406 | 501) {
            return Ok(None);
        }
        response.head.require_success()?;
        Ok(Manifest::parse(&response.body).ok())
    }

    pub fn small_blob(&mut self, layer: &Descriptor) -> Result<Vec<u8>, Failure> {
        self.get_checked("blobs", layer.digest)
    }

    /// Downloads a blob of at most `limit` bytes into `folder`, where a later call resumes it.
    pub fn download(
        &mut self,
        blob: &Descriptor,
        folder: &Path,
        limit: u64,
    ) -> Result<PathBuf, Failure> {
        let path = format!("blobs/{}", blob.digest);
        let url = self.url(&path)?;
        // How much had arrived at the last login. A token lasts minutes, and a download may take days.
        let mut logged_in_at = None;
        loop {
            let download = Download {
                client: &self.client,
                url: &url,
                folder,
                limit,
            };
            let outcome = download.with_digest(blob.digest);
            let arrived = Some(Download::arrived_in(folder));
            match outcome {
                Err(failure)
                    if failure.kind() == FailureKind::Unauthorized && logged_in_at < arrived =>
                {
                    logged_in_at = arrived;
                    self.request(Method::HEAD, &path)?;
                }
                outcome => return Ok(outcome?.path),
            }
        }
    }

    fn get_checked(&mut self, collection: &str, digest: Checksum) -> Result<Vec<u8>, Failure> {
        let body = self.get(&format!("{collection}/{digest}"))?;
        if Checksum::of(&body) != digest {
            return Err(Failure::refused(format!(
                "what the registry gave as {digest} has another checksum"
            )));
        }
        Ok(body)
    }

    fn get(&mut self, path: &str) -> Result<Vec<u8>, Failure> {
        let response = self.request(Method::GET, path)?;
        response.head.require_success()?;
        Ok(response.body)
    }

    fn url(&self, path: &str) -> Result<HttpUrl, Failure> {
        self.base.below(path).map_err(Failure::refused)
    }

    fn request(&mut self, method: Method, path: &str) -> Result<Response, Failure> {
        let url = self.url(path)?;
        let types = format!("{}, {}, {DOCKER_TYPES}", Manifest::IMAGE, Manifest::INDEX);
        let request = Request {
            headers: &[("accept", &types)],
            ..Request::new(method, &url)
        };
        let response = self.client.send(&request)?;
        if response.head.status != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        // A blob store is often run by someone else, and the token server that it names would get the password.
        if response.head.has_left_server {
            return Err(Failure::transient(
                "the registry redirects to another server, which asks for a login and gets none; correct the registry's storage, or name that server in `url`",
            ));
        }
        let challenge = response.head.header("www-authenticate").unwrap_or_default();
        self.client.credentials = self.credentials.clone();
        self.client.credentials =
            auth::answer(challenge, &self.client, &self.base, &self.repository)?;
        self.client.send(&request)
    }
}

/// Docker and containerd reach a registry on this machine without TLS too.
pub fn is_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').map_or(host, |(name, _)| name);
    let address = name.trim_matches(['[', ']']).parse::<std::net::IpAddr>();
    name == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

fn checked(url: String) -> Result<HttpUrl, Failure> {
    url.try_into().map_err(Failure::refused)
}
