//! Why admission refused a pod, cut down from the apiserver's text to what a person can act on.

use std::fmt;

/// The words that set off the short form at the end of a message of our own webhooks.
const CAUSE: &str = ". In short: ";
const REMEDY: &str = ". Remedy: ";
/// The words of an entry to leave out. OpenShift says this of each SCC that was not granted, which buries the entry
/// that matters.
const NOT_GRANTED: &str = "not usable by user or serviceaccount";
const LONGEST: usize = 500;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub cause: String,
    pub remedy: Option<String>,
}

impl Refusal {
    pub fn appended_to(&self, message: &str) -> String {
        match &self.remedy {
            Some(remedy) => format!("{message}{CAUSE}{}{REMEDY}{remedy}", self.cause),
            None => format!("{message}{CAUSE}{}", self.cause),
        }
    }

    /// The reason to show for a workload that is not healthy because of this.
    ///
    /// Only our own refusals have a remedy, and they quote nothing but security settings. Any other text may quote a
    /// value, so it is withheld for a workload that `is_sensitive`.
    pub fn as_reason(&self, is_sensitive: bool) -> String {
        if is_sensitive && self.remedy.is_none() {
            return "a pod cannot be created; its Events say why".into();
        }
        format!("a pod cannot be created: {self}")
    }

    /// The refusal in a text, or `None` unless the text quotes a refusal by our own webhooks.
    pub fn find_in(text: &str) -> Option<Self> {
        let (_, rest) = text.split_once("any security context constraint")?;
        let (_, short) = rest.rsplit_once(CAUSE)?;
        let (cause, remedy) = match short.rsplit_once(REMEDY) {
            Some((cause, remedy)) => (cause, Some(remedy)),
            None => (short, None),
        };
        Some(Self {
            cause: one_line(cause),
            remedy: remedy.map(one_line),
        })
    }

    /// Reads a controller's report that it could not create a pod, whoever refused it.
    pub fn of_failed_create(text: &str) -> Self {
        Self::find_in(text).unwrap_or_else(|| {
            let after_preamble = ["is forbidden: ", "failed error: ", "Error creating: "]
                .iter()
                .find_map(|preamble| text.split_once(preamble));
            let cause = after_preamble.map_or(text, |(_, cause)| cause);
            Self {
                cause: one_line(&without_ungranted(cause)),
                remedy: None,
            }
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        match &self.remedy {
            Some(remedy) => write!(f, "; {remedy}"),
            None => Ok(()),
        }
    }
}

fn without_ungranted(text: &str) -> String {
    let list = text.strip_suffix(']').and_then(|it| it.split_once(": ["));
    let Some((start, list)) = list else {
        return text.into();
    };
    let entries = list.split(", ");
    let kept: Vec<_> = entries.filter(|it| !it.ends_with(NOT_GRANTED)).collect();
    if kept.is_empty() {
        return text.into();
    }
    format!("{start}: [{}]", kept.join(", "))
}

fn one_line(text: &str) -> String {
    let line = text.split_whitespace().collect::<Vec<_>>().join(" ");
    if line.chars().count() > LONGEST {
        line.chars().take(LONGEST).chain(['…']).collect()
    } else {
        line
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_servers_words_about_a_decrypted_workload_are_withheld() {
        let refusal = Refusal::of_failed_create("Error creating: Invalid value: hunter2");
        assert!(refusal.as_reason(false).contains("hunter2"));
        assert!(!refusal.as_reason(true).contains("hunter2"));
    }

    #[test]
    fn a_failed_create_is_cut_down_to_its_cause() {
        for (reported, expected) in [
            (
                "Error creating: admission webhook \"x\" denied the request: pods \"a-\" is forbidden: unable to \
                 validate against any security context constraint: [a, b]. In short: too much. Remedy: ask for less",
                "too much; ask for less",
            ),
            (
                "Error creating: pods \"a-\" is forbidden: unable to validate against any security context \
                 constraint: [provider \"anyuid\": Forbidden: not usable by user or serviceaccount, spec.volumes[0]: \
                 no, provider \"nonroot\": Forbidden: not usable by user or serviceaccount]",
                "unable to validate against any security context constraint: [spec.volumes[0]: no]",
            ),
            (
                "create Pod db-0 in StatefulSet db failed error: pods \"db-0\" is forbidden: exceeded quota: q",
                "exceeded quota: q",
            ),
            (
                "Error creating: Pod \"a\" is invalid:\n two lines",
                "Pod \"a\" is invalid: two lines",
            ),
        ] {
            assert_eq!(Refusal::of_failed_create(reported).to_string(), expected);
        }
    }
}
