//! What one port shows, which is a master's own topology or the tracker's many, and how each answer is dressed.

use std::net::TcpListener;

use anyhow::Result;
use ardea_cluster::watching::{Dashboard, Post, Run};
use ardea_cluster::{Client, Namespace, log};
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::{Method, Response, StatusCode};
use serde_json::json;

use crate::access::{Guard, User};
use crate::server::{self, Refusal, Request};
use crate::token::{Key, random};
use crate::{api, sinks};

const PAGE: &str = include_str!(concat!(env!("OUT_DIR"), "/page.html"));

pub enum Scope {
    Own(Run),
    /// Each with how many of its cluster, role and environment were chosen.
    Tracked(Vec<(Namespace, usize)>),
}

pub struct Site {
    pub scope: Scope,
    guard: Guard,
}

/// Serves a master's dashboard and sends its metrics, on threads of their own.
pub fn serve(Post { listener, run, proxy }: Post) -> Result<()> {
    sinks::start(&run)?;
    let settings = run.topology().0.watching().0.clone();
    let guard = Guard::new(Key::new(&run.client()?.secret()?), &settings, proxy)?;
    let serve = prepare(listener, &settings, Site { scope: Scope::Own(run), guard })?;
    std::thread::Builder::new()
        .spawn(|| serve().map_err(|it| log(format!("the dashboard has failed: {it:#}"))))?;
    Ok(())
}

/// What serves the tracker for ever, with the first cluster's settings. Each namespace comes with how many of
/// its cluster, role and environment were chosen.
pub fn track(
    listener: TcpListener,
    chosen: Vec<(Namespace, usize)>,
) -> Result<impl FnOnce() -> Result<()>> {
    let settings = chosen.first().map(|it| it.0.watching().0.clone()).unwrap_or_default();
    let guard = Guard::new(Key::of_tracker()?, &settings, None)?;
    prepare(listener, &settings, Site { scope: Scope::Tracked(chosen), guard })
}

fn prepare(
    listener: TcpListener,
    settings: &Dashboard,
    site: Site,
) -> Result<impl FnOnce() -> Result<()> + use<>> {
    let address = listener.local_addr()?.ip();
    let names = [&site.guard.names[..], &[address.to_string()]].concat();
    let tls = (!address.is_loopback() || settings.certificate.is_some())
        .then(|| server::acceptor(settings, names))
        .transpose()?;
    Ok(move || server::run(listener, tls, site))
}

impl Scope {
    pub fn namespaces(&self) -> Result<Vec<Namespace>> {
        let chosen = match self {
            Self::Own(run) => return Ok(vec![run.topology().0.clone()]),
            Self::Tracked(chosen) => chosen,
        };
        let mut all = Vec::<Namespace>::new();
        for (namespace, depth) in chosen {
            let is_wanted = |it: &Namespace| {
                it.parts()[..*depth] == namespace.parts()[..*depth]
                    && all.iter().all(|old| old.parts() != it.parts())
            };
            let more = Vec::from_iter(namespace.siblings()?.into_iter().filter(is_wanted));
            all.extend(more);
        }
        Ok(all)
    }

    pub fn names(&self, namespace: &Namespace) -> Result<Vec<String>> {
        match self {
            Self::Own(run) => Ok(vec![run.topology().1.to_owned()]),
            Self::Tracked(_) => namespace.names(),
        }
    }

    pub fn client(&self, namespace: &Namespace, name: &str) -> Result<Client> {
        match self {
            Self::Own(run) => run.client(),
            Self::Tracked(_) => Client::find(namespace, name),
        }
    }
}

impl Site {
    pub fn answer(&self, request: &Request) -> Response<String> {
        let (user, nonce) = (self.guard.admit(request), BASE64_STANDARD.encode(random::<18>()));
        let mut response = Response::builder();
        if let Ok(User::Kerberos(_, reply)) = &user {
            response = response
                .header("www-authenticate", format!("Negotiate {}", BASE64_STANDARD.encode(reply)));
        }
        let is_page = (&request.head.method, request.head.uri.path()) == (&Method::GET, "/");
        let page = || ("text/html; charset=utf-8", PAGE.replace("%NONCE%", &nonce));
        let (status, (kind, body)) = match user
            .and_then(|it| if is_page { Ok(page()) } else { api::route(&self.scope, &it, request) })
        {
            Ok(answer) => (StatusCode::OK, answer),
            // The page has no data, and asks for a token.
            Err(Refusal(status @ StatusCode::UNAUTHORIZED, _)) if is_page => (status, page()),
            Err(Refusal(status, error)) => {
                (status, (api::JSON, json!({"error": error}).to_string()))
            }
        };
        if status == StatusCode::UNAUTHORIZED {
            let negotiates = self.guard.kerberos.is_some() && request.is_private();
            response = response
                .header("www-authenticate", if negotiates { "Negotiate" } else { "Bearer" });
        }
        let policy = format!(
            "default-src 'none'; script-src 'nonce-{nonce}'; style-src 'nonce-{nonce}'; connect-src 'self'; \
             img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
        );
        let headers = [
            ("content-type", kind),
            ("content-security-policy", &policy),
            ("cache-control", "no-store"),
            ("referrer-policy", "same-origin"),
            ("x-content-type-options", "nosniff"),
        ];
        let response =
            headers.into_iter().fold(response, |all, (name, value)| all.header(name, value));
        response.status(status).body(body).expect("sound headers")
    }
}
