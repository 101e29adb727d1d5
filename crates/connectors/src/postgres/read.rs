//! Copies a table from a snapshot, and follows it through a replication slot of the job's own.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Error, Result};
use ardea_instance::Fatal;
use futures_util::TryStreamExt;
use pgwire_replication::{
    Lsn, PgWireError, ReplicationClient, ReplicationConfig, ReplicationEvent, TlsConfig,
};
use tokio_postgres::types::{PgLsn, Type};
use tokio_postgres::{Client, SimpleQueryMessage};

use super::pgoutput::{Cells, Message, parse};
use super::{Description, SETTINGS, Table};
use crate::Server;
use crate::changes::{Change, Column, Database, Event, Kind, Task, runtime};

/// How often the server hears how much of its log it may drop.
const FEEDBACK: Duration = Duration::from_millis(500);

/// Of the slot, and of the publication unless the user has one.
fn slot_name(job: &str, component: &str) -> String {
    format!("ardea_{job}_{:08x}", ardea_transport::key::hash_text(component, 0) as u32)
}

fn column(name: &str, type_id: u32) -> Column {
    let kind = match Type::from_oid(type_id).unwrap_or(Type::TEXT) {
        Type::INT2 | Type::INT4 | Type::INT8 | Type::OID => Kind::Integer,
        Type::NUMERIC | Type::FLOAT4 | Type::FLOAT8 => Kind::Number,
        Type::BOOL => Kind::Boolean,
        Type::JSON | Type::JSONB => Kind::Json,
        Type::TIMESTAMP | Type::TIMESTAMPTZ => Kind::Time,
        _ => Kind::Text,
    };
    Column { name: name.to_owned(), kind }
}

impl Table {
    fn explain_all(&self, error: Error) -> Error {
        match error.downcast_ref() {
            Some(PgWireError::Server(message)) => {
                self.refusal(message.rsplit_once("SQLSTATE ").map_or("", |it| it.1), message)
            }
            Some(PgWireError::Tls(cause)) if cause.contains("certificate") => {
                self.server.distrust(cause)
            }
            Some(PgWireError::Auth(cause)) => self.refusal("", cause),
            Some(PgWireError::MessageTooLarge { .. }) => Fatal::from_error(error),
            Some(other) => self.unreachable(other),
            None => self.explain(error),
        }
    }

    fn replication(&self, slot: &str) -> ReplicationConfig {
        let Server { host, port, user, password, database, tls } = &self.server;
        ReplicationConfig::new(
            host,
            user,
            password,
            database,
            slot,
            self.publication.as_deref().unwrap_or(slot),
        )
        .with_port(*port)
        .with_tls(tls.clone().map_or_else(TlsConfig::disabled, |it| {
            TlsConfig::verify_full(it).with_sni_hostname(host)
        }))
        .with_options(SETTINGS.map(|it| format!("-c {it}")).join(" "))
        .with_application_name("ardea")
        .with_status_interval(FEEDBACK)
    }

    /// Connects, and refuses a table that can't be read without gaps.
    async fn inspect(&self, follows: bool) -> Result<(Client, Description)> {
        let client = self.connect().await?;
        let table = self.describe(&client).await?;
        let facts = "SELECT current_setting('wal_level'), rolsuper OR rolreplication OR EXISTS \
                     (SELECT FROM pg_roles r WHERE r.rolname = 'rds_replication' AND pg_has_role(r.oid, 'member')), \
                     EXISTS (SELECT FROM pg_publication_tables WHERE pubname = $1 AND format('%I.%I', schemaname, tablename) = $2) \
                     FROM pg_roles WHERE rolname = current_user";
        let facts = client.query_one(facts, &[&self.publication, &table.quoted]).await?;
        let (name, once) = (&table.quoted, "or read it once with `follow: false`");
        let fault = match &self.publication {
            _ if table.key.is_empty() => {
                format!("{name} has no primary key; add one, so that a copy can be resumed")
            }
            _ if !follows => return Ok((client, table)),
            _ if facts.get::<_, &str>(0) != "logical" => {
                format!("its log has no changes; set `wal_level = logical` and restart it, {once}")
            }
            _ if !facts.get::<_, bool>(1) => {
                format!("the user can't read its log; run `ALTER ROLE … REPLICATION`, {once}")
            }
            _ if !b"df".contains(&(table.identity as u8)) => {
                format!("run `ALTER TABLE {name} REPLICA IDENTITY DEFAULT`, {once}")
            }
            Some(publication) if !facts.get::<_, bool>(2) => {
                format!("there is no publication `{publication}` with {name} in it")
            }
            _ => return Ok((client, table)),
        };
        Err(Fatal::error(format!("Postgres at {}: {fault}", self.server)))
    }

    /// Sees to it that the job has its slot, and returns the place that this has been moved to.
    async fn keep_log(
        &self,
        client: &Client,
        table: &Description,
        slot: &str,
        is_new: bool,
    ) -> Result<u64> {
        let find = "SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = $1";
        if let Some(row) = client.query_opt(find, &[&slot]).await? {
            let place = row.get::<_, Option<PgLsn>>(0);
            return place
                .map(u64::from)
                .ok_or_else(|| self.refusal("55006", "the job's slot is still being made"));
        }
        if !is_new {
            return Err(Fatal::error(format!(
                "the job's slot `{slot}` is gone from Postgres at {}, and changes with it; start again with `--fresh`",
                self.server
            )));
        }
        if self.publication.is_none() {
            let make = format!(
                "DROP PUBLICATION IF EXISTS {slot}; CREATE PUBLICATION {slot} FOR TABLE {} WITH (publish_via_partition_root)",
                table.quoted
            );
            let cure = "or name a `publication` that the table's owner has made";
            client.batch_execute(&make).await.map_err(|error| match error.as_db_error() {
                Some(error) => self.refusal(
                    error.code().code(),
                    &format!("{}; grant that, {cure}", error.message()),
                ),
                None => error.into(),
            })?;
        }
        client
            .execute("SELECT pg_create_logical_replication_slot($1, 'pgoutput')", &[&slot])
            .await?;
        Ok(0)
    }

    /// Returns the place in the log that the copy stands at.
    async fn copy(
        &self,
        client: &Client,
        table: &Description,
        slot: &str,
        task: &Task,
    ) -> Result<u64> {
        client.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
        let mut at = 0;
        if task.follows {
            // Only a new slot gives a snapshot together with its place.
            let mut sender = ReplicationClient::connect_gated(self.replication(slot)).await?;
            let make = format!(
                "CREATE_REPLICATION_SLOT {slot}_{:x} TEMPORARY LOGICAL pgoutput EXPORT_SNAPSHOT",
                fastrand::u32(..)
            );
            let made = sender.simple_query(&make).await?;
            let cell = |at: usize| str::from_utf8(made.first()?.get(at)?.as_ref()?).ok();
            let (place, snapshot) = cell(1).zip(cell(2)).context("the server gave no snapshot")?;
            client.batch_execute(&format!("SET TRANSACTION SNAPSHOT '{snapshot}'")).await?;
            at = place.parse::<Lsn>()?.as_u64();
        }
        task.tell(Event::Snapshot(at)).await?;
        let columns = Vec::from_iter(table.columns.iter().map(|it| column(&it.name, it.type_id)));
        let order = table.key.iter().map(|&at| match &table.columns[at] {
            it if columns[at].kind == Kind::Integer || it.type_id == Type::UUID.oid() => {
                it.quoted.clone()
            }
            it => format!("convert_to(format('%s', {}), 'UTF8')", it.quoted),
        });
        let (names, order) =
            (Vec::from_iter(table.columns.iter().map(|it| &*it.quoted)), Vec::from_iter(order));
        let select = format!(
            "SELECT {} FROM {} ORDER BY {}",
            names.join(", "),
            table.quoted,
            order.join(", ")
        );
        let mut rows = pin!(client.simple_query_raw(&select).await?);
        while let Some(message) = rows.try_next().await? {
            if let SimpleQueryMessage::Row(row) = message {
                let cells = Vec::from_iter((0..row.len()).map(|at| row.get(at)));
                task.tell(Event::Copied(Change::new(
                    "insert",
                    (&columns, &table.key),
                    &cells,
                    true,
                )?))
                .await?;
            }
        }
        client.batch_execute("COMMIT").await?;
        task.tell(Event::CopyEnded).await.map(|()| at)
    }

    /// The log leaves out a large value that an update hasn't changed, so it is taken from the table.
    async fn complete(
        (client, table): (&Client, &Description),
        (columns, key): (&[Column], &[usize]),
        new: &Cells<'_>,
        old: Option<&Cells<'_>>,
    ) -> Result<Vec<Option<String>>> {
        let known = |at: usize| new[at].or_else(|| old?[at].filter(Option::is_some));
        let mut cells =
            Vec::from_iter((0..new.len()).map(|at| known(at).flatten().map(str::to_owned)));
        for at in (0..new.len()).filter(|&at| known(at).is_none()) {
            let Some(attribute) = table.columns.iter().find(|it| it.name == columns[at].name)
            else {
                continue;
            };
            let own = serde_json::Map::from_iter(
                key.iter().map(|&at| (columns[at].name.clone(), cells[at].clone().into())),
            );
            let equal = Vec::from_iter(
                table.key.iter().map(|&at| format!("t.{0} = k.{0}", table.columns[at].quoted)),
            );
            let select = format!(
                "SELECT format('%s', t.{0}) FROM {1} t, json_populate_record(NULL::{1}, $1::text::json) k WHERE t.{0} IS NOT NULL AND {2}",
                attribute.quoted,
                table.quoted,
                equal.join(" AND ")
            );
            cells[at] = client
                .query_opt(&select, &[&serde_json::to_string(&own)?])
                .await?
                .map(|it| it.get(0));
        }
        Ok(cells)
    }

    async fn follow(
        &self,
        (client, table): (&Client, &Description),
        slot: &str,
        from: u64,
        task: &Task,
    ) -> Result<()> {
        let config =
            self.replication(slot).with_start_lsn(Lsn::from_u64(from)).with_ack_lsn(Lsn::ZERO);
        let mut log = ReplicationClient::connect(config).await?;
        log.wait_started().await?;
        task.tell(Event::Reached(from)).await?;
        let (mut columns, mut key, mut transaction) = (Vec::new(), Vec::new(), None);
        let mut feedback = tokio::time::interval(FEEDBACK);
        loop {
            let event = tokio::select! {
                biased;
                _ = feedback.tick() => None,
                event = log.recv() => Some(event?.ok_or_else(|| self.unreachable("its log has ended"))?),
            };
            let data = match event {
                Some(ReplicationEvent::XLogData { data, .. }) => data,
                other => {
                    match other {
                        None => log.update_applied_lsn(Lsn::from_u64(task.safe.load(Relaxed))),
                        Some(ReplicationEvent::Begin { final_lsn, .. }) => {
                            transaction = Some(final_lsn.as_u64())
                        }
                        Some(ReplicationEvent::Commit { end_lsn, .. }) => {
                            transaction = None;
                            task.tell(Event::Reached(end_lsn.as_u64())).await?;
                        }
                        Some(ReplicationEvent::KeepAlive { wal_end, .. })
                            if transaction.is_none() =>
                        {
                            task.tell(Event::Reached(wal_end.as_u64())).await?;
                        }
                        Some(_) => {}
                    }
                    continue;
                }
            };
            let at = transaction.unwrap_or_default();
            match parse(&data).context("can't read the log")? {
                Message::Relation(id, attributes) if id == table.id => {
                    let place = |&at: &usize| {
                        attributes.iter().position(|it| it.0 == table.columns[at].name)
                    };
                    let changed = || {
                        Fatal::error(
                            "the table's primary key has changed; start again with `--fresh`",
                        )
                    };
                    key = table.key.iter().map(place).collect::<Option<_>>().ok_or_else(changed)?;
                    columns = attributes.iter().map(|it| column(it.0, it.1)).collect();
                }
                Message::Change { table: id, is_insert, old, new } if id == table.id => {
                    let (layout, operation) =
                        ((&columns[..], &key[..]), if is_insert { "insert" } else { "update" });
                    let completed = match &new {
                        Some(new) if new.contains(&None) => Some(
                            Self::complete(
                                (client, table),
                                layout,
                                new,
                                old.as_ref().map(|it| &it.0),
                            )
                            .await?,
                        ),
                        _ => None,
                    };
                    let flat = |cells: Cells<'_>| {
                        Vec::from_iter(cells.into_iter().map(|it| it.flatten().map(str::to_owned)))
                    };
                    let (old, new) =
                        (old.map(|it| (flat(it.0), it.1)), completed.or_else(|| new.map(flat)));
                    task.changed(
                        at,
                        layout,
                        old.as_ref().map(|it| (&it.0[..], it.1)),
                        new.as_ref().map(|it| (&it[..], operation)),
                    )
                    .await?;
                }
                Message::Truncate(tables) if tables.contains(&table.id) => {
                    task.tell(Event::Untold(
                        at,
                        "the table was truncated, which gives no deletes".to_owned(),
                    ))
                    .await?;
                }
                _ => {}
            }
        }
    }
}

impl Database for Table {
    const KEEPS: bool = true;

    async fn columns(&self, follows: bool) -> Result<(Vec<String>, Vec<usize>)> {
        let (_, table) = self.inspect(follows).await.map_err(|it| self.explain(it))?;
        Ok((table.columns.into_iter().map(|it| it.name).collect(), table.key))
    }

    async fn feed(&self, task: &Task) -> Result<()> {
        let feed = async {
            let ((client, table), slot) =
                (self.inspect(task.follows).await?, slot_name(&task.job, &task.component));
            let mut from = task.position.log;
            if task.follows {
                let released = self.keep_log(&client, &table, &slot, from.is_none()).await?;
                if from.is_some_and(|it| it < released) {
                    task.tell(Event::Released(*from.insert(released))).await?;
                }
            }
            if task.position.rest.is_none() {
                from = from.or(Some(self.copy(&client, &table, &slot, task).await?));
            }
            match task.follows {
                true => self.follow((&client, &table), &slot, from.unwrap_or_default(), task).await,
                false => Ok(()),
            }
        };
        feed.await.map_err(|it| self.explain_all(it))
    }

    fn purge(&self, job: &str, component: &str) -> Result<()> {
        let slot = slot_name(job, component);
        let purge = async {
            let client = self.connect().await?;
            let end = "SELECT pg_terminate_backend(active_pid, 10000) FROM pg_replication_slots WHERE slot_name = $1";
            let drop = "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = $1";
            client.execute(end, &[&slot]).await?;
            client.execute(drop, &[&slot]).await?;
            Ok(client.batch_execute(&format!("DROP PUBLICATION IF EXISTS {slot}")).await?)
        };
        let cure = || {
            format!("can't drop the replication slot `{slot}`, which makes the server keep its log")
        };
        runtime()?.block_on(purge).map_err(|it| self.explain(it)).with_context(cure)
    }
}
