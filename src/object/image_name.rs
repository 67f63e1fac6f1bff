//! The name of a container image.

use std::fmt;

use serde_json::Value;

use super::checksum::Checksum;

/// A name with all that Docker leaves unsaid: the registry, the namespace `library`, and the tag `latest`. It is shown
/// as containerd knows the image, and is safe in a URL and as an argument.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ImageName {
    pub host: String,
    pub repository: String,
    pub tag: String,
    /// If there is one, the tag counts for nothing.
    pub digest: Option<Checksum>,
}

impl ImageName {
    pub fn parse(text: &str) -> Option<Self> {
        let (name, digest) = match text.split_once('@') {
            Some((name, digest)) => (name, Some(Checksum::parse(digest)?)),
            None => (text, None),
        };
        let is_host = |part: &str| part.contains(['.', ':']) || part == "localhost";
        let (host, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => ("docker.io", path),
            Some((host, path)) if is_host(host) => (host, path),
            _ => ("docker.io", name),
        };
        let (path, tag) = path.split_once(':').unwrap_or((path, "latest"));
        let is_word = |word: &str, marks: &str| {
            let is_allowed = |c: char| c.is_ascii_alphanumeric() || marks.contains(c);
            !word.is_empty() && !word.starts_with(['.', '-']) && word.chars().all(is_allowed)
        };
        let is_valid = is_word(host, ".-:[]")
            && path.split('/').all(|part| is_word(part, "._-"))
            && !path.contains(char::is_uppercase)
            && is_word(tag, "._-");
        let is_official = host == "docker.io" && !path.contains('/');
        is_valid.then(|| Self {
            host: host.into(),
            repository: format!("{}{path}", if is_official { "library/" } else { "" }),
            tag: tag.into(),
            digest,
        })
    }

    pub fn at(&self, digest: Checksum) -> Self {
        Self {
            digest: Some(digest),
            ..self.clone()
        }
    }

    /// The image of each container of a pod's spec, as it is spelled there, with its `imagePullPolicy`.
    pub fn in_pod(spec: &Value) -> impl Iterator<Item = (&str, Option<&str>)> {
        let lists = ["initContainers", "containers"].map(|key| spec[key].as_array());
        lists.into_iter().flatten().flatten().filter_map(|it| {
            let image = it["image"].as_str().filter(|it| !it.trim().is_empty())?;
            Some((image, it["imagePullPolicy"].as_str()))
        })
    }
}

impl fmt::Display for ImageName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.host, self.repository)?;
        match self.digest {
            Some(digest) => write!(f, "@{digest}"),
            None => write!(f, ":{}", self.tag),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_completed_as_the_kubelet_does() {
        let digest = format!("sha256:{}", "ab".repeat(32));
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("nginx:1.27", "docker.io/library/nginx:1.27"),
            ("shop/web:1", "docker.io/shop/web:1"),
            ("docker.io/redis:7", "docker.io/library/redis:7"),
            ("index.docker.io/a/b", "docker.io/a/b:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("plant:5000/app", "plant:5000/app:latest"),
            ("[::1]:5000/a/b:V2", "[::1]:5000/a/b:V2"),
            ("plant.test/app:1@DIGEST", "plant.test/app@DIGEST"),
        ] {
            let name = ImageName::parse(&short.replace("DIGEST", &digest)).unwrap();
            assert_eq!(name.to_string(), full.replace("DIGEST", &digest));
        }
        for bad in [
            "", "Web", "a b", "a:", "a/../b", "-a.b/c", "a:1?x", "a@b", "${A}",
        ] {
            assert_eq!(ImageName::parse(bad), None, "{bad}");
        }
    }
}
