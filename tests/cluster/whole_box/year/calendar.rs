//! What happens on which day.
//!
//! A power cut starts trueup afresh, and a spare has an empty disk, so either would hide growth. The cuts therefore end
//! a hundred days before the second measurement, and the spare comes after it.

use std::ops::Range;

use crate::whole_box::faults::upgrades::Kind;

const YEAR: usize = 365;
/// The faults that the power cuts go through. Half of them bring a new image.
const POWER_CUTS: [&str; 8] = [
    "power-cut-in-import",
    "power-cut",
    "power-cut-in-pull",
    "power-cut-in-writes",
    "power-cut-in-backup",
    "power-cut-in-rollout",
    "power-cut-in-import",
    "power-cut-in-import",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event {
    NewImage,
    PowerCut(&'static str),
    ConfigChange,
    /// The last change must have passed its trial.
    ConfigCheck,
    AddSigningKey,
    DropSigningKey,
    AddAgeKey,
    DropAgeKey,
    Upgrade(Kind),
    MeasureEarly,
    /// No process of trueup may end from here to [`Self::MeasureLate`].
    CalmBegins,
    MeasureLate,
    Replacement,
}

/// The events of each day. A shorter year has fewer of those that recur, but some of every kind.
pub fn of(days: usize) -> Vec<Vec<Event>> {
    let spread = |span: Range<usize>, in_a_year: usize, at_least: usize| {
        let count = (in_a_year * days).div_ceil(YEAR).max(at_least);
        (0..count).map(move |nth| span.start + nth * span.len() / count)
    };
    let mut events = vec![
        (32, Event::MeasureEarly),
        (52, Event::AddSigningKey),
        (64, Event::DropSigningKey),
        (112, Event::Upgrade(Kind::Kubernetes)),
        (172, Event::Upgrade(Kind::BadKubelet)),
        (181, Event::Upgrade(Kind::Kubernetes)),
        (202, Event::AddAgeKey),
        (214, Event::DropAgeKey),
        (252, Event::CalmBegins),
        (352, Event::MeasureLate),
        (355, Event::Replacement),
    ];
    let images = spread(2..30, 5, 3).chain(spread(255..350, 20, 3));
    events.extend(images.map(|day| (day, Event::NewImage)));
    let cuts = POWER_CUTS.into_iter().cycle().map(Event::PowerCut);
    events.extend(spread(35..252, 50, 6).zip(cuts));
    for day in spread(12..372, 12, 3) {
        events.extend([(day, Event::ConfigChange), (day + 8, Event::ConfigCheck)]);
    }
    events.sort_by_key(|(day, _)| *day);

    let mut calendar = vec![Vec::new(); days];
    for (day, event) in events {
        calendar[day.min(YEAR - 1) * days / YEAR].push(event);
    }
    calendar
}
