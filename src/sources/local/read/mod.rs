//! From directories to stacks, and from a stack's files to its reading.
//!
//! - An **observer** looks at files on behalf of one owner, and puts a watch in place before each look.
//! - **Directories** know their top-level entries, and which of them each stack name stands for.
//! - A **tree** is the parsed files of a plain stack. Stacks of other formats have a job in `render`'s queue.
//! - The **site's variables** are those that every stack starts from. A stack is read with them, or not at all.

pub mod directories;
pub mod directory;
pub mod ignores;
pub mod job_files;
pub mod notes;
pub mod observer;
pub mod site_variables;
pub mod stack;
pub mod sums;
pub mod tree;
pub mod walk;
