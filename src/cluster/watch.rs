//! List, then watch. Only a watch that ran its full time is resumed: after anything else the server may
//! have been restored to an earlier time, where a resumed watch would stay silent, so it lists afresh.

use std::marker::PhantomData;
use std::time::Duration;

use http_body_util::BodyExt;
use kube::client::Body;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{ApiError, Call, Connection, Refusal, encode};

const WATCH_TIME: Duration = Duration::from_secs(300);
const GRACE: Duration = Duration::from_secs(10);
/// Keeps a server that ends every watch at once from causing a hot loop.
const LIST_SPACING: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub struct Query {
    /// The collection, such as `/api/v1/secrets`.
    pub path: String,
    /// `labelSelector` or `fieldSelector`, and its value.
    pub selector: Option<(&'static str, String)>,
    pub metadata_only: bool,
    pub page_size: u32,
}

impl Query {
    pub fn all(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            selector: None,
            metadata_only: false,
            page_size: 500,
        }
    }

    pub fn metadata(path: impl Into<String>) -> Self {
        Self {
            metadata_only: true,
            ..Self::all(path)
        }
    }

    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self {
            selector: Some(("labelSelector", selector.into())),
            ..self
        }
    }

    pub fn with_fields(self, selector: impl Into<String>) -> Self {
        Self {
            selector: Some(("fieldSelector", selector.into())),
            ..self
        }
    }

    fn call(&self, parameters: &str) -> Call {
        let selector = self
            .selector
            .iter()
            .map(|(key, value)| format!("&{key}={}", encode(value)));
        Call::get(format!(
            "{}?{parameters}{}",
            self.path,
            selector.collect::<String>()
        ))
    }
}

#[derive(Debug)]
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

enum State {
    Fresh,
    Listing { next_page: String },
    Listed,
    Watching { body: Body, started: Instant },
}

pub struct Watch<T> {
    connection: Connection,
    query: Query,
    state: State,
    version: String,
    listed_at: Option<Instant>,
    lines: Lines,
    item: PhantomData<fn() -> T>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Position {
    resource_version: String,
    r#continue: String,
}

#[derive(Deserialize)]
struct Positioned<T> {
    #[serde(default)]
    metadata: Position,
    items: Option<T>,
}

impl<T: DeserializeOwned> Watch<T> {
    pub fn new(connection: Connection, query: Query) -> Self {
        let (state, version, lines) = (State::Fresh, String::new(), Lines::default());
        Self {
            connection,
            query,
            state,
            version,
            listed_at: None,
            lines,
            item: PhantomData,
        }
    }

    /// After an error the next call starts over with `Listing`; the caller supplies the backoff.
    /// Cancelling loses no event.
    pub async fn next(&mut self) -> Result<WatchEvent<T>, ApiError> {
        loop {
            match self.step().await {
                Ok(Some(event)) => return Ok(event),
                Ok(None) => {}
                Err(error) => {
                    self.state = State::Fresh;
                    if error.code() != Some(410) {
                        return Err(error);
                    }
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<WatchEvent<T>>, ApiError> {
        match &mut self.state {
            State::Fresh => {
                if let Some(last) = self.listed_at {
                    sleep_until(last + LIST_SPACING).await;
                }
                self.listed_at = Some(Instant::now());
                self.state = State::Listing {
                    next_page: String::new(),
                };
                Ok(Some(WatchEvent::Listing))
            }
            State::Listing { next_page } => {
                let call = self.query.call(&format!(
                    "limit={}&continue={}",
                    self.query.page_size,
                    encode(next_page)
                ));
                let call = if self.query.metadata_only {
                    call.metadata_list()
                } else {
                    call
                };
                let page: Positioned<Vec<T>> = match self.connection.json(call).await {
                    Err(error) if error.is_warming_up() => {
                        empty_page(&self.connection, &self.query)
                            .await
                            .ok_or(error)?
                    }
                    page => page?,
                };
                let Position {
                    resource_version,
                    r#continue: next_page,
                } = page.metadata;
                let last = next_page.is_empty();
                self.version = resource_version;
                self.state = if last {
                    State::Listed
                } else {
                    State::Listing { next_page }
                };
                Ok(Some(WatchEvent::Page {
                    items: page.items.unwrap_or_default(),
                    last,
                }))
            }
            State::Listed => {
                let (seconds, version) = (WATCH_TIME.as_secs(), encode(&self.version));
                let parameters =
                    format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}");
                let call = self
                    .query
                    .call(&format!("{parameters}&resourceVersion={version}"));
                let call = if self.query.metadata_only {
                    call.metadata_only()
                } else {
                    call
                };
                let body = match self.connection.stream(call).await {
                    // Nothing was lost, so there is no need to list again.
                    Err(error)
                        if error.is_warming_up()
                            && self
                                .listed_at
                                .is_some_and(|listed| listed.elapsed() < GRACE) =>
                    {
                        sleep(error.retry_after().unwrap_or(LIST_SPACING)).await;
                        return Ok(None);
                    }
                    body => body?,
                };
                (self.state, self.lines) = (
                    State::Watching {
                        body,
                        started: Instant::now(),
                    },
                    Lines::default(),
                );
                Ok(None)
            }
            State::Watching { body, started } => {
                if let Some(line) = self.lines.next() {
                    return read_event(&line, &mut self.version);
                }
                match timeout_at(*started + WATCH_TIME + GRACE, body.frame()).await {
                    Ok(Some(Ok(frame))) => {
                        self.lines.push(frame.data_ref().map_or(&[], |data| data))
                    }
                    Ok(Some(Err(error))) => return Err(ApiError::unreachable(&error)),
                    Ok(None) if started.elapsed() + GRACE >= WATCH_TIME => {
                        self.state = State::Listed
                    }
                    Ok(None) => self.state = State::Fresh,
                    Err(_) => return Err(ApiError::Unreachable("a watch fell silent".into())),
                }
                Ok(None)
            }
        }
    }
}

/// While the cache of a new kind fills, the server refuses lists with a selector for a second or more, but
/// not a page without one. If that is empty, so is ours.
async fn empty_page<T>(connection: &Connection, query: &Query) -> Option<Positioned<Vec<T>>> {
    let call = Call::get(format!("{}?limit=1", query.path)).metadata_list();
    let page: Positioned<Vec<serde::de::IgnoredAny>> = connection.json(call).await.ok()?;
    let empty =
        page.items.is_none_or(|items| items.is_empty()) && page.metadata.r#continue.is_empty();
    empty.then_some(Positioned {
        metadata: page.metadata,
        items: None,
    })
}

fn read_event<T: DeserializeOwned>(
    line: &[u8],
    version: &mut String,
) -> Result<Option<WatchEvent<T>>, ApiError> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    fn parse<T: DeserializeOwned>(object: &RawValue) -> Result<T, ApiError> {
        serde_json::from_str(object.get()).map_err(ApiError::unreadable)
    }
    let event: Event = serde_json::from_slice(line).map_err(ApiError::unreadable)?;
    if event.r#type == "ERROR" {
        return Err(ApiError::Refused(Box::new(parse::<Refusal>(event.object)?)));
    }
    *version = parse::<Positioned<serde::de::IgnoredAny>>(event.object)?
        .metadata
        .resource_version;
    Ok(match event.r#type {
        "ADDED" | "MODIFIED" => Some(WatchEvent::Changed(parse(event.object)?)),
        "DELETED" => Some(WatchEvent::Deleted(parse(event.object)?)),
        _ => None,
    })
}

/// Splits a stream into lines, and keeps no buffer between them: one large event must not cost memory
/// for the life of the watch.
#[derive(Default)]
struct Lines {
    whole: std::collections::VecDeque<Vec<u8>>,
    partial: Vec<u8>,
}

impl Lines {
    fn push(&mut self, data: &[u8]) {
        for piece in data.split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend_from_slice(piece);
            if piece.ends_with(b"\n") {
                self.whole.push_back(std::mem::take(&mut self.partial));
            }
        }
    }

    fn next(&mut self) -> Option<Vec<u8>> {
        self.whole.pop_front()
    }
}
