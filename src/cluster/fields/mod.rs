//! The fields of a live object: who manages them, which ones the server fills in, and how to edit them.

pub mod leftover;
pub mod managed_fields;
pub mod pointer;
pub mod server_defaults;
