//! The last plugin of the CNI chain, which is this program under another name, and the node's end of it.
//!
//! containerd starts no container of a pod until the chain has ended, and the plugin ends only when the rules know the
//! pod. So its first packet is judged like any other.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::Shutdown;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{UnixListener, UnixStream};
use tokio::task::JoinSet;

use super::attachments::Attachment;
use super::cni::PLUGIN;
use super::wanted::Firewall;
use crate::node::paths::in_run_dir;
use crate::node::programs::CNI_VERSION;

/// The kubelet gives a sandbox four minutes, and then tries again.
const PATIENCE: Duration = Duration::from_secs(30);
/// The CNI specification's code for "try again later".
const TRY_AGAIN: u32 = 11;

#[derive(Serialize, Deserialize)]
enum Request {
    Add(Attachment),
    Delete { sandbox: String },
}

type Answer = Result<(), String>;

fn socket() -> PathBuf {
    in_run_dir("cni.sock")
}

/// `None` unless the program was started under the plugin's name.
pub fn run_as_cni_plugin() -> Option<ExitCode> {
    if !Path::new(&env::args_os().next()?).ends_with(PLUGIN) {
        return None;
    }
    let (output, exit) = match obey() {
        Ok(output) => (output, ExitCode::SUCCESS),
        Err(error) => (
            json!({"cniVersion": CNI_VERSION, "code": TRY_AGAIN, "msg": format!("{error:#}")}),
            ExitCode::FAILURE,
        ),
    };
    // With nobody reading, there is nobody to tell.
    let _ = writeln!(std::io::stdout(), "{output}");
    Some(exit)
}

fn obey() -> anyhow::Result<Value> {
    let variable = |name| env::var(name).unwrap_or_default();
    let sandbox = variable("CNI_CONTAINERID");
    match variable("CNI_COMMAND").as_str() {
        "ADD" => {
            let mut config: Value = serde_json::from_reader(std::io::stdin().lock())?;
            let args = variable("CNI_ARGS");
            let args = args.split(';').filter_map(|pair| pair.split_once('='));
            let args = args.map(|(key, value)| (key.into(), value.into()));
            let (capabilities, result) = (&config["runtimeConfig"], &config["prevResult"]);
            let attachment = Attachment::from_cni(&sandbox, &args.collect(), capabilities, result);
            ask(&Request::Add(attachment.context("the pod got no address")?))?;
            Ok(config["prevResult"].take())
        }
        "DEL" => {
            // A node that does not answer reads the leases when it is back.
            let _ = ask(&Request::Delete { sandbox });
            Ok(json!({}))
        }
        _ => Ok(json!({"cniVersion": CNI_VERSION, "supportedVersions": [CNI_VERSION, "1.0.0"]})),
    }
}

fn ask(request: &Request) -> anyhow::Result<()> {
    let exchange = || {
        let mut node = std::os::unix::net::UnixStream::connect(socket())?;
        node.set_read_timeout(Some(2 * PATIENCE))?;
        node.write_all(&serde_json::to_vec(request)?)?;
        node.shutdown(Shutdown::Write)?;
        let mut answer = Vec::new();
        node.read_to_end(&mut answer)?;
        anyhow::Ok(serde_json::from_slice::<Answer>(&answer)?)
    };
    let answer = exchange().context("the service node-firewall does not answer")?;
    answer.map_err(|why| anyhow!(why))
}

pub fn listen() -> anyhow::Result<UnixListener> {
    let _ = fs::remove_file(socket());
    let listener = UnixListener::bind(socket());
    let listener = listener.with_context(|| format!("cannot listen on {}", socket().display()))?;
    fs::set_permissions(socket(), fs::Permissions::from_mode(0o600))?;
    Ok(listener)
}

pub async fn serve(listener: UnixListener, firewall: &Firewall) -> anyhow::Result<Infallible> {
    let mut plugins = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                plugins.spawn(answer(accepted?.0, firewall.clone()));
            }
            Some(_) = plugins.join_next() => {}
        }
    }
}

async fn answer(mut plugin: UnixStream, firewall: Firewall) -> anyhow::Result<()> {
    let mut request = Vec::new();
    plugin.read_to_end(&mut request).await?;
    let answer: Answer = match serde_json::from_slice(&request)? {
        Request::Add(pod) => match tokio::time::timeout(PATIENCE, firewall.attach(pod)).await {
            Ok(attached) => attached.map_err(|error| format!("{error:#}")),
            Err(_) => Err("the firewall does not know this pod yet; see `trueup status`".into()),
        },
        Request::Delete { sandbox } => {
            firewall.detach(&sandbox);
            Ok(())
        }
    };
    Ok(plugin.write_all(&serde_json::to_vec(&answer)?).await?)
}
