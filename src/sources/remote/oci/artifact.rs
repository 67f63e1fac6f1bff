//! From a tag to a snapshot.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::cosign::{self, Keys, SignedDocument};
use crate::config::{OciSource, OciUrl};
use crate::disk::{self, Format};
use crate::object::Checksum;
use crate::oci::{Descriptor, Manifest, Registry, docker_credentials};
use crate::sources::remote::fetch::{Accepted, Fetch, Order};
use crate::sources::remote::tree::{MAX_BYTES, Tree};
use crate::sources::remote::unpack::unpack_file;
use crate::sources::snapshots::{About, Backwards, Mark, Reached, Signer, Trust};
use crate::transfer::{Download, Failure, FailureKind, OrFail};

const CREATED: &str = "org.opencontainers.image.created";
const FLUX_CONTENT: &str = "application/vnd.cncf.flux.content.";
/// Each is a request.
const MAX_LAYERS: usize = 1000;
const LAYERS: &str = "layers";
/// Lists the layers that make the current snapshot.
const LAYER_LIST: Format = Format {
    name: "layer-list",
    version: 1,
};

pub fn fetch(fetch: &Fetch, source: &OciSource) -> Result<(), Failure> {
    let (file, url) = (source.auth_file.as_deref(), &source.url);
    let credentials = docker_credentials(file, url.host(), url.repository())?;
    let client = fetch.client(source.ca_file.as_deref(), credentials);
    let mut registry = Registry::new(&source.url, source.plain_http, client)?;
    fetch_from(fetch, source, &mut registry).map_err(|failure| failure.of(&source.url))
}

fn fetch_from(fetch: &Fetch, source: &OciSource, registry: &mut Registry) -> Result<(), Failure> {
    let digest = match (source.digest, &source.semver) {
        (Some(digest), _) => digest,
        (_, Some(range)) => {
            let tag = registry.tag_for(range)?;
            registry.digest_of(&tag)?
        }
        _ => {
            let advise = |failure: Failure| match failure.kind() {
                FailureKind::NotFound => {
                    Failure::transient(format!("{failure}; push it, or correct the config"))
                }
                _ => failure,
            };
            let tag = source.tag.as_deref().unwrap_or("latest");
            registry.digest_of(tag).map_err(advise)?
        }
    };
    if fetch.has(&digest.to_string()) {
        return Ok(());
    }
    let manifest = registry.artifact(digest)?;
    let mut signatures = Vec::new();
    let accepted = if fetch.source.verify.is_on() {
        verify(
            fetch,
            source,
            registry,
            (digest, &manifest),
            &mut signatures,
        )?
    } else {
        Accepted {
            offer: digest.to_string(),
            revision: digest.to_string(),
            ..Accepted::default()
        }
    };
    let layers = content_layers(&manifest).map_err(|failure| failure.of(digest))?;
    let offer = digest.to_string();
    fetch.repeat_refusal(&offer)?;
    let folder = fetch.work_dir().join(LAYERS);
    let landed = download(fetch, registry, layers, &folder).and_then(|files| {
        super::staging::stage(fetch, registry, digest, &signatures, (layers, &files))?;
        fetch.land(accepted, &|tree| add_layers(tree, layers, &files))
    });
    if let Err(failure) = &landed
        && failure.is_refusal()
    {
        let wasted = disk::size_of(&folder);
        let _ = fs::remove_dir_all(&folder);
        fetch.note_refusal(&offer, failure, wasted);
    }
    landed?;
    let list = fetch.work_dir().join(LAYER_LIST.name);
    LAYER_LIST.write_json(&list, &layers).at(&list)
}

/// Writes the snapshot again from the layers that are kept.
pub fn restore(fetch: &Fetch, about: &About) -> Result<(), Failure> {
    let list = LAYER_LIST.read_json::<Vec<Descriptor>>(&fetch.work_dir().join(LAYER_LIST.name));
    // Only the inventory shows that the list is this revision's.
    let layers = list.ok().flatten().filter(|_| about.inventory.is_some());
    let layers = layers.ok_or_else(|| Failure::transient("its layers are unknown"))?;
    let mut files = Vec::new();
    for layer in &layers {
        let folder = fetch.work_dir().join(LAYERS).join(layer.digest.hex());
        files.push(Download::kept(&folder, layer.digest)?);
    }
    fetch.write(about, &|tree| add_layers(tree, &layers, &files))
}

/// A signer's proof is the repository that its signature names, if any.
pub fn trust(fetch: &Fetch, source: &OciSource, reached: &Reached) -> Result<Trust, Failure> {
    let Some(Signer { key, proof }) = &reached.mark.signer else {
        return Ok(Trust::Unknown);
    };
    let keys = Keys::read(&fetch.source.verify.cosign_keys)?;
    let named = Some(proof.as_str()).filter(|name| !name.is_empty());
    let is_trusted = Checksum::parse(key).is_some_and(|key| keys.has(key))
        && cosign::counts_for(named, &repositories(fetch, source));
    Ok(Trust::known(is_trusted))
}

/// Those that a signature may name.
fn repositories<'a>(fetch: &'a Fetch, source: &'a OciSource) -> Vec<&'a OciUrl> {
    let mirrored = fetch.source.verify.signed_as.iter();
    mirrored.chain([&source.url]).collect()
}

fn verify(
    fetch: &Fetch,
    source: &OciSource,
    registry: &mut Registry,
    (digest, manifest): (Checksum, &Manifest),
    signatures: &mut Vec<SignedDocument>,
) -> Result<Accepted, Failure> {
    let keys = Keys::read(&fetch.source.verify.cosign_keys)?;
    let repositories = repositories(fetch, source);
    let signature = cosign::verify(registry, &keys, digest, &repositories, signatures)?;
    let offered = Reached {
        revision: digest.to_string(),
        offer: digest.to_string(),
        mark: Mark {
            source_identity: identity(source),
            serial: signature.serial,
            created: created(manifest),
            signer: Some(Signer {
                key: signature.key.to_string(),
                proof: signature.repository.unwrap_or_default(),
            }),
            ..Mark::default()
        },
    };
    let explain = |reached: &Reached, why| {
        let remedy = match (why, reached.mark.serial) {
            (Backwards::Serial, Some(serial)) => {
                format!("sign it with `-a serial=N` and a serial above {serial}")
            }
            _ => "push it again, or sign it with `-a serial=1`".into(),
        };
        (
            format!("{digest} is older than {}", reached.revision),
            remedy,
        )
    };
    let order = Order {
        is_pinned: source.digest.is_some(),
        kinship: &|_| Ok(None),
        trust: &|reached| trust(fetch, source, reached),
        explain: &explain,
    };
    fetch.advance(offered, &order)
}

/// What a mark counts for.
pub fn identity(source: &OciSource) -> Checksum {
    let identity = (&source.url, &source.tag, &source.semver, &source.digest);
    Checksum::of(serde_json::json!(identity).to_string())
}

pub(super) fn created(manifest: &Manifest) -> Option<i64> {
    let time: k8s_openapi::jiff::Timestamp = manifest.annotations.get(CREATED)?.parse().ok()?;
    Some(time.as_second())
}

/// The layers that hold the files. As in Flux, only the first of Flux's own layers is read.
pub(super) fn content_layers(manifest: &Manifest) -> Result<&[Descriptor], Failure> {
    let is_of_flux = |layer: &&Descriptor| layer.media_type.starts_with(FLUX_CONTENT);
    let layers = match manifest.layers.iter().find(is_of_flux) {
        Some(layer) => std::slice::from_ref(layer),
        None => &manifest.layers,
    };
    let size = layers
        .iter()
        .fold(0, |sum, layer| layer.size.saturating_add(sum));
    if layers.is_empty() {
        return Err(Failure::refused(
            "it has no layers; push a folder with `flux push artifact` or `oras push`",
        ));
    }
    if size > MAX_BYTES || layers.len() > MAX_LAYERS {
        return Err(Failure::refused(format!(
            "it is larger than the limit of {} MiB and {MAX_LAYERS} layers",
            MAX_BYTES >> 20
        )));
    }
    Ok(layers)
}

/// The layers stay, so that the next artifact brings only those that have changed.
fn download(
    fetch: &Fetch,
    registry: &mut Registry,
    layers: &[Descriptor],
    folder: &Path,
) -> Result<Vec<PathBuf>, Failure> {
    let places: Vec<_> = layers
        .iter()
        .map(|layer| folder.join(layer.digest.hex()))
        .collect();
    for kept in fs::read_dir(folder).into_iter().flatten().flatten() {
        if !places.contains(&kept.path()) {
            fs::remove_dir_all(kept.path()).at(folder)?;
        }
    }
    // One by one, each of many small layers would pass as a small fetch, which may use the reserve.
    let total: u64 = layers.iter().map(|layer| layer.size).sum();
    fetch.ask_for_room(total.saturating_sub(disk::size_of(folder)))?;
    let mut files = Vec::new();
    for (layer, place) in layers.iter().zip(&places) {
        let file = registry.download(layer, place, MAX_BYTES)?;
        // The limit was judged by the stated sizes.
        if file.metadata().at(&file)?.len() != layer.size {
            return Err(Failure::refused(format!(
                "{} has another size than is stated",
                layer.digest
            )));
        }
        files.push(file);
    }
    Ok(files)
}

pub(super) fn add_layers(
    tree: &mut Tree,
    layers: &[Descriptor],
    files: &[PathBuf],
) -> Result<(), Failure> {
    for (layer, file) in layers.iter().zip(files) {
        add_layer(tree, layer, file, layers.len() == 1)?;
    }
    Ok(())
}

/// ORAS stores a file as it is, although it types it as a tar archive, and packs a folder.
fn add_layer(
    tree: &mut Tree,
    layer: &Descriptor,
    file: &Path,
    is_alone: bool,
) -> Result<(), Failure> {
    let is_archive = |title: &str| {
        [".tar.gz", ".tgz", ".tar"]
            .iter()
            .any(|end| title.ends_with(end))
    };
    let is_packed = |title| layer.media_type.ends_with("gzip") || (is_alone && is_archive(title));
    match layer.annotation(Descriptor::TITLE) {
        Some(title) if !is_packed(title) => {
            tree.add_file(title, layer.size, &mut File::open(file).at(file)?)
        }
        _ => unpack_file(file, tree),
    }
}
