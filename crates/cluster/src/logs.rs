//! Reads a run's logs as they grow and rotate.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Seek, SeekFrom};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use ardea_master::Status;
use ardea_plan::{Place, Problems, suggest};

/// A position in each of a run's logs.
pub struct Logs {
    folder: PathBuf,
    /// Each part that has been opened, by its inode, which stays as it is renamed.
    parts: HashMap<u64, File>,
    /// The start of a line whose end is yet to be written, by log.
    unfinished: BTreeMap<String, Vec<u8>>,
    /// How much has been read of each file, if they are copies that containers have shipped.
    offsets: Option<HashMap<PathBuf, u64>>,
    /// How many bytes of each file's end are read at most, the first time.
    pub tail: u64,
}

/// Passes over all but a file's last bytes, to the start of a line, and returns how far that is.
pub(crate) fn skip_to_tail(
    file: &mut (impl BufRead + Seek),
    len: u64,
    tail: u64,
) -> io::Result<u64> {
    match len.checked_sub(tail) {
        Some(start @ 1..) => {
            Ok(file.seek(SeekFrom::Start(start))? + file.skip_until(b'\n')? as u64)
        }
        _ => Ok(0),
    }
}

impl Logs {
    pub(crate) fn new(folder: PathBuf, is_shipped: bool) -> Self {
        ardea_linux::process::raise_file_limit();
        Self {
            folder,
            parts: HashMap::new(),
            unfinished: BTreeMap::new(),
            offsets: is_shipped.then(HashMap::new),
            tail: u64::MAX,
        }
    }

    /// Which logs a name means. Those of instances that an update has ended count too.
    pub fn filter<'a>(
        status: &Status,
        name: &'a str,
    ) -> Result<impl Fn(&str) -> bool + use<'a>, Problems> {
        let component = name.split('[').next().unwrap_or_default();
        let is_component = status.components.iter().any(|it| it.0 == component);
        let is_container =
            name.strip_prefix("container-").is_some_and(|it| it.parse::<usize>().is_ok());
        if !is_component && !is_container && name != "master" {
            let hint = suggest(
                name,
                status.components.iter().map(|it| it.0.as_str()).chain(["master", "container-0"]),
            );
            return Err(Place::named("logs")
                .problem(format!("there is no log of `{name}`; {hint}"))
                .into());
        }
        Ok(move |log: &str| {
            log == name
                || log.split_once('[').is_some_and(|it| it.0 == name)
                || is_component && log.ends_with(".instances")
        })
    }

    /// Visits the new lines of the wanted logs, each with its log's name. The `last` call also
    /// visits lines that have no end.
    pub fn read(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
        last: bool,
        mut visit: impl FnMut(&str, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        if let Some(offsets) = &mut self.offsets {
            let wanted =
                |name: &str, line: &[u8]| if is_wanted(name) { visit(name, line) } else { Ok(()) };
            return crate::shipper::read((&self.folder, self.tail), offsets, wanted);
        }
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if let Some((name, age)) =
                entry.file_name().to_string_lossy().rsplit_once(".log").filter(|it| is_wanted(it.0))
                // Most stay empty. For a tail, it matters that they were seen so.
                && (self.tail < u64::MAX || entry.metadata().is_ok_and(|it| it.len() > 0))
                && let Ok(file) = File::open(entry.path())
            {
                found.push((name.to_owned(), Reverse(age.to_owned()), file));
            }
        }
        found.sort_by(|one, other| (&one.0, &one.1).cmp(&(&other.0, &other.1)));
        // A listing can miss a part as it is renamed, so each is kept until it is deleted.
        self.parts.retain(|_, file| file.metadata().is_ok_and(|it| it.nlink() > 0));
        for (name, _, file) in found {
            let (inode, line) =
                (file.metadata()?.ino(), self.unfinished.entry(name.clone()).or_default());
            let len = if self.parts.contains_key(&inode) { 0 } else { file.metadata()?.len() };
            let mut reader = BufReader::new(&*self.parts.entry(inode).or_insert(file));
            skip_to_tail(&mut reader, len, self.tail)?;
            while reader.read_until(b'\n', line)? > 0 {
                if line.pop_if(|byte| *byte == b'\n').is_some() {
                    visit(&name, line)?;
                    line.clear();
                }
            }
        }
        self.unfinished
            .iter()
            .filter(|(_, line)| last && !line.is_empty())
            .try_for_each(|(name, line)| visit(name, line))
    }
}
