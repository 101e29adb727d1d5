//! Who is asking, and what they may do.

use std::net::IpAddr;

use anyhow::Result;
use ardea_cluster::Namespace;
use ardea_cluster::watching::Dashboard;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode};

use crate::kerberos::Acceptor;
use crate::server::{Refusal, Request};
use crate::token::{Claims, Key};

pub enum User {
    Token(Claims),
    /// With the reply to its ticket.
    Kerberos(String, Vec<u8>),
    /// One whom YARN's proxy vouches for, and whether that is the topology's owner.
    Proxied(String, bool),
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Right {
    None,
    View,
    Operate,
}

impl User {
    pub fn name(&self) -> &str {
        match self {
            Self::Token(Claims { operator: true, .. }) => "an operator's token",
            Self::Token(_) => "a viewer's token",
            Self::Kerberos(name, _) | Self::Proxied(name, _) => name,
        }
    }

    pub fn right(&self, namespace: &Namespace) -> Right {
        let (role, roles) = (namespace.parts()[1], &namespace.watching().0.roles);
        let members = || [role, "*"].into_iter().filter_map(|it| roles.get(it));
        let is_among = |names: &[String]| names.iter().any(|it| it == "*" || it == self.name());
        let (operates, views) = (
            members().any(|it| is_among(&it.operators)),
            members().any(|it| is_among(&it.viewers)),
        );
        match self {
            Self::Token(claims) if claims.role.as_ref().is_some_and(|it| it != role) => Right::None,
            Self::Token(Claims { operator: true, .. }) => Right::Operate,
            Self::Kerberos(..) if operates => Right::Operate,
            Self::Token(_) | Self::Proxied(_, true) => Right::View,
            _ if operates || views => Right::View,
            _ => Right::None,
        }
    }

    pub fn require(&self, right: Right, namespace: &Namespace) -> Result<(), Refusal> {
        let (name, role) = (self.name(), namespace.parts()[1]);
        let (verb, members) =
            if right == Right::View { ("see", "viewers") } else { ("change", "operators") };
        let cure = match self {
            Self::Token(_) => {
                "`ardea token` makes another, with `--operator` for changes".to_owned()
            }
            Self::Proxied(..) if right == Right::Operate => {
                "nothing can be changed through YARN's proxy".to_owned()
            }
            _ => format!("add the name to `dashboard.roles.{role}.{members}` in `clusters.yaml`"),
        };
        let refusal = || {
            Refusal(
                StatusCode::FORBIDDEN,
                format!("{name} may not {verb} the topologies of the role `{role}`; {cure}"),
            )
        };
        (self.right(namespace) >= right).then_some(()).ok_or_else(refusal)
    }
}

pub struct Guard {
    key: Key,
    pub kerberos: Option<Acceptor>,
    /// The names that `Host` may have.
    pub names: Vec<String>,
    proxy: Option<(Vec<IpAddr>, String)>,
}

impl Guard {
    pub fn new(
        key: Key,
        settings: &Dashboard,
        proxy: Option<(Vec<IpAddr>, String)>,
    ) -> Result<Self> {
        let names = ["localhost".to_owned(), ardea_linux::process::host_name()]
            .into_iter()
            .chain(settings.names.clone());
        Ok(Self {
            key,
            kerberos: settings.keytab.as_deref().map(Acceptor::new).transpose()?,
            names: names.collect(),
            proxy,
        })
    }

    /// Refuses what another site's page has made a browser send.
    fn check_origin(&self, request: &Request) -> Result<(), Refusal> {
        let host = request.header("host").unwrap_or_default();
        let name = host
            .parse::<Authority>()
            .map(|it| it.host().trim_matches(['[', ']']).to_owned())
            .unwrap_or_default();
        // Only a name can be made to lead here by its owner.
        if name.parse::<IpAddr>().is_err()
            && !self.names.iter().any(|it| it.eq_ignore_ascii_case(&name))
        {
            let message = format!(
                "this isn't `{name:.100}`; if it is, add that to `dashboard.names` in `clusters.yaml`"
            );
            return Err(Refusal(StatusCode::MISDIRECTED_REQUEST, message));
        }
        let is_foreign = request
            .header("origin")
            .is_some_and(|it| it.split_once("://").is_none_or(|it| it.1 != host))
            || request
                .header("sec-fetch-site")
                .is_some_and(|it| !["same-origin", "none"].contains(&it));
        let is_link = request.head.method == Method::GET && request.head.uri.path() == "/";
        (!is_foreign || is_link).then_some(()).ok_or_else(|| {
            Refusal(StatusCode::FORBIDDEN, "the request comes from another site".to_owned())
        })
    }

    pub fn admit(&self, request: &Request) -> Result<User, Refusal> {
        self.check_origin(request)?;
        let unknown = |message: &str| Refusal(StatusCode::UNAUTHORIZED, message.to_owned());
        let in_query =
            request.query.token.as_deref().filter(|_| request.head.method == Method::GET);
        let given = request
            .header("authorization")
            .and_then(|it| it.split_once(' '))
            .or(in_query.map(|it| ("Bearer", it)));
        let Some((scheme, secret)) = given else {
            let proxy = self.proxy.as_ref().filter(|it| it.0.contains(&request.peer));
            let cookie = request
                .header("cookie")
                .and_then(|it| it.split(';').find_map(|it| it.trim().strip_prefix("proxy-user=")));
            let user = cookie.map(|it| {
                percent_encoding::percent_decode_str(it).decode_utf8_lossy().into_owned()
            });
            return match proxy.zip(user) {
                Some(((_, owner), user)) => Ok(User::Proxied(user.clone(), user == *owner)),
                None => Err(unknown("this needs a token; `ardea token` makes one")),
            };
        };
        if !request.is_private() {
            return Err(Refusal(
                StatusCode::FORBIDDEN,
                "from another host, credentials are taken only over `https://`".to_owned(),
            ));
        }
        match &self.kerberos {
            _ if scheme.eq_ignore_ascii_case("bearer") => {
                self.key.check(secret).map(User::Token).map_err(unknown)
            }
            Some(kerberos) if scheme.eq_ignore_ascii_case("negotiate") => {
                let accepted = BASE64_STANDARD
                    .decode(secret)
                    .map_err(Into::into)
                    .and_then(|it| kerberos.accept(&it));
                accepted
                    .map(|(name, reply)| User::Kerberos(name, reply))
                    .map_err(|it| unknown(&it.to_string()))
            }
            _ => Err(unknown("this needs `Authorization: Bearer TOKEN`")),
        }
    }
}
