//! The files that a path means: one file, everything in a folder, or the matches of a pattern.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use glob::{MatchOptions, Pattern};

use crate::stamp::Stamp;

/// Each file's path and stamp, in the order of the paths. A file that exists is never taken for a
/// pattern, and neither is the `base` that a relative path starts from.
pub fn list(base: &Path, path: &Path) -> Result<BTreeMap<PathBuf, Stamp>> {
    let (whole, mut files) = (base.join(path), BTreeMap::new());
    let pattern = path.to_str().filter(|path| path.contains(['*', '?', '[']) && !whole.exists());
    let Some(pattern) = pattern else {
        add(whole.clone(), &mut files)?;
        ensure!(!files.is_empty(), "the folder `{}` has no files", whole.display());
        return Ok(files);
    };
    let pattern = Path::new(&Pattern::escape(&base.to_string_lossy())).join(pattern);
    let options = MatchOptions { require_literal_leading_dot: true, ..MatchOptions::new() };
    let matches = glob::glob_with(&pattern.to_string_lossy(), options)
        .with_context(|| format!("`{}` is neither a file nor a pattern", whole.display()))?;
    for found in matches {
        add(found?, &mut files)?;
    }
    ensure!(!files.is_empty(), "no file matches `{}`; check the pattern", whole.display());
    Ok(files)
}

fn add(path: PathBuf, files: &mut BTreeMap<PathBuf, Stamp>) -> Result<()> {
    let unreadable = || format!("can't read `{}`", path.display());
    let metadata = fs::metadata(&path).with_context(unreadable)?;
    if metadata.is_dir() {
        for entry in fs::read_dir(&path).with_context(unreadable)? {
            let entry = entry.with_context(unreadable)?;
            let linked_folder = entry.file_type()?.is_symlink() && entry.path().is_dir();
            if !entry.file_name().as_encoded_bytes().starts_with(b".") && !linked_folder {
                add(entry.path(), files)?;
            }
        }
    } else if metadata.is_file() {
        let stamp = fs::File::open(&path).and_then(|it| Stamp::of(&it)).with_context(unreadable)?;
        files.insert(std::path::absolute(&path).with_context(unreadable)?, stamp);
    } else {
        bail!(
            "`{}` is a pipe or a device, which can't be reread; save it to a file",
            path.display()
        );
    }
    Ok(())
}
