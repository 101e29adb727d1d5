//! Writes each batch to a table in one transaction, with its mark and the rows that were refused.

use std::pin::pin;

use anyhow::Result;
use ardea_instance::{Batch, Fatal, Instance, Record, Sink, SinkContext};
use bytes::Bytes;
use futures_util::SinkExt;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::runtime::Runtime;
use tokio_postgres::Client;

use super::rows::{Run, Runs};
use super::{Description, Table};
use crate::Live;
use crate::changes::runtime;
use crate::marks::{Mark, Marks};

/// The classes of SQLSTATE that blame a row.
const BAD_ROW: [&str; 6] = ["21", "22", "23", "44", "54", "P0"];

/// A sink that adds rows to a table, or with a [`key`](Self::key) replaces and deletes them.
#[derive(Clone, Serialize, Deserialize)]
pub struct Writer {
    table: Table,
    key: Vec<String>,
    #[serde(skip)]
    marks: Marks,
    #[serde(skip)]
    session: Live<(Session, Runtime)>,
}

struct Session {
    client: Client,
    table: Description,
    key: Vec<usize>,
}

impl Writer {
    pub(super) fn new(table: Table) -> Self {
        Self { table, key: Vec::new(), marks: Marks::default(), session: Live(None) }
    }

    /// Keeps one row for each value of these columns, which need a unique index.
    #[must_use]
    pub fn key(self, columns: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { key: columns.into_iter().map(Into::into).collect(), ..self }
    }

    /// Asks the server whether records with these fields can be written.
    pub fn check(&self, fields: &[String]) -> Result<()> {
        let ((session, _), is_own) =
            (Session::open(&self.table, &self.key)?, |it: &&String| !it.starts_with(['_', '*']));
        let unknown = fields.iter().filter(is_own).find(|it| session.table.column(it).is_none());
        unknown.map_or(Ok(()), |it| Err(Fatal::error(session.table.lacks(it))))
    }

    fn with_session<T>(&mut self, call: impl AsyncFnOnce(&Session) -> Result<T>) -> Result<T> {
        let called = self
            .session
            .with(|| Session::open(&self.table, &self.key), |it| it.1.block_on(call(&it.0)));
        called.map_err(|it| self.table.explain(it))
    }
}

impl Session {
    fn open(place: &Table, key: &[String]) -> Result<(Self, Runtime)> {
        let open = async {
            let client = place.connect().await?;
            let table = place.describe(&client).await?;
            let column =
                |it: &String| table.column(it).ok_or_else(|| Fatal::error(table.lacks(it)));
            let this = Self { key: key.iter().map(column).collect::<Result<_>>()?, client, table };
            let name = &this.table.quoted;
            if !key.is_empty() {
                let make = format!(
                    "CREATE TEMPORARY TABLE ardea_rows AS SELECT *, 0::bigint ardea_line, false ardea_gone FROM {name} LIMIT 0"
                );
                this.client.batch_execute(&make).await?;
                let key =
                    Vec::from_iter((0..this.table.columns.len()).map(|at| this.key.contains(&at)));
                let tried =
                    this.client.batch_execute(&format!("EXPLAIN {}", this.merge(&key))).await;
                if tried.as_ref().is_err_and(|it| it.code().is_some_and(|it| it.code() == "42P10"))
                {
                    return Err(Fatal::error(format!(
                        "{name} has no primary key or unique index on just the `key`; add one"
                    )));
                }
                tried?;
            }
            Ok(this)
        };
        let runtime = runtime()?;
        Ok((runtime.block_on(open).map_err(|it| place.explain(it))?, runtime))
    }

    /// Makes the tables for marks and for refused rows, unless their owner has.
    async fn make_tables(&self) -> Result<()> {
        let schema = &self.table.schema;
        let last = format!("{schema}.ardea_rejected");
        if !self
            .client
            .query_one("SELECT to_regclass($1) IS NOT NULL", &[&last])
            .await?
            .get::<_, bool>(0)
        {
            let make = format!(
                "SELECT pg_advisory_xact_lock(hashtext('ardea_progress')); \
                 CREATE TABLE IF NOT EXISTS {schema}.ardea_progress (writer text PRIMARY KEY, mark text COLLATE \"C\"); \
                 CREATE TABLE IF NOT EXISTS {schema}.ardea_rejected (writer text, mark text, record text, reason text)"
            );
            self.client.batch_execute(&make).await?;
        }
        Ok(())
    }

    fn names(
        &self,
        is_wanted: impl Fn(usize) -> bool,
        form: impl Fn(&str) -> String,
    ) -> Vec<String> {
        self.table
            .columns
            .iter()
            .enumerate()
            .filter(|it| is_wanted(it.0))
            .map(|it| form(&it.1.quoted))
            .collect()
    }

    /// The statement that applies the last of each key's rows.
    fn merge(&self, columns: &[bool]) -> String {
        let (table, is_key) = (&self.table.quoted, |at| self.key.contains(&at));
        let (all, key) = (
            self.names(|at| columns[at], str::to_owned).join(", "),
            self.names(is_key, str::to_owned).join(", "),
        );
        let equal = self.names(is_key, |it| format!("t.{it} = last.{it}")).join(" AND ");
        let changes = |from: &str| {
            self.names(|at| columns[at] && !is_key(at), |it| format!("{it} = {from}.{it}"))
                .join(", ")
        };
        let action = Some(changes("excluded"))
            .filter(|it| !it.is_empty())
            .map_or("NOTHING".to_owned(), |it| format!("UPDATE SET {it}"));
        // An insert would be refused for a column that it leaves null, even where the row is there.
        let (update, is_new) = match changes("last") {
            changes if changes.is_empty() || !columns.contains(&false) => Default::default(),
            changes => (
                format!(
                    ", changed AS (UPDATE {table} t SET {changes} FROM last WHERE NOT ardea_gone AND {equal})"
                ),
                format!("AND NOT EXISTS (SELECT FROM {table} t WHERE {equal})"),
            ),
        };
        format!(
            "WITH last AS (SELECT DISTINCT ON ({key}) * FROM ardea_rows ORDER BY {key}, ardea_line DESC), \
             gone AS (DELETE FROM {table} t USING last WHERE ardea_gone AND {equal}){update} \
             INSERT INTO {table} ({all}) OVERRIDING SYSTEM VALUE SELECT {all} FROM last WHERE NOT ardea_gone {is_new} \
             ON CONFLICT ({key}) DO {action}"
        )
    }

    async fn apply(&self, Run { columns, text }: Run) -> Result<(), tokio_postgres::Error> {
        let names = self.names(|at| columns[at], str::to_owned).join(", ");
        let copy = match self.key.is_empty() {
            true => format!("COPY {} ({names}) FROM STDIN", self.table.quoted),
            false => format!("COPY ardea_rows ({names}, ardea_line, ardea_gone) FROM STDIN"),
        };
        let mut sink = pin!(self.client.copy_in(&copy).await?);
        sink.send(Bytes::from(text)).await?;
        sink.finish().await?;
        if !self.key.is_empty() {
            self.client
                .batch_execute(&format!("{}; TRUNCATE ardea_rows", self.merge(&columns)))
                .await?;
        }
        Ok(())
    }

    /// Writes records, and returns those that are refused, which it finds by halving.
    async fn write(&self, records: &[&str]) -> Result<Vec<(String, String)>> {
        let (mut left, mut refused) = (vec![records], Vec::new());
        while let Some(records) = left.pop() {
            let mut runs = Runs {
                table: &self.table,
                key: &self.key,
                runs: Vec::new(),
                cells: Vec::new(),
                count: 0,
            };
            let unfit = records
                .iter()
                .filter_map(|&it| Some((runs.add(it).err()?.to_string(), it.to_owned())));
            let unfit = Vec::from_iter(unfit.map(|(reason, record)| (record, reason)));
            self.client.batch_execute("SAVEPOINT rows").await?;
            let mut applied = Ok(());
            for run in runs.runs.into_iter().filter(|it| !it.text.is_empty()) {
                if applied.is_ok() {
                    applied = self.apply(run).await;
                }
            }
            let blame = applied.as_ref().err().and_then(|it| it.as_db_error());
            let Some(blame) = blame.filter(|it| BAD_ROW.contains(&&it.code().code()[..2])) else {
                applied?;
                refused.extend(unfit);
                self.client.batch_execute("RELEASE rows").await?;
                continue;
            };
            self.client.batch_execute("ROLLBACK TO rows; RELEASE rows").await?;
            match records {
                [only] => refused.push((
                    (*only).to_owned(),
                    format!("Postgres refuses it: {}", blame.message()),
                )),
                _ => left.extend([&records[records.len() / 2..], &records[..records.len() / 2]]),
            }
        }
        Ok(refused)
    }

    async fn publish(&self, batch: &Batch<'_>) -> Result<Vec<(String, String)>> {
        let (client, schema, note) = (&self.client, &self.table.schema, Mark::of(batch)?);
        client
            .batch_execute("BEGIN ISOLATION LEVEL READ COMMITTED; SET CONSTRAINTS ALL IMMEDIATE")
            .await?;
        if let Some(Mark { writer, mark }) = &note {
            let advance = format!(
                "INSERT INTO {schema}.ardea_progress AS p VALUES ($1, $2) \
                 ON CONFLICT (writer) DO UPDATE SET mark = $2 WHERE p.mark < $2 COLLATE \"C\""
            );
            if client.execute(&advance, &[writer, mark]).await? == 0 {
                let select = format!(
                    "SELECT record, reason FROM {schema}.ardea_rejected WHERE (writer, mark) = ($1, $2)"
                );
                let refused = client.query(&select, &[writer, mark]).await?;
                client.batch_execute("COMMIT").await?;
                return Ok(refused.iter().map(|it| (it.get(0), it.get(1))).collect());
            }
        }
        let refused = self.write(&Vec::from_iter(str::from_utf8(batch.bytes)?.lines())).await?;
        if let Some(Mark { writer, mark }) = note.filter(|_| !refused.is_empty()) {
            let (records, reasons): (Vec<_>, Vec<_>) =
                refused.iter().map(|it| (&it.0, it.1.replace('\0', ""))).unzip();
            let keep = format!(
                "INSERT INTO {schema}.ardea_rejected SELECT $1, $2, * FROM unnest($3::text[], $4::text[])"
            );
            client.execute(&keep, &[&writer, &mark, &records, &reasons]).await?;
        }
        batch.written()?;
        client.batch_execute("COMMIT").await?;
        Ok(refused)
    }
}

impl Sink for Writer {
    type In<'a> = Record<'a>;

    const EXACTLY_ONCE: bool = true;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.marks = Marks::new(instance);
        let has_marks = self.marks.writer.is_some();
        self.with_session(async |it| if has_marks { it.make_tables().await } else { Ok(()) })
    }

    fn write(&mut self, record: Record, context: &mut SinkContext) -> Result<()> {
        context.stage_json(record)
    }

    fn prepare(&mut self, staged: &mut Vec<u8>, _: bool) -> Result<Value> {
        self.marks.next(staged)
    }

    fn publish(&mut self, batch: Batch) -> Result<()> {
        let refused = self.with_session(async |it| it.publish(&batch).await)?;
        refused.iter().for_each(|(record, reason)| batch.reject(record.as_bytes(), reason));
        Ok(())
    }
}
