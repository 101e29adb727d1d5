//! An open file, with a window of it in memory that outlasts a seek.

use std::io::{self, ErrorKind, Read, Seek, SeekFrom};

use ardea_volume::{Content, Info};
use bytes::Bytes;
use hdfs_native::file::FileReader;

/// The window doubles as it moves on, between these sizes.
const WINDOW: (usize, usize) = (128 << 10, 4 << 20);
/// A new window keeps this much before its position, since readers of lines step back.
const OVERLAP: usize = 64 << 10;

pub struct Reader {
    file: FileReader,
    info: Info,
    position: usize,
    /// Its offset and its bytes.
    window: (usize, Bytes),
}

impl Reader {
    pub fn new(file: FileReader, info: Info) -> Self {
        let info = Info { len: file.file_length() as u64, ..info };
        Self { file, info, position: 0, window: Default::default() }
    }
}

impl Read for Reader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let ((start, bytes), len) = (&mut self.window, self.file.file_length());
        if self.position >= len {
            return Ok(0);
        }
        if !(*start..*start + bytes.len()).contains(&self.position) {
            let (from, size) = (
                self.position.saturating_sub(OVERLAP),
                (bytes.len() * 2).clamp(WINDOW.0, WINDOW.1),
            );
            (*bytes, *start) =
                (crate::wait(self.file.read_range(from, size.min(len - from)))?, from);
        }
        (&bytes[self.position - *start..]).read(buffer).inspect(|read| self.position += read)
    }
}

impl Seek for Reader {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(offset) => Some(offset),
            SeekFrom::End(step) => self.info.len.checked_add_signed(step),
            SeekFrom::Current(step) => (self.position as u64).checked_add_signed(step),
        };
        Ok(position.inspect(|&it| self.position = it as usize).ok_or(ErrorKind::InvalidInput)?)
    }
}

impl Content for Reader {
    fn info(&self) -> io::Result<Info> {
        Ok(self.info)
    }
}
