//! The source that reads files, in any format, to their ends or as they grow.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ardea::encoding::Emit;
use ardea::{Fatal, Instance, Next, Source, SourceContext};
use ardea_derive::Tuple;
use serde::{Deserialize, Serialize};

use crate::block::{Block, Changed, Cursor, Reader, Section, after};
use crate::follow::Tracker;
use crate::listing::{WILDCARDS, list, unreadable};
use crate::stamp::Stamp;
use crate::unpack::Packing;
use crate::{Csv, JsonLines, Typed};

const SECTION: u64 = 8 << 20;
/// The least time between two looks at followed files.
const LOOK: Duration = Duration::from_millis(200);

/// A line of text, without its ending.
#[derive(Tuple)]
pub struct Line<'a> {
    /// The text.
    pub line: &'a str,
}

/// What the text of a file means.
pub trait Format: Clone + Send + Sync + 'static {
    /// What it emits.
    type Out<'a>: Emit;
    /// Whether reading can begin at any line.
    const IS_DIVISIBLE: bool = true;

    /// Emits the records of a block until it is interrupted, and returns the bytes that those take.
    #[doc(hidden)]
    fn read(&mut self, block: Block, context: &mut SourceContext<File<Self>>) -> Result<usize>;
}

/// The format in which each line is a record.
#[derive(Clone, Serialize, Deserialize)]
pub struct Text;

impl Format for Text {
    type Out<'a> = Line<'a>;

    fn read(&mut self, mut block: Block, context: &mut SourceContext<File>) -> Result<usize> {
        let text = simdutf8::compat::from_utf8(block.bytes)
            .map_err(|it| block.not_text(it.valid_up_to()))?;
        block.each_line(context, |line, context| {
            // Files that were joined keep their byte-order marks.
            let line = &text[line];
            context.emit(Line { line: line.strip_prefix('\u{feff}').unwrap_or(line) })
        })
    }
}

/// A source that reads files.
#[derive(Clone, Serialize, Deserialize)]
pub struct File<F = Text> {
    base: OsString,
    path: OsString,
    pub(crate) section: u64,
    follows: bool,
    encoding: Option<String>,
    format: F,
    #[serde(skip)]
    reader: Reader,
    #[serde(skip)]
    tracker: Tracker,
}

impl File {
    /// The lines of a file, of every file under a folder, or of those that match a pattern. Each may
    /// be packed with gzip or zstd. Names that start with a dot are passed over.
    pub fn lines(path: impl Into<PathBuf>) -> Self {
        let (base, path, (follows, encoding, reader, tracker)) =
            (OsString::new(), path.into().into(), Default::default());
        Self { base, path, section: SECTION, follows, encoding, format: Text, reader, tracker }
    }

    /// Reads each line as JSON, into a `T`.
    pub fn json<T>(self) -> File<JsonLines<Typed<T>>> {
        self.read_as(JsonLines(Typed::default()))
    }

    /// Reads each row of CSV into a `T`, whose fields the header names.
    pub fn csv<T>(self) -> File<Csv<Typed<T>>> {
        self.read_as(Csv::new(Typed::default()))
    }

    /// Reads in any format.
    pub fn read_as<F>(self, format: F) -> File<F> {
        let Self { base, path, section, follows, encoding, reader, tracker, .. } = self;
        File { base, path, section, follows, encoding, format, reader, tracker }
    }
}

impl<F> File<F> {
    /// Starts a relative path from this folder.
    #[must_use]
    pub fn relative_to(self, folder: impl Into<PathBuf>) -> Self {
        Self { base: folder.into().into(), ..self }
    }

    /// Never ends, but reads new lines and new files as they come, also through rotation.
    #[must_use]
    pub fn follow(self) -> Self {
        Self { follows: true, ..self }
    }

    /// Reads text in an encoding such as `windows-1252`, unless it has a byte-order mark.
    #[must_use]
    pub fn encoding(self, name: &str) -> Self {
        Self { encoding: Some(name.to_owned()), ..self }
    }

    fn whole(&self) -> PathBuf {
        ardea_volume::join(self.base.as_ref(), self.path.as_ref())
    }

    /// The files that there are now.
    pub fn paths(&self) -> Result<Vec<PathBuf>> {
        let (whole, encoding) = (self.whole(), self.encoding.as_deref().unwrap_or("utf-8"));
        ensure!(
            encoding_rs::Encoding::for_label(encoding.as_bytes()).is_some(),
            "there is no encoding `{encoding}`; name one like `windows-1252` or `shift_jis`"
        );
        let files = list(self.base.as_ref(), self.path.as_ref());
        // A log may be yet to appear, but its folder should be there.
        if self.follows && files.is_err() && whole.with_file_name(".").is_dir() && !whole.exists() {
            return Ok(Vec::new());
        }
        let paths = Vec::from_iter(files?.into_keys());
        match whole.to_string_lossy().contains(WILDCARDS) {
            _ if self.follows || !paths.is_empty() => Ok(paths),
            true => anyhow::bail!("no file matches `{}`; check the pattern", whole.display()),
            false => anyhow::bail!("the folder `{}` has no files", whole.display()),
        }
    }

    /// A file in sections of a size, if it can be cut.
    pub fn sections(&self, path: &Path, size: u64) -> Result<Vec<Section>> {
        let inspect = || {
            let file = &mut *ardea_volume::of(path)?.open(path)?;
            std::io::Result::Ok((Packing::of(file, self.encoding.as_deref())?, Stamp::of(file)?))
        };
        let (packing, stamp) = inspect().with_context(|| unreadable(path))?;
        let size = if packing.is_plain() { size } else { u64::MAX };
        let section = |start| {
            let (size, encoding) = (Some(size.min(stamp.len - start)), self.encoding.clone());
            Section { path: path.into(), stamp, start, size, encoding }
        };
        Ok((0..stamp.len.max(1)).step_by(size as usize).map(section).collect())
    }

    fn cut(&self, size: u64) -> Result<Vec<Section>> {
        let paths = self.paths()?.into_iter().filter(|_| !self.follows);
        Ok(paths.map(|it| self.sections(&it, size)).collect::<Result<Vec<_>>>()?.concat())
    }
}

impl<F: Format> File<F> {
    /// Reads some records, and says whether they are the last that the file has now.
    fn read_on(
        &mut self,
        (section, is_over): (&Section, bool),
        position: &mut Option<Cursor>,
        context: &mut SourceContext<Self>,
    ) -> Result<bool> {
        let mut least = 0;
        loop {
            let block = self.reader.read(section, *position, (least, is_over))?;
            let (offset, len, (at_end, _)) = (block.offset, block.bytes.len(), block.ends);
            let read = if len > 0 { self.format.read(block, context)? } else { 0 };
            if read > 0 || at_end {
                // The size of a packed file is less than its text.
                let left = section.size.map(|it| (section.start + it).saturating_sub(offset));
                context.advance(left.unwrap_or_default().min(read as u64));
                *position = after(offset, &self.reader.block()[..read]).or(*position);
                return Ok(at_end && (read == len || read == 0));
            }
            least = 2 * len;
        }
    }
}

impl<F: Format> Source for File<F> {
    type Out<'a> = F::Out<'a>;
    type Partition = Section;
    /// There is none until the first line has been read.
    type Position = Option<Cursor>;

    fn partitions(&self) -> Result<Vec<Section>> {
        self.cut(if F::IS_DIVISIBLE { self.section } else { u64::MAX })
    }

    fn ordered_partitions(&self) -> Result<Vec<Section>> {
        self.cut(u64::MAX)
    }

    fn name(&self, section: &Section) -> String {
        match section.start {
            _ if self.follows => {
                format!("`{}` ({})", section.path().display(), section.stamp.brief())
            }
            0 => format!("`{}`", section.path().display()),
            start => format!("`{}` from byte {start}", section.path().display()),
        }
    }

    fn size(&self, section: &Section) -> Option<u64> {
        section.size
    }

    /// One instance follows all the files, since any may turn out to be another under a new name.
    fn group(&self, _: &Section) -> Option<usize> {
        self.follows.then_some(0)
    }

    fn grows(&self) -> bool {
        self.follows
    }

    fn discover(
        &mut self,
        reading: &[(&Section, &Option<Cursor>)],
        instance: &Instance,
    ) -> Result<(Vec<Section>, Duration)> {
        if instance.index() > 0 {
            return Ok((Vec::new(), LOOK * 1000));
        }
        let (started, whole) = (Instant::now(), ardea_volume::absolute(&self.whole())?);
        let listed = list(self.base.as_ref(), self.path.as_ref());
        let found =
            self.tracker.look(&whole, listed, reading, (instance.began(), &self.encoding))?;
        Ok((found, LOOK.max(started.elapsed() * 10)))
    }

    fn read(
        &mut self,
        section: &Section,
        position: &mut Option<Cursor>,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        if !self.follows {
            let at_end = self.read_on((section, true), position, context).map_err(|error| {
                let advice = "put it back, or start again with `--fresh`";
                let changed =
                    || Fatal::error(format!("`{}` {Changed}; {advice}", section.path().display()));
                if error.is::<Changed>() { changed() } else { error }
            })?;
            if at_end {
                self.reader.close(section);
            }
            return Ok(if at_end { Next::Done } else { Next::More });
        }
        let Some(mut trace) = self.tracker.0.remove(section) else { return Ok(Next::Done) };
        if !trace.is_read {
            match self.read_on((&trace.now, trace.is_over), position, context) {
                Err(error) if error.is::<Changed>() || crate::follow::is_gone(&error) => {
                    (trace.is_read, trace.seen) = (true, None);
                }
                at_end => trace.is_read = at_end?,
            }
        }
        let next = if trace.is_read { Next::At(Instant::now() + LOOK) } else { Next::More };
        self.tracker.0.insert(section.clone(), trace);
        Ok(next)
    }
}
