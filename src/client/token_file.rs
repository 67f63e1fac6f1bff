//! A bearer token in a file that someone else renews.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use http::HeaderValue;
use tokio::sync::Mutex;

use crate::object::text::decode;
use crate::panics;

/// How long a token is used before its file is read again, as in kubectl's library.
const REREAD_AFTER: Duration = Duration::from_secs(60);

/// A bearer token that is read from a file. kube has its own, which sends a final newline as part of the token.
pub struct TokenFile {
    path: PathBuf,
    last: Mutex<Reading>,
}

struct Reading {
    header: HeaderValue,
    time: Instant,
}

impl TokenFile {
    /// Reads the file for the first time. Blocks.
    pub fn open(path: PathBuf) -> anyhow::Result<Self> {
        let header = read(&path).with_context(|| format!("tokenFile {}", path.display()))?;
        let time = Instant::now();
        let last = Mutex::new(Reading { header, time });
        Ok(Self { path, last })
    }

    /// The value of `Authorization`. While the file cannot be read, the last token stands.
    pub async fn header(&self) -> HeaderValue {
        let mut last = self.last.lock().await;
        if last.time.elapsed() >= REREAD_AFTER {
            let path = self.path.clone();
            if let Ok(header) = panics::blocking(move || read(&path)).await {
                last.header = header;
            }
            last.time = Instant::now();
        }
        last.header.clone()
    }
}

fn read(path: &Path) -> anyhow::Result<HeaderValue> {
    let text = decode(std::fs::read(path)?).map_err(|error| anyhow!(error.message))?;
    anyhow::ensure!(!text.trim().is_empty(), "it is empty");
    let mut header = HeaderValue::try_from(format!("Bearer {}", text.trim()))
        .map_err(|_| anyhow!("it holds more than a token"))?;
    header.set_sensitive(true);
    Ok(header)
}
