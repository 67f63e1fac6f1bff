//! What the status says of the sources' configs.

use std::collections::BTreeMap;

use crate::config::Usable;
use crate::config::shipped::Layer;
use crate::diagnostic::Diagnostic;
use crate::shipping::notes::{DaemonBook, Retry};
use crate::shipping::trial::NOTICE;
use crate::sources::proof::Offered;
use crate::status::{Board, CONFIG_POSTER, Notice};

const RING_NOTICE: &str = "shipped-ring";

pub struct Poster {
    board: Board,
    /// There was a book, and neither copy could be read.
    has_lost_book: bool,
}

impl Poster {
    pub fn new(board: Board, has_lost_book: bool) -> Self {
        Self {
            board,
            has_lost_book,
        }
    }

    pub fn board(&self) -> &Board {
        &self.board
    }

    /// Until the first look, only a revision that was settled before counts as considered.
    pub fn start(&self, usable: &Usable, book: &DaemonBook) {
        let sources = usable.config().followed_sources().iter();
        let revisions = sources.filter(|it| it.configures).map(|source| {
            let settled = book.notes.settled.get(&source.name);
            (source.name.clone(), settled.map(|it| it.revision.clone()))
        });
        self.considered(usable, revisions.collect());
    }

    /// Lets the manifests of these revisions be read, with the config of `usable`.
    pub fn considered(&self, usable: &Usable, revisions: BTreeMap<String, Option<String>>) {
        self.board.edit(|posted| {
            posted.considered.insert(CONFIG_POSTER, revisions);
            posted.shipped_config = usable.config().shipped.checksum;
        });
    }

    /// Holds no manifests back. The notice keeps the box from counting as converged.
    pub fn on_trial(&self, usable: &Usable, layer: &Layer) {
        let (source, revision) = (&layer.source, &layer.revision);
        let message = format!("source {source}: the config of {revision} is on trial");
        let mut notice = Notice::blocking(Diagnostic::new(message));
        self.board.edit(|posted| {
            let standing = posted.notices.get(NOTICE);
            if let Some(same) = standing.filter(|it| it.diagnostic == notice.diagnostic) {
                notice.since = same.since;
            }
            posted.notices.insert(NOTICE, notice);
        });
        let config = usable.config();
        let revisions = config.configuring_sources().map(|source| {
            let offered = Offered::by(config, source);
            (source.name.clone(), offered.map(|it| it.revision))
        });
        self.considered(usable, revisions.collect());
    }

    pub fn notices(
        &self,
        usable: &Usable,
        book: &DaemonBook,
        refusals: &BTreeMap<String, Vec<Diagnostic>>,
    ) {
        let lost = (self.has_lost_book && book.kept.is_empty()).then(|| {
            Diagnostic::new("both copies of the config from the sources are damaged, so the box runs on its own files")
                .with_remedy("if a key was changed since it was set up, give the box the present one")
        });
        let unfit = (usable.layers().is_empty() && !book.kept.is_empty()).then(|| {
            Diagnostic::new("the config from the sources does not fit this release, so the box runs on its own files")
                .with_remedy("install the release that it was written for")
        });
        let problem = refusal(refusals)
            .or_else(|| setback(book))
            .or(lost)
            .or(unfit);
        if book.on_trial.is_none() {
            self.board.notice(NOTICE, problem.map(Notice::blocking));
        }
        self.board
            .notice(RING_NOTICE, overruled(book).map(Notice::warning));
    }
}

fn refusal(refusals: &BTreeMap<String, Vec<Diagnostic>>) -> Option<Diagnostic> {
    let (source, errors) = refusals.first_key_value()?;
    let outcome = format!("source {source}: its config was refused, and the running one is kept");
    Diagnostic::summing_up(&outcome, errors)
}

fn setback(book: &DaemonBook) -> Option<Diagnostic> {
    let (source, setback) = book.notes.setbacks.first_key_value()?;
    let (revision, cause) = (&setback.occasion.revision, &setback.reason.message);
    let (fate, remedy) = match setback.retry {
        Retry::Never => (
            "was undone",
            "correct it; it is not tried again until it changes",
        ),
        Retry::WithNextRevision => ("was undone", "it is tried again with the next revision"),
        Retry::WithLink => (
            "is put off",
            "it is tried again once the source can be fetched",
        ),
    };
    Some(Diagnostic {
        message: format!("source {source}: the config of {revision} {fate}, since {cause}"),
        remedy: Some(remedy.into()),
        ..setback.reason.clone()
    })
}

fn overruled(book: &DaemonBook) -> Option<Diagnostic> {
    let points_back = |it: &&Layer| it.ring.pin.as_ref().is_some_and(|pin| pin.points_back);
    let source = &book.kept.iter().find(points_back)?.source;
    let message = format!(
        "source {source}: this ring's `_config.yaml` points back to the ring that sent the box here, and is not followed"
    );
    Some(Diagnostic::new(message).with_remedy("commit the move to this ring too"))
}
