//! Samples, and the table that sums them up.

use std::cell::RefCell;
use std::time::Duration;

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
    Percent,
}

#[derive(Default)]
pub struct Report(RefCell<Vec<Row>>);

struct Row {
    measure: String,
    case: String,
    size: Option<usize>,
    who: String,
    unit: Unit,
    /// The samples, sorted.
    samples: Vec<f64>,
}

/// Where the samples of one workload go.
pub struct Case<'a> {
    report: &'a Report,
    name: String,
    size: Option<usize>,
}

impl Report {
    pub fn case(&self, name: &str) -> Case<'_> {
        Case {
            report: self,
            name: name.into(),
            size: None,
        }
    }
}

impl Case<'_> {
    pub fn sized(self, size: usize) -> Self {
        Self {
            size: Some(size),
            ..self
        }
    }

    pub fn time(&self, measure: &str, who: &str, time: Duration) {
        self.add(measure, who, Unit::Seconds, time.as_secs_f64());
    }

    pub fn add(&self, measure: &str, who: &str, unit: Unit, sample: f64) {
        let (measure, case, who) = (measure.into(), self.name.clone(), who.into());
        let new = Row {
            measure,
            case,
            size: self.size,
            who,
            unit,
            samples: vec![sample],
        };
        eprintln!(
            "{}, {}, {}: {}",
            new.workload(),
            new.measure,
            new.who,
            unit.show(sample)
        );
        let mut rows = self.report.0.borrow_mut();
        match rows
            .iter_mut()
            .find(|row| row.is_beside(&new) && row.who == new.who)
        {
            Some(row) => row
                .samples
                .insert(row.samples.partition_point(|old| *old < sample), sample),
            None => rows.push(new),
        }
    }
}

impl Row {
    fn is_beside(&self, other: &Self) -> bool {
        (&self.measure, &self.case, self.size) == (&other.measure, &other.case, other.size)
    }

    fn workload(&self) -> String {
        self.size
            .map_or(self.case.clone(), |size| format!("{size} {}", self.case))
    }

    fn median(&self) -> f64 {
        (self.samples[(self.samples.len() - 1) / 2] + self.samples[self.samples.len() / 2]) / 2.0
    }

    /// trueup against this row's contender, or against itself at smaller sizes.
    fn ratios(&self, rows: &[Self]) -> String {
        let ours = rows.iter().filter(|row| {
            row.who == "trueup" && row.measure == self.measure && row.case == self.case
        });
        let ratio = |row: &Self| match (self.who == "trueup", row.size) {
            _ if row.median() == 0.0 || self.median() == 0.0 => None,
            (true, Some(size)) if row.size < self.size => Some(format!(
                "{:.2}× that at {size}",
                self.median() / row.median()
            )),
            (false, _) if row.size == self.size => Some(match row.median() / self.median() {
                share if !matches!(self.unit, Unit::Seconds) => {
                    format!("trueup's is {share:.2}× this")
                }
                share if share < 1.0 => format!("trueup is {:.2}× as fast", 1.0 / share),
                share => format!("trueup takes {share:.2}× as long"),
            }),
            _ => None,
        };
        ours.filter_map(ratio).collect::<Vec<_>>().join(", ")
    }
}

impl Unit {
    fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value < 1.0 => format!("{:.1} ms", value * 1e3),
            Self::Seconds => format!("{value:.2} s"),
            Self::Bytes if value < 1e6 => format!("{:.1} kB", value / 1e3),
            Self::Bytes => format!("{:.1} MB", value / 1e6),
            Self::Count => value.to_string(),
            Self::Percent => format!("{value:.3}%"),
        }
    }
}

impl Drop for Report {
    fn drop(&mut self) {
        let rows = self.0.get_mut();
        let first_seen: Vec<_> = rows.iter().map(|row| row.measure.clone()).collect();
        rows.sort_by_cached_key(|row| {
            let measure = first_seen
                .iter()
                .position(|measure| *measure == row.measure);
            (
                measure,
                row.size.is_none(),
                row.size
                    .map(|size| (row.case.clone(), size, row.who != "trueup")),
            )
        });
        println!(
            "\n| measure | workload | who | median | least to most | samples | ratio |\n|---|---|---|---|---|---|---|"
        );
        for row in rows.iter() {
            let count = row.samples.len();
            let [median, least, most] = [row.median(), row.samples[0], row.samples[count - 1]]
                .map(|value| row.unit.show(value));
            let spread = if count > 1 {
                format!("{least} to {most}")
            } else {
                String::new()
            };
            let cells = [
                &row.measure,
                &row.workload(),
                &row.who,
                &median,
                &spread,
                &count.to_string(),
                &row.ratios(rows),
            ];
            println!("| {} |", cells.map(String::as_str).join(" | "));
        }
    }
}
