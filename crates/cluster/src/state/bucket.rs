//! The state manager on S3: an object for each key, which is replaced only if its ETag still matches.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use object_store::aws::AmazonS3;
use object_store::path::Path as Key;
use object_store::prefix::PrefixStore;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};
use tokio::runtime::Runtime;

use super::{StateManager, Version};

/// A state manager in a bucket.
pub struct Bucket {
    objects: PrefixStore<AmazonS3>,
    runtime: Runtime,
}

/// A value is stored after its version, so that no two have the same ETag.
const HEAD: usize = size_of::<Version>();

/// A version, a value and an ETag.
type Stored = (Version, Vec<u8>, Option<String>);

impl Bucket {
    /// Under this path of the bucket.
    pub fn new((bucket, path): (&str, &str), settings: &BTreeMap<String, String>) -> Result<Self> {
        let objects =
            PrefixStore::new(ardea_connectors::s3::client(bucket, settings)?, Key::parse(path)?);
        Ok(Self { objects, runtime: crate::connection::runtime()? })
    }

    fn call<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<Option<T>> {
        match self.runtime.block_on(call) {
            Err(
                Error::NotFound { .. } | Error::AlreadyExists { .. } | Error::Precondition { .. },
            ) => Ok(None),
            answer => answer.map(Some).context("can't use the state manager on S3"),
        }
    }

    fn read(&self, key: &str) -> Result<Option<Stored>> {
        let read = self.call(async {
            let object = self.objects.get(&Key::parse(key)?).await?;
            Ok((object.meta.e_tag.clone(), object.bytes().await?))
        })?;
        let split = |(tag, bytes): (_, &[u8])| {
            let (version, value) =
                bytes.split_first_chunk::<HEAD>().with_context(|| format!("`{key}` is cut off"))?;
            Ok((Version::from_le_bytes(*version), value.to_vec(), tag))
        };
        read.map(|(tag, bytes)| split((tag, &bytes))).transpose()
    }
}

impl StateManager for Bucket {
    fn get(&mut self, key: &str) -> Result<Option<(Version, Vec<u8>)>> {
        Ok(self.read(key)?.map(|it| (it.0, it.1)))
    }

    fn put(&mut self, key: &str, expected: Option<Version>, value: &[u8]) -> Result<bool> {
        let mode = match expected.map(|_| self.read(key)).transpose()?.flatten() {
            Some((version, _, e_tag)) if Some(version) == expected => {
                PutMode::Update(UpdateVersion { e_tag, version: None })
            }
            _ if expected.is_some() => return Ok(false),
            _ => PutMode::Create,
        };
        let bytes = [&fastrand::u64(..).to_le_bytes(), value].concat();
        Ok(self
            .call(self.objects.put_opts(&Key::parse(key)?, bytes.into(), mode.into()))?
            .is_some())
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        self.call(self.objects.delete(&Key::parse(key)?)).map(drop)
    }

    fn list(&mut self, namespace: &str) -> Result<Vec<String>> {
        let listed = self.call(self.objects.list_with_delimiter(Some(&Key::parse(namespace)?)))?;
        Ok(listed
            .iter()
            .flat_map(|it| &it.objects)
            .filter_map(|it| Some(it.location.filename()?.to_owned()))
            .collect())
    }
}
