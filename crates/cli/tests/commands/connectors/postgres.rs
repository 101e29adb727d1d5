use std::io::Write;
use std::process::Stdio;

use ardea_services::{PASSWORD, Postgres};
use serde_json::json;

use super::*;

fn sql(server: &Postgres, statements: &str) -> String {
    server.sql(statements).unwrap()
}

const KEPT: &str = "SELECT count(*) FROM (SELECT FROM pg_replication_slots UNION ALL SELECT FROM pg_publication) kept";

#[test]
fn the_source_is_exact_and_is_purged_on_postgres() {
    let (home, mut server) = (Home::new(), Postgres::start().unwrap());
    let source = format!("use: postgres.read, url: '{}'", server.url);
    trial_of_table(&home, &mut server, &source, sql);
    let slot = sql(&server, "SELECT slot_name FROM pg_replication_slots");
    std::fs::remove_dir_all(home.path("out")).unwrap();
    home.ardea("submit job.yaml --fresh").expect(0, &[]);
    until(|| {
        !sql(&server, "SELECT slot_name FROM pg_replication_slots WHERE active AND NOT temporary")
            .is_empty()
    });
    assert!(!sql(&server, "SELECT slot_name FROM pg_replication_slots").contains(&slot));
    // A table that is quiet mustn't make the server keep its log.
    let end = sql(
        &server,
        "CREATE TABLE other AS SELECT generate_series(1, 1000); SELECT pg_current_wal_insert_lsn()",
    );
    until(|| {
        sql(
            &server,
            &format!(
                "SELECT min(confirmed_flush_lsn) > '{}' FROM pg_replication_slots",
                end.trim()
            ),
        ) == "t\n"
    });
    home.ardea("kill job --purge").expect(0, &[]);
    assert_eq!(sql(&server, KEPT), "0\n");
}

#[test]
fn the_sink_is_exact_on_postgres() {
    let mut server = Postgres::start().unwrap();
    sql(
        &server,
        "CREATE TABLE added (id serial, n bigint CHECK (n % 1000 <> 999), key int); CREATE TABLE latest (n bigint, key int PRIMARY KEY)",
    );
    let (home, sink) = (Home::new(), format!("use: postgres.write, url: '{}'", server.url));
    let count = trial_of_sink(&home, &mut server, &format!("{sink}, table: added"));
    let refused = home.dead_letters().into_iter().map(|it| {
        serde_json::from_str::<Value>(it["record"].as_str().unwrap()).unwrap()["n"]
            .as_u64()
            .unwrap()
    });
    assert_exact(
        sql(&server, "SELECT n FROM added").lines().map(|it| it.parse().unwrap()).chain(refused),
        count,
    );
    let count = trial_of_sink(
        &Home::new(),
        &mut server,
        &format!("{sink}, table: latest, key: key, parallelism: 2"),
    );
    assert_eq!(
        sql(&server, "SELECT n FROM latest ORDER BY n"),
        String::from_iter((count - 7..count).map(|it| format!("{it}\n")))
    );
}

#[test]
fn changes_come_in_the_order_of_their_commits_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    sql(&server, "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let source = format!("use: postgres.read, url: '{}', table: T", server.url);
    let sink = "out: {use: file.write, from: in, path: out}";
    home.refuses(
        &format!("in: {{{source}}}\nall: {{use: aggregate, from: in, values: {{n: count()}}}}"),
        &["has a table's changes"],
    );
    home.job(&format!("in: {{{source}}}\n{sink}"));
    home.ardea("submit job.yaml").expect(0, &[]);
    home.until(|it| it["components"]["out"]["in"] == 1);
    let mut slow = server.client().stdin(Stdio::piped()).spawn().unwrap();
    writeln!(slow.stdin.as_ref().unwrap(), "BEGIN; INSERT INTO t VALUES (7);").unwrap();
    until(|| {
        sql(
            &server,
            "SELECT count(*) FROM pg_locks WHERE relation = 't'::regclass AND mode = 'RowExclusiveLock'",
        ) == "1\n"
    });
    sql(&server, "INSERT INTO t VALUES (8)");
    home.until(|it| it["components"]["out"]["in"] == 2);
    writeln!(
        slow.stdin.take().unwrap(),
        "COMMIT; BEGIN; INSERT INTO t VALUES (9); ROLLBACK; TRUNCATE t; INSERT INTO t VALUES (10);"
    )
    .unwrap();
    slow.wait().unwrap();
    until(|| home.status("job")["state"] == "failed");
    assert!(home.status("job").to_string().contains("no longer add up"));
    home.job(&format!("in: {{{source}, on_error: set_aside}}\n{sink}"));
    home.ardea("submit job.yaml").expect(0, &["resumes"]);
    assert_eq!(Vec::from_iter(home.collect(4).iter().map(|it| it["id"].clone())), [1, 8, 7, 10]);
    assert!(home.dead_letters()[0]["reason"].as_str().unwrap().contains("truncated"));
}

#[test]
fn values_and_names_keep_their_meaning_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    let (from, to) = (r#""a""; DROP TABLE b; --""#, r#""B b""#);
    let row = r#"9223372036854775807, 12345678901234567890123456789012.50, '007', E'a\t''b\\\n', NULL, true, 0.1, '2026-03-29 23:30:00.5+02',
                 '{"a": [1.50]}', '{1,NULL}', '\x00ff', (SELECT string_agg(md5(i::text), '') FROM generate_series(1, 500) i)"#;
    sql(
        &server,
        &format!(
            r#"CREATE TABLE {from} (id int PRIMARY KEY, big bigint, exact numeric, code text, "Odd name" text, none int, yes bool, f float8,
           at timestamptz, j jsonb, list int[], bytes bytea, large text NOT NULL); CREATE TABLE {to} (LIKE {from} INCLUDING ALL);
           INSERT INTO {from} VALUES (1, {row}), (2, {row})"#
        ),
    );
    let url = format!("{}?sslrootcert={}", server.url, server.server.authority().display());
    home.job(&format!(
        "in: {{use: postgres.read, url: '{url}', table: 'a\"; DROP TABLE b; --'}}
         copy: {{use: postgres.write, from: in, url: '{url}', table: public.B b, key: id}}
         small: {{use: map, from: in, drop: large}}
         out: {{use: stdout, from: small}}"
    ));
    home.ardea("submit job.yaml").expect(0, &[]);
    home.until(|it| it["components"]["out"]["in"] == 2);
    sql(
        &server,
        &format!(
            "INSERT INTO {from} VALUES (3, {row}); UPDATE {from} SET id = 4, none = 1 WHERE id = 1; DELETE FROM {from} WHERE id = 2"
        ),
    );
    home.until(|it| it["components"]["out"]["in"] == 6);
    assert_eq!(
        sql(
            &server,
            "SELECT bool_and(ssl) FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = 'ardea'"
        ),
        "t\n"
    );
    home.ardea("kill job").expect(0, &[]);
    assert_eq!(
        sql(&server, &format!("TABLE {to} ORDER BY id")),
        sql(&server, &format!("TABLE {from} ORDER BY id"))
    );
    let printed = home.ardea("logs job out").stdout;
    let values = r#""big":9223372036854775807,"exact":12345678901234567890123456789012.50,"code":"007","Odd name":"a\t'b\\\n","none":null,"yes":true,"f":0.1,"at":"2026-03-29T21:30:00.5Z","j":{"a":[1.50]},"list":"{1,NULL}","bytes":"\\x00ff","_op":"insert"}"#;
    assert_eq!(
        Vec::from_iter(printed.lines().take(3)),
        [1, 2, 3].map(|id| format!("{{\"id\":{id},{values}"))
    );
    assert_eq!(home.ardea("logs job out").rows()[5], json!({"id": 2, "_op": "delete"}));
    let stored =
        glob::glob(&format!("{}/stores/local/checkpoints/**/*", home.path("").display())).unwrap();
    assert!(
        stored
            .filter_map(|it| std::fs::read(it.unwrap()).ok())
            .all(|it| !String::from_utf8_lossy(&it).contains(PASSWORD))
    );
}

#[test]
fn mistakes_are_refused_at_once_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    sql(&server, "CREATE TABLE orders (id int PRIMARY KEY, total int); CREATE TABLE log (n int)");
    let (url, out) = (&server.url, "out: {use: stdout, from: in}");
    let read = |url: &str, table: &str, words: &[&str]| {
        home.refuses(
            &format!("in: {{use: postgres.read, url: '{url}', table: {table}}}\n{out}"),
            words,
        )
    };
    read(&url.replace(PASSWORD, "guess@#/"), "orders", &["password authentication failed"]);
    read(url, "ordrs", &["did you mean `orders`"]);
    read(url, "log", &["no primary key"]);
    read(&format!("{url}?sslmode=require"), "orders", &["sslrootcert"]);
    read(&url.replace("postgres://", "http://"), "orders", &["is like `postgres://"]);
    let write = |rest: &str, words: &[&str]| {
        home.refuses(&format!("in: {{use: generate, count: 1}}\nout: {{use: postgres.write, from: in, url: '{url}', {rest}}}"), words)
    };
    write("table: orders", &["no column `n`"]);
    write("table: log, key: n", &["unique index"]);
    assert_eq!(sql(&server, KEPT), "0\n");
}

#[test]
fn a_copy_is_keyed_only_by_the_primary_key_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    sql(
        &server,
        "CREATE TABLE users (id int PRIMARY KEY, email text); CREATE TABLE copy (id int, email text UNIQUE)",
    );
    let url = &server.url;
    let job = |follow: bool, map: &str| {
        format!(
            "in: {{use: postgres.read, url: '{url}', table: users, follow: {follow}}}
             made: {{use: map, from: in, {map}}}
             out: {{use: postgres.write, from: made, url: '{url}', table: copy, key: email}}"
        )
    };
    for map in ["keep: [id, email]", "set: {id: email, email: id}"] {
        home.refuses(&job(true, map), &["`email` isn't from its primary key"]);
    }
    for (follow, map) in
        [(false, "keep: email"), (true, "set: {email: id + 1}"), (true, "drop: _op")]
    {
        home.job(&job(follow, map));
        home.ardea("check job.yaml").expect(0, &[]);
    }
}

#[test]
fn a_stream_is_joined_to_a_table_that_changes_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    sql(
        &server,
        "CREATE TABLE users AS SELECT id, 'old' AS name FROM generate_series(1, 20000) id; ALTER TABLE users ADD PRIMARY KEY (id)",
    );
    home.write("in.jsonl", "{\"user\": 20000}\n");
    home.job(&format!(
        "in: {{use: file.read, path: in.jsonl, follow: true, time: clock}}
         users: {{use: postgres.read, url: '{}', table: users}}
         both: {{use: join, from: [in, users], by: {{user: id}}, kind: left}}
         out: {{use: file.write, from: both, path: out}}",
        server.url
    ));
    home.ardea("submit job.yaml").expect(0, &[]);
    home.until(|it| it["components"]["out"]["in"] == 1);
    sql(&server, "UPDATE users SET name = 'new' WHERE id = 1; DELETE FROM users WHERE id = 2");
    home.until(|it| it["components"]["both"]["in"] == 20003);
    home.append("in.jsonl", "{\"user\": 1}\n{\"user\": 2}\n");
    let mut rows = home.collect(3);
    rows.sort_by_key(|it| it["user"].as_u64());
    assert_eq!(
        rows,
        [
            json!({"user": 1, "name": "new"}),
            json!({"user": 2}),
            json!({"user": 20000, "name": "old"})
        ]
    );
}

#[test]
fn the_etl_example_loads_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    sql(&server, &std::fs::read_to_string(example("etl.sql")).unwrap());
    home.ardea(&format!("run @etl.yaml --set URL={}", server.url))
        .expect(0, &["1 record was set aside"]);
    assert_eq!(
        sql(&server, "SELECT * FROM revenue ORDER BY day, country"),
        "01.03.2026|DE|2|69.87\n01.03.2026|US|1|5.00\n02.03.2026|DE|1|0.30\n02.03.2026|unknown|1|12.00\n"
    );
}

#[test]
fn a_rust_topology_has_the_same_connectors_on_postgres() {
    let server = Postgres::start().unwrap();
    sql(&server, "CREATE TABLE orders (id int PRIMARY KEY, cents int); CREATE TABLE large_orders (LIKE orders INCLUDING ALL);
                  INSERT INTO orders VALUES (1, 9999), (2, 10000), (3, NULL)");
    Home::new()
        .ardea(&format!("run @orders -- {}", server.url))
        .expect(0, &["1 record was set aside"]);
    assert_eq!(sql(&server, "TABLE large_orders"), "2|10000\n");

    let mut topology = ardea::Topology::new("threads");
    let table = ardea::connectors::postgres::Table::new(&server.url, "orders").unwrap();
    let rows = topology
        .checkpoint_interval(std::time::Duration::from_millis(50))
        .source("in", table.read())
        .shuffle();
    let (out, running) = (topology.capture("out", rows), topology.start_crash_test().unwrap());
    for id in 4..20 {
        until(|| out.rows().iter().any(|it| it["id"] == id - 1));
        sql(&server, &format!("INSERT INTO orders VALUES ({id}, 0)"));
    }
    until(|| out.rows().last().is_some_and(|it| it["id"] == 19));
    assert_eq!((running.stop().unwrap().restarts, sql(&server, KEPT)), (10, "0\n".to_owned()));
}

#[test]
fn a_filtered_copy_follows_updates_and_deletes_on_postgres() {
    let (home, server) = (Home::new(), Postgres::start().unwrap());
    sql(
        &server,
        "CREATE TABLE copy (id int PRIMARY KEY, n int, at timestamp, note text NOT NULL); INSERT INTO copy SELECT id, 0, NULL, 'kept' FROM generate_series(1, 3) id",
    );
    let change = |id: u32, operation: &str, on: bool| {
        json!({"id": id, "_op": operation, "on": on, "n": 1.0, "at": "2026-01-01T12:00:00+02:00"})
            .to_string()
            + "\n"
    };
    home.write(
        "in.jsonl",
        [
            change(1, "update", true),
            change(2, "update", false),
            change(3, "delete", false),
            change(4, "insert", false),
        ]
        .concat(),
    );
    home.job(&format!(
        "in: {{use: file.read, path: in.jsonl}}
         some: {{use: filter, from: in, where: on}}
         few: {{use: map, from: some, keep: [id, n, at]}}
         out: {{use: postgres.write, from: few, url: '{}', table: copy, key: id}}",
        server.url
    ));
    home.ardea("run job.yaml").expect(0, &[]);
    assert_eq!(sql(&server, "TABLE copy"), "1|1|01.01.2026 10:00:00|kept\n");
}
