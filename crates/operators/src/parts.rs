//! Writes a folder of parts, exactly once.
//!
//! Each batch is given its part and its offset before the checkpoint, so publishing it again writes
//! the same bytes to the same place. A part has a dot before its name until it is closed. Each
//! attempt begins new parts, and closes those that it finds open.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ardea::{Batch, Fatal, Instance, Record, Sink, SinkContext, Timestamp};
use ardea_volume::found;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Compression, Layout};

/// A sink that writes lines to files in a folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parts {
    folder: OsString,
    roll_size: u64,
    roll_age: Duration,
    layout: Layout,
    compression: Option<Compression>,
    /// [`prepare_folder`](Self::prepare_folder) makes the folder, so an instance that can't see it
    /// is on a machine that doesn't share it.
    is_prepared: bool,
    #[serde(skip)]
    prefix: String,
    /// Without checkpoints, no later attempt would close a part, so it has its name from the start.
    #[serde(skip)]
    hides: bool,
    /// Its volume can't add to a file, so each batch is a part.
    #[serde(skip)]
    is_whole: bool,
    #[serde(skip)]
    closed: u64,
    /// The bytes of the open part, and when it was opened.
    #[serde(skip)]
    open: Option<(u64, Instant)>,
}

#[derive(Serialize, Deserialize)]
struct Note {
    part: String,
    offset: u64,
    closes: bool,
}

impl Parts {
    /// Writes to this folder, which is made if need be, and must hold no parts of another job.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let (roll_size, roll_age, (layout, compression, prefix, hides, is_whole, closed, open)) =
            (128 << 20, Duration::from_secs(60), Default::default());
        Self {
            folder: folder.into().into(),
            roll_size,
            roll_age,
            layout,
            compression,
            is_whole,
            is_prepared: false,
            prefix,
            hides,
            closed,
            open,
        }
    }

    /// Writes in another way than as JSON lines.
    #[must_use]
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Packs the parts.
    #[must_use]
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression: Some(compression), ..self }
    }

    /// Closes a part when it has this many bytes. The default is 128 MiB.
    #[must_use]
    pub fn roll_size(self, roll_size: u64) -> Self {
        Self { roll_size, ..self }
    }

    /// Closes a part at the first checkpoint at which it is this old. The default is a minute.
    #[must_use]
    pub fn roll_age(self, roll_age: Duration) -> Self {
        Self { roll_age, ..self }
    }

    /// Leaves making the folder to [`prepare_folder`](Self::prepare_folder).
    #[doc(hidden)]
    #[must_use]
    pub fn prepared(self) -> Self {
        Self { is_prepared: true, ..self }
    }

    /// Makes the folder, and checks that it holds no parts but those of this job.
    #[doc(hidden)]
    pub fn prepare_folder(&self, job: &str) -> Result<()> {
        let (folder, own) = (Path::new(&self.folder), format!("part-{job}-"));
        let names = ardea_volume::of(folder)
            .and_then(|it| it.make_folder(folder, false).and_then(|()| it.list(folder)));
        for name in
            names.with_context(|| format!("can't use `{}` as a folder", folder.display()))?
        {
            let name = name.to_string_lossy();
            let name = name.trim_start_matches('.');
            ensure!(
                !name.starts_with("part-") || name.starts_with(&own),
                "`{}` holds the output of an earlier job, which a new one doesn't mix with; move that \
                 away, or write to another folder",
                folder.display()
            );
        }
        Ok(())
    }

    fn put(&self, Note { part, offset, closes }: &Note, batch: &Batch) -> Result<()> {
        let (folder, closes) =
            (Path::new(&self.folder), *closes || batch.recovered && batch.bytes.is_empty());
        let (volume, closed, hidden) =
            (ardea_volume::of(folder)?, folder.join(part), folder.join(format!(".{part}")));
        if batch.bytes.is_empty() && !(closes && self.hides)
            || self.hides && found(volume.info(&closed))?.is_some()
        {
            return Ok(());
        }
        match volume.write_at(if self.hides { &hidden } else { &closed }, *offset, batch.bytes) {
            Err(error) if error.kind() == ErrorKind::NotFound && batch.recovered => {
                eprintln!(
                    "`{}` is gone, and is taken to have been closed and moved away",
                    hidden.display()
                );
                return Ok(());
            }
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                return Err(Fatal::error(format!(
                    "it has been cut short, and should have {offset} bytes"
                )));
            }
            written => written?,
        }
        batch.written()?;
        // Only a copy that a replaced instance has made can find the name taken.
        if closes && self.hides && !volume.rename(&hidden, &closed)? {
            volume.remove(&hidden)?;
        }
        Ok(())
    }
}

impl Sink for Parts {
    type In<'a> = Record<'a>;

    const EXACTLY_ONCE: bool = true;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        let folder = Path::new(&self.folder);
        if self.is_prepared
            && ardea_volume::of(folder)?.can_append()
            && found(ardea_volume::of(folder)?.info(folder))?.is_none()
        {
            return Err(Fatal::error(format!(
                "`{}` is gone, or this machine doesn't share it; on a cluster, write to `hdfs:///…` or to a \
                 folder that every node mounts",
                folder.display()
            )));
        }
        if !self.is_prepared {
            self.prepare_folder(instance.job()).map_err(Fatal::from_error)?;
        }
        self.is_whole = !ardea_volume::of(folder)?.can_append();
        self.hides = instance.attempt() > 0 && !self.is_whole;
        let attempt = if instance.attempt() > 0 {
            instance.attempt()
        } else {
            Timestamp::now().micros() as u64
        };
        self.prefix = format!(
            "part-{}-{attempt:013x}-{:.150}-{}",
            instance.job(),
            instance.name(),
            instance.index()
        );
        Ok(())
    }

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        self.layout.stage(record, context)?;
        if self.open.map_or(0, |it| it.0) + context.staged().len() as u64 >= self.roll_size {
            context.cut();
        }
        Ok(())
    }

    fn prepare(&mut self, staged: &mut Vec<u8>, last: bool) -> Result<Value> {
        let Some((offset, since)) = self.open.or((!staged.is_empty()).then(|| (0, Instant::now())))
        else {
            return Ok(Value::Null);
        };
        if offset == 0 {
            staged.splice(..0, self.layout.header());
        }
        let packed = match self.compression {
            None => "",
            Some(Compression::Gzip) => ".gz",
            Some(Compression::Zstd) => ".zst",
        };
        if let Some(compression) = self.compression.filter(|_| !staged.is_empty()) {
            *staged = compression.pack(staged)?;
        }
        let len = offset + staged.len() as u64;
        let closes =
            last || self.is_whole || len >= self.roll_size || since.elapsed() >= self.roll_age;
        let note = Note {
            part: format!("{}-{:06}.{}{packed}", self.prefix, self.closed, self.layout.extension()),
            offset,
            closes,
        };
        (self.open, self.closed) =
            ((!closes).then_some((len, since)), self.closed + u64::from(closes));
        Ok(serde_json::to_value(note)?)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        let note = Note::deserialize(batch.note)?;
        self.put(&note, &batch)
            .with_context(|| format!("can't write `{}` in `{}`", note.part, self.folder.display()))
    }
}
