//! The service that looks after containerd's images: it keeps them, pulls those that are ordered, and checks them once.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use super::keeper::Keeper;
use super::layers::{self, Layer};
use super::stock::Stock;
use super::{ctr, pull};
use crate::node::round::Round;
use crate::panics::blocking;
use crate::supervise::Ready;

pub const NAME: &str = "node-images";
/// Polling sees a stick that is mounted over a folder, and tells a finished copy from one that goes on.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The kubelet waits for the first imports, so that its pods find their images, but not for longer than this.
const START_LIMIT: Duration = Duration::from_secs(30);
/// Reading every image takes a while on a slow card, so the pods of a boot go first.
const CHECK_DELAY: Duration = Duration::from_secs(10);

pub async fn run(round: Arc<Round>, ready: Ready) -> anyhow::Result<Infallible> {
    let stock = Arc::<Stock>::default();
    let _end = stock.ended.clone().drop_guard();
    let (its_round, its_stock) = (round.clone(), stock.clone());
    let Some(keeper) = blocking(move || Keeper::open(its_round, its_stock)).await? else {
        // The round is about to end, and no pod may start meanwhile.
        return std::future::pending().await;
    };
    let layers = keeper.layers().clone();
    let keeping = keep(round.clone(), keeper, ready);
    let pulls = pull::run(round.clone(), stock);
    let check = async {
        sleep(CHECK_DELAY).await;
        // A thread of the runtime's would hold up the end of the process.
        let (found, answer) = tokio::sync::oneshot::channel();
        let its_round = round.clone();
        std::thread::Builder::new().spawn(move || found.send(find_damage(&its_round, &layers)))?;
        if let Some(damage) = answer.await?? {
            blocking(move || round.machine().doubt().raise(&round.data_dir(), &damage)).await?;
        }
        anyhow::Ok(())
    };
    let ((), never, _) = tokio::try_join!(check, keeping, pulls)?;
    Ok(never)
}

async fn keep(round: Arc<Round>, mut keeper: Keeper, ready: Ready) -> anyhow::Result<Infallible> {
    loop {
        let supply = blocking(move || {
            keeper.supply();
            keeper
        });
        let mut supply = std::pin::pin!(supply);
        let in_time = tokio::time::timeout(START_LIMIT, &mut supply).await;
        ready.signal();
        let mut supplied = match in_time {
            Ok(done) => done,
            Err(_) => supply.await,
        };
        let problems;
        (problems, keeper) = blocking(move || (supplied.tidy(), supplied)).await;
        round.report(NAME, &problems);
        sleep(POLL_INTERVAL).await;
    }
}

/// Says what is damaged, as by a worn card or by `fsck`. Blocks for as long as it takes to read every image.
fn find_damage(round: &Round, layers: &BTreeMap<String, Layer>) -> anyhow::Result<Option<String>> {
    let data_dir = round.data_dir();
    if let Some(blob) = layers::damaged_blob(&data_dir) {
        return Ok(Some(format!("{} is damaged", blob.display())));
    }
    for key in layers::damaged_layers(&data_dir, layers) {
        // Its image may have been removed meanwhile, and even unpacked again elsewhere.
        let folder = layers[&key].folder(&data_dir);
        if ctr::layer_keys(round.programs())?.contains(&key)
            && ctr::layer_folder(round.programs(), &key)? == folder
        {
            return Ok(Some(format!(
                "the layer in {} is damaged",
                folder.display()
            )));
        }
    }
    Ok(None)
}
