//! The status and headers of an answer.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::failure::{Failure, Retry};
use crate::config::HttpUrl;

/// A mistake of a server must not silence a node for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);

pub struct Head {
    pub status: StatusCode,
    headers: Vec<(String, String)>,
    /// The `Location` of each redirect that led to it.
    redirects: Vec<String>,
}

impl Head {
    /// The last answer in what curl has dumped, which has each redirect before it. `None` if its head is incomplete.
    pub fn parse(dump: &[u8]) -> Option<Self> {
        let dump = String::from_utf8_lossy(dump);
        let mut last: Option<Self> = None;
        let mut is_complete = false;
        for line in dump.lines() {
            if line.starts_with("HTTP/") {
                last = Some(Self {
                    status: line.split(' ').nth(1)?.parse().ok()?,
                    headers: Vec::new(),
                    redirects: last.map(Self::way_on).unwrap_or_default(),
                });
                is_complete = false;
            } else if line.is_empty() {
                is_complete = true;
            } else if let (Some(head), Some((name, value))) = (&mut last, line.split_once(':')) {
                head.headers
                    .push((name.to_lowercase(), value.trim().into()));
            }
        }
        last.filter(|_| is_complete)
    }

    fn way_on(mut self) -> Vec<String> {
        let locations = self
            .headers
            .into_iter()
            .filter(|(name, _)| name == "location");
        self.redirects
            .extend(locations.map(|(_, location)| location));
        self.redirects
    }

    /// Whether every redirect on the way to it surely stayed at the server that was asked.
    pub fn is_from(&self, asked: &HttpUrl) -> bool {
        self.redirects.iter().all(|location| {
            let path = location.strip_prefix(asked.origin()).unwrap_or(location);
            path.strip_prefix('/')
                .is_some_and(|rest| !rest.starts_with(['/', '\\']))
        })
    }

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(other, _)| other == name)?;
        Some(value)
    }

    pub fn require_success(&self) -> Result<(), Failure> {
        if self.status.is_success() {
            return Ok(());
        }
        let remedy = match self.status.as_u16() {
            401 | 403 => "; check the credentials",
            404 => "; check the address",
            _ => "",
        };
        let retry = self.retry_after().map_or(Retry::Soon, Retry::After);
        let message = format!("the server answered {}{remedy}", self.status);
        Err(Failure::new(&message, retry))
    }

    fn retry_after(&self) -> Option<Duration> {
        let asked = self.header("retry-after")?;
        // By the server's own clock, since ours may be wrong.
        let until_date = || {
            let now = self.date("date").unwrap_or_else(SystemTime::now);
            self.date("retry-after")?.duration_since(now).ok()
        };
        let wait = asked
            .parse()
            .ok()
            .map(Duration::from_secs)
            .or_else(until_date)?;
        Some(wait.min(LONGEST_RETRY_AFTER))
    }

    pub fn date(&self, name: &str) -> Option<SystemTime> {
        httpdate::parse_http_date(self.header(name)?).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_from_the_server_only_if_no_redirect_left_it() {
        let asked = HttpUrl::try_from("https://a.test/v2/x".to_owned()).unwrap();
        for (locations, expected) in [
            (&[][..], true),
            (&["/v2/y", "https://a.test/z"], true),
            (&["https://b.test/"], false),
            (&["https://b.test/", "/again"], false),
            (&["//b.test/"], false),
            (&["https://a.test:444/"], false),
            (&["https://a.test.b.test/"], false),
            (&["https://a.test@b.test/"], false),
            (&["http://a.test/"], false),
        ] {
            let redirect = |to| format!("HTTP/1.1 307 Moved\r\nLocation: {to}\r\n\r\n");
            let way: String = locations.iter().map(redirect).collect();
            let head = Head::parse(format!("{way}HTTP/1.1 401 No\r\n\r\n").as_bytes()).unwrap();
            assert_eq!(head.is_from(&asked), expected, "{locations:?}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_by_the_servers_clock() {
        let redirect = "HTTP/1.1 302 Found\r\nRetry-After: 1\r\n\r\n";
        let date = "Date: Fri, 31 Dec 1999 23:57:59 GMT";
        for (value, expected) in [
            ("7", Retry::After(Duration::from_secs(7))),
            (
                "Fri, 31 Dec 1999 23:59:59 GMT",
                Retry::After(Duration::from_secs(120)),
            ),
            ("99999999999", Retry::After(Duration::from_secs(86_400))),
            ("soon", Retry::Soon),
        ] {
            let dump = format!("{redirect}HTTP/2 429\r\n{date}\r\nretry-after: {value}\r\n\r\n");
            let failure = Head::parse(dump.as_bytes()).unwrap().require_success();
            assert_eq!(failure.unwrap_err().retry(), expected, "{value}");
        }
        assert!(Head::parse(b"HTTP/1.1 200 OK\r\nETag: \"a").is_none());
    }
}
