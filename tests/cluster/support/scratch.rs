//! Folders and ports for one test process.

use std::fs::{self, Permissions};
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

/// A folder that goes when this process does, however it ends. Its path is short enough for sockets.
pub fn root() -> &'static Path {
    static ROOT: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
        let root = tempfile::Builder::new()
            .prefix("trueup-")
            .tempdir()
            .unwrap()
            .keep();
        fs::set_permissions(&root, Permissions::from_mode(0o755)).unwrap();
        // Its input closes when we end; the pause lets the daemons die first.
        let mut janitor = Command::new("sh");
        janitor
            .args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#])
            .arg(&root)
            .process_group(0);
        (
            root,
            janitor
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
                .unwrap(),
        )
    });
    &ROOT.0
}

/// A loopback port that no other caller gets, below the range of outgoing connections.
pub fn free_port() -> u16 {
    static CLAIMED: AtomicU32 = AtomicU32::new(0);
    loop {
        let slot =
            (std::process::id().wrapping_mul(97) + CLAIMED.fetch_add(1, Ordering::Relaxed)) % 5_000;
        let port = 20_000 + 2 * slot as u16;
        // Holding the port above keeps other test processes off ours while it is not yet, or not, in use.
        if let Ok(claim) = TcpListener::bind(("127.0.0.1", port + 1))
            && TcpListener::bind(("127.0.0.1", port)).is_ok()
        {
            std::mem::forget(claim);
            return port;
        }
    }
}

/// Test data from other projects, which lies beside the checkout. Tests that read it are `#[ignore]`d.
pub fn shared_data(relative: &str) -> PathBuf {
    let checkout = Path::new(env!("CARGO_MANIFEST_DIR"));
    checkout.with_file_name("shared").join(relative)
}
