//! Threads on which manifests may be parsed.

/// The parsers recurse once for each level of nesting, up to the reader's limit.
const STACK_BYTES: usize = 8 << 20;

pub fn parser_thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new()
        .name(name.into())
        .stack_size(STACK_BYTES)
}
