//! The checksum of a rendered stack's files, for the status's `inputs`.

use std::collections::BTreeMap;

use crate::object::Checksum;
use crate::render::names::{is_clutter, split};
use crate::render::{RenderJob, StackFiles, WalkEntry};

/// It is the same wherever the files lie. A chart from a repository counts too.
pub fn checksum(job: &RenderJob, folder: &str, files: &mut dyn StackFiles) -> Checksum {
    let inputs = job.spec.inputs.iter();
    let mut digests: BTreeMap<_, _> = inputs.map(|it| (it.path.clone(), it.digest)).collect();
    // With `valuesFiles: ["${SITE}.yaml"]` each site reads another file, so all of them count.
    let options = &job.spec.options;
    if options.helm.is_some() && options.variables.is_some() {
        for (path, entry) in files.walk(folder, &|path, _| is_clutter(split(path).1)) {
            if matches!(entry, WalkEntry::File)
                && !digests.contains_key(&path)
                && let Ok(file) = files.load(&path)
            {
                digests.insert(path, file.digest);
            }
        }
    }
    let mut sum = Checksum::default();
    for (path, digest) in digests {
        sum.include(&Checksum::of_parts([split(&path).1.as_bytes(), &digest.0]));
    }
    sum
}
