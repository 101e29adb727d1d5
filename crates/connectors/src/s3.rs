//! Buckets as a volume, for paths like `s3://BUCKET/PATH`. The `AWS_*` variables say how to reach them.

use std::collections::{BTreeMap, HashMap};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ardea_volume::{Content, Info, Kind, Volume, found};
use bytes::Bytes;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::path::Path as Key;
use object_store::{
    Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, RetryConfig,
};
use tokio::runtime::Runtime;

/// The first request of a file is for this many bytes, and each that follows on for more, up to the second.
const PIECE: (u64, u64) = (256 << 10, 8 << 20);

/// Has this process understand such paths.
pub fn mount() {
    ardea_volume::mount("s3", Arc::new(S3::default()));
}

/// Gives a bucket settings, over those of the environment, before it is first used.
pub fn configure(bucket: &str, settings: &BTreeMap<String, String>) {
    SETTINGS.lock().expect("no panic under this lock").insert(bucket.to_owned(), settings.clone());
}

static SETTINGS: Mutex<BTreeMap<String, BTreeMap<String, String>>> = Mutex::new(BTreeMap::new());

/// A client of a bucket, with these settings over those of the environment.
pub fn client(bucket: &str, settings: &BTreeMap<String, String>) -> Result<AmazonS3, Error> {
    // Whoever calls tries again, and says meanwhile what is wrong.
    let retry = RetryConfig {
        max_retries: 2,
        retry_timeout: Duration::from_secs(5),
        ..RetryConfig::default()
    };
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    settings
        .iter()
        .try_fold(builder, |it, (key, value)| key.parse().map(|key| it.with_config(key, value)))?
        .build()
}

#[derive(Default)]
struct S3(Mutex<HashMap<String, Arc<Bucket>>>);

struct Bucket(AmazonS3, Runtime);

impl Bucket {
    fn ask<T>(&self, call: impl Future<Output = Result<T, Error>>) -> io::Result<T> {
        self.1.block_on(call).map_err(|error| {
            let kind = match &error {
                Error::NotFound { .. } => ErrorKind::NotFound,
                Error::AlreadyExists { .. } => ErrorKind::AlreadyExists,
                Error::Generic { .. } if !error.to_string().contains("status code: 4") => {
                    ErrorKind::NetworkDown
                }
                _ => ErrorKind::Other,
            };
            io::Error::new(kind, error.to_string())
        })
    }
}

impl S3 {
    fn locate(&self, path: &Path) -> io::Result<(Arc<Bucket>, Key)> {
        let text = path.to_string_lossy();
        let text = text.trim_start_matches("s3:").trim_start_matches('/');
        let ((name, key), mut buckets) = (
            text.split_once('/').unwrap_or((text, "")),
            self.0.lock().expect("no panic under this lock"),
        );
        if !buckets.contains_key(name) {
            let settings = SETTINGS.lock().expect("no panic under this lock").get(name).cloned();
            let store = client(name, &settings.unwrap_or_default())?;
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            buckets.insert(name.to_owned(), Arc::new(Bucket(store, runtime)));
        }
        Ok((buckets[name].clone(), Key::parse(key).map_err(io::Error::other)?))
    }
}

fn info(object: &ObjectMeta) -> Info {
    Info {
        kind: Kind::File,
        len: object.size,
        inode: 0,
        modified: (object.last_modified.timestamp(), 0),
    }
}

impl Volume for S3 {
    fn info(&self, path: &Path) -> io::Result<Info> {
        let (bucket, key) = self.locate(path)?;
        let object =
            (!key.is_root()).then(|| found(bucket.ask(bucket.0.head(&key)))).transpose()?.flatten();
        match object.filter(|it| it.size > 0 || self.list(path).is_ok_and(|it| it.is_empty())) {
            Some(object) => Ok(info(&object)),
            None if self.list(path)?.is_empty() => Err(ErrorKind::NotFound.into()),
            None => Ok(Info { kind: Kind::Folder, len: 0, inode: 0, modified: (0, 0) }),
        }
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let (bucket, key) = self.locate(folder)?;
        let listed = bucket.ask(bucket.0.list_with_delimiter(Some(&key)))?;
        let keys = listed.objects.iter().map(|it| &it.location).chain(&listed.common_prefixes);
        Ok(keys.filter(|it| **it != key).filter_map(|it| Some(it.filename()?.into())).collect())
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn Content>> {
        let (bucket, key) = self.locate(path)?;
        Ok(Box::new(Object {
            meta: bucket.ask(bucket.0.head(&key))?,
            bucket,
            piece: (0, Bytes::new()),
            at: 0,
        }))
    }

    fn make_folder(&self, _: &Path, _: bool) -> io::Result<()> {
        Ok(())
    }

    fn create(&self, path: &Path, content: &mut dyn Read) -> io::Result<bool> {
        let ((bucket, key), mut bytes) = (self.locate(path)?, Vec::new());
        content.read_to_end(&mut bytes)?;
        match bucket.ask(bucket.0.put_opts(&key, bytes.into(), PutMode::Create.into())) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            put => put.map(|_| true),
        }
    }

    fn write_at(&self, path: &Path, offset: u64, mut bytes: &[u8]) -> io::Result<()> {
        if offset > 0 {
            Err(ErrorKind::Unsupported.into())
        } else {
            self.create(path, &mut bytes).map(drop)
        }
    }

    fn rename(&self, _: &Path, _: &Path) -> io::Result<bool> {
        Err(ErrorKind::Unsupported.into())
    }

    fn replace(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let (bucket, key) = self.locate(path)?;
        bucket.ask(bucket.0.put(&key, bytes.to_vec().into())).map(drop)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let (bucket, key) = self.locate(path)?;
        self.list(path)?.iter().try_for_each(|it| self.remove(&path.join(it)))?;
        found(bucket.ask(bucket.0.delete(&key))).map(drop)
    }

    fn can_append(&self) -> bool {
        false
    }
}

/// One version of an object.
struct Object {
    bucket: Arc<Bucket>,
    meta: ObjectMeta,
    /// What was last fetched, and its offset.
    piece: (u64, Bytes),
    at: u64,
}

impl Read for Object {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let end = self.piece.0 + self.piece.1.len() as u64;
        if !(self.piece.0..end).contains(&self.at) && self.at < self.meta.size {
            let len = if self.at == end { self.piece.1.len() as u64 * 4 } else { 0 }
                .clamp(PIECE.0, PIECE.1);
            // A reader steps back a little at each block.
            let range = self.at.saturating_sub(PIECE.0 / 2)..self.meta.size.min(self.at + len);
            let options = GetOptions {
                if_match: self.meta.e_tag.clone(),
                range: Some(range.clone().into()),
                ..GetOptions::default()
            };
            let fetch =
                async { self.bucket.0.get_opts(&self.meta.location, options).await?.bytes().await };
            self.piece = (range.start, self.bucket.ask(fetch)?);
        }
        let len = self
            .piece
            .1
            .get(self.at.wrapping_sub(self.piece.0) as usize..)
            .unwrap_or_default()
            .read(buffer)?;
        self.at += len as u64;
        Ok(len)
    }
}

impl Seek for Object {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let SeekFrom::Start(at) = to else { return Err(ErrorKind::Unsupported.into()) };
        self.at = at;
        Ok(at)
    }
}

impl Content for Object {
    fn info(&self) -> io::Result<Info> {
        Ok(info(&self.meta))
    }
}
