//! `postgres.read`, `mysql.read`, `postgres.write` and `redis.write`.

#[cfg(feature = "redis")]
use ardea_connectors::redis;
#[cfg(any(feature = "mysql", feature = "postgres"))]
use ardea_connectors::{Changes, Database};

use crate::builtin::Builtin;
use crate::draft::Draft;

/// The table that the keys `url` and `table` name.
#[cfg(any(feature = "mysql", feature = "postgres"))]
fn table<T>(draft: &mut Draft<'_>, new: fn(&str, &str) -> anyhow::Result<T>) -> Option<T> {
    let (url, name) =
        (draft.keys.require("url"), draft.keys.require("table").and_then(|it| it.text()));
    draft.define("table", name.as_ref()?);
    url?.accept(new(&url?.text()?, &name?))
}

#[cfg(any(feature = "mysql", feature = "postgres"))]
fn changes<D: Database>(draft: &mut Draft<'_>, mut source: Changes<D>) -> Option<Changes<D>> {
    let follows = draft.flag("follow") != Some(false);
    if !follows {
        draft.define("follow", false);
        source = source.once();
    }
    let at = draft.keys.get("table")?;
    let (mut columns, key) = draft.ask(source.columns(), at)?;
    let changing = columns.iter().enumerate().filter(|it| follows && !key.contains(&it.0));
    let changing = Vec::from_iter(changing.map(|it| it.1.clone()));
    columns.extend((!columns.is_empty()).then(|| ardea_connectors::OPERATION.to_owned()));
    let source = source.read_as(draft.build(columns, false));
    let schema = draft.schema.as_mut()?;
    (schema.is_sure, schema.changing) = (true, changing);
    draft.check_time();
    draft.list(&source, at).map(|()| source)
}

/// Refuses a sink's `key` that an update can change, since nothing would delete the row under the old one.
#[cfg(any(feature = "postgres", feature = "redis"))]
fn check_key<'a>(draft: &Draft<'_>, mut key: impl Iterator<Item = &'a String>) -> Option<()> {
    let (name, input) = key.find_map(|name| {
        Some((name, draft.inputs.iter().find(|it| it.schema.changing.contains(name))?))
    })?;
    draft.keys.get("key")?.refuse(format!(
        "`{}` has a table's changes, and `{name}` isn't from its primary key, so updates and deletes would \
         leave old rows behind; use the primary key as the `key`, or read the table once with `follow: false`",
        input.name
    ))
}

#[cfg(feature = "mysql")]
pub fn mysql_read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let table = table(draft, ardea_connectors::mysql::Table::new)?;
    draft.define("url", table.server());
    changes(draft, table.read()).map(Builtin::MysqlRead)
}

#[cfg(feature = "postgres")]
pub fn postgres_read(draft: &mut Draft<'_>) -> Option<Builtin> {
    let publication = draft.keys.get("publication").and_then(|it| it.text());
    let table = table(draft, ardea_connectors::postgres::Table::new)?;
    draft.define("url", table.server());
    changes(draft, publication.iter().fold(table, |table, it| table.publication(it)).read())
        .map(Builtin::PostgresRead)
}

#[cfg(feature = "postgres")]
pub fn postgres_write(draft: &mut Draft<'_>) -> Option<Builtin> {
    let key = draft.keys.get("key").into_iter().flat_map(|it| it.each());
    let key = Vec::from_iter(key.filter_map(|it| draft.check_field(it.text()?, it)));
    check_key(draft, key.iter());
    let table = table(draft, ardea_connectors::postgres::Table::new)?;
    draft.define("url", table.server());
    let fields = Vec::from_iter(draft.inputs.iter().flat_map(|it| it.schema.seen.clone()));
    let (writer, at) = (table.write().key(key), draft.keys.get("table")?);
    draft.is_final.then(|| draft.ask(writer.check(&fields), at));
    Some(Builtin::PostgresWrite(writer))
}

#[cfg(feature = "redis")]
pub fn redis_write(draft: &mut Draft<'_>) -> Option<Builtin> {
    use redis::Type::{Hash, List, Stream, String};
    let kind = draft
        .keys
        .get("type")
        .map_or(Some(0), |it| it.choice(&["hash", "string", "list", "stream"]));
    let (url, key) = (draft.keys.require("url"), draft.keys.require("key")?);
    let (kind, mut pattern) = ([Hash, String, List, Stream][kind?], key.text()?);
    // One key for all records makes sense only where they pile up.
    if [Hash, String].contains(&kind) && !pattern.contains('{') {
        pattern = format!("{{{pattern}}}");
    }
    let writer = url?.accept(redis::Writer::new(&url?.text()?, &pattern, kind))?;
    writer.key_fields().for_each(|it| drop(draft.check_field(it.clone(), key)));
    if [Hash, String].contains(&kind) {
        check_key(draft, writer.key_fields());
    }
    draft.define("url", writer.server());
    draft.define("key", pattern);
    draft.is_final.then(|| draft.ask(writer.check(), url?));
    Some(Builtin::RedisWrite(writer))
}
