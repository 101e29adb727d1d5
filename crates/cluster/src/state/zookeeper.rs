//! The state manager in ZooKeeper: a node for each key. No node is ephemeral, so a session that
//! expires loses nothing, and the next call opens another.

use std::io::Read;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::runtime::{Builder, Runtime};
use zookeeper_client::{Acls, Client, CreateMode, Error};

use super::{StateManager, Version};

const PATIENCE: Duration = Duration::from_secs(5);
/// ZooKeeper drops a connection that sends 1 MiB.
const MAX_NODE: usize = 1_000_000;

/// A state manager in ZooKeeper.
pub struct ZooKeeper {
    servers: String,
    root: String,
    password: Vec<u8>,
    client: Option<Client>,
    runtime: Runtime,
}

fn absent_as_default<T: Default>(result: Result<T, Error>) -> Result<T, Error> {
    result.or_else(|error| if error == Error::NoNode { Ok(T::default()) } else { Err(error) })
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').unwrap_or_default().0
}

impl ZooKeeper {
    /// Takes `HOST:PORT,HOST:PORT/ROOT`. The root is `ardea` by default. Only a client with the same
    /// password can read or change a namespace that this one has made.
    pub fn new(address: &str, password: Vec<u8>) -> Result<Self> {
        let (servers, root) = address.split_once('/').unwrap_or((address, "ardea"));
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        Ok(Self {
            servers: servers.to_owned(),
            root: format!("/{root}").trim_end_matches('/').to_owned(),
            password,
            client: None,
            runtime,
        })
    }

    fn call<T>(
        &mut self,
        key: &str,
        operation: impl AsyncFnOnce(&Client, &str) -> Result<T, Error>,
    ) -> Result<T> {
        let (path, living) = (
            format!("{}/{key}", self.root),
            self.client.take().filter(|it| !it.state().is_terminated()),
        );
        let call = async {
            let client = match living {
                Some(client) => client,
                None => {
                    Client::connector()
                        .with_fail_eagerly()
                        .with_auth("digest", &[b"ardea:", &*self.password].concat())
                        .connect(&self.servers)
                        .await?
                }
            };
            Ok((operation(&client, &path).await?, client))
        };
        let outcome = self.runtime.block_on(async {
            tokio::time::timeout(PATIENCE, call).await.unwrap_or(Err(Error::Timeout))
        });
        let advice = match outcome {
            Err(Error::NoAuth) => {
                "a cluster with another `store` has this root, so choose a new one"
            }
            _ => "is it up, and is that its address?",
        };
        let (value, client) = outcome
            .with_context(|| format!("can't use ZooKeeper at {}; {advice}", self.servers))?;
        self.client = Some(client);
        Ok(value)
    }
}

impl StateManager for ZooKeeper {
    fn get(&mut self, key: &str) -> Result<Option<(Version, Vec<u8>)>> {
        let found = self.call(key, async |client, path| {
            client.sync(path).await?;
            absent_as_default(client.get_data(path).await.map(Some))
        })?;
        let Some((packed, stat)) = found else { return Ok(None) };
        let mut value = Vec::new();
        flate2::read::ZlibDecoder::new(&packed[..])
            .read_to_end(&mut value)
            .map_err(|it| anyhow!("ZooKeeper's node for `{key}` isn't Ardea's: {it}"))?;
        Ok(Some((stat.mzxid as Version, value)))
    }

    fn put(&mut self, key: &str, expected: Option<Version>, value: &[u8]) -> Result<bool> {
        let mut packed = Vec::new();
        flate2::read::ZlibEncoder::new(value, flate2::Compression::fast())
            .read_to_end(&mut packed)?;
        ensure!(
            packed.len() <= MAX_NODE,
            "the record of `{key}` is over ZooKeeper's limit of 1 MB; use the store's state manager"
        );
        self.call(key, async |client, path| {
            let [open, options] = [Acls::anyone_all(), Acls::creator_all()]
                .map(|it| CreateMode::Persistent.with_acls(it));
            let written = match (client.check_stat(path).await?, expected) {
                (Some(stat), Some(it)) if stat.mzxid as Version == it => {
                    client.set_data(path, &packed, Some(stat.version)).await.map(drop)
                }
                (None, None) => {
                    client.mkdir(parent(parent(path)), &open).await?;
                    client.mkdir(parent(path), &options).await?;
                    client.create(path, &packed, &options).await.map(drop)
                }
                _ => Err(Error::BadVersion),
            };
            match written {
                Err(Error::BadVersion | Error::NodeExists | Error::NoNode) => Ok(false),
                written => written.map(|()| true),
            }
        })
    }

    fn delete(&mut self, key: &str) -> Result<()> {
        self.call(key, async |client, path| absent_as_default(client.delete(path, None).await))
    }

    fn list(&mut self, namespace: &str) -> Result<Vec<String>> {
        self.call(namespace, async |client, path| {
            absent_as_default(client.list_children(path).await)
        })
    }
}
