//! One HTTP request, made by curl.

use std::fs::{self, File};
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};

use rustix::fs::{MemfdFlags, memfd_create};

use super::budget::Budget;
use super::credentials::Credentials;
use super::failure::{Failure, OrFail, without_timing};
use super::head::Head;
use super::watch::{Cancellation, Watch, network_command};
use crate::config::HttpUrl;

/// Of an answer that is read into memory.
const LARGEST_ANSWER: u64 = 4 << 20;
/// curl's exit code for an answer that announces more than `max-filesize`.
const TOO_LARGE: i32 = 63;

// The files of one request.
pub(super) const HEAD: &str = "head";
pub(super) const BODY: &str = "body";
const UPLOAD: &str = "upload";

#[derive(Clone)]
pub struct Client {
    pub ca_file: Option<PathBuf>,
    /// curl drops them when it is redirected to another server.
    pub credentials: Option<Credentials>,
    pub cancellation: Cancellation,
}

#[derive(Clone, Copy)]
pub enum Method<'a> {
    Get,
    Head,
    Post(&'a [u8]),
    Put(&'a [u8]),
}

pub struct Request<'a> {
    pub method: Method<'a>,
    pub url: &'a HttpUrl,
    /// Each as `Name: value`.
    pub headers: &'a [String],
}

pub struct Response {
    pub head: Head,
    pub body: Vec<u8>,
}

impl Client {
    /// Any answer is a success.
    pub fn send(&self, request: &Request) -> Result<Response, Failure> {
        let folder = tempfile::tempdir().at(&std::env::temp_dir())?;
        let head = self.send_into(request, folder.path(), Budget::of_answer(LARGEST_ANSWER))?;
        let body = fs::read(folder.path().join(BODY)).unwrap_or_default();
        Ok(Response { head, body })
    }

    /// Leaves `HEAD` and `BODY` in the empty `folder`, as far as they have arrived.
    pub(super) fn send_into(
        &self,
        request: &Request,
        folder: &Path,
        budget: Budget,
    ) -> Result<Head, Failure> {
        if let Method::Post(body) | Method::Put(body) = request.method {
            fs::write(folder.join(UPLOAD), body).at(folder)?;
        }
        if let Some(ca_file) = &self.ca_file {
            File::open(ca_file).at(ca_file)?;
        }
        let most = budget.most(0)?;
        let options = in_memory_file(&self.options(request, most)).at(folder)?;
        let mut curl = network_command("curl");
        curl.args(["--disable", "--config", "-"])
            .current_dir(folder)
            .stdin(options);
        let watch = Watch {
            folder,
            // With room for the head.
            budget: budget.plus(256 << 10),
            cancellation: &self.cancellation,
        };
        let ended = watch.run(&mut curl)?;
        let size = fs::metadata(folder.join(BODY)).map_or(0, |body| body.len());
        if ended.status.code() == Some(TOO_LARGE) || size > most {
            return Err(budget.refusal(most + 1));
        }
        if !ended.status.success() {
            return Err(Failure::transient(cause(&ended.said())));
        }
        Head::parse(&fs::read(folder.join(HEAD)).at(folder)?)
            .ok_or_else(|| Failure::transient("the answer is not HTTP"))
    }

    /// A config file for curl, so that the process list shows neither the URL nor the credentials.
    fn options(&self, request: &Request, limit: u64) -> String {
        let mut options = CurlOptions::default();
        options.flags(&["silent", "show-error", "globoff", "no-buffer"]);
        options.flags(&["suppress-connect-headers"]);
        options.set("url", request.url.as_str());
        options.set("user-agent", concat!("trueup/", env!("CARGO_PKG_VERSION")));
        options.set("connect-timeout", "30");
        options.set("dump-header", HEAD);
        options.set("output", BODY);
        options.set("max-redirs", "10");
        let is_plain = request.url.as_str().starts_with("http://");
        options.set(
            "proto-redir",
            if is_plain { "=http,https" } else { "=https" },
        );
        match request.method {
            Method::Get => {
                options.flags(&["location"]);
                // Zero would mean no limit.
                options.set("max-filesize", &limit.max(1).to_string());
            }
            Method::Head => options.flags(&["location", "head"]),
            Method::Post(_) => options.set("data-binary", &format!("@{UPLOAD}")),
            Method::Put(_) => {
                options.set("request", "PUT");
                options.set("data-binary", &format!("@{UPLOAD}"));
            }
        }
        if let Some(ca_file) = &self.ca_file {
            options.set("cacert", &ca_file.to_string_lossy());
        }
        if let Some(credentials) = &self.credentials {
            options.set(
                "header",
                &format!("Authorization: {}", credentials.header()),
            );
        }
        for header in request.headers {
            options.set("header", header);
        }
        options.0
    }
}

#[derive(Default)]
struct CurlOptions(String);

impl CurlOptions {
    fn flags(&mut self, names: &[&str]) {
        for name in names {
            self.0 += &format!("{name}\n");
        }
    }

    /// A value, which may come from a server, can start neither another option nor another header.
    fn set(&mut self, name: &str, value: &str) {
        let quoted = value
            .replace(char::is_control, "")
            .replace('\\', r"\\")
            .replace('"', r#"\""#);
        self.0 += &format!("{name} = \"{quoted}\"\n");
    }
}

fn in_memory_file(text: &str) -> io::Result<File> {
    let mut file = File::from(memfd_create("curl", MemfdFlags::CLOEXEC)?);
    file.write_all(text.as_bytes())?;
    file.rewind()?;
    Ok(file)
}

/// The first line, without its number.
fn cause(stderr: &str) -> String {
    let line = stderr.lines().next().unwrap_or_default();
    let cause = without_timing(line.split_once(") ").map_or(line, |(_, rest)| rest));
    if cause.contains("certificate problem") {
        return format!("{cause}; check this node's clock, or set `caFile`");
    }
    cause
}
