//! HTTP on one port, with TLS or without. Each request is answered on a thread that may block.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ardea_cluster::watching::{Dashboard, Linger};
use ardea_plan::Problems;
use http_body_util::{BodyExt, Limited};
use hyper::StatusCode;
use hyper::body::{Bytes, Incoming};
use hyper::header::{CONNECTION, HeaderValue};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;

use crate::site::Site;

/// The most connections, the most requests in hand, and the most bytes in a body.
const LIMITS: (usize, usize, usize) = (256, 16, 64 << 10);
/// How long a client has for each part of a request.
const PATIENCE: Duration = Duration::from_secs(10);
/// How a TLS handshake starts.
const HANDSHAKE: u8 = 22;

#[derive(Default, Deserialize)]
pub struct Query {
    pub token: Option<String>,
    pub cluster: Option<String>,
    pub role: Option<String>,
    pub environment: Option<String>,
    pub component: Option<String>,
    pub log: Option<String>,
    pub long: Option<String>,
}

pub struct Request {
    pub head: hyper::http::request::Parts,
    pub query: Query,
    /// Unless it is too large or too slow.
    pub body: Option<Bytes>,
    pub peer: IpAddr,
    /// If this is set, the connection ends with the answer, and holds it until then.
    pub linger: Arc<OnceLock<Linger>>,
    is_encrypted: bool,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.head.headers.get(name).map(|it| it.to_str().unwrap_or("?"))
    }

    /// Whether no other host can have read it.
    pub fn is_private(&self) -> bool {
        self.is_encrypted || self.peer.is_loopback()
    }
}

pub struct Refusal(pub StatusCode, pub String);

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        match error.downcast() {
            Ok(Problems(all)) => Self(
                StatusCode::BAD_REQUEST,
                Vec::from_iter(all.into_iter().map(|it| it.message)).join("\n"),
            ),
            Err(error) => Self(StatusCode::BAD_GATEWAY, format!("{error:#}")),
        }
    }
}

pub fn acceptor(settings: &Dashboard, names: Vec<String>) -> Result<TlsAcceptor> {
    let (chain, key) = match (&settings.certificate, &settings.key) {
        (Some(chain), Some(key)) => (
            CertificateDer::pem_file_iter(chain)
                .and_then(Iterator::collect)
                .with_context(|| format!("can't read `{}`", chain.display()))?,
            PrivateKeyDer::from_pem_file(key)
                .with_context(|| format!("can't read `{}`", key.display()))?,
        ),
        (None, None) => {
            let made = rcgen::generate_simple_self_signed(names)?;
            (
                vec![made.cert.der().clone()],
                PrivateKeyDer::Pkcs8(made.signing_key.serialize_der().into()),
            )
        }
        _ => bail!("a dashboard's `certificate` and `key` go together; give both, or neither"),
    };
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(
        rustls::crypto::aws_lc_rs::default_provider(),
    ));
    Ok(Arc::new(
        config
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key)?,
    )
    .into())
}

/// Serves for ever.
pub fn run(listener: std::net::TcpListener, tls: Option<TlsAcceptor>, site: Site) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(LIMITS.1)
        .build()?;
    runtime.block_on(async {
        let (listener, site, room) =
            (TcpListener::from_std(listener)?, Arc::new(site), Arc::new(Semaphore::new(LIMITS.0)));
        loop {
            let place = room.clone().acquire_owned().await?;
            let Ok((socket, from)) = listener.accept().await else {
                // There may be no descriptor free just now.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let (tls, site) = (tls.clone(), site.clone());
            tokio::spawn(async move {
                (open(socket, from.ip().to_canonical(), tls, site).await, place)
            });
        }
    })
}

async fn open(
    socket: TcpStream,
    peer: IpAddr,
    tls: Option<TlsAcceptor>,
    site: Arc<Site>,
) -> Result<()> {
    let mut first = [0];
    socket.set_nodelay(true)?;
    timeout(PATIENCE, socket.peek(&mut first)).await??;
    match tls.filter(|_| first == [HANDSHAKE]) {
        Some(tls) => {
            converse(timeout(PATIENCE, tls.accept(socket)).await??, (peer, true), site).await
        }
        None => converse(socket, (peer, false), site).await,
    }
}

async fn converse(
    socket: impl AsyncRead + AsyncWrite + Unpin,
    (peer, is_encrypted): (IpAddr, bool),
    site: Arc<Site>,
) -> Result<()> {
    let linger = Arc::new(OnceLock::<Linger>::new());
    let answer = |request: hyper::Request<Incoming>| {
        let ((head, body), site, linger) = (request.into_parts(), site.clone(), linger.clone());
        async move {
            let body = timeout(PATIENCE, Limited::new(body, LIMITS.2).collect())
                .await
                .ok()
                .and_then(Result::ok)
                .map(|it| it.to_bytes());
            let query = serde_urlencoded::from_str(head.uri.query().unwrap_or_default())
                .unwrap_or_default();
            let request = Request { head, query, body, peer, linger, is_encrypted };
            let respond = move || {
                let mut response = site.answer(&request);
                if request.linger.get().is_some() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            };
            tokio::task::spawn_blocking(respond).await
        }
    };
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(PATIENCE);
    Ok(server.serve_connection(TokioIo::new(socket), hyper::service::service_fn(answer)).await?)
}
