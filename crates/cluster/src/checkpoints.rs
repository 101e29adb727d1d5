//! A topology's part of the checkpoint store, which is a folder or a bucket.
//!
//! `manifests/` has the numbered manifests, of which only the highest counts. Creating the next
//! number, if it is absent, is the commit, and is also how a new master fences the old. `plans/` has
//! what the job was started as, and `files/` the state, the dead letters and the pending output.

use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ardea_master::Manifest;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::local::LocalFileSystem;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, RetryConfig, path};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use xxhash_rust::xxh3::xxh3_64;

use crate::{Namespace, connection};

/// The version of manifests and plans.
const FORMAT: u32 = 1;
const MANIFESTS: &str = "manifests";
pub const PLANS: &str = "plans";
const FILES: &str = "files";
/// Files go to and from a bucket in parts of this size.
const PART: usize = 8 << 20;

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
    pub(crate) objects: Arc<dyn ObjectStore>,
    runtime: tokio::runtime::Runtime,
    /// Its path or its URL.
    pub(crate) place: String,
    /// The store's own folder of files, which instances then use directly.
    direct: Option<PathBuf>,
    /// Where they keep copies otherwise.
    pub(crate) cache: PathBuf,
}

fn absent_as_none<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    result
        .map(Some)
        .or_else(|error| if let Error::NotFound { .. } = error { Ok(None) } else { Err(error) })
}

fn object(folder: &str, name: &str) -> Result<path::Path, Error> {
    Ok(path::Path::parse(format!("{folder}/{name}"))?)
}

impl Checkpoints {
    /// Opens it, and makes its folder if that is what it is.
    pub fn open(namespace: &Namespace, name: &str) -> Result<Self> {
        let (root, mut direct) = (&namespace.cluster.checkpoints, None);
        let place =
            format!("{}/{}/{name}", root.to_string_lossy().trim_end_matches('/'), namespace.key);
        let open = || -> Result<Arc<dyn ObjectStore>> {
            let Some((bucket, prefix)) =
                place.strip_prefix("s3://").and_then(|it| it.split_once('/'))
            else {
                let folder = root.join(&namespace.key).join(name);
                DirBuilder::new()
                    .recursive(true)
                    .mode(0o700)
                    .create(direct.insert(folder.join(FILES)))?;
                return Ok(Arc::new(LocalFileSystem::new_with_prefix(folder)?.with_fsync(true)));
            };
            // Whoever calls tries again, and says meanwhile what is wrong.
            let retry = RetryConfig {
                max_retries: 2,
                retry_timeout: Duration::from_secs(5),
                ..RetryConfig::default()
            };
            let mut builder =
                AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
            for (key, value) in &namespace.cluster.s3 {
                builder = builder.with_config(key.parse::<AmazonS3ConfigKey>()?, value);
            }
            Ok(Arc::new(PrefixStore::new(builder.build()?, path::Path::parse(prefix)?)))
        };
        let objects =
            { open }().with_context(|| format!("can't use the checkpoint store `{place}`"))?;
        Ok(Self { objects, runtime: connection::runtime()?, place, direct, cache: PathBuf::new() })
    }

    fn call<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.runtime
            .block_on(work)
            .with_context(|| format!("can't use the checkpoint store `{}`", self.place))
    }

    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let found =
            self.call(async { Ok(self.objects.list_with_delimiter(Some(&folder.into())).await?) })?;
        Ok(found.objects.iter().filter_map(|it| Some(it.location.filename()?.to_owned())).collect())
    }

    fn get(&self, folder: &str, name: &str) -> Result<Option<Vec<u8>>> {
        let get =
            async { Ok(self.objects.get(&object(folder, name)?).await?.bytes().await?.to_vec()) };
        self.call(async { Ok(absent_as_none(get.await)?) })
    }

    /// Reads a manifest or a plan. The inner error is in what is stored, and not in the store.
    pub(crate) fn read<T: DeserializeOwned>(&self, folder: &str, name: &str) -> Result<Result<T>> {
        let content = self.get(folder, name)?.context("it is missing").and_then(|it| unseal(&it));
        Ok(content.with_context(|| format!("can't read `{}/{folder}/{name}`", self.place)))
    }

    /// Writes an object unless there is one, and says whether it has these bytes now. So a write
    /// whose outcome is unknown is settled by making it again.
    pub(crate) fn create(&self, folder: &str, name: &str, bytes: &[u8]) -> Result<bool> {
        let put = async {
            match self
                .objects
                .put_opts(&object(folder, name)?, bytes.to_vec().into(), PutMode::Create.into())
                .await
            {
                Err(Error::AlreadyExists { .. }) => Ok(false),
                put => Ok(put.map(|_| true)?),
            }
        };
        Ok(self.call(put)? || self.get(folder, name)?.is_some_and(|it| it == bytes))
    }

    fn delete(&self, folder: &str, is_doomed: impl Fn(&str) -> bool) -> Result<()> {
        self.list(folder)?.iter().filter(|it| is_doomed(it)).try_for_each(|name| {
            self.call(async {
                Ok(absent_as_none(self.objects.delete(&object(folder, name)?).await).map(drop)?)
            })
        })
    }

    fn highest(&self) -> Result<u64> {
        Ok(self.list(MANIFESTS)?.iter().filter_map(|it| it.parse().ok()).fold(0, u64::max))
    }

    /// The highest number, or 0, and its manifest. No older one ever stands in for one that is unreadable.
    pub fn latest(&self) -> Result<(u64, Result<Manifest>)> {
        loop {
            let number = self.highest()?;
            let manifest = if number == 0 {
                Ok(Manifest::default())
            } else {
                self.read(MANIFESTS, &format!("{number:020}"))?
            };
            if manifest.is_ok() || self.highest()? == number {
                return Ok((number, manifest));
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
        Ok(self.direct.iter().filter_map(|it| it.parent()).try_for_each(fs::remove_dir_all)?)
    }

    /// A folder with some files of the newest manifest, which no running job can delete from.
    pub fn pin(
        &self,
        choose: impl Fn(&Manifest) -> Vec<String>,
    ) -> Result<(Manifest, tempfile::TempDir)> {
        loop {
            let (number, manifest) = self.latest()?;
            let beside = self
                .direct
                .as_ref()
                .and_then(|it| it.parent())
                .map_or_else(std::env::temp_dir, Path::to_owned);
            let (manifest, folder, mut missing) = (manifest?, tempfile::tempdir_in(beside)?, None);
            for name in choose(&manifest).into_iter().filter(|it| !folder.path().join(it).exists())
            {
                let is_there = match &self.direct {
                    Some(files) => {
                        fs::hard_link(files.join(&name), folder.path().join(&name)).is_ok()
                    }
                    None => ardea_runtime::Store::download(self, folder.path(), &name)?,
                };
                missing = missing.or(Some(name).filter(|_| !is_there));
            }
            let Some(name) = missing else { return Ok((manifest, folder)) };
            ensure!(
                self.highest()? != number,
                "the checkpoint file `{name}` is missing from `{}`",
                self.place
            );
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
            return self.call(async { Ok(paths.try_for_each(|it| File::open(it)?.sync_all())?) });
        }
        let upload = async |name: &str| {
            let (file, path) = (File::open(folder.join(name))?, object(FILES, name)?);
            let mut writer =
                object_store::buffered::BufWriter::with_capacity(self.objects.clone(), path, PART)
                    .with_max_concurrency(2);
            while let mut part = Vec::new()
                && (&file).take(PART as u64).read_to_end(&mut part)? > 0
            {
                writer.put(part.into()).await?;
            }
            Ok(tokio::io::AsyncWriteExt::shutdown(&mut writer).await?)
        };
        names.iter().try_for_each(|name| self.call(upload(name)))
    }

    fn download(&self, folder: &Path, name: &str) -> Result<bool> {
        if self.direct.is_some() || folder.join(name).exists() {
            return Ok(folder.join(name).exists());
        }
        self.call(async {
            let (path, mut file) = (object(FILES, name)?, tempfile::NamedTempFile::new_in(folder)?);
            let Some(meta) = absent_as_none(self.objects.head(&path).await)? else {
                return Ok(false);
            };
            for start in (0..meta.size).step_by(PART) {
                file.write_all(
                    &self
                        .objects
                        .get_range(&path, start..meta.size.min(start + PART as u64))
                        .await?,
                )?;
            }
            Ok(file.persist(folder.join(name)).map(|_| true)?)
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
