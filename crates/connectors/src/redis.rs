//! Redis as a sink. Each piece of a batch is one transaction, which sets the writer's mark too.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use ardea_instance::encoding::{Decoder, Encode, Encoder, Value as _};
use ardea_instance::{BadRecord, Batch, Fatal, Instance, Record, Sink, SinkContext, Unavailable};
use ardea_operators::NIL;
use ardea_operators::json::{each_field, plain, unquote};
use redis::{
    Client, Connection, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, RedisError,
    TlsCertificates, Value,
};
use serde::{Deserialize, Serialize};

use crate::marks::{Mark, Marks};
use crate::{Live, OPERATION, Server, is_delete};

/// How many records a transaction has, since the server does nothing else meanwhile.
const PIECE: usize = 2000;
const PATIENCE: Duration = Duration::from_secs(30);

/// What a record becomes.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Type {
    /// The fields of a hash. A null removes its field.
    Hash,
    /// A string of JSON.
    String,
    /// JSON at the end of a list.
    List,
    /// An entry of a stream.
    Stream,
}

/// A sink that writes to a Redis server.
#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    server: Server,
    /// Text and the names of fields, in turns.
    key: Vec<String>,
    kind: Type,
    #[serde(skip)]
    marks: Marks,
    /// The last mark that the server has confirmed.
    #[serde(skip)]
    last: Option<(String, String)>,
    #[serde(skip)]
    connection: Live<Connection>,
    #[serde(skip)]
    json: Vec<u8>,
}

/// A record's key, its JSON, and whether it is a delete.
type Staged<'a> = (&'a str, &'a [u8], bool);

impl Writer {
    /// At a URL like `redis://:PASSWORD@HOST:6379/0`. In the key, `{field}` stands for a field's value.
    pub fn new(url: &str, key: &str, kind: Type) -> Result<Self> {
        let (server, key) = (
            Server::parse(url, &["redis", "rediss"], 6379)?,
            Vec::from_iter(key.split(['{', '}']).map(str::to_owned)),
        );
        ensure!(key.len() % 2 == 1, "a `{{` in the `key` is never closed");
        ensure!(
            server.database.bytes().all(|it| it.is_ascii_digit()),
            "the database in the `url` must be a number"
        );
        let (marks, last, connection, json) = Default::default();
        Ok(Self { server, key, kind, marks, last, connection, json })
    }

    /// Where it writes.
    pub fn server(&self) -> &Server {
        &self.server
    }

    /// The fields that the key is made of.
    pub fn key_fields(&self) -> impl Iterator<Item = &String> {
        self.key.iter().skip(1).step_by(2)
    }

    /// Asks the server whether it lets the sink in.
    pub fn check(&self) -> Result<()> {
        connect(&self.server).map(drop).map_err(|it| self.explain(it))
    }

    fn explain(&self, error: Error) -> Error {
        let Some(cause) = error.downcast_ref::<RedisError>() else { return error };
        let passes = matches!(
            cause.code(),
            Some("LOADING" | "BUSY" | "READONLY" | "MASTERDOWN" | "OOM" | "MISCONF" | "NOREPLICAS")
        );
        match cause.to_string() {
            text if text.contains("certificate") => self.server.distrust(text),
            text if passes || cause.is_io_error() => {
                Unavailable::error(format!("can't reach Redis at {}: {text}", self.server))
            }
            text => Fatal::error(format!("Redis at {} says: {text}", self.server)),
        }
    }
}

fn connect(Server { host, port, user, password, database, tls }: &Server) -> Result<Connection> {
    crate::server::choose_tls();
    let mut settings = RedisConnectionInfo::default().set_db(database.parse().unwrap_or_default());
    if !password.is_empty() {
        settings = if user.is_empty() { settings } else { settings.set_username(user) }
            .set_password(password);
    }
    let address = match tls {
        None => ConnectionAddr::Tcp(host.clone(), *port),
        Some(_) => ConnectionAddr::TcpTls {
            host: host.clone(),
            port: *port,
            insecure: false,
            tls_params: None,
        },
    };
    let info = address.into_connection_info()?.set_redis_settings(settings);
    let client = match tls {
        Some(Some(path)) => Client::build_with_tls(
            info,
            TlsCertificates { client_tls: None, root_cert: Some(std::fs::read(path)?) },
        ),
        _ => Client::open(info),
    };
    let mut connection = client?.get_connection_with_timeout(PATIENCE / 3)?;
    connection
        .set_read_timeout(Some(PATIENCE))
        .and_then(|()| connection.set_write_timeout(Some(PATIENCE)))?;
    redis::cmd("PING").exec(&mut connection)?;
    Ok(connection)
}

/// The commands for a record.
fn commands(
    kind: Type,
    (key, json, is_delete): Staged,
) -> Result<impl Iterator<Item = redis::Cmd>> {
    let begin = |name| redis::cmd(name).arg(key).take();
    let (mut set, mut unset) =
        (begin(if kind == Type::Hash { "HSET" } else { "XADD" }), begin("HDEL"));
    match kind {
        Type::Hash | Type::String if is_delete => {
            return Ok([Some(begin("DEL")), None].into_iter().flatten());
        }
        Type::String => {
            return Ok([Some(begin("SET").arg(json).take()), None].into_iter().flatten());
        }
        Type::List => {
            return Ok([Some(begin("RPUSH").arg(json).take()), None].into_iter().flatten());
        }
        Type::Stream => _ = set.arg("*"),
        Type::Hash => {}
    }
    let bare = set.args_iter().len();
    each_field(str::from_utf8(json)?, |name, value| {
        match value {
            _ if kind == Type::Hash && name == OPERATION => &mut set,
            "null" => unset.arg(name),
            _ => set.arg(name).arg(&*unquote(value)?),
        };
        Ok(())
    })?;
    let (sets, unsets) =
        (set.args_iter().len() > bare, kind == Type::Hash && unset.args_iter().len() > 2);
    Ok([sets.then_some(set), unsets.then_some(unset)].into_iter().flatten())
}

/// Runs the commands of some records as one transaction. It says if that wasn't called off.
fn transact(
    connection: &mut Connection,
    kind: Type,
    piece: &[Staged],
    mark: Option<(&str, &str)>,
    batch: &Batch,
) -> Result<bool> {
    let (mut bytes, mut records) = (redis::cmd("MULTI").get_packed_command(), Vec::new());
    for &record in piece {
        for command in commands(kind, record)? {
            command.write_packed_command(&mut bytes);
            records.push(record.1);
        }
    }
    mark.iter().for_each(|(key, mark)| {
        redis::cmd("SET").arg(key).arg(mark).write_packed_command(&mut bytes)
    });
    connection.send_packed_command(&bytes)?;
    for _ in 0..1 + records.len() + usize::from(mark.is_some()) {
        connection.recv_response()?.extract_error()?;
    }
    batch.written()?;
    connection.send_packed_command(&redis::cmd("EXEC").get_packed_command())?;
    let replies = match connection.recv_response()? {
        Value::Array(replies) => replies,
        other => return Ok(other.extract_error().map(|_| false)?),
    };
    let mut refused = Vec::from_iter(
        records.iter().zip(replies).filter_map(|it| Some((it.0, it.1.extract_error().err()?))),
    );
    refused.dedup_by_key(|it| it.0.as_ptr());
    refused
        .iter()
        .for_each(|(record, error)| batch.reject(record, format!("Redis refuses it: {error}")));
    Ok(true)
}

/// Rejects again what Redis refused when an earlier attempt wrote these records.
fn recall(connection: &mut Connection, kind: Type, piece: &[Staged], batch: &Batch) -> Result<()> {
    let wanted = match kind {
        Type::String => return Ok(()),
        Type::Hash => "hash",
        Type::List => "list",
        Type::Stream => "stream",
    };
    let mut asking = redis::pipe();
    piece.iter().for_each(|it| _ = asking.cmd("TYPE").arg(it.0));
    for (record, found) in piece.iter().zip(asking.query::<Vec<String>>(connection)?) {
        if found != wanted && found != "none" {
            batch.reject(record.1, format!("Redis refuses it: WRONGTYPE its key holds a {found}"));
        }
    }
    Ok(())
}

impl Sink for Writer {
    type In<'a> = Record<'a>;

    const EXACTLY_ONCE: bool = true;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.marks = Marks::new(instance);
        self.connection.with(|| connect(&self.server), |_| Ok(())).map_err(|it| self.explain(it))
    }

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        let mut key = String::new();
        for (at, part) in self.key.iter().enumerate() {
            let value = || {
                record
                    .field(part)
                    .filter(|it| *it != NIL)
                    .ok_or_else(|| BadRecord::error(format!("its key `{part}` is null")))
            };
            key += &if at % 2 == 0 { part.into() } else { plain(value()?)? };
        }
        self.json.clear();
        serde_json::to_writer(&mut self.json, &record)?;
        Encoder::append(context.staged(), |staged| {
            key.encode(staged);
            staged.binary(&self.json);
            staged.boolean(is_delete(record));
        });
        Ok(())
    }

    fn prepare(&mut self, staged: &mut Vec<u8>, _: bool) -> Result<serde_json::Value> {
        self.marks.next(staged)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        let (note, staged, mut records) =
            (Mark::of(&batch)?, &mut Decoder::new(batch.bytes), Vec::new());
        while !staged.is_empty() {
            records.push((
                <&str>::decode(staged)?,
                <&[u8]>::decode(staged)?,
                bool::decode(staged)?,
            ));
        }
        let Self { server, kind, last, connection, .. } = self;
        let publish = |connection: &mut Connection| {
            for (number, piece) in records.chunks(PIECE).enumerate() {
                let Some(Mark { writer, mark }) = &note else {
                    transact(connection, *kind, piece, None, &batch)?;
                    continue;
                };
                let own = format!("{mark}-{number:06}");
                let (stored,): (Option<String>,) = redis::pipe()
                    .cmd("WATCH")
                    .arg(writer)
                    .ignore()
                    .get(writer)
                    .query(connection)?;
                if last.as_ref().is_some_and(|it| it.0 == *writer && Some(&it.1) > stored.as_ref())
                {
                    return Err(Fatal::error(format!(
                        "Redis at {server} has lost writes that it had confirmed; it keeps them through a restart with \
                         `appendonly yes` and `appendfsync always`"
                    )));
                }
                if stored.as_ref() < Some(&own) {
                    let is_done = transact(connection, *kind, piece, Some((writer, &own)), &batch)?;
                    is_done.ok_or_else(|| {
                        Unavailable::error("another attempt is writing the same batch")
                    })?;
                } else {
                    recall(connection, *kind, piece, &batch)?;
                }
                *last = Some((writer.clone(), own));
            }
            Ok(redis::cmd("UNWATCH").exec(connection)?)
        };
        connection.with(|| connect(server), publish).map_err(|it| self.explain(it))
    }
}
