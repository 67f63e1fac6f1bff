//! One line of the log, before it has a form.

use std::fmt;

use tracing::field::{Field, Visit};
use tracing::{Event, Level};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct LogLine {
    pub level: Level,
    pub message: String,
    pub fields: Vec<(&'static str, String)>,
}

impl LogLine {
    pub fn of(event: &Event<'_>) -> Self {
        let mut line = Self {
            level: *event.metadata().level(),
            message: String::new(),
            fields: Vec::new(),
        };
        event.record(&mut line);
        line
    }
}

impl Visit for LogLine {
    fn record_str(&mut self, field: &Field, value: &str) {
        let mut value = value.to_owned();
        crate::object::mask_concealed(&mut value);
        match field.name() {
            "message" => self.message = value,
            name => self.fields.push((name, value)),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}
