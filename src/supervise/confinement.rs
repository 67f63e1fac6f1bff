//! Has the kernel keep a program away from the network, and from all files but one folder's. It takes no privilege.
//!
//! Landlock confines the files, from Linux 5.13 on and only where it is turned on. A seccomp filter refuses sockets.
//! Both bind the thread that asks for them, with its children, so each run gets a thread of its own.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreated,
    RulesetCreatedAttr, RulesetError, path_beneath_rules,
};

/// What it takes to start a program that is linked dynamically, or wrapped in a script.
const SYSTEM: [&str; 8] = [
    "/bin",
    "/etc/ld.so.cache",
    "/lib",
    "/lib64",
    "/nix/store",
    "/usr/bin",
    "/usr/lib",
    "/usr/lib64",
];

pub struct Confinement {
    /// The rules for files, or `None` if the kernel has no Landlock for us.
    files: Option<RulesetCreated>,
}

impl Confinement {
    pub fn to(folder: &Path, program: &Path) -> Self {
        Self {
            files: file_rules(folder, program).ok(),
        }
    }

    /// Whether the kernel confines access to files. If not, the caller has to see to the files.
    pub fn covers_files(&self) -> bool {
        self.files.is_some()
    }

    /// Runs a closure under the confinement. `run` starts the program and waits for it. It is confined itself.
    pub fn apply<T: Send>(self, run: impl FnOnce() -> T + Send) -> io::Result<T> {
        let confined = || {
            rustix::thread::set_no_new_privs(true)?;
            refuse_sockets()?;
            if let Some(files) = self.files {
                files.restrict_self().map_err(io::Error::other)?;
            }
            Ok(run())
        };
        std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().spawn_scoped(scope, confined)?;
            thread.join().unwrap_or_else(|_| crate::panics::pass_on())
        })
    }
}

fn file_rules(folder: &Path, program: &Path) -> Result<RulesetCreated, RulesetError> {
    let (all, read) = (AccessFs::from_all(ABI::V1), AccessFs::from_read(ABI::V1));
    let readable = SYSTEM.map(Path::new).into_iter().chain([program]);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(all)?
        .create()?
        .add_rules(path_beneath_rules([folder, Path::new("/dev/null")], all))?
        .add_rules(path_beneath_rules(readable, read))
}

/// Forbids sockets. Landlock can refuse connections only from Linux 6.7 on. The program is trusted and its input is
/// not, so the filter need not know other ways to a socket.
fn refuse_sockets() -> io::Result<()> {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, skip_if_false, k| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_false,
        k,
    };
    let mut steps = [
        // The number of the call is the first word.
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, 1, libc::SYS_socket as u32),
        step(
            BPF_RET | BPF_K,
            0,
            libc::SECCOMP_RET_ERRNO | libc::EACCES as u32,
        ),
        step(BPF_RET | BPF_K, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the filter during the call, and `steps` outlives that.
    #[expect(unsafe_code, reason = "the call has no safe wrapper")]
    match unsafe { libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const filter) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
