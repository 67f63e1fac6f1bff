//! Which sysctls a pod may set.

/// The safe sysctls. Each is confined to the pod's own namespaces, on Linux 4.15 and later.
const SAFE: [&str; 12] = [
    "kernel.shm_rmid_forced",
    "net.ipv4.ip_local_port_range",
    "net.ipv4.ip_local_reserved_ports",
    "net.ipv4.ip_unprivileged_port_start",
    "net.ipv4.ping_group_range",
    "net.ipv4.tcp_fin_timeout",
    "net.ipv4.tcp_keepalive_intvl",
    "net.ipv4.tcp_keepalive_probes",
    "net.ipv4.tcp_keepalive_time",
    "net.ipv4.tcp_rmem",
    "net.ipv4.tcp_syncookies",
    "net.ipv4.tcp_wmem",
];

#[derive(Clone, Debug, PartialEq)]
pub struct AllowedSysctls {
    pub forbidden: Vec<String>,
    pub allowed_unsafe: Vec<String>,
}

impl AllowedSysctls {
    /// Why the sysctl is not allowed, if it is not.
    pub fn objection(&self, name: &str) -> Option<&'static str> {
        let matches = |pattern: &String| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => name == pattern,
        };
        if self.forbidden.iter().any(matches) {
            Some("forbids this sysctl")
        } else if SAFE.contains(&name) || self.allowed_unsafe.iter().any(matches) {
            None
        } else {
            Some("does not allow this unsafe sysctl")
        }
    }
}
