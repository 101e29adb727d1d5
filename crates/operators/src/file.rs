//! Reads the lines of text files. A large file is cut into sections that are read in parallel.
//!
//! A section owns the text from the first line feed at or after the byte before its start, to the
//! same place in the next section. So each line has one owner, however long it is.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Read, SeekFrom};
use std::iter;
use std::ops::Range;
use std::path::{Path, PathBuf};

use anyhow::{Context, Error, Result};
use ardea::{Fatal, Next, Source, SourceContext};
use ardea_derive::Tuple;
use ardea_transport::MAX_TUPLE;
use ardea_volume::Content;
use memchr::{memchr, memchr_iter, memchr2_iter, memrchr2};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::listing::{list, unreadable};
use crate::stamp::Stamp;

const SECTION: u64 = 8 << 20;
const BLOCK: usize = 64 << 10;
const KEPT_OPEN: usize = 16;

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
    #[serde(skip)]
    numbers: LineNumbers,
    #[serde(skip)]
    open: Open,
}

/// The files on other machines that are being read, since each takes long to open.
#[derive(Default)]
struct Open(HashMap<OsString, Box<dyn Content>>);

impl Clone for Open {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// For each file: an offset, and the line feeds before it.
#[derive(Clone, Default)]
pub(crate) struct LineNumbers(HashMap<OsString, (u64, usize)>);

impl LineNumbers {
    /// Names the line that holds the byte at an offset. Counting goes on from the last that was named.
    fn place(&mut self, section: &Section, offset: u64) -> String {
        let known = self.0.entry(section.path.clone()).or_default();
        let (from, mut feeds) = if known.0 <= offset { *known } else { (0, 0) };
        if let Ok(mut file) = section.open()
            && file.seek(SeekFrom::Start(from)).is_ok()
        {
            let mut between = BufReader::with_capacity(
                (offset - from).min(BLOCK as u64) as usize,
                file.take(offset - from),
            );
            while let Ok(bytes @ [_, ..]) = between.fill_buf() {
                let len = bytes.len();
                feeds += memchr_iter(b'\n', bytes).count();
                between.consume(len);
            }
        }
        *known = (offset, feeds);
        format!("{}:{}", section.path().display(), feeds + 1)
    }
}

/// The offset of a section's next line, with the number and the hash of some bytes just before it.
/// Those show whether the file is still the one that was read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cursor(u64, u8, u32);

/// Some whole lines of a section.
#[derive(Clone, Copy)]
pub(crate) struct Block<'a> {
    section: &'a Section,
    offset: u64,
    pub bytes: &'a [u8],
    pub is_last: bool,
}

impl Block<'_> {
    /// The position after some of its bytes. With none, the offset may lie inside another section's line.
    pub fn after(self, read: usize) -> Option<Cursor> {
        let before = &self.bytes[read.saturating_sub(u8::MAX.into())..read];
        (read > 0)
            .then(|| Cursor(self.offset + read as u64, before.len() as u8, xxh3_64(before) as u32))
    }

    /// Visits each line until the source is interrupted, and moves the position past those.
    #[inline(always)]
    pub fn each_line<S: Source>(
        self,
        numbers: &mut LineNumbers,
        position: &mut Option<Cursor>,
        context: &mut SourceContext<S>,
        mut visit: impl FnMut(Range<usize>, &mut SourceContext<S>) -> Result<()>,
    ) -> Result<Next> {
        let mut read = self.bytes.len();
        for line in lines(self.bytes) {
            if line.start > 0 && context.is_interrupted() {
                read = line.start;
                break;
            }
            let offset = self.offset + line.start as u64;
            visit(line, context)?;
            context.place(|| numbers.place(self.section, offset))?;
        }
        context.advance(read as u64);
        *position = self.after(read).or(*position);
        Ok(if self.is_last && read == self.bytes.len() { Next::Done } else { Next::More })
    }
}

/// A part of a file.
#[derive(Serialize, Deserialize)]
pub struct Section {
    path: OsString,
    stamp: Stamp,
    start: u64,
    size: u64,
}

impl Section {
    /// The file.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    /// Opens the file.
    pub fn open(&self) -> io::Result<Box<dyn Content>> {
        ardea_volume::of(self.path())?.open(self.path())
    }

    /// Checks, after a read, that it was of the file that was listed.
    fn check(&self, file: &mut dyn Content) -> Result<()> {
        self.stamp.holds_for(file)?.then_some(()).ok_or_else(|| self.changed())
    }

    fn changed(&self) -> Error {
        Fatal::error(format!(
            "`{}` was replaced, cut short or rewritten while the job read it; put it back, or start again with `--fresh`",
            self.path().display()
        ))
    }
}

impl File {
    /// The lines of a UTF-8 file, of every file under a folder, or of those that match a pattern.
    /// Lines end in LF, CRLF or CR. Names that start with a dot are passed over.
    pub fn lines(path: impl Into<PathBuf>) -> Self {
        let (base, path) = (OsString::new(), path.into().into());
        let (block, numbers, open) = Default::default();
        Self { base, path, section: SECTION, block, numbers, open }
    }

    /// Starts a relative path from this folder.
    #[must_use]
    pub fn relative_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into().into(), ..self }
    }

    /// Reads from an offset to the last line ending in a block, or in more if it has none. It says
    /// whether that is the end of the file.
    fn read_lines(&mut self, file: &mut dyn Content, offset: u64) -> io::Result<bool> {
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
    /// There is none until the first line has been read.
    type Position = Option<Cursor>;

    fn partitions(&self) -> Result<Vec<Section>> {
        let sections = |(path, stamp): (PathBuf, Stamp)| {
            (0..stamp.len.max(1)).step_by(self.section as usize).map(move |start| {
                let size = self.section.min(stamp.len - start);
                Section { path: path.clone().into(), stamp, start, size }
            })
        };
        Ok(list(self.base.as_ref(), self.path.as_ref())?.into_iter().flat_map(sections).collect())
    }

    fn ordered_partitions(&self) -> Result<Vec<Section>> {
        Self { section: u64::MAX, ..self.clone() }.partitions()
    }

    fn name(&self, section: &Section) -> String {
        match section.start {
            0 => format!("`{}`", section.path().display()),
            start => format!("`{}` from byte {start}", section.path().display()),
        }
    }

    fn size(&self, section: &Section) -> Option<u64> {
        Some(section.size)
    }

    fn read(
        &mut self,
        section: &Section,
        position: &mut Option<Cursor>,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        let (block, numbers) = self.read_block(section, position)?;
        let text = simdutf8::compat::from_utf8(block.bytes).map_err(|error| {
            not_text(numbers.place(section, block.offset + error.valid_up_to() as u64))
        })?;
        block.each_line(numbers, position, context, |line, context| {
            // Files that were joined keep their byte-order marks.
            let line = &text[line];
            context.emit(Line { line: line.strip_prefix('\u{feff}').unwrap_or(line) })
        })
    }
}

fn not_text(place: String) -> Error {
    Fatal::error(format!(
        "{place}: the line isn't UTF-8 text; unpack the file, or convert it from its encoding, as with \
         `iconv -f WINDOWS-1252 -t UTF-8` or `iconv -f UTF-16 -t UTF-8`"
    ))
}

impl File {
    /// The lines of a section from a position on, as many as a block holds.
    pub(crate) fn read_block<'a>(
        &'a mut self,
        section: &'a Section,
        position: &Option<Cursor>,
    ) -> Result<(Block<'a>, &'a mut LineNumbers)> {
        let unreadable = || unreadable(section.path());
        let mut file = self
            .open
            .0
            .remove(&section.path)
            .map_or_else(|| section.open(), Ok)
            .with_context(unreadable)?;
        let end = section.start + section.size;
        let offset =
            position.map_or_else(|| first_line(&mut *file, section.start, end), |it| Ok(it.0))?;
        self.block.clear();
        if let &Some(Cursor(_, len, hash)) = position {
            let start = file.seek(SeekFrom::Start(offset - u64::from(len)));
            start
                .and_then(|_| (&mut file).take(len.into()).read_to_end(&mut self.block))
                .with_context(unreadable)?;
            if xxh3_64(&self.block) as u32 != hash {
                return Err(section.changed());
            }
        }
        let mut is_last = offset >= end && self.block.last().is_none_or(|&it| it == b'\n');
        self.block.clear();
        is_last = is_last
            || self.read_lines(&mut *file, offset).map_err(|error| match error.kind() {
                io::ErrorKind::FileTooLarge => Fatal::error(format!(
                    "{}: the line {error}; break it up",
                    self.numbers.place(section, offset)
                )),
                _ => Error::new(error).context(unreadable()),
            })?;
        section.check(&mut *file)?;
        let last_byte = usize::try_from(end.saturating_sub(offset + 1)).unwrap_or(usize::MAX);
        if let Some(ending) = self.block.get(last_byte..).and_then(|rest| memchr(b'\n', rest)) {
            self.block.truncate(last_byte + ending + 1);
            is_last = true;
        }
        if !is_last
            && self.open.0.len() < KEPT_OPEN
            && ardea_volume::scheme(section.path()).is_some()
        {
            self.open.0.insert(section.path.clone(), file);
        }
        // UTF-16 without a byte-order mark can pass for UTF-8, but for its zeros.
        if offset == 0 && self.block.iter().take(4).any(|&byte| byte == 0) {
            return Err(not_text(self.numbers.place(section, 0)));
        }
        let is_empty = offset == 0 && self.block == "\u{feff}".as_bytes();
        Ok((
            Block { section, offset, bytes: if is_empty { &[] } else { &self.block }, is_last },
            &mut self.numbers,
        ))
    }
}

/// Where the text of a section starts, or at least its `end` if it has none.
fn first_line(file: &mut dyn Content, start: u64, end: u64) -> io::Result<u64> {
    let Some(before) = start.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    let mut section = BufReader::with_capacity(BLOCK, file.take(end - before));
    Ok(before + section.skip_until(b'\n')? as u64)
}

/// Where each line is, without its ending.
pub(crate) fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (mut endings, mut start) = (memchr2_iter(b'\n', b'\r', text), 0);
    iter::from_fn(move || {
        let end = endings.find(|&at| at >= start).unwrap_or(text.len());
        let line = (start < text.len()).then_some(start..end)?;
        start = end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(line)
    })
}
