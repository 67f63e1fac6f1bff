//! YAML and JSON text to objects, read as kubectl reads it, and back.

mod declarations;
mod document;
mod encoding;
mod events;
mod json;
mod limits;
mod parsed;
mod print;
mod reader;
mod report;
mod scalar;
mod section;
#[cfg(test)]
mod tests;
mod unpack;
mod yaml;

pub use declarations::{Declaration, declarations};
pub use document::{Expand, Unexpanded};
pub use encoding::{decode, decode_lossy, peek};
pub use limits::{MAX_FILE_BYTES, MAX_OBJECTS};
pub use print::to_yaml;
pub use reader::{Reader, error_at, value_error_at};
pub use yaml::RepeatedKeys;
