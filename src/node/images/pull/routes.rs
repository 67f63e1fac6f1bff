//! The ways to an image, in the order in which the kubelet and containerd would try them.

use crate::config::HttpUrl;
use crate::node::registries::RegistryAccess;
use crate::object::ImageName;
use crate::oci::{Login, Logins, is_loopback, registry_host};
use crate::transfer::Credentials;

/// A mirror, or the image's own registry.
pub struct Server {
    pub host: String,
    /// The URLs to which a repository's name is added. The next is tried if one does not speak TLS.
    pub roots: Vec<HttpUrl>,
    /// The next is tried if one is denied. Never empty.
    pub logins: Vec<Option<Credentials>>,
}

/// A pull Secret goes by the image's name, also at a mirror. The node's own logins go by the server.
pub fn servers(image: &ImageName, secrets: &[String], access: &RegistryAccess) -> Vec<Server> {
    let secrets: Vec<_> = secrets.iter().flat_map(|it| Logins::parse(it)).collect();
    let of_pod = secrets
        .iter()
        .flat_map(|secret| secret.covering(&image.host, &image.repository));
    let server = |roots: Vec<String>| {
        let host = registry_host(roots.first()?).to_owned();
        let project = roots[0].split_once("/v2/").map_or("", |(_, rest)| rest);
        let repository = format!("{}/{}", project.split('?').next()?, image.repository);
        let own = access.login_for(&host, repository.trim_start_matches('/'));
        let logins = of_pod.clone().chain(own).filter_map(Login::credentials);
        let mut logins: Vec<_> = logins.map(Some).collect();
        logins.dedup();
        logins.resize(logins.len().max(1), None);
        Some(Server {
            roots: roots.into_iter().flat_map(HttpUrl::try_from).collect(),
            host,
            logins,
        })
    };
    // A mirror of several registries tells them apart by `ns`.
    let mirrors = access.mirrors_of(&image.host);
    let mirrors = mirrors.map(|root| vec![format!("{root}?ns={}", image.host)]);
    let host = registry_host(&image.host);
    let mut own = vec![format!("https://{host}/v2")];
    own.extend(is_loopback(host).then(|| format!("http://{host}/v2")));
    // A registry without TLS is its own mirror.
    let is_listed = access
        .mirrors_of(&image.host)
        .any(|it| it == format!("http://{host}/v2"));
    let all = mirrors.chain((!is_listed).then_some(own));
    all.filter_map(server).collect()
}
