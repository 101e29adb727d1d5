//! Connections between a run's processes: mutual TLS, a greeting with the version, then lines of JSON.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_runtime::link;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use socket2::{SockRef, Socket, TcpKeepalive};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

/// The name in every certificate. What counts is who signed it.
const NAME: &str = "ardea";
/// A connection that makes no progress for this long is dead.
const STALL: Duration = Duration::from_secs(20);

pub type Connection = TlsStream<BufReader<TcpStream>>;

/// A run's own authority, and the one certificate that it signed before its key was thrown away.
/// They don't expire, which would only stop a long run: they are worth nothing after it.
#[derive(Clone, Serialize, Deserialize)]
pub struct Credentials {
    pub authority: Vec<u8>,
    pub certificate: Vec<u8>,
    pub key: Vec<u8>,
}

impl Credentials {
    pub fn generate() -> Result<Self> {
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.distinguished_name.push(DnType::CommonName, "Ardea topology");
        let (authority, key) = (
            CertifiedIssuer::self_signed(authority, KeyPair::generate_for(&rcgen::PKCS_ED25519)?)?,
            KeyPair::generate_for(&rcgen::PKCS_ED25519)?,
        );
        let certificate = CertificateParams::new([NAME.to_owned()])?.signed_by(&key, &authority)?;
        Ok(Self {
            authority: authority.der().to_vec(),
            certificate: certificate.der().to_vec(),
            key: key.serialize_der(),
        })
    }
}

/// Makes and takes connections.
#[derive(Clone)]
pub struct Tls {
    pub connector: TlsConnector,
    pub acceptor: TlsAcceptor,
    /// The most bytes to take from a socket at once.
    pub buffer: usize,
    pub version: &'static str,
}

impl Tls {
    pub fn new(credentials: &Credentials) -> Result<Self> {
        let Credentials { authority, certificate, key } = credentials.clone();
        let cipher_suites = vec![aws_lc_rs::cipher_suite::TLS13_AES_128_GCM_SHA256];
        let (provider, mut roots) = (
            Arc::new(CryptoProvider { cipher_suites, ..aws_lc_rs::default_provider() }),
            RootCertStore::empty(),
        );
        roots.add(authority.into())?;
        let (chain, key) = (vec![CertificateDer::from(certificate)], PrivatePkcs8KeyDer::from(key));
        let verifier =
            WebPkiClientVerifier::builder_with_provider(roots.clone().into(), provider.clone())
                .build()?;
        let server = ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()?;
        let mut server = server
            .with_client_cert_verifier(verifier)
            .with_single_cert(chain.clone(), key.clone_key().into())?;
        server.send_tls13_tickets = 0;
        let client =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let client =
            client.with_root_certificates(roots).with_client_auth_cert(chain, key.into())?;
        Ok(Self {
            connector: Arc::new(client).into(),
            acceptor: Arc::new(server).into(),
            buffer: 8 << 10,
            version: link::VERSION,
        })
    }

    pub async fn connect(&self, address: &str) -> Result<Connection> {
        let connect = async {
            let socket = self.tune(TcpStream::connect(address).await?)?;
            self.greet(self.connector.connect(NAME.try_into()?, socket).await?.into()).await
        };
        within(STALL, connect).await.with_context(|| format!("can't connect to {address}"))
    }

    /// Serves each connection that has the run's certificate and version, and logs the others.
    pub async fn serve<F: Future<Output = Result<()>> + Send>(
        self,
        listener: std::net::TcpListener,
        serve: impl Fn(Connection) -> F + Clone + Send + 'static,
    ) -> io::Result<()> {
        let listener = TcpListener::from_std(listener)?;
        loop {
            let Ok((socket, from)) = listener.accept().await else {
                // There may be no descriptor free just now.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (tls, serve) = (self.clone(), serve.clone());
            tokio::spawn(async move {
                let accept =
                    async { tls.greet(tls.acceptor.accept(tls.tune(socket)?).await?.into()).await };
                match within(STALL, accept).await {
                    // The other end tells of a connection that breaks.
                    Ok(connection) => drop(serve(connection).await),
                    Err(error) => {
                        crate::log(format!("refused a connection from {from}: {error:#}"))
                    }
                }
            });
        }
    }

    fn tune(&self, socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
        socket.set_nodelay(true)?;
        SockRef::from(&socket)
            .set_tcp_keepalive(&TcpKeepalive::new().with_time(STALL).with_interval(STALL / 10))?;
        SockRef::from(&socket).set_tcp_user_timeout(Some(STALL))?;
        Ok(BufReader::with_capacity(self.buffer, socket))
    }

    async fn greet(&self, mut connection: Connection) -> Result<Connection> {
        send(&mut connection, &self.version).await?;
        link::check(&receive::<String>(&mut connection).await?)?;
        Ok(connection)
    }
}

/// Listens on any free port, with a queue long enough for all containers at once.
pub fn listen(address: IpAddr) -> Result<(std::net::TcpListener, String)> {
    listen_at(SocketAddr::new(address, 0))
}

/// The same on one port.
pub fn listen_at(address: SocketAddr) -> Result<(std::net::TcpListener, String)> {
    let listen = || {
        let socket = Socket::new(
            socket2::Domain::for_address(address),
            socket2::Type::STREAM.nonblocking(),
            None,
        )?;
        socket.set_reuse_address(address.port() != 0)?;
        socket.bind(&address.into()).and_then(|()| socket.listen(4096))?;
        let listener = std::net::TcpListener::from(socket);
        listener.local_addr().map(|address| (listener, address.to_string()))
    };
    listen().with_context(|| format!("can't listen on {address}"))
}

pub fn runtime() -> io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work)
        .await
        .ok()
        .with_context(|| format!("no answer in {limit:?}"))?
}

pub async fn send(
    connection: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    connection.write_all(&line).await?;
    Ok(connection.flush().await?)
}

pub async fn receive<T: DeserializeOwned>(
    connection: &mut (impl AsyncBufRead + Unpin),
) -> Result<T> {
    let mut line = Vec::new();
    let read = match connection.read_until(b'\n', &mut line).await {
        // A process that dies doesn't close its TLS.
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => 0,
        read => read?,
    };
    anyhow::ensure!(read > 0, "the connection was closed");
    Ok(serde_json::from_slice(&line)?)
}

/// Sends each newest value of a channel, and passes on what arrives, until either fails or
/// nothing arrives for `patience`.
pub async fn converse<In: DeserializeOwned>(
    connection: Connection,
    mut outgoing: tokio::sync::watch::Receiver<Option<impl Serialize + Clone>>,
    patience: Duration,
    mut hear: impl FnMut(In) -> Result<()>,
) -> Result<()> {
    let (reader, mut writer) = tokio::io::split(connection);
    let mut reader = BufReader::new(reader);
    let speak = async {
        loop {
            let newest = outgoing.borrow_and_update().clone();
            if let Some(message) = newest {
                send(&mut writer, &message).await?;
            }
            outgoing.changed().await?;
        }
    };
    let listen = async {
        loop {
            hear(within(patience, receive(&mut reader)).await?)?;
        }
    };
    tokio::select! { ended = speak => ended, ended = listen => ended }
}
