//! The times of the week in which a new revision may go out.

use std::fmt;

use jiff::tz::{Offset, TimeZone};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const DAY: i64 = 86_400;
const WEEKDAYS: [&str; 7] = [
    "Monday",
    "Tuesday",
    "Wednesday",
    "Thursday",
    "Friday",
    "Saturday",
    "Sunday",
];

/// A span of local time. If `to` is not later than `from`, it ends on the next day.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Window {
    /// The days on which it opens, such as Sat. Default: every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(with = "Vec<String>")]
    days: Vec<Weekday>,
    /// Such as "02:00".
    #[schemars(with = "String")]
    from: TimeOfDay,
    #[schemars(with = "String")]
    to: TimeOfDay,
}

/// A day of the week, from 0 for Monday.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct Weekday(usize);

/// Minutes since midnight.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
struct TimeOfDay(u16);

/// Seconds since 1970 as a clock on the wall would count them: Unix time plus the zone's offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LocalTime(pub i64);

impl Window {
    pub fn is_open(&self, time: LocalTime) -> bool {
        let from_yesterday = LocalTime(time.0 - DAY);
        let mut begun = self
            .openings(from_yesterday)
            .take_while(|opening| *opening <= time);
        begun.any(|opening| time.0 < opening.0 + self.length())
    }

    /// Those of the day of `time`, and of the fourteen after it.
    pub fn openings(&self, time: LocalTime) -> impl Iterator<Item = LocalTime> {
        let today = time.0.div_euclid(DAY);
        (today..=today + 14)
            .filter(|day| self.days.is_empty() || self.days.contains(&Weekday::of(*day)))
            .map(|day| LocalTime(day * DAY + self.from.seconds()))
    }

    fn length(&self) -> i64 {
        let length = self.to.seconds() - self.from.seconds();
        if length > 0 { length } else { length + DAY }
    }
}

impl LocalTime {
    pub fn of(unix_seconds: u64, zone: &TimeZone) -> Self {
        let seconds = unix_seconds as i64;
        let offset =
            jiff::Timestamp::from_second(seconds).map_or(Offset::UTC, |it| zone.to_offset(it));
        Self(seconds + i64::from(offset.seconds()))
    }
}

/// Such as `Sat 02:00`.
impl fmt::Display for LocalTime {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let day = String::from(Weekday::of(self.0.div_euclid(DAY)));
        let time = String::from(TimeOfDay((self.0.rem_euclid(DAY) / 60) as u16));
        write!(f, "{day} {time}")
    }
}

impl Weekday {
    /// 1970 began on a Thursday.
    fn of(days_since_1970: i64) -> Self {
        Self((days_since_1970 + 3).rem_euclid(7) as usize)
    }
}

impl TryFrom<String> for Weekday {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let is_it =
            |name: &&str| text.eq_ignore_ascii_case(name) || text.eq_ignore_ascii_case(&name[..3]);
        let day = WEEKDAYS.iter().position(is_it);
        day.map(Self)
            .ok_or("a day must be Mon, Tue, Wed, Thu, Fri, Sat or Sun")
    }
}

impl From<Weekday> for String {
    fn from(day: Weekday) -> Self {
        WEEKDAYS[day.0][..3].to_owned()
    }
}

impl TimeOfDay {
    fn seconds(self) -> i64 {
        i64::from(self.0) * 60
    }
}

impl TryFrom<String> for TimeOfDay {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let parse = || {
            let (hours, minutes) = text.split_once(':')?;
            let hour: u8 = hours.parse().ok()?;
            let minute: u8 = minutes.parse().ok()?;
            let total = u16::from(hour) * 60 + u16::from(minute);
            (minutes.len() == 2 && minute < 60 && total <= 24 * 60).then_some(Self(total))
        };
        parse().ok_or("a time must be from \"00:00\" to \"24:00\"")
    }
}

impl From<TimeOfDay> for String {
    fn from(time: TimeOfDay) -> Self {
        format!("{:02}:{:02}", time.0 / 60, time.0 % 60)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// 2024-06-01 was a Saturday.
    fn june(day: u32, time: &str) -> LocalTime {
        let time = humantime::parse_rfc3339(&format!("2024-06-{day:02}T{time}:00Z")).unwrap();
        let since = time.duration_since(std::time::UNIX_EPOCH).unwrap();
        LocalTime(since.as_secs() as i64)
    }

    #[test]
    fn a_window_that_passes_midnight_belongs_to_the_day_on_which_it_opens() {
        let window = json!({"days": ["saturday"], "from": "23:00", "to": "1:30"});
        let window: Window = serde_json::from_value(window).unwrap();
        for (day, time, is_open) in [
            (1, "00:30", false),
            (1, "22:59", false),
            (1, "23:00", true),
            (2, "01:29", true),
            (2, "01:30", false),
            (2, "23:30", false),
            (8, "23:30", true),
        ] {
            assert_eq!(window.is_open(june(day, time)), is_open, "{day} {time}");
        }
        assert_eq!(june(2, "01:29").to_string(), "Sun 01:29");
    }

    #[test]
    fn what_is_no_day_or_time_is_refused() {
        for time in ["2", "24:01", "12:60", "1:5", "2am", "-1:00", "256:00", ""] {
            assert!(TimeOfDay::try_from(time.to_owned()).is_err(), "{time}");
        }
        assert!(Weekday::try_from("Sa".to_owned()).is_err());
    }
}
