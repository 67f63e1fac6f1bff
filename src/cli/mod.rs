//! The command line. It parses, calls another room, and prints; it keeps no state and runs no service.
//!
//! - A *command* is one file with its `Args` and its `run`, and one line in `commands.rs`.
//! - Its *context* holds the flags that every command takes.
//! - The *client* reaches a running daemon through the control socket.
//! - A *view* is a pure function from a result to text.
//!
//! Results go to standard output and everything else to standard error. Text from files and servers is escaped
//! before it is shown.

mod apply;
mod backup;
mod backup_setup;
mod bundle;
mod check;
mod client;
mod commands;
mod complete_stack;
mod completions;
mod config;
mod context;
mod diagnostics;
mod diff;
mod enroll;
mod exit;
mod fleet;
#[cfg(test)]
mod help_tests;
mod hint;
mod history;
mod import;
mod kubeconfig;
mod launch;
mod logging;
mod man;
mod node;
mod output;
mod pause;
mod prune;
mod render;
mod restore;
mod resume;
mod rollback;
mod run;
mod setup;
mod status;
mod support;
mod sync;
mod vars;
mod view;

pub use commands::main;
