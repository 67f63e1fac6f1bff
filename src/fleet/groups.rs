//! Sorts the lines of Prometheus's text format back into the groups that were pushed.

use std::collections::{BTreeMap, HashMap};

pub type Labels = BTreeMap<String, String>;

/// The Pushgateway adds one to each group, with just that group's labels.
const PUSH_TIME: &str = "push_time_seconds";
/// Most lines are of other metrics, and need not be parsed.
const WANTED: [&str; 8] = [
    "trueup_converged",
    "trueup_healthy",
    "trueup_running",
    "trueup_labels_info",
    "trueup_problem_info",
    "trueup_source_info",
    "trueup_source_in_force_info",
    "trueup_report_interval_seconds",
];

/// What one pusher last sent.
pub struct Group {
    pub labels: Labels,
    /// Seconds since 1970.
    pub pushed_at: f64,
    samples: Vec<(&'static str, Labels, f64)>,
}

impl Group {
    pub fn value(&self, metric: &str) -> Option<f64> {
        let mut samples = self.samples.iter();
        Some(samples.find(|(name, ..)| *name == metric)?.2)
    }

    pub fn holds(&self, metric: &str) -> Option<bool> {
        self.value(metric).map(|value| value == 1.0)
    }

    /// The labels of each series of the metric.
    pub fn series(&self, metric: &str) -> impl Iterator<Item = &Labels> {
        let samples = self.samples.iter();
        samples.filter_map(move |(name, labels, _)| (*name == metric).then_some(labels))
    }
}

/// `None` if the text is not a Pushgateway's.
pub fn parse(text: &str) -> Option<Vec<Group>> {
    if !text.contains("\npushgateway_") && !text.contains(PUSH_TIME) {
        return None;
    }
    let lines = || text.lines().filter_map(|line| line.split_once('{'));
    let mut by_instance = HashMap::<_, Vec<Group>>::new();
    for (_, rest) in lines().filter(|(name, _)| *name == PUSH_TIME) {
        let (labels, pushed_at) = sample(rest)?;
        let groups = by_instance.entry(labels.get("instance").cloned());
        groups.or_default().push(Group {
            labels,
            pushed_at,
            samples: Vec::new(),
        });
    }
    for (name, rest) in lines() {
        let Some(name) = WANTED.into_iter().find(|wanted| *wanted == name) else {
            continue;
        };
        let (labels, value) = sample(rest)?;
        let groups = by_instance.get_mut(&labels.get("instance").cloned());
        let is_its_own = |group: &&mut Group| {
            group
                .labels
                .iter()
                .all(|(name, value)| labels.get(name) == Some(value))
        };
        let own = groups.into_iter().flatten().filter(is_its_own);
        if let Some(group) = own.max_by_key(|group| group.labels.len()) {
            group.samples.push((name, labels, value));
        }
    }
    Some(by_instance.into_values().flatten().collect())
}

/// Reads what follows a line's `{`. A label with no value is as good as absent.
fn sample(mut rest: &str) -> Option<(Labels, f64)> {
    let mut labels = Labels::new();
    while !rest.starts_with('}') {
        let (name, quoted) = rest.split_once("=\"")?;
        let (mut value, mut characters) = (String::new(), quoted.chars());
        loop {
            value.push(match characters.next()? {
                '"' => break,
                '\\' => characters
                    .next()
                    .map(|it| if it == 'n' { '\n' } else { it })?,
                other => other,
            });
        }
        if !value.is_empty() {
            labels.insert(name.into(), value);
        }
        rest = characters.as_str().trim_start_matches(',');
    }
    Some((labels, rest[1..].split_whitespace().next()?.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn boxes_with_one_host_name_stay_apart_and_a_cut_answer_is_no_fleet() {
        let text = r#"# TYPE push_time_seconds gauge
push_time_seconds{id="1",instance="shop"} 1.5e+09
push_time_seconds{id="2",instance="shop"} 1.6e+09
trueup_healthy{id="1",instance="shop"} 1
trueup_healthy{id="2",instance="shop"} 0
trueup_problem_info{id="2",instance="shop",message="a \"b\"},\nc \\",stack=""} 1
"#;
        let groups = parse(text).unwrap();
        let health = groups
            .iter()
            .map(|it| (it.pushed_at, it.value("trueup_healthy")));
        assert_eq!(
            health.collect::<Vec<_>>(),
            [(1.5e9, Some(1.0)), (1.6e9, Some(0.0))]
        );
        let problem = groups[1].series("trueup_problem_info").next().unwrap();
        assert_eq!(problem["message"], "a \"b\"},\nc \\");
        assert!(!problem.contains_key("stack"));
        assert!(parse(&text[..text.len() - 9]).is_none() && parse("<html>").is_none());
    }
}
