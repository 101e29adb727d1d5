//! Reads the lines of text files. A large file is cut into sections that are read in parallel.
//!
//! A section owns the text from the first line feed at or after the byte before its start, to the
//! same place in the next section. So each line has one owner, however long it is.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::{fs, iter};

use anyhow::{Context, Error, Result};
use ardea::{Fatal, Next, Source, SourceContext};
use ardea_derive::Tuple;
use ardea_transport::MAX_TUPLE;
use memchr::{memchr, memchr2_iter, memrchr2};
use serde::{Deserialize, Serialize};

use crate::listing::list;
use crate::stamp::Stamp;

const SECTION: u64 = 8 << 20;
const BLOCK: usize = 64 << 10;

/// A line of text, without its ending.
#[derive(Tuple)]
pub struct Line<'a> {
    /// The text.
    pub line: &'a str,
}

/// A source that reads files.
#[derive(Clone, Serialize, Deserialize)]
pub struct File {
    base: OsString,
    path: OsString,
    pub(crate) section: u64,
    #[serde(skip)]
    block: Vec<u8>,
}

/// A part of a file.
#[derive(Serialize, Deserialize)]
pub struct Section {
    path: OsString,
    stamp: Stamp,
    start: u64,
    /// The last runs to the end of the file, wherever that is by then.
    size: u64,
}

impl Section {
    /// The file.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Checks, after a read, that it was of the file that was listed.
    fn check(&self, file: &fs::File) -> Result<()> {
        let advice =
            "was replaced, cut short or rewritten during the run; run again when it is still";
        self.stamp
            .holds_for(file)?
            .then_some(())
            .ok_or_else(|| Fatal::error(format!("`{}` {advice}", self.path().display())))
    }
}

impl File {
    /// The lines of a UTF-8 file, of every file under a folder, or of those that match a pattern.
    /// Lines end in LF, CRLF or CR. Names that start with a dot are passed over.
    pub fn lines(path: impl Into<PathBuf>) -> Self {
        let (base, path) = (OsString::new(), path.into().into());
        Self { base, path, section: SECTION, block: Vec::new() }
    }

    /// Starts a relative path from this folder.
    #[must_use]
    pub fn relative_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into().into(), ..self }
    }

    /// Reads from an offset to the last line ending in a block, or in more if it has none. It says
    /// whether that is the end of the file.
    fn read_lines(&mut self, file: &mut fs::File, offset: u64) -> io::Result<bool> {
        self.block.clear();
        file.seek(SeekFrom::Start(offset))?;
        while self.block.len() <= MAX_TUPLE {
            let searched = self.block.len().saturating_sub(1);
            self.block.reserve(BLOCK);
            if file.take(BLOCK as u64).read_to_end(&mut self.block)? < BLOCK {
                return Ok(true);
            }
            // A CR in the last byte may be half of a CRLF.
            let known = self.block.strip_suffix(b"\r").unwrap_or(&self.block);
            if let Some(ending) = memrchr2(b'\n', b'\r', &known[searched..]) {
                self.block.truncate(searched + ending + 1);
                return Ok(false);
            }
        }
        let limit = MAX_TUPLE >> 20;
        Err(io::Error::new(
            io::ErrorKind::FileTooLarge,
            format!("is over the limit of {limit} MiB"),
        ))
    }
}

impl Source for File {
    type Out<'a> = Line<'a>;
    type Partition = Section;
    /// The offset of the next line, once the first has been found.
    type Position = Option<u64>;

    fn partitions(&self) -> Result<Vec<Section>> {
        let sections = |(path, stamp): (PathBuf, Stamp)| {
            (0..stamp.len.max(1)).step_by(self.section as usize).map(move |start| {
                let size = self.section.min(stamp.len - start);
                Section { path: path.clone().into(), stamp, start, size }
            })
        };
        Ok(list(self.base.as_ref(), self.path.as_ref())?.into_iter().flat_map(sections).collect())
    }

    fn size(&self, section: &Section) -> Option<u64> {
        Some(section.size)
    }

    fn read(
        &mut self,
        section: &Section,
        position: &mut Option<u64>,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        let (text, next) = self.read_text(section, position)?;
        lines(text).try_for_each(|line| context.emit(Line { line }))?;
        context.advance(text.len() as u64);
        Ok(next)
    }
}

impl File {
    /// The next block of a section's whole lines.
    pub(crate) fn read_text(
        &mut self,
        section: &Section,
        position: &mut Option<u64>,
    ) -> Result<(&str, Next)> {
        let unreadable = || format!("can't read `{}`", section.path().display());
        let mut file = fs::File::open(&section.path).with_context(unreadable)?;
        let end = Some(section.start + section.size)
            .filter(|&it| it < section.stamp.len)
            .unwrap_or(u64::MAX);
        let offset = position.map_or_else(|| first_line(&mut file, section.start, end), Ok)?;
        if position.is_none() && offset >= end {
            return section.check(&file).map(|()| ("", Next::Done));
        }
        let mut done = self.read_lines(&mut file, offset).map_err(|error| match error.kind() {
            io::ErrorKind::FileTooLarge => {
                bad_line(section, offset, &format!("{error}; break it up"))
            }
            _ => Error::new(error).context(unreadable()),
        })?;
        section.check(&file)?;
        let last_byte = usize::try_from(end.saturating_sub(offset + 1)).unwrap_or(usize::MAX);
        if let Some(ending) = self.block.get(last_byte..).and_then(|rest| memchr(b'\n', rest)) {
            self.block.truncate(last_byte + ending + 1);
            done = true;
        }
        let text = simdutf8::compat::from_utf8(&self.block).map_err(|error| error.valid_up_to());
        // UTF-16 without a byte-order mark can pass for UTF-8, but for its zeros.
        let has_zero = offset == 0 && self.block.iter().take(4).any(|&byte| byte == 0);
        let text = if has_zero { Err(0) } else { text }.map_err(|valid| {
            let advice = "isn't UTF-8 text; unpack the file, or convert it from its encoding, as \
                          with `iconv -f WINDOWS-1252 -t UTF-8` or `iconv -f UTF-16 -t UTF-8`";
            bad_line(section, offset + valid as u64, advice)
        })?;
        let text = text.strip_prefix('\u{feff}').filter(|_| offset == 0).unwrap_or(text);
        *position = Some(offset + self.block.len() as u64);
        Ok((text, if done { Next::Done } else { Next::More }))
    }
}

/// Where the text of a section starts, or at least its `end` if it has none.
fn first_line(file: &mut fs::File, start: u64, end: u64) -> io::Result<u64> {
    let Some(before) = start.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    let mut section = BufReader::with_capacity(BLOCK, file.take(end - before));
    Ok(before + section.skip_until(b'\n')? as u64)
}

pub(crate) fn lines(text: &str) -> impl Iterator<Item = &str> {
    let (mut endings, mut start) = (memchr2_iter(b'\n', b'\r', text.as_bytes()), 0);
    iter::from_fn(move || {
        let end = endings.find(|&at| at >= start).unwrap_or(text.len());
        let line = text.get(start..end).filter(|_| start < text.len())?;
        start = end + if text.as_bytes()[end..].starts_with(b"\r\n") { 2 } else { 1 };
        // Files that were joined keep their byte-order marks.
        Some(line.strip_prefix('\u{feff}').unwrap_or(line))
    })
}

/// Names the line that holds the byte at an offset.
fn bad_line(section: &Section, offset: u64, what: &str) -> Error {
    let feeds = fs::File::open(&section.path).map_or(0, |file| {
        let before = BufReader::new(file.take(offset)).bytes().map_while(Result::ok);
        before.filter(|&byte| byte == b'\n').count()
    });
    Fatal::error(format!("{}:{}: the line {what}", section.path().display(), feeds + 1))
}
