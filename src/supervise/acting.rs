//! Has root do the daemon's work as the daemon's user.
//!
//! That user chooses the programs in the state directory, and also a kubeconfig's plugin, a repository's settings and
//! the copy of the config, each of which can name a program. So root does not sort them: the work as a whole gives up
//! root. Linux keeps a user for each thread, and the threads and children that one starts inherit it.

use std::io;

use rustix::fs::{Gid, Uid};
use rustix::thread::{
    CapabilitySet, CapabilitySets, set_capabilities, set_no_new_privs, set_thread_groups,
    set_thread_res_gid, set_thread_res_uid,
};

use crate::disk::Owner;
use crate::panics;

/// As much as the main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Does `work` as `user`, or as the caller if there is none. The work can still read every file, such as a `--dir` of
/// root's. Its children cannot, since they lose that right as they start.
pub fn act_as<T: Send>(user: Option<Owner>, work: impl FnOnce() -> T + Send) -> io::Result<T> {
    let Some(user) = user else {
        return Ok(work());
    };
    // The leader of a session would hang up on itself, and no shell reads the terminal after it.
    if !leads_its_session() {
        super::command::leave_terminal();
    }
    let as_user = || {
        give_up_root(user).map_err(|cause| {
            io::Error::other(format!("cannot become the daemon's user: {cause}"))
        })?;
        Ok(work())
    };
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
        let thread = builder.spawn_scoped(scope, as_user)?;
        thread.join().unwrap_or_else(|_| panics::pass_on())
    })
}

/// Under `nsenter` the leader is in another PID namespace, and its id is 0, which rustix's `getsid` cannot return.
#[expect(unsafe_code)]
fn leads_its_session() -> bool {
    // SAFETY: neither call takes a pointer or changes anything.
    unsafe { libc::getsid(0) == libc::getpid() }
}

fn give_up_root(user: Owner) -> rustix::io::Result<()> {
    let (uid, gid) = (Uid::from_raw(user.uid), Gid::from_raw(user.gid));
    set_no_new_privs(true)?;
    set_thread_groups(&[])?;
    set_thread_res_gid(gid, gid, gid)?;
    rustix::thread::set_keep_capabilities(true)?;
    set_thread_res_uid(uid, uid, uid)?;
    let sets = CapabilitySets {
        effective: CapabilitySet::DAC_READ_SEARCH,
        permitted: CapabilitySet::DAC_READ_SEARCH,
        inheritable: CapabilitySet::empty(),
    };
    set_capabilities(None, sets)
}
