//! Opens a file as UTF-8 text, through gzip, zstd or another encoding.

use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use ardea_volume::{Content, Info};
use encoding_rs::{Encoding, UTF_8};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Compression;

/// How far back a seek can go without starting again.
const BEHIND: u64 = 256;

type Stream = Box<dyn Read + Send + Sync>;

/// How a file's bytes become text.
#[derive(Clone, Copy, PartialEq)]
pub struct Packing {
    pub compression: Option<Compression>,
    encoding: &'static Encoding,
}

impl Packing {
    /// As its first bytes say. A byte-order mark goes before the encoding that was `named`.
    pub fn of(file: &mut dyn Content, named: Option<&str>) -> io::Result<Self> {
        let mut head = Vec::new();
        file.rewind()
            .and_then(|()| file.take(4).read_to_end(&mut head))
            .and_then(|_| file.rewind())?;
        let compression = match head[..] {
            [0x1f, 0x8b, ..] => Some(Compression::Gzip),
            [0x28, 0xb5, 0x2f, 0xfd] | [0x50..0x60, 0x2a, 0x4d, 0x18] => Some(Compression::Zstd),
            _ => None,
        };
        let marked = Encoding::for_bom(&head).map(|it| it.0);
        let encoding = marked.or_else(|| Encoding::for_label(named?.as_bytes())).unwrap_or(UTF_8);
        Ok(Self { compression, encoding })
    }

    /// Whether its text can be read from any offset.
    pub fn is_plain(self) -> bool {
        self.compression.is_none() && self.encoding == UTF_8
    }

    fn stream(self, file: Box<dyn Content>) -> io::Result<Stream> {
        let bytes: Stream = match self.compression {
            Some(Compression::Gzip) => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Some(Compression::Zstd) => Box::new(zstd::Decoder::new(file)?),
            None => Box::new(file),
        };
        let mut text = DecodeReaderBytesBuilder::new();
        text.encoding((self.encoding != UTF_8).then_some(self.encoding)).utf8_passthru(true);
        Ok(Box::new(text.build(bytes)))
    }
}

pub fn open(path: &Path, encoding: Option<&str>) -> io::Result<(Box<dyn Content>, Packing)> {
    let mut file = ardea_volume::of(path)?.open(path)?;
    let packing = Packing::of(&mut *file, encoding)?;
    if packing.is_plain() {
        return Ok((file, packing));
    }
    let (info, stream, path) = (file.info()?, packing.stream(file)?, path.to_owned());
    Ok((
        Box::new(Unpacked { path, packing, info, stream, kept: Vec::new(), start: 0, at: 0 }),
        packing,
    ))
}

/// A stream that seeks. It keeps what it has read since just before its last seek.
struct Unpacked {
    path: PathBuf,
    packing: Packing,
    info: Info,
    stream: Stream,
    kept: Vec<u8>,
    /// The offsets of that, and of the next read.
    start: u64,
    at: u64,
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let len = match self.kept.get((self.at - self.start) as usize..) {
            Some([]) => {
                self.stream.read(buffer).inspect(|&len| self.kept.extend(&buffer[..len]))?
            }
            kept => kept.unwrap_or_default().read(buffer)?,
        };
        self.at += len as u64;
        Ok(len)
    }
}

impl Seek for Unpacked {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(to) = to else { return Err(io::ErrorKind::Unsupported.into()) };
        if to < self.start {
            self.stream = self.packing.stream(ardea_volume::of(&self.path)?.open(&self.path)?)?;
            (self.kept, self.start) = (Vec::new(), 0);
        }
        let dropped = self.kept.len().min(to.saturating_sub(self.start + BEHIND) as usize);
        self.start += self.kept.drain(..dropped).len() as u64;
        if self.kept.is_empty() {
            let mut between = (&mut self.stream).take(to - self.start);
            self.start += io::copy(&mut between, &mut io::sink())?;
        }
        let missing = to.saturating_sub(self.start + self.kept.len() as u64);
        (&mut self.stream).take(missing).read_to_end(&mut self.kept)?;
        self.at = to;
        Ok(to)
    }
}

impl Content for Unpacked {
    fn info(&self) -> io::Result<Info> {
        Ok(self.info)
    }
}
