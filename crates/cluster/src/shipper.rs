//! Copies a container's logs to the store as they grow, so that reading them needs no node, and
//! they outlast the application whether or not the cluster aggregates logs.
//!
//! Each process has its own series of files, in which a line is its log's name, a tab and its text.

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use ardea_runtime::{Log, clock};
use ardea_volume::found;

use crate::Logs;
use crate::logs::skip_to_tail;
use crate::package::{LOGS, Package, discard, is_hidden};

const PERIOD: Duration = Duration::from_secs(1);
const BATCH: usize = 4 << 20;
/// How many times `log_size` is kept of a series.
const KEPT: u64 = 4;
/// A file is written again each time, until it has this many bytes. S3 can't append, and on HDFS an
/// append hides the file's end from readers, for long if its writer is killed.
const REWRITTEN: u64 = 1 << 20;
/// How often a file is read before an error counts, since it may be replaced meanwhile.
const TRIES: usize = 5;

struct Series {
    /// Its files' path, up to their number.
    stem: PathBuf,
    limit: u64,
    number: u64,
    unsent: Vec<u8>,
    /// All of its newest file.
    file: Vec<u8>,
    mirror: Option<File>,
}

impl Series {
    fn path(&self, number: u64) -> PathBuf {
        self.stem.with_added_extension(format!("{number:06}"))
    }

    /// Tries until it works, since the lines have been read for good.
    fn send(&mut self) {
        let (path, new) = (self.path(self.number), std::mem::take(&mut self.unsent));
        let Some(volume) = ardea_volume::of(&path).ok().filter(|_| !new.is_empty()) else { return };
        let _ = self.mirror.as_mut().map(|it| it.write_all(&new));
        self.file.extend(new);
        while volume.replace(&path, &self.file).is_err() {
            thread::sleep(PERIOD);
        }
        if self.file.len() as u64 > REWRITTEN {
            (self.number, self.file) = (self.number + 1, Vec::new());
            let kept = KEPT * self.limit.div_ceil(REWRITTEN);
            self.number.checked_sub(kept).inspect(|&old| discard(&self.path(old)));
        }
    }
}

#[derive(Clone)]
pub struct Shipper(Arc<Mutex<(Logs, Series)>>);

impl Shipper {
    /// Ships the logs in a folder from now on, and copies them to `mirror`.
    pub fn start(logs: &Log, package: &Package, mirror: Option<File>) -> Self {
        let name = format!("{:013}-{:08x}", clock().as_millis(), fastrand::u32(..));
        let series = Series {
            stem: package.folder().join(LOGS).join(name),
            limit: logs.limit,
            number: 0,
            unsent: Vec::new(),
            file: Vec::new(),
            mirror,
        };
        let this = Self(Arc::new(Mutex::new((Logs::new(logs.path.clone().into(), false), series))));
        let shipper = this.clone();
        thread::spawn(move || {
            loop {
                thread::sleep(PERIOD);
                shipper.ship();
            }
        });
        this
    }

    /// Ships what has been written so far.
    pub fn ship(&self) {
        let (logs, series) = &mut *self.0.lock().expect("no panic under the lock");
        let _ = logs.read(
            |_| true,
            false,
            |name, line| {
                [name.as_bytes(), b"\t", line, b"\n"]
                    .iter()
                    .for_each(|it| series.unsent.extend_from_slice(it));
                (series.unsent.len() > BATCH).then(|| series.send());
                Ok(())
            },
        );
        series.send();
    }
}

/// Visits the whole lines that lie beyond the offsets, and moves those on.
pub fn read(
    (folder, tail): (&Path, u64),
    offsets: &mut HashMap<PathBuf, u64>,
    mut visit: impl FnMut(&str, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let volume = ardea_volume::of(folder)?;
    for name in BTreeSet::from_iter(volume.list(folder)?).into_iter().filter(|it| !is_hidden(it)) {
        let (path, offset) = (folder.join(&name), offsets.entry(name).or_default());
        let mut fetch = || {
            let (mut file, mut rest) = (BufReader::new(volume.open(&path)?), Vec::new());
            let len = file.get_ref().info()?.len;
            *offset = match *offset {
                0 => skip_to_tail(&mut file, len, tail)?,
                known => file.seek(SeekFrom::Start(known))?,
            };
            file.read_to_end(&mut rest).map(|_| rest)
        };
        let rest = found((1..TRIES).fold(fetch(), |last, _| last.or_else(|_| fetch())))?;
        for line in rest.iter().flat_map(|it| it.split_inclusive(|&it| it == b'\n')) {
            let Some(whole) = line.strip_suffix(b"\n") else { break };
            let (name, text) =
                whole.split_at(whole.iter().position(|&it| it == b'\t').unwrap_or_default());
            visit(&String::from_utf8_lossy(name), text.get(1..).unwrap_or_default())?;
            *offset += line.len() as u64;
        }
    }
    Ok(())
}
