//! Reads a run's logs as they grow and rotate.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

/// A position in each of a run's logs.
pub struct Logs {
    folder: PathBuf,
    /// Each part that has been opened, by its inode, which stays as it is renamed.
    parts: HashMap<u64, File>,
    /// The start of a line whose end is yet to be written, by log.
    unfinished: BTreeMap<String, Vec<u8>>,
    /// How much has been read of each file, if they are copies that containers have shipped.
    offsets: HashMap<PathBuf, u64>,
}

impl Logs {
    pub(crate) fn new(folder: PathBuf) -> Self {
        ardea_linux::process::raise_file_limit();
        Self { folder, parts: HashMap::new(), unfinished: BTreeMap::new(), offsets: HashMap::new() }
    }

    /// Visits the new lines of the wanted logs, each with its log's name. The `last` call also
    /// visits lines that have no end.
    pub fn read(
        &mut self,
        is_wanted: impl Fn(&str) -> bool,
        last: bool,
        mut visit: impl FnMut(&str, &[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        if ardea_volume::scheme(&self.folder).is_some() {
            let wanted =
                |name: &str, line: &[u8]| if is_wanted(name) { visit(name, line) } else { Ok(()) };
            return crate::yarn::logs::read(&self.folder, &mut self.offsets, wanted);
        }
        let mut found = Vec::new();
        for entry in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            if let Some((name, age)) =
                entry.file_name().to_string_lossy().rsplit_once(".log").filter(|it| is_wanted(it.0))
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
            let mut reader = BufReader::new(&*self.parts.entry(inode).or_insert(file));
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
