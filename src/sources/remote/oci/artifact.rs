//! From a tag to a snapshot.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use super::auth::docker_credentials;
use super::cosign::{self, Keys};
use super::freshness;
use super::manifest::{Descriptor, Manifest};
use super::registry::Registry;
use crate::config::OciSource;
use crate::object::Checksum;
use crate::sources::remote::fetch::{Accepted, Fetch};
use crate::sources::remote::tree::{MAX_BYTES, Tree};
use crate::sources::remote::unpack::unpack_file;
use crate::sources::snapshots::Mark;
use crate::transfer::{Failure, OrFail};

const CREATED: &str = "org.opencontainers.image.created";
const FLUX_CONTENT: &str = "application/vnd.cncf.flux.content.";
/// Each is a request.
const MAX_LAYERS: usize = 1000;

pub fn fetch(fetch: &Fetch, source: &OciSource) -> Result<(), Failure> {
    let credentials = docker_credentials(source.auth_file.as_deref(), source.url.host())?;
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
        _ => registry.digest_of(source.tag.as_deref().unwrap_or("latest"))?,
    };
    if fetch.has(&digest.to_string()) {
        return Ok(());
    }
    let manifest = registry.manifest(digest)?;
    let mut mark = None;
    if fetch.source.verify.is_on() {
        mark = Some(verify(fetch, source, registry, digest, &manifest)?);
    }
    let layers = content_layers(&manifest).map_err(|failure| failure.of(digest))?;
    let downloads = fetch.workshop("layers");
    let files = download(registry, layers, &downloads)?;
    let accepted = Accepted {
        offer: digest.to_string(),
        revision: digest.to_string(),
        mark,
        ..Accepted::default()
    };
    fetch.land(accepted, &|tree| {
        for (layer, file) in layers.iter().zip(&files) {
            add_layer(tree, layer, file, layers.len() == 1)?;
        }
        Ok(())
    })
}

fn verify(
    fetch: &Fetch,
    source: &OciSource,
    registry: &mut Registry,
    digest: Checksum,
    manifest: &Manifest,
) -> Result<Mark, Failure> {
    let keys = Keys::read(&fetch.source.verify.cosign_keys)?;
    let signature = cosign::verify(registry, &keys, digest)?;
    let created = manifest.annotations.get(CREATED);
    let created = created.and_then(|text| text.parse::<k8s_openapi::jiff::Timestamp>().ok());
    let line = (&source.url, &source.tag, &source.semver, &source.digest);
    let offered = Mark {
        line: Checksum::of(serde_json::json!(line).to_string()),
        serial: signature.serial,
        created: created.map(|time| time.as_second()),
        ..Mark::default()
    };
    match fetch.mark_on(offered.line) {
        Some((current, reached)) => freshness::advance(
            Checksum::parse(current).unwrap_or_default(),
            reached,
            digest,
            offered,
        ),
        None => Ok(offered),
    }
}

/// As Flux does, only the first of its own layers is read.
fn content_layers(manifest: &Manifest) -> Result<&[Descriptor], Failure> {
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
    registry: &Registry,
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
    let mut files = Vec::new();
    for (layer, place) in layers.iter().zip(&places) {
        let file = registry.download(layer, place)?;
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
