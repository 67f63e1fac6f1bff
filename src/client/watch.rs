//! List, then watch. Only a watch that ran its full time is resumed; after any other end it lists afresh.

use std::marker::PhantomData;
use std::time::Duration;

use kube::client::Body;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep, sleep_until};

use super::call::{Call, encode};
use super::connection::Connection;
use super::error::ApiError;
use super::watch_stream::{Streamed, WATCH_TIME, WatchEvent, WatchStream};

/// Keeps a server that ends every watch at once from causing a hot loop.
const LIST_SPACING: Duration = Duration::from_millis(500);
/// How long after a list the server's watch cache may still be filling, without that being an error.
const CACHE_WARM_UP: Duration = Duration::from_secs(10);

/// Which objects to list and watch.
#[derive(Clone, Debug)]
pub struct Query {
    /// The collection, such as `/api/v1/secrets`.
    path: String,
    /// Query parameters, each with its leading `&`.
    selectors: String,
    metadata_only: bool,
    page_size: u32,
}

impl Query {
    pub fn all(path: impl Into<String>) -> Self {
        Self {
            path: path.into(),
            selectors: String::new(),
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

    pub fn with_labels(mut self, selector: impl AsRef<str>) -> Self {
        self.selectors += &format!("&labelSelector={}", encode(selector.as_ref()));
        self
    }

    pub fn with_fields(mut self, selector: impl AsRef<str>) -> Self {
        self.selectors += &format!("&fieldSelector={}", encode(selector.as_ref()));
        self
    }

    pub fn in_pages_of(self, page_size: u32) -> Self {
        Self { page_size, ..self }
    }

    fn list_call(&self, next_page: &str) -> Call {
        let Self {
            path,
            selectors,
            page_size,
            ..
        } = self;
        let next_page = encode(next_page);
        let call = Call::get(format!(
            "{path}?limit={page_size}&continue={next_page}{selectors}"
        ));
        if self.metadata_only {
            call.metadata_list()
        } else {
            call
        }
    }

    fn watch_call(&self, version: &str) -> Call {
        let call = Call::get(format!(
            "{}?watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}{}",
            self.path,
            WATCH_TIME.as_secs(),
            encode(version),
            self.selectors
        ));
        if self.metadata_only {
            call.metadata_only()
        } else {
            call
        }
    }
}

enum WatchState {
    Fresh,
    Listing { next_page: String },
    Listed { version: String },
    Watching(WatchStream<Body>),
}

pub struct Watch<T> {
    connection: Connection,
    query: Query,
    state: WatchState,
    listed_at: Option<Instant>,
    item: PhantomData<fn() -> T>,
}

#[derive(Deserialize)]
struct ListPage<T> {
    #[serde(default)]
    metadata: ListMeta,
    items: Option<Vec<T>>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ListMeta {
    resource_version: String,
    r#continue: String,
}

impl<T: DeserializeOwned> Watch<T> {
    pub fn new(connection: Connection, query: Query) -> Self {
        Self {
            connection,
            query,
            state: WatchState::Fresh,
            listed_at: None,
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
                    self.state = WatchState::Fresh;
                    // 410 Gone only says that our version was compacted away.
                    if error.code() != Some(410) {
                        return Err(error);
                    }
                }
            }
        }
    }

    async fn step(&mut self) -> Result<Option<WatchEvent<T>>, ApiError> {
        match &mut self.state {
            WatchState::Fresh => {
                self.start_list().await;
                return Ok(Some(WatchEvent::Listing));
            }
            WatchState::Listing { next_page } => {
                let call = self.query.list_call(next_page);
                return self.read_page(call).await.map(Some);
            }
            WatchState::Listed { version } => {
                let version = version.clone();
                self.start_watch(version).await?;
            }
            WatchState::Watching(stream) => match stream.next().await? {
                Streamed::Event(event) => return Ok(Some(event)),
                Streamed::TimedOut { version } => self.state = WatchState::Listed { version },
                Streamed::Interrupted => self.state = WatchState::Fresh,
            },
        }
        Ok(None)
    }

    async fn start_list(&mut self) {
        if let Some(last) = self.listed_at {
            sleep_until(last + LIST_SPACING).await;
        }
        self.listed_at = Some(Instant::now());
        self.state = WatchState::Listing {
            next_page: String::new(),
        };
    }

    async fn read_page(&mut self, call: Call) -> Result<WatchEvent<T>, ApiError> {
        let page: ListPage<T> = match self.connection.json(call).await {
            Err(error) if error.is_warming_up() => empty_page(&self.connection, &self.query)
                .await
                .ok_or(error)?,
            page => page?,
        };
        let last = page.metadata.r#continue.is_empty();
        self.state = if last {
            WatchState::Listed {
                version: page.metadata.resource_version,
            }
        } else {
            WatchState::Listing {
                next_page: page.metadata.r#continue,
            }
        };
        Ok(WatchEvent::Page {
            items: page.items.unwrap_or_default(),
            last,
        })
    }

    async fn start_watch(&mut self, version: String) -> Result<(), ApiError> {
        let answer = self
            .connection
            .stream(self.query.watch_call(&version))
            .await;
        let just_listed = self
            .listed_at
            .is_some_and(|listed| listed.elapsed() < CACHE_WARM_UP);
        match answer {
            Ok(body) => self.state = WatchState::Watching(WatchStream::new(body, version)),
            // Nothing was lost, so there is no need to list again.
            Err(error) if error.is_warming_up() && just_listed => {
                sleep(error.retry_after().unwrap_or(LIST_SPACING)).await;
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }
}

/// While the cache of a new kind fills, the server refuses lists with a selector for a second or more, but
/// not a page without one. If that is empty, so is ours.
async fn empty_page<T>(connection: &Connection, query: &Query) -> Option<ListPage<T>> {
    let call = Call::get(format!("{}?limit=1", query.path)).metadata_list();
    let ListPage::<IgnoredAny> { metadata, items } = connection.json(call).await.ok()?;
    let is_empty = items.unwrap_or_default().is_empty() && metadata.r#continue.is_empty();
    is_empty.then_some(ListPage {
        metadata,
        items: None,
    })
}
