use ardea_services::{MariaDb, PASSWORD};
use serde_json::json;

use super::*;

fn sql(server: &MariaDb, statements: &str) -> String {
    server.sql(statements).unwrap()
}

#[test]
fn the_source_is_exact_on_mysql() {
    let (home, mut server) = (Home::new(), MariaDb::start().unwrap());
    let source = format!("use: mysql.read, url: '{}'", server.url);
    trial_of_table(&home, &mut server, &source, sql);
    let newest = sql(&server, "INSERT INTO t VALUES ('lost', 0); FLUSH LOGS; SHOW MASTER STATUS");
    let newest = newest.split('\t').next().unwrap();
    until(|| {
        sql(&server, &format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")).lines().count()
            == 1
    });
    home.ardea("run job.yaml").expect(1, &["has dropped `binlog.", "--fresh"]);
}

#[test]
fn values_are_alike_from_the_copy_and_from_the_binlog_on_mysql() {
    let (home, server) = (Home::new(), MariaDb::start().unwrap());
    let columns = [
        ("bigint unsigned", "18446744073709551615", json!(u64::MAX)),
        ("tinyint unsigned", "200", json!(200)),
        ("mediumint", "-5", json!(-5)),
        ("int(5) zerofill", "7", json!(7)),
        ("decimal(30, 2)", "-0.50", json!(-0.5)),
        ("float", "0.1", json!(0.1)),
        ("char(5)", "'007'", json!("007")),
        ("varchar(9) CHARSET latin1", "'café €'", json!("café €")),
        ("text CHARSET utf8mb4", "'🦩'", json!("🦩")),
        ("json", r#"'{"é": [1, null]}'"#, json!({"é": [1, null]})),
        ("json", r#"'"123"'"#, json!("123")),
        ("longtext", "'[1]'", json!("[1]")),
        ("binary(3)", "0xff00", json!("\\xff0000")),
        ("enum('a', 'it''s')", "'it''s'", json!("it's")),
        ("set('a', 'b', 'c')", "'a,c'", json!("a,c")),
        ("bit(9)", "257", json!(257)),
        ("date", "'2026-03-29'", json!("2026-03-29")),
        ("datetime(3)", "'2026-03-29 23:30:00.5'", json!("2026-03-29T23:30:00.500")),
        ("timestamp(1)", "'2026-03-29 05:30:00.5'", json!("2026-03-29T00:00:00.5Z")),
        ("time", "'-30:00:01'", json!("-30:00:01")),
        ("year", "2026", json!(2026)),
        (
            "uuid",
            "'123e4567-e89b-12d3-a456-426614174000'",
            json!("123e4567-e89b-12d3-a456-426614174000"),
        ),
        ("int", "NULL", json!(null)),
    ];
    let types =
        String::from_iter(columns.iter().enumerate().map(|(at, it)| format!(", c{at} {}", it.0)));
    let insert = |id: u32| {
        format!(
            "INSERT INTO `a``b` VALUES ({id}{});",
            String::from_iter(columns.iter().map(|it| format!(", {}", it.1)))
        )
    };
    sql(&server, &format!("CREATE TABLE `a``b` (id int PRIMARY KEY{types}); {}", insert(1)));
    let url = format!("{}?sslrootcert={}", server.url, server.server.authority().display());
    home.job(&format!("in: {{use: mysql.read, url: '{url}', table: 'a`b'}}\nout: {{use: file.write, from: in, path: out}}"));
    home.ardea("submit job.yaml").expect(0, &[]);
    home.until(|it| it["components"]["out"]["in"] == 1);
    sql(
        &server,
        &format!(
            "FLUSH LOGS; {} ALTER TABLE `a``b` ADD added int FIRST; UPDATE `a``b` SET added = 5 WHERE id = 2",
            insert(2)
        ),
    );
    let rows = home.collect(3);
    for (at, (kind, _, expected)) in columns.iter().enumerate() {
        rows.iter().for_each(|row| assert_eq!(&row[format!("c{at}")], expected, "{kind} in {row}"));
    }
    assert_eq!((rows.len(), &rows[2]["added"]), (3, &json!(5)));

    let read = |url: &str, table: &str, words: &[&str]| {
        home.refuses(&format!("in: {{use: mysql.read, url: '{url}', table: '{table}'}}\nout: {{use: stdout, from: in}}"), words)
    };
    read(&server.url.replace(PASSWORD, "guess"), "a`b", &["Access denied"]);
    read(&server.url, "ab", &["has no table `ab`"]);
    read(&format!("{}?sslmode=require", server.url), "a`b", &["sslrootcert"]);
    sql(&server, "SET GLOBAL binlog_format = MIXED");
    read(&server.url, "a`b", &["binlog_format = 'ROW'"]);
}
