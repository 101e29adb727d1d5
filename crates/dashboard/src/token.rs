//! Tokens: what their holder may do and until when, with a signature.

use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_runtime::clock;
use aws_lc_rs::hmac;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use serde::{Deserialize, Serialize};

/// What a token allows.
#[derive(Serialize, Deserialize)]
pub struct Claims {
    /// It can make changes.
    pub operator: bool,
    /// It is for the topologies of this role alone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub role: Option<String>,
    /// In seconds since 1970.
    pub expires: u64,
}

impl Claims {
    /// For all roles, from now on.
    pub fn lasting(time: Duration, operator: bool) -> Self {
        Self { operator, role: None, expires: clock().saturating_add(time).as_secs() }
    }
}

/// Signs and checks tokens.
pub struct Key(hmac::Key);

impl Key {
    /// From a run's secret, for its master's tokens.
    pub fn new(secret: &[u8]) -> Self {
        let derived = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), b"dashboard");
        Self(hmac::Key::new(hmac::HMAC_SHA256, derived.as_ref()))
    }

    /// The tracker's, which is made when it is first needed. Deleting its file revokes every token.
    pub fn of_tracker() -> Result<Self> {
        let home = ardea_cluster::home().context("there is no home directory; set `ARDEA_HOME`")?;
        let path = home.join("tracker.key");
        let read = || {
            if !path.exists() {
                std::fs::create_dir_all(&home)?;
                let mut draft = tempfile::NamedTempFile::new_in(&home)?;
                draft.write_all(&random::<32>())?;
                // Another command may have been quicker.
                let _ = draft.persist_noclobber(&path);
            }
            std::fs::read(&path)
        };
        let secret = read().with_context(|| format!("can't use `{}`", path.display()))?;
        anyhow::ensure!(secret.len() >= 32, "`{}` is cut off; delete it", path.display());
        Ok(Self::new(&secret))
    }

    /// A token.
    pub fn sign(&self, claims: &Claims) -> String {
        let claims = serde_json::to_vec(claims).expect("plain values");
        [&claims, hmac::sign(&self.0, &claims).as_ref()]
            .map(|it| BASE64_URL_SAFE_NO_PAD.encode(it))
            .join(".")
    }

    pub(crate) fn check(&self, token: &str) -> Result<Claims, &'static str> {
        let read = || {
            let [claims, signature] = <[_; 2]>::from(token.trim().split_once('.')?)
                .map(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
            hmac::verify(&self.0, claims.as_ref()?, &signature?).ok()?;
            serde_json::from_slice::<Claims>(&claims?).ok()
        };
        let claims =
            read().ok_or("the token isn't one of this dashboard's; `ardea token` makes one")?;
        (claims.expires > clock().as_secs())
            .then_some(claims)
            .ok_or("the token has expired; `ardea token` makes another")
    }
}

pub(crate) fn random<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).expect("the kernel's randomness");
    bytes
}
