//! Facts about this machine.

use std::sync::LazyLock;

use jiff::tz::TimeZone;

/// It stays true in a thread that has given up root.
pub fn started_as_root() -> bool {
    // SAFETY: the call only reads what the kernel has handed to the process at its start.
    #[expect(unsafe_code, reason = "the call has no safe wrapper")]
    let user = unsafe { libc::getauxval(libc::AT_EUID) };
    user == 0
}

/// Whether this thread is root acting as the daemon's user, and so can read files that its children cannot.
pub fn gave_up_root() -> bool {
    started_as_root() && !rustix::process::geteuid().is_root()
}

/// As the kernel has it.
pub fn name() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

/// The name of this machine's Node: a kubelet registers under the host name in lower case.
pub fn node_name() -> String {
    name().to_lowercase()
}

/// The processor as Go names it, and so do release files and the `kubernetes.io/arch` label.
pub fn go_arch() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        "x86" => "386",
        "loongarch64" => "loong64",
        "powerpc64" => "ppc64le",
        same => same,
    }
}

/// The time zone that `TZ` or `/etc/localtime` named when this was first called, or else UTC.
pub fn time_zone() -> TimeZone {
    static ZONE: LazyLock<TimeZone> = LazyLock::new(TimeZone::system);
    ZONE.clone()
}
