//! The status and headers of an answer.

use std::time::{Duration, SystemTime};

use http::StatusCode;

use super::failure::{Failure, FailureKind, Retry};

/// A mistake of a server must not silence a node for good.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(86_400);

pub struct Head {
    pub status: StatusCode,
    headers: Vec<(String, String)>,
    /// A redirect on the way to it led away from the server that was asked.
    pub has_left_server: bool,
}

impl Head {
    pub(super) fn of(response: &reqwest::Response, has_left_server: bool) -> Self {
        let headers = response.headers().iter().map(|(name, value)| {
            let value = String::from_utf8_lossy(value.as_bytes());
            (name.to_string(), value.into())
        });
        Self {
            status: response.status(),
            headers: headers.collect(),
            has_left_server,
        }
    }

    /// The text that a download stores beside a body that is still arriving.
    pub(super) fn to_text(&self) -> String {
        let line = |(name, value): &(String, String)| format!("{name}: {value}\r\n");
        let headers: String = self.headers.iter().map(line).collect();
        format!("HTTP/1.1 {}\r\n{headers}\r\n", self.status)
    }

    /// The last head in a stored text, which may have each redirect before it. `None` if that one is incomplete.
    pub fn parse(stored: &[u8]) -> Option<Self> {
        let stored = String::from_utf8_lossy(stored);
        let heads = stored.strip_suffix("\r\n\r\n")?;
        let mut lines = heads.rsplit("\r\n\r\n").next()?.lines();
        let status = lines.next()?.split(' ').nth(1)?.parse().ok()?;
        let headers = lines.filter_map(|line| line.split_once(':'));
        let headers = headers.map(|(name, value)| (name.to_lowercase(), value.trim().into()));
        Some(Self {
            status,
            headers: headers.collect(),
            has_left_server: false,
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
        let (remedy, kind) = match self.status.as_u16() {
            401 | 403 => ("; check the credentials", FailureKind::Unauthorized),
            404 => ("; check the address", FailureKind::Other),
            _ => ("", FailureKind::Other),
        };
        let retry = self.retry_after().map_or(Retry::Soon, Retry::After);
        let message = format!("the server answered {}{remedy}", self.status);
        Err(Failure::new(&message, retry).with_kind(kind))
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
