//! PostgreSQL: a table's rows and changes as a source, and a table as a sink.

mod pgoutput;
mod read;
mod rows;
mod write;

use std::error::Error as _;
use std::time::Duration;

use anyhow::{Error, Result};
use ardea_instance::{Fatal, Unavailable};
use ardea_plan::suggest;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};
use tokio_postgres::Client;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;
pub use write::Writer;

use crate::{Changes, Server};

/// Values have the same text in each session.
const SETTINGS: [&str; 6] = [
    "TimeZone=UTC",
    "DateStyle=ISO",
    "bytea_output=hex",
    "extra_float_digits=3",
    "client_encoding=UTF8",
    "statement_timeout=0",
];

/// A table on a server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    server: Server,
    name: String,
    publication: Option<String>,
}

struct Attribute {
    name: String,
    /// As SQL.
    quoted: String,
    type_id: u32,
    is_array: bool,
    has_default: bool,
}

/// What the catalogue says of a table.
struct Description {
    id: u32,
    /// As SQL.
    schema: String,
    quoted: String,
    identity: i8,
    columns: Vec<Attribute>,
    /// The positions of the primary key's columns.
    key: Vec<usize>,
}

impl Table {
    /// At a URL like `postgres://USER:PASSWORD@HOST:5432/DATABASE`. The name may have a schema before it.
    pub fn new(url: &str, name: &str) -> Result<Self> {
        let mut server = Server::parse(url, &["postgres", "postgresql"], 5432)?;
        if server.user.is_empty() {
            "postgres".clone_into(&mut server.user);
        }
        if server.database.is_empty() {
            server.database.clone_from(&server.user);
        }
        Ok(Self { server, name: name.to_owned(), publication: None })
    }

    /// Reads changes through a publication that its owner has made, in place of one of the job's own.
    #[must_use]
    pub fn publication(self, name: &str) -> Self {
        Self { publication: Some(name.to_owned()), ..self }
    }

    /// Where it is.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// A source of its rows, and then of its changes.
    pub fn read(self) -> Changes<Self> {
        Changes::new(self)
    }

    /// A sink that adds rows to it.
    pub fn write(self) -> Writer {
        Writer::new(self)
    }

    /// Makes an error with a SQLSTATE [`Fatal`] or [`Unavailable`].
    fn refusal(&self, code: &str, message: &str) -> Error {
        let passes = ["08", "25006", "40", "53", "55006", "55P03", "57"]
            .iter()
            .any(|it| code.starts_with(it));
        let message = format!("Postgres at {} says: {message}", self.server);
        if passes { Unavailable::error(message) } else { Fatal::error(message) }
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Unavailable::error(format!("can't reach Postgres at {}: {cause}", self.server))
    }

    /// Says of any error of the client's whether to try again.
    fn explain(&self, error: Error) -> Error {
        let Some(error) = error.downcast_ref::<tokio_postgres::Error>() else { return error };
        let cause = error.source().map_or_else(|| error.to_string(), ToString::to_string);
        let io = error.source().and_then(|it| it.downcast_ref::<std::io::Error>());
        match error.as_db_error() {
            Some(error) => self.refusal(error.code().code(), error.message()),
            None if error.to_string().contains("TLS")
                && io.is_none_or(|it| it.kind() == std::io::ErrorKind::InvalidData) =>
            {
                self.server.distrust(cause)
            }
            None if io.is_some() || error.source().is_none() => self.unreachable(cause),
            None => self.refusal("", &cause),
        }
    }

    async fn connect(&self) -> Result<Client> {
        let Server { host, port, user, password, database, tls } = &self.server;
        let mut roots = rustls::RootCertStore::empty();
        match tls {
            Some(Some(path)) => {
                _ = roots.add_parsable_certificates(CertificateDer::pem_file_iter(path)?.flatten())
            }
            _ => roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned()),
        }
        let secure = rustls::ClientConfig::builder_with_provider(
            rustls::crypto::aws_lc_rs::default_provider().into(),
        );
        let secure = secure
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        let (mut config, patience) = (tokio_postgres::Config::new(), Duration::from_secs(10));
        config
            .host(host)
            .port(*port)
            .user(user)
            .password(password)
            .dbname(database)
            .application_name("ardea");
        config.ssl_mode(if tls.is_some() { SslMode::Require } else { SslMode::Disable });
        config.keepalives_idle(patience).tcp_user_timeout(patience * 6);
        let connecting =
            tokio::time::timeout(patience, config.connect(MakeRustlsConnect::new(secure)));
        let (client, connection) =
            connecting.await.map_err(|_| self.unreachable("it doesn't answer"))??;
        tokio::spawn(connection);
        client.batch_execute(&String::from_iter(SETTINGS.map(|it| format!("SET {it};")))).await?;
        Ok(client)
    }

    async fn describe(&self, client: &Client) -> Result<Description> {
        let tables = "FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p')";
        let find = format!(
            "SELECT c.oid, quote_ident(nspname), format('%I.%I', nspname, relname), relreplident {tables} \
             AND (relname IN ($1::text, lower($1)) AND pg_table_is_visible(c.oid) \
                  OR nspname || '.' || relname IN ($1, lower($1)) OR c.oid::regclass::text = $1) \
             ORDER BY relname COLLATE \"C\" LIMIT 1"
        );
        let Some(table) = client.query_opt(&find, &[&self.name]).await? else {
            let others = format!(
                "SELECT c.oid::regclass::text {tables} AND nspname !~ '^pg_|^information_schema$' LIMIT 1000"
            );
            let hint = suggest(
                &self.name,
                client.query(&others, &[]).await?.iter().map(|it| it.get::<_, &str>(0)),
            );
            return Err(Fatal::error(format!(
                "Postgres at {} has no table `{}`; {hint}",
                self.server, self.name
            )));
        };
        let columns = "SELECT attname::text, quote_ident(attname), atttypid, typcategory = 'A', atthasdef OR attidentity <> '', \
                       (SELECT array_position(conkey, attnum) FROM pg_constraint WHERE conrelid = attrelid AND contype = 'p') \
                       FROM pg_attribute JOIN pg_type t ON t.oid = atttypid \
                       WHERE attrelid = $1 AND attnum > 0 AND NOT attisdropped AND attgenerated = '' ORDER BY attnum";
        let rows = client.query(columns, &[&table.get::<_, u32>(0)]).await?;
        let place = |at: &usize| rows[*at].get::<_, Option<i32>>(5);
        let mut key = Vec::from_iter((0..rows.len()).filter(|it| place(it).is_some()));
        key.sort_by_key(place);
        let columns = rows.iter().map(|it| Attribute {
            name: it.get(0),
            quoted: it.get(1),
            type_id: it.get(2),
            is_array: it.get(3),
            has_default: it.get(4),
        });
        let (id, schema, quoted, identity) =
            (table.get(0), table.get(1), table.get(2), table.get(3));
        Ok(Description { id, schema, quoted, identity, columns: columns.collect(), key })
    }
}
