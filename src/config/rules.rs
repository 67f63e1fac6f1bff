//! What values must be beyond their type.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use serde_json::Value;

use super::cidr::Cidr;
use super::settings::Config;
use super::sources::placed_source;
use crate::diagnostic::Diagnostic;
use crate::object::{is_dns_label, is_dns_subdomain};

/// Checks a value of the right type, or one item of a list.
pub fn check_value(path: &[&str], value: &Value) -> Result<(), Diagnostic> {
    let text = value.as_str().unwrap_or_default();
    let (right, expected) = match path {
        // It becomes a label value and part of a Lease's name.
        ["name"] => (
            text.len() <= 63 && is_dns_subdomain(text),
            "at most 63 lower-case letters, digits, `-` and `.`, with a letter or digit at each end",
        ),
        ["components", _, "namespace"] => (
            is_dns_label(text),
            "a namespace's name, such as kube-system",
        ),
        ["components", _, "exemptNamespaces"] => (
            is_dns_label(text),
            "a list of namespaces' names, with no wildcards",
        ),
        ["components", _, "prefix"] => (
            is_dns_label(text),
            "at most 63 lower-case letters, digits and `-`",
        ),
        ["components", _, "pullSecrets"] => (is_dns_subdomain(text), "a list of Secrets' names"),
        ["resyncInterval"] | ["report" | "backup", "interval"] => (
            humantime::parse_duration(text).is_ok_and(|every| every >= Duration::from_secs(1)),
            "1s or longer",
        ),
        ["backup", "keep"] => (value != 0, "1 or more"),
        ["vars", name] => (
            is_variable_name(name),
            "named with letters, digits and `_`, and no digit first",
        ),
        // It becomes a label of a metric, beside those of the Pushgateway's group.
        ["report", "labels", name] => (
            is_variable_name(name)
                && !name.starts_with("__")
                && !["job", "instance", "name", "id"].contains(name),
            "named with letters, digits and `_`, with no digit or `__` first, and not job, instance, name or id",
        ),
        ["controlPlane", "port"] => (value != 0, "a port from 1 to 65535"),
        ["controlPlane", "subjectAltNames"] => (
            text.parse::<IpAddr>().is_ok()
                || is_host_name(&text.trim_start_matches("*.").to_lowercase()),
            "a list of host names and IP addresses, without scheme or port",
        ),
        ["controlPlane", "etcd", "servers"] => (
            text.parse::<http::Uri>()
                .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https"))),
            "a list of URLs, such as https://10.0.0.1:2379",
        ),
        ["node", "name"] => (
            text.len() <= 63 && is_dns_subdomain(text),
            "a host name in lower case, such as press-07",
        ),
        ["node", "address"] => (
            text.parse::<Ipv4Addr>()
                .is_ok_and(|it| !it.is_loopback() && !it.is_unspecified() && !it.is_multicast()),
            "an address of this machine that pods can reach, so neither 127.0.0.1 nor 0.0.0.0",
        ),
        ["node", "podCidr"] => (
            text.parse::<Cidr>()
                .is_ok_and(|range| (8..=28).contains(&range.prefix())),
            "a range from /8 to /28, such as 10.213.0.0/24",
        ),
        ["node", "publishOn"] => (
            is_link_pattern(text),
            "a list of links' names as `ip -brief address` shows them, such as eth0; wlan* stands for all that start so",
        ),
        ["node", "mtu"] => (value.as_u64().is_some_and(|mtu| mtu >= 576), "576 or more"),
        ["node", "registries", "mirrors", registry] => (
            is_registry(registry) && is_mirror(text),
            "named after a registry, such as docker.io, and list URLs with no login, such as https://10.0.0.1:5000",
        ),
        ["controlPlane" | "node", "extraArgs", _] => (
            text.starts_with('-'),
            "a list of flags, each as --flag=value",
        ),
        _ => return Ok(()),
    };
    let error = || {
        Diagnostic::new(format!("`{}` must be {expected}", path.join(".")))
            .with_remedy("correct it")
    };
    if right { Ok(()) } else { Err(error()) }
}

fn is_host_name(text: &str) -> bool {
    is_dns_subdomain(text) && text.split('.').all(is_dns_label)
}

/// A host, with or without a port.
fn is_registry(text: &str) -> bool {
    match text.split_once(':') {
        Some((host, port)) => is_host_name(host) && port.parse::<u16>().is_ok(),
        None => is_host_name(text),
    }
}

fn is_mirror(text: &str) -> bool {
    let has_web_scheme = |url: http::Uri| matches!(url.scheme_str(), Some("http" | "https"));
    text.parse().is_ok_and(has_web_scheme) && !text.contains('@')
}

pub fn check_path(key: &str, path: &str) -> Result<(), Diagnostic> {
    // An unset variable in a templated config leaves an empty path, which would mean the file's own folder.
    let (cause, remedy) = match path {
        "" => ("holds an empty path", "give a path, or remove the key"),
        _ if path.starts_with("~/") => (
            "starts with `~`, which is not expanded",
            "write the path in full",
        ),
        _ => return Ok(()),
    };
    Err(Diagnostic::new(format!("`{key}` {cause}")).with_remedy(remedy))
}

/// Checks what spans keys. Each error comes with the key to blame.
pub fn check_whole(config: &Config) -> Vec<(&'static [&'static str], Diagnostic)> {
    let mut errors: Vec<(&[&str], Diagnostic)> = Vec::new();
    errors.extend(super::backup::check(config));
    let etcd = &config.control_plane.etcd;
    if etcd.cert_file.is_some() != etcd.key_file.is_some() {
        let error = Diagnostic::new("`controlPlane.etcd` has only one of `certFile` and `keyFile`");
        errors.push((
            &["controlPlane", "etcd"],
            error.with_remedy("set both or neither"),
        ));
    }
    let placed = config
        .directories
        .iter()
        .filter_map(|path| placed_source(path));
    for name in placed.filter(|name| config.sources.iter().all(|source| source.name != *name)) {
        let error = Diagnostic::new(format!("`directories` places `{name}`, which is no source"));
        errors.push((
            &["directories"],
            error.with_remedy("correct the name, or add it to `sources`"),
        ));
    }
    // Hidden folders are not read as stacks.
    let reads_state = |directory: &&std::path::PathBuf| {
        let inside = config.state_dir.strip_prefix(directory);
        inside.is_ok_and(|rest| {
            !rest
                .iter()
                .any(|part| part.to_string_lossy().starts_with(['.', '_']))
        })
    };
    if let Some(directory) = config.directories.iter().find(reads_state) {
        let message = format!(
            "the state directory {} lies in the manifest directory {}, so it would be read as manifests",
            config.state_dir.display(),
            directory.display()
        );
        errors.push((
            &["stateDir"],
            Diagnostic::new(message).with_remedy("keep the two apart"),
        ));
    }
    errors
}

pub fn is_variable_name(name: &str) -> bool {
    !name.starts_with(|c: char| c.is_ascii_digit())
        && !name.is_empty()
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether the text can name network links. It goes into firewall rules. An address is the likeliest mistake.
fn is_link_pattern(text: &str) -> bool {
    let name = text.strip_suffix('*').unwrap_or(text);
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    (1..=15).contains(&name.len()) && name.chars().all(is_plain) && name.parse::<IpAddr>().is_err()
}
