//! Keeps glibc from holding on to what a burst has freed. Other allocators need no help.
#![cfg_attr(
    target_env = "gnu",
    expect(unsafe_code, reason = "these calls have no safe wrapper")
)]

/// Configures the allocator, which must happen before any thread starts.
pub fn configure() {
    // Left alone, the threshold grows with the largest block ever freed, and each thread keeps twice that.
    // With an arena for each thread, what the loop frees is of no use to the reader of files.
    #[cfg(target_env = "gnu")]
    // SAFETY: no other thread is allocating yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 128 * 1024);
        libc::mallopt(libc::M_ARENA_MAX, 1);
    }
}

pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}
