//! The images that a bundle's manifests name, and that its archives do not give.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::desired::read_offline;
use super::stack_folder::text_of;
use crate::config::Config;
use crate::diagnostic::Diagnostic;
use crate::disk::children;
use crate::object::text::Reader;
use crate::object::{ImageName, Object};
use crate::oci::ImageArchive;
use crate::plan::pod_spec_pointer;
use crate::render::names::{CHART, KUSTOMIZATIONS, SETTINGS};

/// Each image as it is spelled, with where.
type Named = Vec<(String, Diagnostic)>;

/// One warning for each image. Blocks.
pub fn unbundled_images(top: &Path, archives: &[PathBuf], config: &Config) -> Vec<Diagnostic> {
    let read = |path| ImageArchive::read(&File::open(path).ok()?).ok();
    let mut held = BTreeSet::new();
    for image in archives.iter().filter_map(read).flat_map(|it| it.images) {
        for name in image.names {
            held.extend(image.digest.map(|digest| name.at(digest).to_string()));
            held.insert(name.to_string());
        }
    }
    let mut named = Named::new();
    let top = top.canonicalize().unwrap_or_default();
    collect(&top, config, &mut named);

    let mut told = BTreeSet::new();
    let warning = |(image, place): (String, Diagnostic)| {
        // A name with a variable in it is known only on the box.
        let name = ImageName::parse(&image)?;
        let is_nodes_own = name.host == "localhost" && name.repository.starts_with("trueup/");
        if is_nodes_own || held.contains(&name.to_string()) || !told.insert(name.to_string()) {
            return None;
        }
        let tag = ImageName {
            digest: None,
            ..name.clone()
        };
        let by_digest = format!("{}/{}@", name.host, name.repository);
        let has_other_digest = held.iter().any(|it| it.starts_with(&by_digest));
        let (message, remedy) = match name.digest {
            Some(_) if has_other_digest || held.contains(&tag.to_string()) => (
                format!("the archive of {image} does not keep that digest, so a box must pull it"),
                "write it with `skopeo copy --all --preserve-digests docker://IMAGE oci-archive:FILE:NAME:TAG`, or name it by its tag",
            ),
            _ => (
                format!("the bundle lacks the image {image}"),
                "add its archive with --image, unless the boxes have it or can pull it",
            ),
        };
        Some(Diagnostic { message, ..place }.with_remedy(remedy))
    };
    named.into_iter().filter_map(warning).collect()
}

/// A box chooses its own folders, so all are looked at. What a program renders is known only by its output.
fn collect(folder: &Path, config: &Config, named: &mut Named) {
    let is_hidden = |path: &PathBuf| {
        path.file_name()
            .is_some_and(|it| it.as_encoded_bytes().starts_with(b"."))
    };
    let paths: BTreeSet<_> = children(folder).filter(|it| !is_hidden(it)).collect();
    let mut rendered = Vec::new();
    for path in &paths {
        let is_folder = path.symlink_metadata().is_ok_and(|it| it.is_dir());
        let settings = settings_of(path);
        let listed = settings["images"].as_array().into_iter().flatten();
        let place = Diagnostic::default().in_file(path.join(SETTINGS));
        named.extend(listed.filter_map(|it| Some((it.as_str()?.into(), place.clone()))));
        let mut marks = KUSTOMIZATIONS.iter().chain(&[CHART]);
        if marks.any(|mark| path.join(mark).exists()) || settings.get("helm").is_some() {
            rendered.push(path);
        } else if is_folder {
            collect(path, config, named);
        } else if path
            .extension()
            .is_some_and(|it| it == "yaml" || it == "yml" || it == "json")
        {
            let reader = Reader::new(path.to_string_lossy(), "default");
            let parsed = reader.read(&text_of(path).unwrap_or_default(), &mut |_| true);
            named.extend(parsed.objects.iter().flat_map(images_of));
        }
    }
    if !rendered.is_empty() {
        let mut config = config.clone();
        config.directories = vec![folder.into()];
        config.directories_overridden = true;
        let is_rendered = |it: &&Arc<Object>| {
            let source = Path::new(&*it.origin.source);
            rendered.iter().any(|stack| source.starts_with(stack))
        };
        named.extend(
            read_offline(&config)
                .objects()
                .filter(is_rendered)
                .flat_map(images_of),
        );
    }
}

fn settings_of(stack: &Path) -> serde_json::Value {
    let text = text_of(&stack.join(SETTINGS)).unwrap_or_default();
    let documents = Reader::new("", "").values(&text).unwrap_or_default();
    documents.into_iter().next().unwrap_or_default()
}

fn images_of(object: &Arc<Object>) -> Named {
    let Some(pointer) = pod_spec_pointer(object.kind()).filter(|_| !object.sensitive) else {
        return Named::new();
    };
    let (value, place) = (
        object.to_value(&object.declared),
        Diagnostic::default().at(&object.origin),
    );
    let images = value
        .pointer(pointer)
        .into_iter()
        .flat_map(ImageName::in_pod);
    images
        .map(|(image, _)| (image.into(), place.clone()))
        .collect()
}
