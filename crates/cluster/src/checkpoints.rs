//! A topology's part of the checkpoint store, which is a folder, on any volume, or a bucket.
//!
//! `manifests/` has the numbered manifests, of which only the highest counts. Creating the next
//! number, if it is absent, is the commit, and is also how a new master fences the old. `plans/` has
//! what the job was started as, and `files/` the state, the dead letters and the pending output.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use ardea_master::Manifest;
use ardea_state::StateFile;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::xxh3_64;

use crate::Namespace;
use crate::objects::{self, Objects};

/// The version of manifests and plans.
const FORMAT: u32 = 2;
const MANIFESTS: &str = "manifests";
pub const PLANS: &str = "plans";
const FILES: &str = "files";

/// A manifest or a plan, as it is stored.
#[derive(Serialize, Deserialize)]
struct Sealed<'a> {
    format: u32,
    /// Tells one writer's from an equal one of another's.
    nonce: u32,
    xxh3: u64,
    #[serde(borrow)]
    content: &'a RawValue,
}

pub fn seal(content: &impl Serialize) -> Result<Vec<u8>> {
    let content = &*to_raw_value(content)?;
    Ok(serde_json::to_vec(&Sealed {
        format: FORMAT,
        nonce: fastrand::u32(..),
        xxh3: xxh3_64(content.get().as_bytes()),
        content,
    })?)
}

pub fn unseal<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    #[derive(Deserialize)]
    struct Head {
        format: u32,
    }
    let Head { format } = serde_json::from_slice(bytes).context("it is cut off or corrupt")?;
    ensure!(format <= FORMAT, "it has format {format}, from a newer Ardea; use that");
    let Sealed { xxh3, content, .. } = serde_json::from_slice(bytes).context("it is corrupt")?;
    ensure!(xxh3 == xxh3_64(content.get().as_bytes()), "it is corrupt");
    Ok(serde_json::from_str(content.get())?)
}

/// The store of one topology.
pub struct Checkpoints {
    objects: Box<dyn Objects>,
    /// Its path or its URL.
    pub(crate) place: String,
    /// The store's own folder of files, which instances then use directly.
    direct: Option<PathBuf>,
    /// Where they keep copies otherwise.
    pub(crate) cache: PathBuf,
}

impl Checkpoints {
    /// Opens it, and makes its folder if that is on this machine.
    pub fn open(namespace: &Namespace, name: &str) -> Result<Self> {
        let root = namespace.cluster.checkpoints.join(&namespace.key).join(name);
        let (place, direct) = (
            root.display().to_string(),
            ardea_volume::scheme(&root).is_none().then(|| root.join(FILES)),
        );
        let open = || {
            direct.iter().try_for_each(|it| ardea_volume::of(it)?.make_folder(it, true))?;
            objects::open(&root, &namespace.cluster.s3)
        };
        let objects =
            open().with_context(|| format!("can't use the checkpoint store `{place}`"))?;
        Ok(Self { objects, place, direct, cache: PathBuf::new() })
    }

    fn call<T>(&self, work: impl FnOnce(&dyn Objects) -> Result<T>) -> Result<T> {
        work(&*self.objects)
            .with_context(|| format!("can't use the checkpoint store `{}`", self.place))
    }

    pub(crate) fn list(&self, folder: &str) -> Result<Vec<String>> {
        self.call(|it| it.list(folder))
    }

    fn get(&self, folder: &str, name: &str) -> Result<Option<Vec<u8>>> {
        self.call(|it| it.get(&format!("{folder}/{name}")))
    }

    /// Reads a manifest or a plan. The inner error is in what is stored, and not in the store.
    pub(crate) fn read<T: DeserializeOwned>(&self, folder: &str, name: &str) -> Result<Result<T>> {
        let content = self.get(folder, name)?.context("it is missing").and_then(|it| unseal(&it));
        Ok(content.with_context(|| format!("can't read `{}/{folder}/{name}`", self.place)))
    }

    /// Writes an object unless there is one, and says whether it has these bytes now. So a write
    /// whose outcome is unknown is settled by making it again.
    pub(crate) fn create(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<bool> {
        let is_made = self.call(|it| it.create(&format!("{folder}/{name}"), bytes))?;
        Ok(is_made || self.get(folder, name)?.is_some_and(|it| it == bytes))
    }

    /// A draft, named `.NAME.RANDOM`, goes when `NAME` would.
    pub(crate) fn delete(&self, folder: &str, is_doomed: impl Fn(&str) -> bool) -> Result<()> {
        let is_doomed = |name: &str| {
            is_doomed(
                name.strip_prefix('.').and_then(|it| it.rsplit_once('.')).map_or(name, |it| it.0),
            )
        };
        let mut doomed = self.list(folder)?.into_iter().filter(|it| is_doomed(it));
        doomed.try_for_each(|name| self.call(|it| it.delete(&format!("{folder}/{name}"))))
    }

    fn highest(&self) -> Result<u64> {
        Ok(self.list(MANIFESTS)?.iter().filter_map(|it| it.parse().ok()).fold(0, u64::max))
    }

    /// The highest number, or 0, and its manifest. No older one ever stands in for one that is unreadable.
    pub fn latest(&self) -> Result<(u64, Result<Manifest>)> {
        loop {
            let number = self.highest()?;
            let manifest = if number == 0 {
                Ok(Ok(Manifest::default()))
            } else {
                self.read(MANIFESTS, &format!("{number:020}"))
            };
            // A listing that a commit overtakes can miss both the old manifest and the new.
            if number > 0 && matches!(manifest, Ok(Ok(_))) || self.highest()? == number {
                return Ok((number, manifest?));
            }
        }
    }

    /// Creates a sealed manifest, and says whether it is the highest. Its number may have been free
    /// only because it had been tidied away.
    pub(crate) fn commit(&self, number: u64, sealed: &[u8]) -> Result<bool> {
        Ok(self.create(MANIFESTS, &format!("{number:020}"), sealed)? && self.highest()? == number)
    }

    /// Deletes what a committed manifest has made useless.
    pub(crate) fn tidy(&self, number: u64, manifest: &Manifest) -> Result<()> {
        self.delete(MANIFESTS, |it| it.parse().is_ok_and(|it: u64| it < number))?;
        self.delete(FILES, manifest.garbage())
    }

    /// Deletes every plan but one.
    pub(crate) fn keep_plan(&self, name: &str) -> Result<()> {
        self.delete(PLANS, |it| it != name)
    }

    /// Deletes everything.
    pub(crate) fn purge(&self) -> Result<()> {
        [MANIFESTS, PLANS, FILES].iter().try_for_each(|it| self.delete(it, |_| true))
    }

    /// Deletes its folder too.
    pub(crate) fn remove(self) -> Result<()> {
        self.purge()?;
        let root = Path::new(&self.place);
        // A bucket has no folders.
        let has_folder = ardea_volume::scheme(root) != Some("s3");
        Ok(if has_folder { ardea_volume::of(root)?.remove(root) } else { Ok(()) }?)
    }

    /// Takes in the files of a folder that [`pin`](Self::pin) has made.
    pub(crate) fn adopt(&self, folder: &Path) -> Result<()> {
        let names =
            fs::read_dir(folder)?.map(|it| Ok(it?.file_name().to_string_lossy().into_owned()));
        let names = names.collect::<Result<Vec<_>>>()?;
        for (name, files) in names.iter().zip(self.direct.iter().cycle()) {
            fs::hard_link(folder.join(name), files.join(name))?;
        }
        let folder = self.direct.as_deref().unwrap_or(folder);
        ardea_runtime::Store::upload(
            self,
            folder,
            &Vec::from_iter(names.iter().map(String::as_str)),
        )
    }

    /// The latest dead letters of one component or of all, as JSON: at most this many of each instance's.
    pub fn latest_letters(&self, only: Option<&str>, most: usize) -> Result<Vec<Vec<Vec<u8>>>> {
        let chains = |manifest: &Manifest| {
            let chosen =
                manifest.components.iter().filter(|it| only.is_none_or(|only| only == it.0));
            let chains = chosen.flat_map(|it| &it.1.instances).map(|it| &it.letters);
            // Older files are larger, and are left out once they would take long.
            let newest = |all: &Vec<StateFile>| {
                let sizes = all
                    .iter()
                    .rev()
                    .scan(0, |sum, it| Some(std::mem::replace(sum, *sum + it.bytes)));
                all[all.len() - sizes.take_while(|&it| it < 1 << 20).count()..].to_vec()
            };
            Vec::from_iter(chains.map(newest))
        };
        let (manifest, folder) =
            self.pin(|it| chains(it).into_iter().flatten().map(|it| it.name).collect())?;
        let latest = |files: Vec<StateFile>| {
            let mut letters = std::collections::VecDeque::new();
            ardea_state::file::merge(folder.path(), &files, |it| {
                letters.truncate(most - 1);
                letters.push_front(it.value.unwrap_or_default().to_vec());
                Ok(())
            })?;
            Ok(letters.into())
        };
        chains(&manifest).into_iter().map(latest).collect()
    }

    /// A folder with some files of the newest manifest, which no running job can delete from.
    pub fn pin(
        &self,
        choose: impl Fn(&Manifest) -> Vec<String>,
    ) -> Result<(Manifest, tempfile::TempDir)> {
        let beside = self.direct.as_ref().and_then(|it| it.parent());
        let folder = tempfile::tempdir_in(beside.map_or_else(std::env::temp_dir, Path::to_owned))?;
        let fetch = |name: &String| {
            let (copy, place) = (folder.path().join(name), &self.place);
            let is_there = match &self.direct {
                Some(files) => copy.exists() || fs::hard_link(files.join(name), copy).is_ok(),
                None => ardea_runtime::Store::download(self, folder.path(), name)?,
            };
            ensure!(is_there, "the checkpoint file `{name}` is missing from `{place}`");
            Ok(())
        };
        // A file can go at any point of its download. Those that have come serve the next try too.
        loop {
            let (number, manifest) = self.latest()?;
            let manifest = manifest?;
            let names = BTreeSet::from_iter(choose(&manifest));
            for copy in fs::read_dir(&folder)?.flatten() {
                if !names.contains(&*copy.file_name().to_string_lossy()) {
                    fs::remove_file(copy.path())?;
                }
            }
            let fetched = names.iter().try_for_each(fetch);
            if fetched.is_ok() || self.highest()? == number {
                return fetched.map(|()| (manifest, folder));
            }
        }
    }
}

impl ardea_runtime::Store for Checkpoints {
    fn folder(&self, instance: &str) -> PathBuf {
        self.direct.clone().unwrap_or_else(|| {
            // An instance that can't write there says so.
            let _ = fs::create_dir_all(self.cache.join(instance));
            self.cache.join(instance)
        })
    }

    fn upload(&self, folder: &Path, names: &[&str]) -> Result<()> {
        if self.direct.is_some() {
            let mut paths = names.iter().map(|it| folder.join(it)).chain([folder.to_owned()]);
            return self.call(|_| Ok(paths.try_for_each(|it| File::open(it)?.sync_all())?));
        }
        let upload = |name| {
            self.call(|it| it.upload(&format!("{FILES}/{name}"), File::open(folder.join(name))?))
        };
        names.iter().try_for_each(upload)
    }

    fn download(&self, folder: &Path, name: &str) -> Result<bool> {
        if self.direct.is_some() || folder.join(name).exists() {
            return Ok(folder.join(name).exists());
        }
        self.call(|it| {
            let mut file = tempfile::NamedTempFile::new_in(folder)?;
            Ok(it.download(&format!("{FILES}/{name}"), file.as_file_mut())?
                && file.persist(folder.join(name)).map(|_| true)?)
        })
    }

    fn evict(&self, folder: &Path, is_unneeded: &dyn Fn(&str) -> bool) {
        let copies = self
            .direct
            .is_none()
            .then(|| fs::read_dir(folder))
            .into_iter()
            .flatten()
            .flatten()
            .flatten();
        copies
            .filter(|it| is_unneeded(&it.file_name().to_string_lossy()))
            .for_each(|it| drop(fs::remove_file(it.path())));
    }
}
