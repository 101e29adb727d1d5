//! Follows a table in the binlog. A place there is its file's number, above 32 bits of offset.

use std::time::Duration;

use anyhow::{Context, Result};
use ardea_instance::Fatal;
use futures_util::StreamExt;
use mysql_async::binlog::events::EventData;
use mysql_async::binlog::row::BinlogRow;
use mysql_async::prelude::Queryable;
use mysql_async::{BinlogStreamRequest, Value};

use super::{Description, Table};
use crate::changes::{Event, Task};

/// The server shows that it is there this often.
const HEARTBEAT: Duration = Duration::from_secs(5);
/// MariaDB's events of rows that it has packed.
const PACKED_ROWS: std::ops::RangeInclusive<u8> = 166..=171;

/// A file's name without its number, and that number with as many digits as it is written in.
pub fn split(file: &str) -> Result<(&str, u64, usize)> {
    let (base, number) = file.rsplit_once('.').context("a binlog's name has no number")?;
    Ok((base, number.parse()?, number.len()))
}

impl Description {
    fn cells(&self, row: BinlogRow) -> Result<Vec<Option<String>>> {
        if row.len() != self.fields.len() {
            return Err(Fatal::error(
                "a change in the binlog has other columns than the table, which was altered twice before the job \
                 had read the first, or written without `binlog_row_image = FULL`; start again with `--fresh`",
            ));
        }
        row.unwrap()
            .into_iter()
            .zip(&self.fields)
            .map(|(value, field)| field.text(Value::try_from(value)?, true))
            .collect()
    }
}

impl Table {
    pub(super) async fn follow(
        &self,
        mut table: Description,
        from: u64,
        task: &Task,
    ) -> Result<()> {
        let mut connection = self.connect().await?;
        let first: mysql_async::Row =
            connection.query_first("SHOW BINARY LOGS").await?.context("there is no binlog")?;
        let first: String = first.get(0).unwrap_or_default();
        let (base, oldest, digits) = split(&first)?;
        let (mut file, mut at) = (from >> 32, from);
        let name = format!("{base}.{file:06}");
        if file < oldest {
            return Err(Fatal::error(format!(
                "MySQL at {} has dropped `{name}`, and changes with it; start again with `--fresh`",
                self.server
            )));
        }
        connection
            .query_drop(format!(
                "SET @master_heartbeat_period = {0}, @source_heartbeat_period = {0}",
                HEARTBEAT.as_nanos()
            ))
            .await?;
        let request = BinlogStreamRequest::new(fastrand::u32(1 << 30..))
            .with_filename(name.as_bytes())
            .with_pos(from as u32 as u64);
        let mut log = connection.get_binlog_stream(request).await?;
        task.tell(Event::Reached(from)).await?;
        let mut has_rows = false;
        loop {
            let event = tokio::time::timeout(HEARTBEAT * 6, log.next()).await.ok().flatten();
            let event = event.ok_or_else(|| self.unreachable("its binlog has ended"))??;
            let (header, refuse) = (event.header(), |what: &str| {
                Err(Fatal::error(format!("MySQL at {}: {what}", self.server)))
            });
            if PACKED_ROWS.contains(&header.event_type_raw()) {
                return refuse(
                    "its binlog is packed; turn off `log_bin_compress`, and start again with `--fresh`",
                );
            }
            let Some(data) =
                header.event_type().ok().map(|_| event.read_data()).transpose()?.flatten()
            else {
                continue;
            };
            // The events inside a packed transaction have no places of their own.
            at = at.max(file << 32 | u64::from(header.log_pos()));
            match data {
                EventData::RotateEvent(next) => {
                    let number = next.name_raw().get(base.len() + 1..base.len() + 1 + digits);
                    let number: u64 = str::from_utf8(number.unwrap_or_default())?.parse()?;
                    if number > file {
                        (file, at) = (number, number << 32 | next.position());
                        task.tell(Event::Reached(at)).await?;
                    }
                }
                EventData::RowsEvent(rows) => {
                    let map =
                        log.get_tme(rows.table_id()).context("rows came before their table")?;
                    if (&*map.database_name(), &*map.table_name())
                        != (&*table.database, &*table.name)
                    {
                        continue;
                    }
                    has_rows = true;
                    for row in rows.rows(map) {
                        let (old, new) = row?;
                        let operation = if old.is_some() { "update" } else { "insert" };
                        let (old, new) = (
                            old.map(|it| table.cells(it)).transpose()?,
                            new.map(|it| table.cells(it)).transpose()?,
                        );
                        // A snapshot's place is the end of the last event that it has.
                        task.changed(
                            at - 1,
                            table.layout(),
                            old.as_deref().map(|it| (it, true)),
                            new.as_deref().map(|it| (it, operation)),
                        )
                        .await?;
                    }
                }
                EventData::XaPrepareLogEvent(_) if has_rows => {
                    return refuse(
                        "an XA transaction has changed the table, which it can't follow",
                    );
                }
                EventData::XidEvent(_) => {
                    has_rows = false;
                    task.tell(Event::Reached(at)).await?;
                }
                EventData::QueryEvent(query) => {
                    let text = query.query().to_lowercase();
                    let words = Vec::from_iter(
                        text.split(|it: char| !it.is_alphanumeric() && it != '_')
                            .filter(|it| !it.is_empty()),
                    );
                    let has = |wanted: &[&str]| words.iter().any(|it| wanted.contains(it));
                    let is_here = query.schema() == table.database
                        || text.contains(&table.database.to_lowercase());
                    let name = table.name.to_lowercase();
                    let is_named =
                        is_here && (has(&[&name]) || text.contains(&super::quote(&name)));
                    if is_named && has(&["alter", "rename"]) {
                        table = self.describe(&mut self.connect().await?).await?;
                        task.tell(Event::Schema(serde_json::to_value(&table)?)).await?;
                    } else if is_named
                        && !has(&["create", "grant", "revoke", "index", "trigger"])
                        && has(&["truncate", "drop", "insert", "update", "delete", "replace"])
                    {
                        let what = format!(
                            "the binlog has no rows for the statement `{:.200}`",
                            query.query()
                        );
                        task.tell(Event::Untold(at - 1, what)).await?;
                    }
                    if text == "commit" || is_named && has(&["alter", "rename"]) {
                        has_rows = false;
                        task.tell(Event::Reached(at)).await?;
                    }
                }
                _ => {}
            }
        }
    }
}
