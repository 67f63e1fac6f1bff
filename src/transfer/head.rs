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

    /// `name` is in lower case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self.headers.iter().find(|(other, _)| other == name)?;
        Some(value)
    }

    pub fn require_success(&self) -> Result<(), Failure> {
        if self.status.is_success() {
            return Ok(());
        }
        let (kind, remedy) = match self.status.as_u16() {
            401 | 403 => (FailureKind::Unauthorized, "; check the credentials"),
            404 => (FailureKind::NotFound, "; check the address"),
            _ => (FailureKind::Other, ""),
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

    pub fn content_length(&self) -> Option<u64> {
        self.header("content-length")?.parse().ok()
    }

    /// The first byte in `Content-Range: bytes FIRST-LAST/TOTAL`.
    pub fn first_byte(&self) -> Option<u64> {
        let range = self.header("content-range")?.strip_prefix("bytes ")?;
        range.split_once('-')?.0.parse().ok()
    }

    /// The size of the whole file, in an answer to a range.
    pub fn total_size(&self) -> Option<u64> {
        self.header("content-range")?
            .rsplit_once('/')?
            .1
            .parse()
            .ok()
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
        let date = "Fri, 31 Dec 1999 23:57:59 GMT";
        for (value, expected) in [
            ("7", Retry::After(Duration::from_secs(7))),
            (
                "Fri, 31 Dec 1999 23:59:59 GMT",
                Retry::After(Duration::from_secs(120)),
            ),
            ("99999999999", Retry::After(Duration::from_secs(86_400))),
            ("soon", Retry::Soon),
        ] {
            let headers = [("date", date), ("retry-after", value)];
            let head = Head {
                status: StatusCode::TOO_MANY_REQUESTS,
                headers: headers.map(|(name, it)| (name.into(), it.into())).into(),
                has_left_server: false,
            };
            let failure = head.require_success();
            assert_eq!(failure.unwrap_err().retry(), expected, "{value}");
        }
    }
}
