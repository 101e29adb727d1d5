//! MySQL and MariaDB: a table's rows, and then its changes from the binlog.

mod binlog;
mod columns;

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use ardea_instance::{Fatal, Unavailable};
use ardea_plan::suggest;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, IoError, OptsBuilder, Row, SslOpts};
use serde::{Deserialize, Serialize};

use self::columns::Field;
use crate::changes::{Change, Column, Database, Event, Kind, Task};
use crate::{Changes, Server};

/// The server's errors that pass: too many connections, a shutdown, a lock, a killed query.
const PASSING: [u16; 10] = [1040, 1053, 1158, 1160, 1203, 1205, 1213, 1317, 1927, 4031];

/// A table on a server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Table {
    server: Server,
    name: String,
}

/// What the catalogue says of a table.
#[derive(Serialize, Deserialize)]
struct Description {
    database: String,
    name: String,
    fields: Vec<Field>,
    columns: Vec<Column>,
    key: Vec<usize>,
}

fn quote(name: &str) -> String {
    format!("`{}`", name.replace('`', "``"))
}

impl Description {
    fn layout(&self) -> (&[Column], &[usize]) {
        (&self.columns, &self.key)
    }

    fn quoted(&self) -> String {
        format!("{}.{}", quote(&self.database), quote(&self.name))
    }
}

impl Table {
    /// At a URL like `mysql://USER:PASSWORD@HOST:3306/DATABASE`. The name may have a database before it.
    pub fn new(url: &str, name: &str) -> Result<Self> {
        Ok(Self { server: Server::parse(url, &["mysql", "mariadb"], 3306)?, name: name.to_owned() })
    }

    /// Where it is.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// A source of its rows, and then of its changes.
    pub fn read(self) -> Changes<Self> {
        Changes::new(self)
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        Unavailable::error(format!("can't reach MySQL at {}: {cause}", self.server))
    }

    fn explain(&self, error: Error) -> Error {
        match error.downcast_ref() {
            Some(mysql_async::Error::Io(IoError::Io(cause)))
                if cause.kind() != std::io::ErrorKind::InvalidData =>
            {
                self.unreachable(cause)
            }
            Some(
                mysql_async::Error::Io(_)
                | mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer),
            ) => self.server.distrust(error),
            Some(mysql_async::Error::Driver(DriverError::ConnectionClosed)) => {
                self.unreachable(error)
            }
            Some(mysql_async::Error::Server(it)) if PASSING.contains(&it.code) => {
                self.unreachable(&it.message)
            }
            Some(mysql_async::Error::Server(it)) => {
                Fatal::error(format!("MySQL at {} says: {}", self.server, it.message))
            }
            _ => error,
        }
    }

    async fn connect(&self) -> Result<Conn> {
        let Server { host, port, user, password, database, tls } = self.server.clone();
        let tls =
            tls.map(|it| SslOpts::default().with_root_certs(Vec::from_iter(it.map(Into::into))));
        let options = OptsBuilder::default()
            .socket(host.starts_with('/').then_some(&host))
            .ip_or_hostname(&host)
            .tcp_port(port)
            .user(Some(user))
            .pass(Some(password))
            .db_name(Some(database).filter(|it| !it.is_empty()))
            .prefer_socket(false)
            .max_allowed_packet(Some(1 << 30))
            .ssl_opts(tls)
            .init(vec!["SET NAMES utf8mb4, time_zone = '+00:00', net_write_timeout = 3600, lock_wait_timeout = 2"]);
        let connecting = tokio::time::timeout(Duration::from_secs(10), Conn::new(options));
        Ok(connecting.await.map_err(|_| self.unreachable("it doesn't answer"))??)
    }

    async fn describe(&self, connection: &mut Conn) -> Result<Description> {
        let find = "SELECT table_schema, table_name, engine FROM information_schema.tables \
                    WHERE table_schema = DATABASE() AND table_name = ? OR CONCAT(table_schema, '.', table_name) = ? \
                    ORDER BY BINARY table_name = ? DESC";
        let found: Option<(String, String, Option<String>)> =
            connection.exec_first(find, (&self.name, &self.name, &self.name)).await?;
        let refuse = |what: String| Fatal::error(format!("MySQL at {}{what}", self.server));
        let Some((database, name, engine)) = found else {
            let others: Vec<String> = connection.query("SELECT table_name FROM information_schema.tables WHERE table_schema = DATABASE() LIMIT 1000").await?;
            return Err(refuse(format!(
                " has no table `{}`; {}",
                self.name,
                suggest(&self.name, others)
            )));
        };
        let columns = "SELECT c.column_name, data_type, column_type, character_set_name, k.ordinal_position \
                       FROM information_schema.columns c LEFT JOIN information_schema.key_column_usage k \
                       ON (k.table_schema, k.table_name, k.column_name, constraint_name) = (?, ?, c.column_name, 'PRIMARY') \
                       WHERE c.table_schema = ? AND c.table_name = ? ORDER BY c.ordinal_position";
        let field = |(name, base, full, charset, key)| Field { name, base, full, charset, key };
        let fields =
            connection.exec_map(columns, (&database, &name, &database, &name), field).await?;
        let mut key = Vec::from_iter((0..fields.len()).filter(|&at| fields[at].key.is_some()));
        key.sort_by_key(|&at| fields[at].key);
        if key.is_empty() || engine.is_none_or(|it| it != "InnoDB") {
            return Err(refuse(format!(
                ": `{name}` needs a primary key and InnoDB, so that a copy is consistent and can be resumed"
            )));
        }
        let columns = fields.iter().map(Field::column).collect::<Result<_>>()?;
        let mut table = Description { columns, database, name, fields, key };
        // MariaDB's JSON is a `longtext` with a check. How names are quoted in that depends on settings.
        if table.fields.iter().any(|it| it.base == "longtext") {
            let shown: Option<(Vec<u8>, Vec<u8>)> =
                connection.query_first(format!("SHOW CREATE TABLE {}", table.quoted())).await?;
            let bare = |text: &str| text.replace(['`', '"'], "");
            let shown = bare(&String::from_utf8_lossy(&shown.unwrap_or_default().1));
            for (field, column) in table.fields.iter().zip(&mut table.columns) {
                let check = format!("CHECK (json_valid({}))", bare(&field.name));
                if field.base == "longtext" && shown.contains(&check) {
                    column.kind = Kind::Json;
                }
            }
        }
        Ok(table)
    }

    /// Connects, and refuses a table that can't be read without gaps.
    async fn inspect(&self, follows: bool) -> Result<(Conn, Description)> {
        let mut connection = self.connect().await?;
        let table = self.describe(&mut connection).await?;
        // The binlog's library misreads such a time if it is below zero.
        if let Some(field) =
            table.fields.iter().find(|it| follows && ["time(1)", "time(2)"].contains(&&*it.full))
        {
            return Err(Fatal::error(format!(
                "it can't follow `{}`, which is a `{}`; make it a `time(3)`",
                field.name, field.full
            )));
        }
        let needed = [
            ("log_bin", "ON"),
            ("binlog_format", "ROW"),
            ("binlog_row_image", "FULL"),
            ("log_bin_compress", "OFF"),
            ("binlog_row_value_options", ""),
        ];
        let set = HashMap::<String, String>::from_iter(
            connection.query("SHOW GLOBAL VARIABLES LIKE '%log%'").await?,
        );
        match needed
            .iter()
            .find(|(name, value)| follows && set.get(*name).is_some_and(|it| it != value))
        {
            Some((name, value)) => Err(Fatal::error(format!(
                "MySQL at {} doesn't log every change; set `{name} = '{value}'`, or read it once with `follow: false`",
                self.server
            ))),
            None => Ok((connection, table)),
        }
    }

    /// Begins a snapshot, and returns its place in the binlog.
    async fn snapshot(
        &self,
        connection: &mut Conn,
        table: &Description,
        follows: bool,
    ) -> Result<u64> {
        let begin = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; START TRANSACTION WITH CONSISTENT SNAPSHOT";
        connection.query_drop(begin).await?;
        let status: Vec<(String, String)> =
            connection.query("SHOW STATUS LIKE 'binlog_snapshot_%'").await?;
        let find =
            |name: &str| status.iter().find(|it| it.0.ends_with(name)).map(|it| it.1.clone());
        let (file, offset): (String, u64) = match find("file").zip(find("position")) {
            _ if !follows => return Ok(0),
            Some((file, offset)) => (file, offset.parse()?),
            None => {
                // MySQL doesn't say where a snapshot is, so the table stands still while one begins.
                let mut holder = self.connect().await?;
                holder.query_drop(format!("LOCK TABLES {} READ", table.quoted())).await?;
                connection.query_drop(format!("COMMIT; {begin}")).await?;
                let show = if holder.server_version() >= (8, 2, 0) {
                    "SHOW BINARY LOG STATUS"
                } else {
                    "SHOW MASTER STATUS"
                };
                let place: Option<Row> = holder.query_first(show).await?;
                holder.disconnect().await?;
                place.and_then(|it| it.get(0).zip(it.get(1))).context("there is no binlog")?
            }
        };
        Ok(binlog::split(&file)?.1 << 32 | offset)
    }

    async fn copy(&self, connection: &mut Conn, table: &Description, task: &Task) -> Result<u64> {
        let at = self.snapshot(connection, table, task.follows).await?;
        task.tell(Event::Snapshot(at)).await?;
        let order = table.key.iter().map(|&at| match (&table.fields[at], table.columns[at].kind) {
            (field, Kind::Integer | Kind::Time) => quote(&field.name),
            (field, _) if field.base.contains("binary") => quote(&field.name),
            (field, _) => format!("CAST(CONVERT({} USING utf8mb4) AS BINARY)", quote(&field.name)),
        });
        let (names, order) =
            (Vec::from_iter(table.fields.iter().map(|it| quote(&it.name))), Vec::from_iter(order));
        let select = format!(
            "SELECT {} FROM {} ORDER BY {}",
            names.join(", "),
            table.quoted(),
            order.join(", ")
        );
        let mut rows = connection.exec_iter(select, ()).await?;
        while let Some(row) = rows.next().await? {
            let cells = row
                .unwrap()
                .into_iter()
                .zip(&table.fields)
                .map(|(value, field)| field.text(value, false));
            let cells = cells.collect::<Result<Vec<_>>>()?;
            task.tell(Event::Copied(Change::new("insert", table.layout(), &cells, true)?)).await?;
        }
        task.tell(Event::CopyEnded).await.map(|()| at)
    }
}

impl Database for Table {
    async fn columns(&self, follows: bool) -> Result<(Vec<String>, Vec<usize>)> {
        let (connection, table) = self.inspect(follows).await.map_err(|it| self.explain(it))?;
        let _ = connection.disconnect().await;
        Ok((table.columns.into_iter().map(|it| it.name).collect(), table.key))
    }

    async fn feed(&self, task: &Task) -> Result<()> {
        let feed = async {
            let ((mut connection, table), mut from) =
                (self.inspect(task.follows).await?, task.position.log);
            // The binlog has no names, so its rows are read as the table was at the position.
            let schema = from.map_or_else(
                || serde_json::to_value(&table),
                |_| Ok(task.position.schema.clone()),
            )?;
            task.tell(Event::Schema(schema.clone())).await?;
            if task.position.rest.is_none() {
                from = from.or(Some(self.copy(&mut connection, &table, task).await?));
            }
            connection.disconnect().await?;
            match task.follows {
                true => {
                    self.follow(serde_json::from_value(schema)?, from.unwrap_or_default(), task)
                        .await
                }
                false => Ok(()),
            }
        };
        feed.await.map_err(|it| self.explain(it))
    }
}
