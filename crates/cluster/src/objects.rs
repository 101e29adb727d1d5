//! The few operations that a checkpoint store needs, on `object_store` and on a mounted volume.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use ardea_connectors::s3::client;
use ardea_volume::{Volume, found, scheme};
use object_store::buffered::BufWriter;
use object_store::local::LocalFileSystem;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};

/// Files go to and from a bucket in parts of this size.
const PART: usize = 8 << 20;

/// Paths are `FOLDER/NAME`.
pub trait Objects: Send + Sync {
    fn list(&self, folder: &str) -> Result<Vec<String>>;
    fn get(&self, path: &str) -> Result<Option<Vec<u8>>>;
    /// Writes an object unless there is one, and says if it did.
    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool>;
    fn delete(&self, path: &str) -> Result<()>;
    fn upload(&self, path: &str, file: File) -> Result<()>;
    /// It says if there is such an object.
    fn download(&self, path: &str, file: &mut File) -> Result<bool>;
}

/// The bucket in an S3 URL, and the path in it.
pub fn bucket_of(url: &Path) -> Option<(&str, &str)> {
    url.to_str()?.strip_prefix("s3://")?.split_once('/')
}

pub fn open(root: &Path, s3: &BTreeMap<String, String>) -> Result<Box<dyn Objects>> {
    let objects: Arc<dyn ObjectStore> = match (bucket_of(root), scheme(root)) {
        (None, Some(_)) => return Ok(Box::new(Mounted(ardea_volume::of(root)?, root.to_owned()))),
        (None, None) => Arc::new(LocalFileSystem::new_with_prefix(root)?.with_fsync(true)),
        (Some((bucket, prefix)), _) => {
            Arc::new(PrefixStore::new(client(bucket, s3)?, Key::parse(prefix)?))
        }
    };
    Ok(Box::new(Bucket(objects, crate::connection::runtime()?)))
}

struct Bucket(Arc<dyn ObjectStore>, tokio::runtime::Runtime);

impl Bucket {
    /// The answer to a call, unless its object is absent.
    fn ask<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<Option<T>> {
        match self.1.block_on(call) {
            Err(Error::NotFound { .. }) => Ok(None),
            answer => Ok(Some(answer?)),
        }
    }
}

impl Objects for Bucket {
    fn list(&self, folder: &str) -> Result<Vec<String>> {
        let found = self.1.block_on(self.0.list_with_delimiter(Some(&folder.into())))?;
        Ok(found.objects.iter().filter_map(|it| Some(it.location.filename()?.to_owned())).collect())
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        self.ask(async { Ok(self.0.get(&Key::parse(path)?).await?.bytes().await?.to_vec()) })
    }

    fn create(&self, path: &str, bytes: &[u8]) -> Result<bool> {
        match self.1.block_on(self.0.put_opts(
            &Key::parse(path)?,
            bytes.to_vec().into(),
            PutMode::Create.into(),
        )) {
            Err(Error::AlreadyExists { .. }) => Ok(false),
            put => Ok(put.map(|_| true)?),
        }
    }

    fn delete(&self, path: &str) -> Result<()> {
        self.ask(self.0.delete(&Key::parse(path)?)).map(drop)
    }

    fn upload(&self, path: &str, file: File) -> Result<()> {
        self.1.block_on(async {
            let mut writer = BufWriter::with_capacity(self.0.clone(), Key::parse(path)?, PART)
                .with_max_concurrency(2);
            while let mut part = Vec::new()
                && (&file).take(PART as u64).read_to_end(&mut part)? > 0
            {
                writer.put(part.into()).await?;
            }
            Ok(tokio::io::AsyncWriteExt::shutdown(&mut writer).await?)
        })
    }

    fn download(&self, path: &str, file: &mut File) -> Result<bool> {
        let path = Key::parse(path)?;
        let Some(meta) = self.ask(self.0.head(&path))? else { return Ok(false) };
        for start in (0..meta.size).step_by(PART) {
            let part = self.0.get_range(&path, start..meta.size.min(start + PART as u64));
            let Some(part) = self.ask(part)? else { return Ok(false) };
            file.write_all(&part)?;
        }
        Ok(true)
    }
}

struct Mounted(Arc<dyn Volume>, PathBuf);

impl Mounted {
    fn put(&self, path: &str, content: &mut dyn Read) -> Result<bool> {
        let path = self.1.join(path);
        self.0.make_folder(&path.with_file_name(""), true)?;
        Ok(self.0.create(&path, content)?)
    }
}

impl Objects for Mounted {
    fn list(&self, folder: &str) -> Result<Vec<String>> {
        Ok(self
            .0
            .list(&self.1.join(folder))?
            .iter()
            .map(|it| it.to_string_lossy().into_owned())
            .collect())
    }

    fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        Ok(found(self.0.read(&self.1.join(path)))?)
    }

    fn create(&self, path: &str, mut bytes: &[u8]) -> Result<bool> {
        self.put(path, &mut bytes)
    }

    fn delete(&self, path: &str) -> Result<()> {
        Ok(self.0.remove(&self.1.join(path))?)
    }

    fn upload(&self, path: &str, mut file: File) -> Result<()> {
        self.put(path, &mut file).map(drop)
    }

    fn download(&self, path: &str, file: &mut File) -> Result<bool> {
        let Some(content) = found(self.0.open(&self.1.join(path)))? else { return Ok(false) };
        Ok(io::copy(&mut io::BufReader::with_capacity(1 << 20, content), file).map(|_| true)?)
    }
}
