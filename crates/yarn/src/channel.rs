//! Calls to one service, which may have several addresses and may be away for a while.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use hadoop_native::HadoopError;
use hadoop_native::config::Configuration;
use hadoop_native::rpc::{RpcConnection, RpcConnectionSettings};
use hadoop_native::security::{ClientAuth, KerberosCredentials, KerberosServerPrincipal};
use prost::Message;

use crate::config::NO_FOLDER;
use crate::{Config, Keytab, Token};

/// How long a server has to answer one call.
const DEADLINE: Duration = Duration::from_secs(10);
const MAX_BACKOFF: Duration = Duration::from_secs(1);

/// An exception that a server threw.
#[derive(Debug)]
pub struct Refusal {
    /// Its Java class, without the package.
    pub class: String,
    /// Its message, without the stack trace.
    pub message: String,
}

impl Refusal {
    /// The class of an error that is one, or else nothing.
    pub fn class_of(error: &anyhow::Error) -> &str {
        error.downcast_ref::<Self>().map_or("", |it| &it.class)
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.message, self.class)
    }
}

impl std::error::Error for Refusal {}

/// Java's message, up to its stack trace.
pub(crate) fn without_trace(message: &str) -> String {
    let lines = message.lines().filter(|it| !it.starts_with('\t') && !it.trim().is_empty());
    Vec::from_iter(lines.map(str::trim)).join("\n")
}

pub struct Channel {
    protocol: String,
    /// The first is in use.
    addresses: Vec<String>,
    pub token: Option<Token>,
    login: Option<Arc<ClientAuth>>,
    config: Arc<Configuration>,
    connection: Option<RpcConnection<()>>,
}

impl Channel {
    pub fn new(config: &Config, protocol: &str, addresses: Vec<String>) -> Result<Self> {
        let login = config.keytab.clone().map(|Keytab { principal, path }| {
            KerberosCredentials::new(Some(principal), Some(path), None)
        });
        Ok(Self {
            protocol: format!("org.apache.hadoop.yarn.api.{protocol}ProtocolPB"),
            addresses,
            token: None,
            login: login.transpose()?.flatten().map(ClientAuth::new),
            config: Arc::new(Configuration::new(
                Some(NO_FOLDER.to_owned()),
                Some(config.expanded().collect()),
            )?),
            connection: None,
        })
    }

    /// Another channel like this one, to another server.
    pub fn to(&self, address: String, token: Option<Token>) -> Self {
        let (protocol, config) = (self.protocol.clone(), self.config.clone());
        Self { protocol, addresses: vec![address], token, login: None, config, connection: None }
    }

    async fn connect(&self) -> hadoop_native::Result<RpcConnection<()>> {
        let setting = |key| self.config.get(key).map(str::to_owned);
        let pattern =
            setting("yarn.resourcemanager.principal.pattern").map(KerberosServerPrincipal::Pattern);
        let principal =
            setting("yarn.resourcemanager.principal").map(KerberosServerPrincipal::Configured);
        let settings = RpcConnectionSettings {
            protocol: &self.protocol,
            token_kind: "RM_DELEGATION_TOKEN",
            token_service: &self.addresses[0],
            token_service_aliases: &[],
            effective_user: None,
            auth: self.login.clone(),
            token: self.token.clone(),
            server_principal: pattern.or(principal),
        };
        RpcConnection::connect(
            &self.addresses[0],
            settings,
            None,
            &self.config,
            crate::runtime().handle(),
        )
        .await
    }

    async fn try_call<R: Message + Default>(
        &mut self,
        method: &str,
        request: &[u8],
    ) -> hadoop_native::Result<R> {
        let connection = match self.connection.take().filter(RpcConnection::is_alive) {
            Some(connection) => connection,
            None => self.connect().await?,
        };
        let reply = connection.call(method, request).await.map_err(|it| it.into_error())?;
        self.connection = Some(connection);
        Ok(R::decode_length_delimited(reply)?)
    }

    /// Makes a call that is safe to repeat, at each address in turn, until one answers it or the
    /// patience is over.
    pub async fn call<R: Message + Default>(
        &mut self,
        method: &str,
        request: &impl Message,
        patience: Duration,
    ) -> Result<R> {
        let (request, started, mut tries) =
            (request.encode_length_delimited_to_vec(), Instant::now(), 0);
        loop {
            let error = match tokio::time::timeout(DEADLINE, self.try_call(method, &request)).await
            {
                Ok(Ok(reply)) => return Ok(reply),
                Err(_) => anyhow::anyhow!("it didn't answer in {DEADLINE:?}"),
                Ok(Err(HadoopError::IOError(error))) => error.into(),
                Ok(Err(
                    HadoopError::RPCError(class, message)
                    | HadoopError::FatalRPCError(class, message),
                )) => {
                    let class = class.rsplit(['.', '$']).next().unwrap_or_default().to_owned();
                    let is_passing =
                        ["StandbyException", "RetriableException", "NMNotYetReadyException"]
                            .contains(&&*class);
                    let refusal = Refusal { class, message: without_trace(&message) }.into();
                    if is_passing { refusal } else { return Err(refusal) }
                }
                Ok(Err(HadoopError::GSSAPIError(.., cause))) => {
                    anyhow::bail!(crate::no_login(&cause))
                }
                Ok(Err(error)) => return Err(error.into()),
            };
            tries += 1;
            if started.elapsed() >= patience && tries >= self.addresses.len() {
                return Err(error).context(Unreachable(self.addresses.join(" or ")));
            }
            self.addresses.rotate_left(1);
            if tries % self.addresses.len() == 0 {
                tokio::time::sleep((started.elapsed() / 4).clamp(MAX_BACKOFF / 20, MAX_BACKOFF))
                    .await;
            }
        }
    }
}

/// No server answered at these addresses.
#[derive(Debug)]
pub struct Unreachable(String);

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "can't reach {}", self.0)
    }
}
