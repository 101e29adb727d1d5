//! The files that a path means: one file, everything in a folder, or the matches of a pattern.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use ardea_volume::{Kind, Volume, scheme};

use crate::stamp::Stamp;

/// Each file's path and stamp, in the order of the paths. A file that exists is never taken for a
/// pattern, and neither is the `base` that a relative path starts from.
pub fn list(base: &Path, path: &Path) -> Result<BTreeMap<PathBuf, Stamp>> {
    let (whole, mut files) = (ardea_volume::join(base, path), BTreeMap::new());
    let volume = &*ardea_volume::of(&whole).with_context(|| unreadable(&whole))?;
    let pattern =
        path.to_str().filter(|path| path.contains(['*', '?', '[']) && volume.info(&whole).is_err());
    let Some(pattern) = pattern else {
        add(volume, whole.clone(), true, &mut files)?;
        ensure!(!files.is_empty(), "the folder `{}` has no files", whole.display());
        return Ok(files);
    };
    let matches = volume
        .glob(base, pattern)
        .with_context(|| format!("`{}` is neither a file nor a pattern", whole.display()))?;
    matches.into_iter().try_for_each(|found| add(volume, found, true, &mut files))?;
    ensure!(!files.is_empty(), "no file matches `{}`; check the pattern", whole.display());
    Ok(files)
}

pub fn unreadable(path: &Path) -> String {
    format!("can't read `{}`", path.display())
}

/// A link to a folder is followed only if it `is_named`, since it could lead round in a circle.
fn add(
    volume: &dyn Volume,
    path: PathBuf,
    is_named: bool,
    files: &mut BTreeMap<PathBuf, Stamp>,
) -> Result<()> {
    let (unreadable, is_url) = (|| unreadable(&path), scheme(&path).is_some());
    match volume.info(&path).with_context(unreadable)?.kind {
        Kind::LinkedFolder if !is_named => {}
        Kind::Folder | Kind::LinkedFolder => {
            // Hadoop's jobs leave files such as `_SUCCESS` among their output.
            let hidden = if is_url { &['.', '_'][..] } else { &['.'] };
            let names = volume.list(&path).with_context(unreadable)?;
            for name in names.iter().filter(|it| !it.to_string_lossy().starts_with(hidden)) {
                add(volume, path.join(name), false, files)?;
            }
        }
        Kind::File => {
            let stamp = volume
                .open(&path)
                .and_then(|mut it| Stamp::of(&mut *it))
                .with_context(unreadable)?;
            files.insert(ardea_volume::absolute(&path).with_context(unreadable)?, stamp);
        }
        Kind::Other => bail!(
            "`{}` is a pipe or a device, which can't be reread; save it to a file",
            path.display()
        ),
    }
    Ok(())
}
