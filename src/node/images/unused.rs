//! Which images nothing needs.

use std::collections::BTreeSet;

use super::ctr::Images;
use crate::object::Checksum;

/// The images that these references lead to. They are spelled as in a pod, or as containerd does.
pub fn resolve<'a>(
    images: &Images,
    references: impl Iterator<Item = &'a String>,
) -> BTreeSet<Checksum> {
    let resolve = |reference: &String| match reference.split_once('@') {
        Some((_, digest)) => Checksum::parse(digest),
        None => Some(
            images
                .get(reference)
                .or(images.get(&full_name(reference)))?
                .digest,
        ),
    };
    references.filter_map(resolve).collect()
}

/// Every name of each image that `is_unused`. An image stays for as long as it has any name.
pub fn names_of(images: &Images, is_unused: impl Fn(Checksum) -> bool) -> Vec<&str> {
    let unused = images.iter().filter(|(_, target)| is_unused(target.digest));
    unused.map(|(name, _)| name.as_str()).collect()
}

/// The name with what Docker leaves unsaid: the registry, the namespace `library`, and the tag `latest`.
fn full_name(reference: &str) -> String {
    let is_host = |part: &str| part.contains(['.', ':']) || part == "localhost";
    let (host, path) = match reference.split_once('/') {
        Some(("index.docker.io", path)) => ("docker.io", path),
        Some((host, path)) if is_host(host) => (host, path),
        _ => ("docker.io", reference),
    };
    let is_official = host == "docker.io" && !path.contains('/');
    let library = if is_official { "library/" } else { "" };
    let tag = if path.contains(':') { "" } else { ":latest" };
    format!("{host}/{library}{path}{tag}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_name_is_completed_as_the_kubelet_does() {
        for (short, full) in [
            ("nginx", "docker.io/library/nginx:latest"),
            ("nginx:1.27", "docker.io/library/nginx:1.27"),
            ("shop/web:1", "docker.io/shop/web:1"),
            ("docker.io/redis:7", "docker.io/library/redis:7"),
            ("index.docker.io/a/b", "docker.io/a/b:latest"),
            ("localhost/app", "localhost/app:latest"),
            ("plant:5000/app", "plant:5000/app:latest"),
            ("plant.test/a/b:2", "plant.test/a/b:2"),
        ] {
            assert_eq!(full_name(short), full);
        }
    }
}
