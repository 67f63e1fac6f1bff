//! One stack's files to objects. Which stacks exist, and when to read them, is up to `sources`.
//!
//! - A **format** is a way to make objects with an upstream program: kustomize, Helm or SOPS. Plain manifests need
//!   none, and are parsed at once by [`parse_manifests`].
//! - A **job** is one run of such a program. Its **inputs** are the files that the program will read, and its **key**
//!   is their checksum, so a job with a known key is never run again.
//! - The **stage** is a private copy of the inputs, decrypted, in which the program runs.
//! - The **queue** runs jobs on threads of their own, and retries those that failed for a transient reason.
//! - An **order** from the planner has a job run again. A chart waits for one, which gives its revision.
//! - The **cache** keeps each job's output across restarts, so that a chart's random values stay put.
//!
//! Decrypted text never reaches a disk, and a program's stderr passes `redact` before anyone sees it.

mod cache;
mod ciphertext;
mod context;
mod decrypt;
mod decrypted_values;
mod encryption;
mod error;
mod files;
mod formats;
mod input;
mod job;
mod kubeconfig;
pub mod names;
mod options;
mod plain;
mod queue;
mod recipe;
mod redact;
mod rendered;
mod settings;
mod spec;
mod stage;
mod stand_in;
mod thread;
pub mod variables;
mod variables_file;

pub use cache::RenderCache;
pub use context::ClusterAccess;
pub use decrypt::decrypt_alone;
pub use encryption::SopsFormat;
pub use files::{
    FileContent, Listing, OpenFile, PathFilter, PathKind, ReadFailure, StackFiles, WalkEntry,
    is_blank, lfs_pointer, lists, not_a_file, read_file, unreadable,
};
pub use formats::{
    FolderRender, PathField, PathRole, StackFolder, VERBATIM, as_set_types_it, file_job,
    folder_job, is_set_path, path_fields,
};
pub use input::{Input, InputKind, VALUES_FOLDER};
pub use job::RenderJob;
pub use options::{HelmSettings, StackOptions};
pub use plain::parse_manifests;
pub use queue::{JobStatus, RenderEvent, RenderQueue};
pub use redact::{Provenance, redact};
pub use rendered::Rendered;
pub use settings::{parse_settings, uses_variables};
pub use stage::clear_abandoned_stages;
pub use stand_in::{
    holds_stand_in, is_about_missing_key, is_about_whole_render, skipped_for_missing_key,
};
pub use thread::parser_thread;
pub use variables::Variables;
pub use variables_file::VariablesFile;
