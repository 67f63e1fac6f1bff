//! Facts about this machine.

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

/// The local time zone's seconds east of UTC, at a Unix time.
#[expect(unsafe_code, reason = "the call has no safe wrapper")]
pub fn utc_offset(time: u64) -> i64 {
    let mut local = std::mem::MaybeUninit::<libc::tm>::uninit();
    // SAFETY: both pointers are valid for the call, and its result is null or points to `local`, filled in.
    let local = unsafe { libc::localtime_r(&(time as _), local.as_mut_ptr()).as_ref() };
    local.map_or(0, |local| local.tm_gmtoff as _)
}
