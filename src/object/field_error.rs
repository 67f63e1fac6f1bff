//! What is wrong inside one object.

/// A mistake in one field. It never quotes a value.
#[derive(Debug, PartialEq, Eq)]
pub struct FieldError {
    /// Keys from the object's root to the offending value; the reader turns them into a line.
    pub path: Vec<String>,
    pub message: String,
    pub remedy: &'static str,
}

impl FieldError {
    pub fn new(path: &[&str], message: impl Into<String>, remedy: &'static str) -> Self {
        Self {
            path: path.iter().map(|key| (*key).to_owned()).collect(),
            message: message.into(),
            remedy,
        }
    }
}
