//! Keeps glibc from holding on to what a burst has freed. Other allocators need no help.
#![cfg_attr(
    target_env = "gnu",
    expect(unsafe_code, reason = "these calls have no safe wrapper")
)]

/// Call before any thread starts.
pub fn configure() {
    // Left alone, the threshold grows with the largest block ever freed, and each thread keeps twice that.
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
    }
}

pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
