//! Keeps track of followed files, while they are renamed, copied, packed, cut short and deleted.
//!
//! A partition is a text, not a name. It is in whichever file has its first bytes and those before its
//! position, and it ends when none has. A file that holds no partition's text is a new one.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use ardea::Timestamp;
use ardea_volume::{Info, Kind, found};

use crate::block::{Cursor, Section};
use crate::stamp::Stamp;
use crate::unpack;

/// A file that has been rotated away gets no more text after this many seconds without any.
const SETTLED: i64 = 5;

type Files = BTreeMap<PathBuf, Info>;

/// Where a partition is now.
#[derive(Clone)]
pub struct Trace {
    pub now: Section,
    /// The file's facts, when it last had that text.
    pub seen: Option<Info>,
    /// All that it had then has been read.
    pub is_read: bool,
    /// Its last line needs no ending.
    pub is_over: bool,
}

#[derive(Clone, Default)]
pub struct Tracker(pub HashMap<Section, Trace>);

pub fn is_gone(error: &Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|it| it.kind() == io::ErrorKind::NotFound)
}

/// Whether a name is that of another file with a number, a date or a packer's ending added.
fn is_rotation(path: &Path, of: &Path) -> bool {
    let added = path.as_os_str().as_encoded_bytes().strip_prefix(of.as_os_str().as_encoded_bytes());
    matches!(added, Some([b'.' | b'-' | b'_', b'0'..=b'9', ..] | b".gz" | b".zst"))
}

/// The files in a folder whose names pass a test.
fn beside(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> io::Result<Files> {
    let volume = ardea_volume::of(folder)?;
    let paths =
        volume.list(folder)?.into_iter().map(|it| folder.join(it)).filter(|it| is_wanted(it));
    let files = paths.filter_map(|it| Some((volume.info(&it).ok()?, it)));
    Ok(files.filter(|it| it.0.kind == Kind::File).map(|(info, path)| (path, info)).collect())
}

fn holds(path: &Path, (section, position): (&Section, &Option<Cursor>)) -> io::Result<bool> {
    let Some((mut file, packing)) = found(unpack::open(path, section.encoding.as_deref()))? else {
        return Ok(false);
    };
    let mut check = || {
        let at = |it: Cursor| it.find_in(&mut *file).map(|it| it.is_some());
        Ok(position.map_or(Ok(true), at)? && section.stamp.is_in(&mut *file)?)
    };
    // A packed file may be half written.
    check().or_else(|error| packing.compression.map(|_| false).ok_or(error))
}

impl Tracker {
    /// Finds the partitions that are being read, and returns the new ones. Of the files that `whole`
    /// doesn't match, those count which it has been rotated to since the job `began`.
    pub fn look(
        &mut self,
        whole: &Path,
        listed: Result<Files>,
        reading: &[(&Section, &Option<Cursor>)],
        (began, encoding): (Timestamp, &Option<String>),
    ) -> Result<Vec<Section>> {
        let mut files = match listed {
            Err(error) if is_gone(&error) && whole.is_dir() => return Ok(Vec::new()),
            Err(error) if is_gone(&error) => Files::new(),
            listed => listed?,
        };
        let live = HashSet::<PathBuf>::from_iter(
            reading.iter().map(|it| it.0.path().into()).chain([whole.into()]),
        );
        let is_rotated = |path: &Path| {
            is_rotation(path, whole) || {
                let stem = path.as_os_str().to_string_lossy();
                let mut stems =
                    stem.rmatch_indices(['.', '-', '_']).take(6).map(|it| Path::new(&stem[..it.0]));
                stems.any(|it| live.contains(it) && is_rotation(path, it))
            }
        };
        let folders = HashSet::<&Path>::from_iter(live.iter().filter_map(|it| it.parent()));
        let mut older = Files::new();
        for folder in &folders {
            for (path, info) in beside(folder, |it| !files.contains_key(it) && is_rotated(it))? {
                let modified =
                    Timestamp::from_micros(info.modified.0 * 1_000_000 + info.modified.1 / 1000);
                if modified < began { &mut older } else { &mut files }.insert(path, info);
            }
        }
        let (now, mut old, mut lost) =
            (Timestamp::now().seconds(), std::mem::take(&mut self.0), Vec::new());
        let mut claimed = HashSet::new();
        let mut claim =
            |this: &mut Self, section: &Section, path: &Path, info: Info, was: Option<Trace>| {
                let is_over = path != section.path() || is_rotated(path);
                let is_over = is_over && now - info.modified.0 > SETTLED;
                let is_read = was.is_some_and(|it| it.is_read && it.is_over == is_over);
                let now = Section { path: path.into(), ..section.clone() };
                claimed.insert(path.to_owned()) && {
                    this.0
                        .insert(section.clone(), Trace { now, seen: Some(info), is_read, is_over });
                    true
                }
            };
        for &(section, position) in reading {
            let trace = old.remove(section);
            let path = trace.as_ref().map_or(section, |it| &it.now).path().to_owned();
            let inode =
                trace.as_ref().and_then(|it| it.seen).map_or(section.stamp.inode, |it| it.inode);
            let info = found(ardea_volume::of(&path)?.info(&path))?.filter(|it| it.inode == inode);
            let same = trace.filter(|it| it.seen == info);
            match info {
                Some(info)
                    if (same.is_some() || holds(&path, (section, position))?)
                        && claim(self, section, &path, info, same) => {}
                _ => lost.push((section, position, inode)),
            }
        }
        // A rename keeps the inode, whatever the new name is. A copy has a name that is followed.
        let mut near = Files::new();
        for folder in folders.iter().filter(|_| !lost.is_empty()) {
            near.extend(beside(folder, |_| true)?);
            // logrotate's `olddir`.
            for inner in ardea_volume::of(folder)?
                .list(folder)?
                .iter()
                .map(|it| folder.join(it))
                .filter(|it| it.is_dir())
            {
                near.extend(beside(&inner, |_| true).unwrap_or_default());
            }
        }
        for is_renamed in [true, false] {
            let mut left = Vec::new();
            'partitions: for (section, position, inode) in lost {
                let renamed =
                    near.iter().chain(&files).filter(|it| it.1.inode == inode && inode != 0);
                let copies = files.iter().chain(&older).filter(|_| !is_renamed);
                for (path, &info) in renamed.chain(copies) {
                    if holds(path, (section, position))? && claim(self, section, path, info, None) {
                        continue 'partitions;
                    }
                }
                left.push((section, position, inode));
            }
            lost = left;
        }
        let mut new = Vec::new();
        let known = HashSet::<PathBuf>::from_iter(self.0.values().map(|it| it.now.path().into()));
        for (path, &info) in files.iter().filter(|it| !known.contains(it.0) && it.1.len > 0) {
            let is_copy = || reading.iter().any(|&it| holds(path, it).unwrap_or(true));
            // A copy that is still being made can't be told from a new file.
            if is_rotated(path) && (now - info.modified.0 < 2 || is_copy()) {
                continue;
            }
            let head = unpack::open(path, encoding.as_deref())
                .and_then(|mut it| Stamp::of_head(&mut *it.0));
            let stamp = match head {
                Err(error)
                    if matches!(
                        error.kind(),
                        io::ErrorKind::NotFound | io::ErrorKind::UnexpectedEof
                    ) =>
                {
                    continue;
                }
                stamp => stamp?,
            };
            let section = Section {
                path: path.into(),
                stamp,
                start: 0,
                size: None,
                encoding: encoding.clone(),
            };
            claim(self, &section, path, info, None);
            new.push(section);
        }
        Ok(new)
    }
}
