//! A database's URL. Its password is in no message.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};
use url::Url;

/// Where a server is, and who to be there.
#[derive(Clone, Serialize, Deserialize)]
pub struct Server {
    pub(crate) host: String,
    pub(crate) port: u16,
    pub(crate) user: String,
    pub(crate) password: String,
    pub(crate) database: String,
    /// Whether it must show a certificate for its name, and the file with the authority of that.
    pub(crate) tls: Option<Option<PathBuf>>,
}

impl Server {
    /// Reads `SCHEME://USER:PASSWORD@HOST:PORT/DATABASE?OPTIONS`. The password needs no escapes.
    pub(crate) fn parse(url: &str, schemes: &[&str], port: u16) -> Result<Self> {
        let form =
            || format!("a `url` is like `{}://USER:PASSWORD@HOST:{port}/DATABASE`", schemes[0]);
        let url = url.trim().trim_start_matches("jdbc:");
        let (scheme, rest) =
            url.split_once("://").filter(|it| schemes.contains(&it.0)).with_context(form)?;
        let (who, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, password) = who.split_once(':').unwrap_or((who, ""));
        let url = Url::parse(&format!("{scheme}://{rest}")).ok().with_context(form)?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut this = Self {
            host: decode(url.host_str().unwrap_or("localhost").trim_matches(['[', ']'])),
            port: url.port().unwrap_or(port),
            user: decode(user),
            password: decode(password),
            database: decode(url.path().trim_matches('/')),
            tls: None,
        };
        let (mut wants_tls, mut authority) = (None, None);
        for (key, value) in url.query_pairs() {
            match (&*key, &*value.to_lowercase()) {
                ("user", _) => this.user = value.into_owned(),
                ("password", _) => this.password = value.into_owned(),
                ("host", _) => this.host = value.into_owned(),
                ("sslrootcert", _) => authority = Some(std::path::absolute(&*value)?),
                ("sslmode", "disable") => wants_tls = Some(false),
                ("sslmode", "require" | "verify-ca" | "verify-full") => wants_tls = Some(true),
                ("sslmode", _) => bail!("`sslmode` is `disable` or `verify-full`"),
                _ => bail!(
                    "a `url` takes the options `sslmode`, `sslrootcert`, `user`, `password` and `host`"
                ),
            }
        }
        if let Some(path) = &authority {
            ensure!(path.is_file(), "there is no file `{}` for `sslrootcert`", path.display());
        }
        let is_here = this.host == "localhost"
            || this.host.starts_with('/')
            || this.host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
        ensure!(
            scheme != "redis" || is_here || this.password.is_empty() || wants_tls.is_some(),
            "`redis://` would send the password in the clear; use `rediss://`, or add `?sslmode=disable` on a \
             network that you trust"
        );
        let wants_tls = wants_tls.or(scheme.starts_with("redis").then_some(scheme == "rediss"));
        this.tls = wants_tls.unwrap_or(!is_here || authority.is_some()).then_some(authority);
        Ok(this)
    }

    /// The error for a server that doesn't agree to TLS, or isn't trusted.
    pub(crate) fn distrust(&self, cause: impl fmt::Display) -> anyhow::Error {
        ardea_instance::Fatal::error(format!(
            "can't have TLS with {self}: {cause}; add `?sslrootcert=FILE` to the `url` for its authority, or \
             `?sslmode=disable` on a network that you trust"
        ))
    }
}

/// Chooses the library that TLS uses, which clients of several kinds leave open.
pub fn choose_tls() {
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}/{}", self.host, self.port, self.database)
    }
}
