//! The formats. Each is one file or folder, with a function that gathers a job and a `Recipe` that runs it. To add one
//! for folders, write that file and list its function in `FOLDER_FORMATS`.

mod folder;
mod helm;
mod kustomization;
mod kustomize;
mod kustomize_fence;
mod sops;

pub use folder::{FolderRender, StackFolder};
pub use helm::{VERBATIM, as_set_types_it, has_only_paths, is_set_path};
pub use kustomization::{PathField, PathRole, path_fields};
pub use sops::file_job;

use super::files::{ReadFailure, StackFiles};

/// A function that gives `None` for a folder that is not in its format.
type Gather = fn(&StackFolder, &mut dyn StackFiles) -> Result<Option<FolderRender>, ReadFailure>;

/// The first that takes a folder wins.
const FOLDER_FORMATS: [Gather; 2] = [kustomize::gather, helm::gather];

/// The folder's job, or `None` for a folder of plain manifests.
pub fn folder_job(
    folder: &StackFolder,
    files: &mut dyn StackFiles,
) -> Result<Option<FolderRender>, ReadFailure> {
    for gather in FOLDER_FORMATS {
        if let Some(render) = gather(folder, files)? {
            return Ok(Some(render));
        }
    }
    Ok(None)
}
