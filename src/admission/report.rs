//! What admission tells the status and the loop.

use crate::config::{DefaultSccs, Enforcement};
use crate::diagnostic::Diagnostic;
use crate::status::{Board, Notice, WorkloadWarning};

/// Keys on the board.
const REGISTRATION: &str = "admission";
const CONNECTION: &str = "admission-connection";
const INVALID_SCCS: &str = "admission-sccs";
const RANGES: &str = "admission-ranges";
const SURVEY: &str = "admission-survey";

#[derive(Clone)]
pub struct Reporter(Board);

impl Reporter {
    pub fn new(board: Board) -> Self {
        Self(board)
    }

    /// These settings are not in effect yet. Until they are, the node is not converged, and the loop starts no
    /// workload whose pods would get past `enforce`.
    pub fn settling(&self, settings: &DefaultSccs, why: Diagnostic) {
        let exempt = &settings.exempt_namespaces;
        let will_enforce = settings.in_effect() == Enforcement::Enforce;
        self.0.edit(|posted| {
            posted.admission.settling = true;
            posted.admission.holds_pods_outside = will_enforce.then(|| exempt[..].into());
            // Not through `Board::notice`, which would log each start as a warning.
            if posted.notices.get(REGISTRATION).map(|it| &it.diagnostic) != Some(&why) {
                posted.notices.insert(REGISTRATION, Notice::blocking(why));
            }
        });
    }

    /// The settings are in effect, or will not be for this reason.
    pub fn settled(&self, hindrance: Option<Diagnostic>) {
        self.0.notice(REGISTRATION, hindrance.map(Notice::warning));
        self.0.edit(|posted| {
            posted.admission.settling = false;
            posted.admission.holds_pods_outside = None;
        });
    }

    pub fn registration_failed(&self, error: Diagnostic) {
        self.0.notice(REGISTRATION, Some(Notice::blocking(error)));
    }

    pub fn connection_error(&self, error: Option<Diagnostic>) {
        self.0.notice(CONNECTION, error.map(Notice::blocking));
    }

    pub fn invalid_sccs(&self, error: Option<Diagnostic>) {
        self.0.notice(INVALID_SCCS, error.map(Notice::warning));
    }

    pub fn range_error(&self, error: Option<Diagnostic>) {
        self.0.notice(RANGES, error.map(Notice::warning));
    }

    pub fn survey_error(&self, error: Option<Diagnostic>) {
        self.0.notice(SURVEY, error.map(Notice::warning));
    }

    /// Replaces the earlier ones, and logs those that are new.
    pub fn would_refuse(&self, mut warnings: Vec<WorkloadWarning>) {
        self.0.edit(|posted| {
            for warning in &mut warnings {
                let mut earlier = posted.admission.warnings.iter();
                match earlier.find(|it| it.notice.diagnostic == warning.notice.diagnostic) {
                    Some(standing) => warning.notice.since = standing.notice.since,
                    None => tracing::warn!("{}", warning.notice.diagnostic),
                }
            }
            posted.admission.warnings = warnings;
        });
    }

    pub fn withdraw_all(&self) {
        self.settled(None);
        self.would_refuse(Vec::new());
        for key in [CONNECTION, INVALID_SCCS, RANGES, SURVEY] {
            self.0.notice(key, None);
        }
    }
}
