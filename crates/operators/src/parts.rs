//! Writes a folder of parts, exactly once.
//!
//! Each batch is given its part and its offset before the checkpoint, so publishing it again writes
//! the same bytes to the same place. A part has a dot before its name until it is closed. Each
//! attempt begins new parts, and closes those that it finds open.

use std::ffi::OsString;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use ardea::{Batch, Fatal, Instance, Record, Sink, SinkContext, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::stage_json;

/// A sink that writes JSON lines to files in a folder.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parts {
    folder: OsString,
    roll_size: u64,
    roll_age: Duration,
    #[serde(skip)]
    prefix: String,
    /// Without checkpoints, no later attempt would close a part, so it has its name from the start.
    #[serde(skip)]
    hides: bool,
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
        let (roll_size, roll_age, (prefix, hides, closed, open)) =
            (128 << 20, Duration::from_secs(60), Default::default());
        Self { folder: folder.into().into(), roll_size, roll_age, prefix, hides, closed, open }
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

    /// Checks that the folder holds no parts but those of this job.
    pub fn check(&self, job: &str) -> Result<()> {
        let (folder, own) = (Path::new(&self.folder), format!("part-{job}-"));
        let entries = match fs::read_dir(folder) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
            entries => {
                entries.with_context(|| format!("can't use `{}` as a folder", folder.display()))?
            }
        };
        for name in entries.flatten().map(|it| it.file_name().to_string_lossy().into_owned()) {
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
        let (closed, hidden) = (folder.join(part), folder.join(format!(".{part}")));
        if self.hides && closed.exists() || batch.bytes.is_empty() && !(closes && self.hides) {
            return Ok(());
        }
        let path = if self.hides { &hidden } else { &closed };
        let file =
            match fs::File::options().write(true).create(*offset == 0).truncate(false).open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound && batch.recovered => {
                    eprintln!(
                        "`{}` is gone, and is taken to have been closed and moved away",
                        hidden.display()
                    );
                    return Ok(());
                }
                file => file?,
            };
        if file.metadata()?.len() < *offset {
            bail!(Fatal::error(format!("it has been cut short, and should have {offset} bytes")));
        }
        file.write_all_at(batch.bytes, *offset).and_then(|()| file.sync_data())?;
        if closes && self.hides {
            fs::rename(&hidden, &closed)?;
        }
        if closes || *offset == 0 {
            fs::File::open(folder)?.sync_all()?;
        }
        Ok(())
    }
}

impl Sink for Parts {
    type In<'a> = Record<'a>;

    const EXACTLY_ONCE: bool = true;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.check(instance.job()).map_err(Fatal::from_error)?;
        self.hides = instance.attempt() > 0;
        let attempt =
            if self.hides { instance.attempt() } else { Timestamp::now().micros() as u64 };
        self.prefix = format!(
            "part-{}-{attempt:013x}-{:.150}-{}",
            instance.job(),
            instance.name(),
            instance.index()
        );
        fs::create_dir_all(&self.folder)
            .map_err(|it| Fatal::error(format!("can't make `{}`: {it}", self.folder.display())))
    }

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        stage_json(record, context)?;
        if self.open.map_or(0, |it| it.0) + context.staged().len() as u64 >= self.roll_size {
            context.cut();
        }
        Ok(())
    }

    fn prepare(&mut self, bytes: usize, last: bool) -> Result<Value> {
        let Some((offset, since)) = self.open.or((bytes > 0).then(|| (0, Instant::now()))) else {
            return Ok(Value::Null);
        };
        let len = offset + bytes as u64;
        let closes = last || len >= self.roll_size || since.elapsed() >= self.roll_age;
        let note =
            Note { part: format!("{}-{:06}.jsonl", self.prefix, self.closed), offset, closes };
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
