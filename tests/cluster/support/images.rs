//! Image archives, as `docker save` writes them.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

/// An uncompressed layer.
pub struct Layer(Vec<u8>);

impl Layer {
    /// Each file is executable.
    pub fn of(files: &[(&str, &[u8])]) -> Self {
        Self(tar(files))
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The machine's static busybox as `/bin/sh`. That shell has the other commands built in.
    pub fn shell() -> Self {
        Self::of(&[("bin/sh", &fs::read("/bin/busybox").unwrap())])
    }
}

/// Bytes that no compression shrinks. Equal seeds give equal bytes.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut block = vec![0; length.min(1 << 20)];
    fastrand::Rng::with_seed(seed).fill(&mut block);
    let mut bytes = block.repeat(length.div_ceil(1 << 20));
    bytes.truncate(length);
    bytes
}

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

pub fn write_archive(file: &Path, image: &str, layers: &[Layer]) {
    write_archive_with(file, image, layers, json!({}));
}

/// `settings` are what a Dockerfile sets, such as `StopSignal`.
pub fn write_archive_with(file: &Path, image: &str, layers: &[Layer], settings: Value) {
    write_archive_for(architecture(), file, image, layers, settings);
}

/// This machine's, as images name it.
pub fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

pub fn image_config(architecture: &str, layers: &[Layer], settings: Value) -> String {
    let digest = |layer: &Layer| format!("sha256:{}", sha256(&layer.0));
    let rootfs = json!({"type": "layers", "diff_ids": Vec::from_iter(layers.iter().map(digest))});
    json!({"architecture": architecture, "os": "linux", "config": settings, "rootfs": rootfs})
        .to_string()
}

pub fn write_archive_for(
    architecture: &str,
    file: &Path,
    image: &str,
    layers: &[Layer],
    settings: Value,
) {
    let sums: Vec<_> = layers.iter().map(|layer| sha256(&layer.0)).collect();
    let config = image_config(architecture, layers, settings);
    let manifest =
        json!([{"Config": "config.json", "RepoTags": [image], "Layers": sums}]).to_string();
    let mut files = vec![
        ("config.json", config.as_bytes()),
        ("manifest.json", manifest.as_bytes()),
    ];
    files.extend(
        sums.iter()
            .zip(layers)
            .map(|(sum, layer)| (sum.as_str(), &layer.0[..])),
    );
    fs::write(file, tar(&files)).unwrap();
}

fn tar(files: &[(&str, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for (path, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_uid(0);
        header.set_gid(0);
        header.set_mode(0o755);
        header.set_size(bytes.len() as u64);
        builder.append_data(&mut header, path, *bytes).unwrap();
    }
    builder.into_inner().unwrap()
}
