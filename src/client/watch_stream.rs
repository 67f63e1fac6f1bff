//! The body of one watch request, as events.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};

use super::error::ApiError;

/// How long it takes until the server ends a watch, as we ask it to.
pub const WATCH_TIME: Duration = Duration::from_secs(300);
/// How far the end of a watch may be from `WATCH_TIME`, either way.
const TOLERANCE: Duration = Duration::from_secs(10);

#[derive(Debug, PartialEq)]
pub enum WatchEvent<T> {
    /// Comes before a list is asked for. What no `Page` holds by the `last` one is gone.
    Listing,
    Page {
        items: Vec<T>,
        last: bool,
    },
    Changed(T),
    /// Deleted, or no longer selected.
    Deleted(T),
}

#[derive(Debug, PartialEq)]
pub enum Streamed<T> {
    Event(WatchEvent<T>),
    /// The watch ran its full time, and the next can start from this `resourceVersion`.
    TimedOut {
        version: String,
    },
    /// It ended early. The server may have been restored to an earlier time, where a resumed watch would
    /// stay silent.
    Interrupted,
}

pub struct WatchStream<B> {
    body: B,
    started: Instant,
    version: String,
    /// No buffer is kept between lines: one large event must not cost memory for the life of the watch.
    lines: VecDeque<Vec<u8>>,
    partial_line: Vec<u8>,
}

#[derive(Deserialize)]
struct WireEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Deserialize)]
struct Versioned {
    #[serde(default)]
    metadata: VersionOnly,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VersionOnly {
    resource_version: String,
}

impl<B: hyper::body::Body<Data = Bytes, Error: std::error::Error> + Unpin> WatchStream<B> {
    /// Reads the body of a watch that has just started from `version`.
    pub fn new(body: B, version: String) -> Self {
        Self {
            body,
            started: Instant::now(),
            version,
            lines: VecDeque::new(),
            partial_line: Vec::new(),
        }
    }

    /// Cancelling loses no event.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Streamed<T>, ApiError> {
        loop {
            while let Some(line) = self.lines.pop_front() {
                if let Some(event) = self.parse(&line)? {
                    return Ok(Streamed::Event(event));
                }
            }
            let frame = timeout_at(self.started + WATCH_TIME + TOLERANCE, self.body.frame())
                .await
                .map_err(|_| ApiError::Unreachable("a watch fell silent".into()))?;
            let Some(frame) = frame else {
                return Ok(self.ending());
            };
            let frame = frame.map_err(|error| ApiError::unreachable(&error))?;
            if let Some(data) = frame.data_ref() {
                self.split_lines(data);
            }
        }
    }

    fn ending<T>(&self) -> Streamed<T> {
        if self.started.elapsed() + TOLERANCE >= WATCH_TIME {
            Streamed::TimedOut {
                version: self.version.clone(),
            }
        } else {
            Streamed::Interrupted
        }
    }

    fn split_lines(&mut self, data: &[u8]) {
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.partial_line.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.lines.push_back(std::mem::take(&mut self.partial_line));
            }
        }
    }

    /// `None` for a bookmark, which only moves the version on.
    fn parse<T: DeserializeOwned>(
        &mut self,
        line: &[u8],
    ) -> Result<Option<WatchEvent<T>>, ApiError> {
        let event: WireEvent = serde_json::from_slice(line).map_err(ApiError::unreadable)?;
        if event.r#type == "ERROR" {
            return Err(ApiError::Refused(event.object()?));
        }
        self.version = event.object::<Versioned>()?.metadata.resource_version;
        Ok(match event.r#type {
            "ADDED" | "MODIFIED" => Some(WatchEvent::Changed(event.object()?)),
            "DELETED" => Some(WatchEvent::Deleted(event.object()?)),
            _ => None,
        })
    }
}

impl WireEvent<'_> {
    fn object<T: DeserializeOwned>(&self) -> Result<T, ApiError> {
        serde_json::from_str(self.object.get()).map_err(ApiError::unreadable)
    }
}

/// A [`WatchEvent`] in which a list comes whole.
pub enum Update<T> {
    Listed(Vec<T>),
    Changed(T),
    Deleted(T),
}

impl<T> WatchEvent<T> {
    /// Reduces each object as it comes, and collects a list in `pages`. Returns `None` until that list is complete.
    pub fn collect<R>(self, pages: &mut Vec<R>, reduce: impl Fn(T) -> R) -> Option<Update<R>> {
        match self {
            Self::Listing => {
                pages.clear();
                None
            }
            Self::Page { items, last } => {
                pages.extend(items.into_iter().map(reduce));
                last.then(|| Update::Listed(std::mem::take(pages)))
            }
            Self::Changed(item) => Some(Update::Changed(reduce(item))),
            Self::Deleted(item) => Some(Update::Deleted(reduce(item))),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use futures::{StreamExt, stream};
    use http_body_util::{Full, StreamBody};
    use hyper::body::Frame;
    use serde_json::{Value, json};

    use super::*;

    fn object(version: &str) -> Value {
        json!({"metadata": {"resourceVersion": version}})
    }

    fn line(r#type: &str, object: Value) -> String {
        format!("{}\n", json!({"type": r#type, "object": object}))
    }

    fn ending_after(text: String) -> WatchStream<Full<Bytes>> {
        WatchStream::new(Full::from(text), "1".into())
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_watch_that_ran_its_time_is_resumed_and_from_its_last_bookmark() {
        let resumed = || Streamed::<Value>::TimedOut {
            version: "9".into(),
        };
        for (seconds, ending) in [
            (0, Streamed::Interrupted),
            (289, Streamed::Interrupted),
            (290, resumed()),
            (300, resumed()),
        ] {
            let mut stream = ending_after(line("BOOKMARK", object("9")));
            tokio::time::advance(Duration::from_secs(seconds)).await;
            assert_eq!(stream.next().await.unwrap(), ending, "after {seconds} s");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn events_are_read_across_frames_and_silence_is_an_outage() {
        let text = line("ADDED", object("2")) + &line("DELETED", object("3"));
        let frames = text
            .as_bytes()
            .chunks(7)
            .map(|chunk| Ok::<_, Infallible>(Frame::data(Bytes::copy_from_slice(chunk))));
        let body = StreamBody::new(stream::iter(frames).chain(stream::pending()));
        let mut stream = WatchStream::new(body, "1".into());
        let start = Instant::now();
        for event in [
            WatchEvent::Changed(object("2")),
            WatchEvent::Deleted(object("3")),
        ] {
            assert_eq!(stream.next().await.unwrap(), Streamed::Event(event));
        }
        assert!(stream.next::<Value>().await.unwrap_err().suggests_outage());
        assert_eq!(start.elapsed(), Duration::from_secs(310));
    }

    #[tokio::test]
    async fn an_error_event_keeps_its_code_and_a_broken_line_is_not_quoted() {
        let expired = line(
            "ERROR",
            json!({"kind": "Status", "reason": "Expired", "code": 410}),
        );
        let error = ending_after(expired).next::<Value>().await.unwrap_err();
        assert_eq!(error.code(), Some(410));
        let error = ending_after("\"hunter2\"\n".into())
            .next::<Value>()
            .await
            .unwrap_err();
        assert_eq!(error.to_string(), "the server's answer could not be read");
    }
}
