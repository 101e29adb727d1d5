//! Reads a file's text in blocks of whole lines. A large file is cut into sections, to read in parallel.
//!
//! A section owns the text from the first line feed at or after the byte before its start, to the
//! same place in the next section. So each line has one owner, however long it is.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::{fmt, iter};

use anyhow::{Context, Error, Result};
use ardea::{Fatal, Source, SourceContext};
use ardea_transport::MAX_TUPLE;
use ardea_volume::Content;
use memchr::{memchr, memchr_iter, memchr2_iter, memrchr2};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::listing::unreadable;
use crate::stamp::Stamp;
use crate::unpack::{self, Packing};

const BLOCK: usize = 64 << 10;
/// How many files stay open between reads, of those that take long to open or to seek in.
const KEPT_OPEN: usize = 256;

/// A part of a file.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Section {
    pub(crate) path: OsString,
    pub(crate) stamp: Stamp,
    pub(crate) start: u64,
    /// In the file's own bytes. One that is followed has none.
    pub(crate) size: Option<u64>,
    pub(crate) encoding: Option<String>,
}

/// The offset of a section's next line, with the number and the hash of some bytes just before it.
/// Those show whether the file is still the one that was read.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Cursor(u64, u8, u32);

impl Cursor {
    /// Whether a file has those bytes, and if so whether they end in a line feed.
    pub(crate) fn find_in(self, file: &mut dyn Content) -> io::Result<Option<bool>> {
        let (Self(offset, len, hash), mut before) = (self, Vec::new());
        file.seek(SeekFrom::Start(offset - u64::from(len)))?;
        file.take(len.into()).read_to_end(&mut before)?;
        Ok((xxh3_64(&before) as u32 == hash).then(|| before.ends_with(b"\n")))
    }
}

/// The error for a file that isn't the one that was listed.
#[derive(Debug)]
pub struct Changed;

impl fmt::Display for Changed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("was replaced, cut short or rewritten while the job read it")
    }
}

impl std::error::Error for Changed {}

impl Section {
    /// The file.
    pub fn path(&self) -> &Path {
        self.path.as_ref()
    }

    pub(crate) fn open(&self) -> io::Result<(Box<dyn Content>, Packing)> {
        unpack::open(self.path(), self.encoding.as_deref())
    }

    /// The whole lines at the start of the file, as a sample of it.
    pub fn head(&self) -> io::Result<Vec<u8>> {
        let (mut head, most) = (Vec::new(), 4 * BLOCK);
        match self.open()?.0.take(most as u64).read_to_end(&mut head) {
            // A packed file that is cut off is reported when it is read.
            Err(error) if error.kind() != ErrorKind::UnexpectedEof => return Err(error),
            _ => {}
        }
        if head.len() == most || self.size.is_none() {
            head.truncate(memrchr2(b'\n', b'\r', &head).map_or(0, |it| it + 1));
        }
        Ok(head)
    }

    /// Whether what has just been read was of the file that was listed.
    fn holds(&self, file: &mut dyn Content, packing: Packing, is_last: bool) -> io::Result<bool> {
        match (self.size, packing.is_plain()) {
            (Some(_), true) => self.stamp.holds_for(file),
            (Some(_), false) if is_last => {
                self.stamp.holds_for(&mut *ardea_volume::of(self.path())?.open(self.path())?)
            }
            (None, true) => self.stamp.is_in(file),
            _ => Ok(true),
        }
    }
}

/// An offset in a file, the line feeds before it, and the file if it is packed.
type Count = (u64, usize, Option<Box<dyn Content>>);

/// Names lines. Counting goes on from the last that was named in a file.
#[derive(Default)]
pub struct LineNumbers(HashMap<Section, Count>);

impl LineNumbers {
    fn place(&mut self, section: &Section, offset: u64) -> String {
        let file = Section { start: 0, size: None, ..section.clone() };
        let known = self.0.remove(&file).filter(|it| it.0 <= offset);
        let (mut from, mut feeds, kept) = known.unwrap_or_default();
        let open = || section.open().map(|(file, packing)| (file, packing.is_plain()));
        if let Ok((mut text, is_plain)) = kept.map_or_else(open, |it| Ok((it, false))) {
            let mut between = vec![0; BLOCK.min((offset - from) as usize)];
            while let room = between.len().min((offset - from) as usize)
                && let Ok(len @ 1..) =
                    text.seek(SeekFrom::Start(from)).and_then(|_| text.read(&mut between[..room]))
            {
                (from, feeds) =
                    (from + len as u64, feeds + memchr_iter(b'\n', &between[..len]).count());
            }
            self.0.insert(file, (from, feeds, (!is_plain).then_some(text)));
        }
        format!("{}:{}", section.path().display(), feeds + 1)
    }
}

/// Some whole lines of a section.
pub struct Block<'a> {
    pub(crate) section: &'a Section,
    pub(crate) offset: u64,
    pub(crate) bytes: &'a [u8],
    /// Nothing follows them for now, and nothing ever will.
    pub(crate) ends: (bool, bool),
    numbers: &'a mut LineNumbers,
}

impl Block<'_> {
    /// Names the line that holds one of its bytes.
    pub(crate) fn place(&mut self, at: usize) -> String {
        self.numbers.place(self.section, self.offset + at as u64)
    }

    /// The error for text in an encoding that it wasn't told of.
    pub(crate) fn not_text(&mut self, at: usize) -> Error {
        Fatal::error(format!("{}: the line {NOT_TEXT}", self.place(at)))
    }

    /// Visits each line until the source is interrupted, and returns the bytes that those take.
    #[inline(always)]
    pub(crate) fn each_line<S: Source>(
        mut self,
        context: &mut SourceContext<S>,
        mut visit: impl FnMut(Range<usize>, &mut SourceContext<S>) -> Result<()>,
    ) -> Result<usize> {
        for line in lines(self.bytes) {
            let start = line.start;
            if start > 0 && context.is_interrupted() {
                return Ok(start);
            }
            visit(line, context)?;
            context.place(|| self.place(start))?;
        }
        Ok(self.bytes.len())
    }
}

pub const NOT_TEXT: &str = "isn't UTF-8 text; if the file is text, name its `encoding`, such as \
                            `windows-1252` for Excel's CSV or `UTF-16LE`";

/// The position after the first bytes of a block. With none, its offset may lie in another section's line.
pub fn after(offset: u64, read: &[u8]) -> Option<Cursor> {
    let before = &read[read.len().saturating_sub(u8::MAX.into())..];
    (!read.is_empty())
        .then(|| Cursor(offset + read.len() as u64, before.len() as u8, xxh3_64(before) as u32))
}

#[derive(Default)]
pub struct Reader {
    block: Vec<u8>,
    numbers: LineNumbers,
    open: HashMap<Section, (Box<dyn Content>, Packing)>,
}

impl Clone for Reader {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl Reader {
    /// Reads from an offset to the last line ending in a block, or in more if it has none after the
    /// `least` bytes. It says whether that is the end of the file.
    fn read_lines(
        &mut self,
        file: &mut dyn Content,
        offset: u64,
        least: usize,
    ) -> io::Result<bool> {
        file.seek(SeekFrom::Start(offset))?;
        while self.block.len() <= MAX_TUPLE {
            let searched = self.block.len().saturating_sub(1).max(least);
            self.block.reserve(BLOCK);
            if file.take(BLOCK as u64).read_to_end(&mut self.block)? < BLOCK {
                return Ok(true);
            }
            if let Some(end) = lines_end(&self.block, searched) {
                self.block.truncate(end);
                return Ok(false);
            }
        }
        Err(ErrorKind::FileTooLarge.into())
    }

    /// The lines of a section from a position on. In one that is followed, the last line needs its
    /// ending, unless the file `is_over`.
    pub fn read<'a>(
        &'a mut self,
        section: &'a Section,
        position: Option<Cursor>,
        (least, is_over): (usize, bool),
    ) -> Result<Block<'a>> {
        let unreadable = || unreadable(section.path());
        let opened = self.open.remove(section).map_or_else(|| section.open(), Ok);
        let (mut file, packing) = opened.with_context(unreadable)?;
        let size = section.size.filter(|_| packing.is_plain());
        let end = size.map_or(u64::MAX, |it| section.start + it);
        let (offset, is_at_line) = match position {
            Some(cursor) => {
                (cursor.0, cursor.find_in(&mut *file).with_context(unreadable)?.ok_or(Changed)?)
            }
            None => (first_line(&mut *file, section.start, end)?, true),
        };
        self.block.clear();
        let read = match offset >= end && is_at_line {
            true => Ok(true),
            false => self.read_lines(&mut *file, offset, least),
        };
        let mut at_end = read.map_err(|error| match error.kind() {
            ErrorKind::FileTooLarge => Fatal::error(format!(
                "{}: the {} is over the limit of {} MiB",
                self.numbers.place(section, offset),
                if least > 0 { "row opens a quote that isn't closed, or" } else { "line" },
                MAX_TUPLE >> 20
            )),
            ErrorKind::UnexpectedEof if section.size.is_none() => Changed.into(),
            ErrorKind::UnexpectedEof | ErrorKind::InvalidInput if packing.compression.is_some() => {
                Fatal::error(format!("{}: it is cut off or damaged: {error}", unreadable()))
            }
            _ => Error::new(error).context(unreadable()),
        })?;
        section.holds(&mut *file, packing, at_end)?.then_some(()).ok_or(Changed)?;
        let last_byte = usize::try_from(end.saturating_sub(offset + 1)).unwrap_or(usize::MAX);
        if let Some(ending) = self.block.get(last_byte..).and_then(|rest| memchr(b'\n', rest)) {
            self.block.truncate(last_byte + ending + 1);
            at_end = true;
        }
        let is_last =
            at_end && (section.size.is_some() || is_over || packing.compression.is_some());
        if at_end && !is_last {
            self.block.truncate(lines_end(&self.block, 0).unwrap_or_default());
        }
        let is_slow = !packing.is_plain() || ardea_volume::scheme(section.path()).is_some();
        if !at_end && is_slow && self.open.len() < KEPT_OPEN {
            self.open.insert(section.clone(), (file, packing));
        }
        let is_empty = offset == 0 && self.block == "\u{feff}".as_bytes();
        let (bytes, numbers) = (if is_empty { &[] } else { &self.block[..] }, &mut self.numbers);
        let mut block = Block { section, offset, bytes, ends: (at_end, is_last), numbers };
        match bytes {
            _ if offset > 0 => Ok(block),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => Err(Fatal::error(format!(
                "{}: it is a spreadsheet or a zip archive; save it as CSV, or unpack it",
                unreadable()
            ))),
            // UTF-16 without a byte-order mark can pass for UTF-8, but for its zeros.
            _ if bytes.iter().take(4).any(|&byte| byte == 0) => Err(block.not_text(0)),
            _ => Ok(block),
        }
    }

    /// The bytes of the last block.
    pub fn block(&self) -> &[u8] {
        &self.block
    }

    /// Lets go of a file that is no longer read.
    pub fn close(&mut self, section: &Section) {
        self.open.remove(section);
        self.numbers.0.retain(|file, count| count.2.is_none() || file.path != section.path);
    }
}

/// The end of the last line ending from an offset on. A CR in the last byte may be half of a CRLF.
fn lines_end(text: &[u8], from: usize) -> Option<usize> {
    let known = text.strip_suffix(b"\r").unwrap_or(text);
    Some(from + memrchr2(b'\n', b'\r', known.get(from..)?)? + 1)
}

/// Where the text of a section starts, or at least its `end` if it has none.
fn first_line(file: &mut dyn Content, start: u64, end: u64) -> io::Result<u64> {
    let Some(before) = start.checked_sub(1) else { return Ok(0) };
    file.seek(SeekFrom::Start(before))?;
    let mut section = BufReader::with_capacity(BLOCK, file.take(end - before));
    Ok(before + section.skip_until(b'\n')? as u64)
}

/// Where each line is, without its ending.
pub fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let (mut endings, mut start) = (memchr2_iter(b'\n', b'\r', text), 0);
    iter::from_fn(move || {
        let end = endings.find(|&at| at >= start).unwrap_or(text.len());
        let line = (start < text.len()).then_some(start..end)?;
        start = end + if text[end..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(line)
    })
}
