//! The files that a path means: one file, everything in a folder, or the matches of a pattern.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use ardea_volume::{Info, Kind, Volume, found, scheme};
use glob::Pattern;

pub const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Each file's path and facts, in the order of the paths. A file that exists is never taken for a
/// pattern, and neither is the `base` that a relative path starts from.
pub fn list(base: &Path, path: &Path) -> Result<BTreeMap<PathBuf, Info>> {
    let (whole, mut files) = (ardea_volume::join(base, path), BTreeMap::new());
    let volume = &*ardea_volume::of(&whole).with_context(|| unreadable(&whole))?;
    let pattern =
        path.to_str().filter(|path| path.contains(WILDCARDS) && volume.info(&whole).is_err());
    let Some(pattern) = pattern else {
        add(volume, whole.clone(), true, &mut files)?;

        return Ok(files);
    };
    let first = pattern.find(WILDCARDS).unwrap_or_default();
    let (start, rest) = pattern.split_at(pattern[..first].rfind('/').map_or(0, |it| it + 1));
    let parts = rest
        .split('/')
        .filter(|it| !it.is_empty())
        .map(Pattern::new)
        .collect::<Result<Vec<_>, _>>();
    let parts =
        parts.with_context(|| format!("`{}` is neither a file nor a pattern", whole.display()))?;
    expand(
        volume,
        ardea_volume::join(&Path::new(".").join(base), start.as_ref()),
        &parts,
        &mut files,
    )?;

    Ok(files)
}

pub fn unreadable(path: &Path) -> String {
    format!("can't read `{}`", path.display())
}

/// Hadoop's jobs leave files such as `_SUCCESS` among their output.
fn is_hidden(folder: &Path, name: &str) -> bool {
    name.starts_with('.') || name == "_SUCCESS" || name.starts_with('_') && scheme(folder).is_some()
}

/// Adds what the rest of a pattern matches below a path. A hidden name must be asked for by its
/// first character, and `**` follows no link.
fn expand(
    volume: &dyn Volume,
    path: PathBuf,
    parts: &[Pattern],
    files: &mut BTreeMap<PathBuf, Info>,
) -> Result<()> {
    let Some((part, rest)) = parts.split_first() else { return add(volume, path, true, files) };
    let kind = |path: &Path| {
        found(volume.info(path)).map(|it| Some(it?.kind)).with_context(|| unreadable(path))
    };
    if !matches!(kind(&path)?, Some(Kind::Folder | Kind::LinkedFolder)) {
        return Ok(());
    }
    for name in volume.list(&path).with_context(|| unreadable(&path))? {
        let (text, child) = (name.to_string_lossy(), path.join(&name));
        if is_hidden(&path, &text) && !is_hidden(&path, part.as_str()) {
            continue;
        }
        match part.as_str() {
            "**" if !rest.is_empty() && kind(&child)? == Some(Kind::Folder) => {
                expand(volume, child, parts, files)?
            }
            "**" => {}
            _ if part.matches(&text) => expand(volume, child, rest, files)?,
            _ => {}
        }
    }
    if part.as_str() == "**" { expand(volume, path, rest, files) } else { Ok(()) }
}

/// A link to a folder is followed only if it `is_named`, since it could lead round in a circle.
fn add(
    volume: &dyn Volume,
    path: PathBuf,
    is_named: bool,
    files: &mut BTreeMap<PathBuf, Info>,
) -> Result<()> {
    let unreadable = || unreadable(&path);
    let info = volume.info(&path).with_context(unreadable)?;
    match info.kind {
        Kind::LinkedFolder if !is_named => {}
        Kind::Folder | Kind::LinkedFolder => {
            let names = volume.list(&path).with_context(unreadable)?;
            for name in names.iter().filter(|it| !is_hidden(&path, &it.to_string_lossy())) {
                add(volume, path.join(name), false, files)?;
            }
        }
        Kind::File => {
            files.insert(ardea_volume::absolute(&path).with_context(unreadable)?, info);
        }
        Kind::Other => bail!(
            "`{}` is a pipe or a device, which can't be reread; save it to a file",
            path.display()
        ),
    }
    Ok(())
}
