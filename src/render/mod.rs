//! From a stack's files to its objects: plain, kustomize, Helm, SOPS and variables.

mod cache;
mod catalog;
mod ciphertext;
mod emptied;
mod helm;
mod hooks;
mod input;
mod job;
mod kustomize;
mod options;
mod redact;
mod renders;
mod settings;
mod sops;
mod sources;
mod stack;
mod stage;
#[cfg(test)]
mod tests;
mod tree;
mod variables;

pub use sources::{SourceBatch, Sources, read_once};

/// Parsers recurse once for each level of nesting.
const THREAD_STACK: usize = 8 << 20;

pub fn parser_thread(name: &str) -> std::thread::Builder {
    std::thread::Builder::new()
        .name(name.into())
        .stack_size(THREAD_STACK)
}
