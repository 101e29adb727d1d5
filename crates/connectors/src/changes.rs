//! A table as a stream: its rows in the order of their keys, and then its changes from the server's log.
//!
//! A copy that is cut off goes on after its last key, from a new snapshot. So each stretch of keys has
//! the place in the log that it was copied at, and a change counts only if it comes after that.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Result, anyhow};
use ardea_instance::{Fatal, Next, Source, SourceContext, Unavailable};
use ardea_operators::json::is_number;
use ardea_operators::{Parse, Row, Typed};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::sync::mpsc::error::TryRecvError;
use tokio::sync::mpsc::{self, Receiver, Sender};

use crate::{Live, OPERATION};

/// How many events may wait for the instance.
const QUEUE: usize = 4096;

/// How a column's text becomes a value.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Integer,
    Number,
    Boolean,
    Json,
    /// A date and a time, with a space between and perhaps `+00` after.
    Time,
    Text,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Column {
    pub name: String,
    pub kind: Kind,
}

/// A row as JSON, and its key as bytes that sort as the copy does.
pub struct Change {
    pub key: Vec<u8>,
    json: Vec<u8>,
}

impl Change {
    /// From the text of each cell, and the positions of the key's. `is_whole` is false if only those are known.
    pub fn new(
        operation: &str,
        (columns, key): (&[Column], &[usize]),
        cells: &[Option<impl AsRef<str>>],
        is_whole: bool,
    ) -> Result<Self> {
        let mut this = Self { key: Vec::with_capacity(24), json: Vec::with_capacity(256) };
        for &at in key {
            let cell = cells[at].as_ref().map_or("", AsRef::as_ref);
            match columns[at].kind {
                Kind::Integer => this.key.extend((cell.parse::<i128>()? ^ i128::MIN).to_be_bytes()),
                _ => this.key.extend(cell.bytes().chain([0])),
            }
        }
        let json = &mut this.json;
        json.push(b'{');
        for (_, (column, cell)) in
            columns.iter().zip(cells).enumerate().filter(|it| is_whole || key.contains(&it.0))
        {
            serde_json::to_writer(&mut *json, &column.name)?;
            json.push(b':');
            match (column.kind, cell.as_ref().map(AsRef::as_ref)) {
                (_, None) => json.extend(b"null"),
                (Kind::Integer | Kind::Json, Some(cell)) => json.extend(cell.as_bytes()),
                (Kind::Number, Some(cell)) if is_number(cell) => json.extend(cell.as_bytes()),
                (Kind::Boolean, Some(cell)) => {
                    json.extend(if cell == "t" { "true" } else { "false" }.as_bytes())
                }
                (Kind::Time, Some(cell)) => {
                    let (local, zone) = cell.strip_suffix("+00").map_or((cell, ""), |it| (it, "Z"));
                    serde_json::to_writer(&mut *json, &(local.replacen(' ', "T", 1) + zone))?;
                }
                (_, Some(cell)) => serde_json::to_writer(&mut *json, cell)?,
            }
            json.push(b',');
        }
        ["\"", OPERATION, "\":\"", operation, "\"}"]
            .iter()
            .for_each(|it| json.extend(it.as_bytes()));
        Ok(this)
    }
}

/// What a database's thread has to tell. The numbers are places in its log.
pub enum Event {
    /// A copy begins, which has all changes before this place.
    Snapshot(u64),
    Copied(Change),
    CopyEnded,
    Changed(u64, Change),
    /// Something has happened to the table that isn't a change of rows.
    Untold(u64, String),
    /// All that follows can be had again from here.
    Reached(u64),
    /// The log begins here, since the job has released more than its position shows.
    Released(u64),
    /// What it needs to know of the table to read the log from here on.
    Schema(Value),
}

/// How far a table has been read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Position {
    /// The last key of each stretch, and the place that it was copied at.
    stretches: Vec<(Vec<u8>, u64)>,
    /// That place for all later keys, once the copy has ended.
    pub rest: Option<u64>,
    pub log: Option<u64>,
    /// How many changes after that have been dealt with.
    skip: u64,
    pub schema: Value,
}

/// What a database's thread is to do.
pub struct Task {
    pub job: String,
    pub component: String,
    pub position: Position,
    pub follows: bool,
    /// The place before which the log is no longer needed.
    pub safe: Arc<AtomicU64>,
    events: Sender<Result<Event>>,
}

impl Task {
    pub async fn tell(&self, event: Event) -> Result<()> {
        self.events.send(Ok(event)).await.map_err(|_| anyhow!("the source has stopped"))
    }

    /// Tells of a row that was inserted, updated or deleted. A new key is a delete and an insert.
    pub async fn changed(
        &self,
        at: u64,
        table: (&[Column], &[usize]),
        old: Option<(&[Option<impl AsRef<str>>], bool)>,
        new: Option<(&[Option<impl AsRef<str>>], &str)>,
    ) -> Result<()> {
        let gone = old
            .map(|(cells, is_whole)| Change::new("delete", table, cells, is_whole))
            .transpose()?;
        let mut come =
            new.map(|(cells, operation)| Change::new(operation, table, cells, true)).transpose()?;
        if let Some(gone) = gone.filter(|gone| come.as_ref().is_none_or(|it| it.key != gone.key)) {
            self.tell(Event::Changed(at, gone)).await?;
            come = new.map(|(cells, _)| Change::new("insert", table, cells, true)).transpose()?;
        }
        match come {
            Some(change) => self.tell(Event::Changed(at, change)).await,
            None => Ok(()),
        }
    }
}

/// A table on some kind of server.
pub trait Database: Clone + Serialize + Send + Sync + 'static {
    /// Its columns and the positions of the primary key's, unless it can't be read or followed.
    fn columns(&self, follows: bool) -> impl Future<Output = Result<(Vec<String>, Vec<usize>)>>;
    /// Copies the table unless that has been done, and then follows the log if it is to.
    fn feed(&self, task: &Task) -> impl Future<Output = Result<()>>;
    /// Whether following it keeps something on the server.
    const KEEPS: bool = false;
    /// Removes that.
    fn purge(&self, _job: &str, _component: &str) -> Result<()> {
        Ok(())
    }
}

pub fn runtime() -> std::io::Result<tokio::runtime::Runtime> {
    crate::server::choose_tls();
    tokio::runtime::Builder::new_current_thread().enable_all().build()
}

struct Feed {
    events: Receiver<Result<Event>>,
    safe: Arc<AtomicU64>,
    /// The place of the copy that is coming, and its last key so far.
    snapshot: (u64, Vec<u8>),
    /// The changes since the position's place.
    seen: u64,
    is_streaming: bool,
}

/// A source of a table's rows, and then of its changes.
#[derive(Clone, Serialize, Deserialize)]
pub struct Changes<D, P = Row> {
    database: D,
    follows: bool,
    parser: P,
    #[serde(skip, default = "Live::default")]
    feed: Live<Feed>,
}

impl<D> Changes<D> {
    pub(crate) fn new(database: D) -> Self {
        let parser = Row::new(&[ardea_instance::hosting::REST]);
        Self { database, follows: true, parser, feed: Live(None) }
    }

    /// Reads each row as a `T`.
    pub fn rows<T>(self) -> Changes<D, Typed<T>> {
        self.read_as(Typed::default())
    }

    /// Reads each row with a parser.
    pub fn read_as<P>(self, parser: P) -> Changes<D, P> {
        Changes { database: self.database, follows: self.follows, parser, feed: Live(None) }
    }
}

impl<D: Database, P> Changes<D, P> {
    /// Ends after the rows that there are, and needs no log.
    #[must_use]
    pub fn once(self) -> Self {
        Self { follows: false, ..self }
    }

    /// Asks the server for the table's columns and the positions of the primary key's, and checks that it can be read.
    pub fn columns(&self) -> Result<(Vec<String>, Vec<usize>)> {
        runtime()?.block_on(self.database.columns(self.follows))
    }
}

impl Feed {
    fn start(
        database: impl Database,
        follows: bool,
        position: &Position,
        names: [&str; 2],
    ) -> Result<Self> {
        let ((sender, events), safe) = (mpsc::channel(QUEUE), Arc::<AtomicU64>::default());
        let ([job, component], position) = (names.map(str::to_owned), position.clone());
        let (runtime, task) = (
            runtime()?,
            Task { job, component, position, follows, safe: safe.clone(), events: sender },
        );
        let work = move || {
            runtime.block_on(async {
                tokio::select! {
                    Err(error) = database.feed(&task) => drop(task.events.send(Err(error)).await),
                    () = task.events.closed() => {}
                }
            });
        };
        std::thread::Builder::new().name("database".to_owned()).spawn(work)?;
        Ok(Self { events, safe, snapshot: (0, Vec::new()), seen: 0, is_streaming: false })
    }

    /// Moves the position past an event, and returns the row or the notice that it brings, if that is new.
    fn pass(
        &mut self,
        event: Event,
        position: &mut Position,
    ) -> Result<Option<Result<Vec<u8>, String>>> {
        let (at, key, news) = match event {
            Event::Changed(at, change) => (at, change.key, Ok(change.json)),
            Event::Untold(at, what) => (at, Vec::new(), Err(what)),
            Event::Copied(Change { key, json }) => {
                if key <= std::mem::replace(&mut self.snapshot.1, key.clone()) {
                    return Err(Fatal::error(
                        "the table's primary key is of a type that it can't read in order",
                    ));
                }
                let is_new = position.stretches.last().is_none_or(|it| key > it.0);
                position.stretches.pop_if(|it| is_new && it.1 == self.snapshot.0);
                position.stretches.extend(is_new.then_some((key, self.snapshot.0)));
                return Ok(is_new.then_some(Ok(json)));
            }
            other => {
                match other {
                    Event::Snapshot(at) => {
                        (self.snapshot.0, position.log) = (at, position.log.or(Some(at)))
                    }
                    Event::CopyEnded => position.rest = Some(self.snapshot.0),
                    Event::Released(at) => (position.log, position.skip) = (Some(at), 0),
                    Event::Schema(schema) => position.schema = schema,
                    Event::Reached(at) => {
                        position.skip -= std::mem::take(&mut self.seen);
                        (position.log, self.is_streaming) = (position.log.max(Some(at)), true);
                    }
                    _ => {}
                }
                return Ok(None);
            }
        };
        self.seen += 1;
        let is_new = self.seen > position.skip;
        position.skip = position.skip.max(self.seen);
        let copied_at =
            position.stretches.iter().find(|it| key <= it.0).map(|it| it.1).or(position.rest);
        Ok((is_new && Some(at) >= copied_at).then_some(news))
    }
}

impl<D: Database, P: Parse> Source for Changes<D, P> {
    type Out<'a> = P::Out<'a>;
    type Partition = ();
    type Position = Position;

    fn partitions(&self) -> Result<Vec<()>> {
        Ok(vec![()])
    }

    fn name(&self, (): &()) -> String {
        "the table".to_owned()
    }

    fn size(&self, (): &()) -> Option<u64> {
        (!self.follows).then_some(0)
    }

    fn commit(&mut self, positions: &[((), Position)]) -> Result<()> {
        if let Some((feed, (_, position))) = self.feed.0.as_ref().zip(positions.first()) {
            feed.safe.fetch_max(position.log.unwrap_or_default(), Relaxed);
        }
        Ok(())
    }

    fn purge(&self, job: &str, component: &str) -> Result<()> {
        if self.follows { self.database.purge(job, component) } else { Ok(()) }
    }

    fn leftover(&self) -> Option<Value> {
        serde_json::to_value(&self.database).ok().filter(|_| D::KEEPS && self.follows)
    }

    fn read(
        &mut self,
        (): &(),
        position: &mut Position,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        let Self { database, follows, parser, feed } = self;
        let start =
            || Feed::start(database.clone(), *follows, position, [context.job(), context.name()]);
        let mut running = feed.0.take().map_or_else(start, Ok)?;
        let mut read = |feed: &mut Feed| {
            for _ in 0..QUEUE {
                if !*follows && position.rest.is_some() {
                    return Ok(Next::Done);
                }
                let event = match feed.events.try_recv() {
                    Ok(event) => event?,
                    Err(TryRecvError::Empty) if feed.is_streaming => return Ok(Next::Idle),
                    Err(TryRecvError::Empty) => return Ok(context.lag(Next::Idle)),
                    Err(TryRecvError::Disconnected) => {
                        return Err(Unavailable::error("its connection has ended"));
                    }
                };
                match feed.pass(event, position)? {
                    Some(Ok(json)) => match parser.json(&json) {
                        Ok(tuple) => tuple.map_or(Ok(()), |it| context.emit(it))?,
                        Err(error) => context.set_aside(&json, error),
                    },
                    Some(Err(what)) if context.sets_aside() => context.set_aside(b"", what),
                    Some(Err(what)) => {
                        return Err(Fatal::error(format!(
                            "{what}, so its changes no longer add up to the table; copy it again with \
                             `--fresh`, or add `on_error: set_aside` to go on with a dead letter"
                        )));
                    }
                    None => {}
                }
                context.place(|| {
                    format!("the table, at {:x} in the log", position.log.unwrap_or_default())
                })?;
                if context.is_interrupted() {
                    break;
                }
            }
            Ok(Next::More)
        };
        read(&mut running).inspect(|_| feed.0 = Some(running))
    }
}
