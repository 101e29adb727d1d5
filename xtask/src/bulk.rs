//! Each connector beside its system's own tool, moving the same rows between a file and the server.

use std::fs::{self, File};
use std::process::Command;

use anyhow::{Result, ensure};
use ardea_services::{Kafka, MariaDb, Postgres, Redis};

use crate::bench::{Options, Results};
use crate::engines::pipeline;
use crate::measure::measure;
use crate::target;

/// Rows for each second of a run.
const PACE: usize = 100_000;
const COLUMNS: &str =
    "(id bigint PRIMARY KEY, name varchar(40), price decimal(10, 2), country char(2))";

struct Trial<'a> {
    rows: usize,
    results: &'a mut Results,
}

impl Trial<'_> {
    /// Times a command, after which `count` must find every row, given the lines that it printed.
    fn time(
        &mut self,
        name: &str,
        command: &mut Command,
        count: impl Fn(usize) -> Result<usize>,
    ) -> Result<()> {
        let run = measure(command)?;
        let found = count(run.stdout.iter().filter(|&&it| it == b'\n').count())?;
        ensure!(found == self.rows, "{name} moved {found} of {} rows", self.rows);
        self.results.add(name, &[("thousand rows a second", self.rows as f64 / run.seconds / 1e3)]);
        Ok(())
    }
}

fn number(answer: Result<String>) -> Result<usize> {
    Ok(answer?.trim().parse()?)
}

pub fn run(options: &Options, results: &mut Results) -> Result<()> {
    let (folder, rows) =
        (std::path::absolute(target().join("bulk"))?, PACE * options.seconds as usize);
    let [csv, jsonl, commands] = ["rows.csv", "rows.jsonl", "rows.resp"].map(|it| folder.join(it));
    let all = || {
        (0..rows).map(|n| {
            [
                n.to_string(),
                format!("customer {}", n * 7919 % 100_003),
                format!("{}.{:02}", n % 997, n % 100),
                "DE".to_owned(),
            ]
        })
    };
    let json = |[id, name, price, country]: [String; 4]| {
        format!(r#"{{"id":{id},"name":"{name}","price":{price},"country":"{country}"}}"#)
    };
    let set = |row: [String; 4]| {
        let (key, value) = (row[0].clone(), json(row));
        format!("*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n${}\r\n{value}\r\n", key.len(), value.len())
    };
    fs::create_dir_all(&folder)?;
    fs::write(
        &csv,
        "id,name,price,country\n".to_owned()
            + &String::from_iter(all().map(|it| it.join(",") + "\n")),
    )?;
    fs::write(&jsonl, String::from_iter(all().map(|it| json(it) + "\n")))?;
    fs::write(&commands, String::from_iter(all().map(set)))?;
    let load = |from: &std::path::Path, sink: &str| {
        pipeline(&format!(
            "in: {{use: file.read, path: '{}'}}\nout: {{from: in, {sink}}}",
            from.display()
        ))
    };
    let dump = |source: &str| {
        pipeline(&format!("in: {{{source}, follow: false}}\nout: {{use: stdout, from: in}}"))
    };
    let (postgres, mysql, redis, kafka) =
        (Postgres::start()?, MariaDb::start()?, Redis::start()?, Kafka::start()?);
    postgres.sql(&format!("CREATE TABLE t {COLUMNS}"))?;
    mysql.sql(&format!("CREATE TABLE t {COLUMNS}; LOAD DATA INFILE '{}' INTO TABLE t FIELDS TERMINATED BY ',' IGNORE 1 LINES", csv.display()))?;
    let mut trial = Trial { rows, results };
    for run in 0..options.runs {
        let (table, stored) = (format!("url: '{}', table: t", postgres.url), |_| {
            number(postgres.sql("SELECT count(*) FROM t"))
        });
        let loads = [("postgres.write", ""), ("postgres.write, with a key", ", key: id")];
        for (name, key) in loads {
            postgres.sql("TRUNCATE t; CHECKPOINT")?;
            trial.time(
                name,
                &mut load(&csv, &format!("use: postgres.write, {table}{key}"))?,
                stored,
            )?;
        }
        postgres.sql("TRUNCATE t; CHECKPOINT")?;
        trial.time(
            "psql's copy from",
            postgres.client().args(["-c", "COPY t FROM STDIN CSV HEADER"]).stdin(File::open(&csv)?),
            stored,
        )?;
        postgres.sql("VACUUM ANALYZE t")?;
        trial.time("postgres.read", &mut dump(&format!("use: postgres.read, {table}"))?, Ok)?;
        trial.time("psql's copy to", postgres.client().args(["-c", "COPY t TO STDOUT CSV"]), Ok)?;

        trial.time(
            "mysql.read",
            &mut dump(&format!("use: mysql.read, url: '{}', table: t", mysql.url))?,
            Ok,
        )?;
        trial.time(
            "mariadb --quick",
            mysql.program("mariadb").args(["--quick", "-NB", "-e", "SELECT * FROM ardea.t"]),
            Ok,
        )?;

        let sink = format!("use: redis.write, url: '{}', key: id, type: string", redis.url);
        let keys = |_| {
            Ok(number(redis.ask("DBSIZE"))? - redis.ask("KEYS ardea-*")?.split_whitespace().count())
        };
        redis.ask("FLUSHALL")?;
        trial.time("redis.write", &mut load(&jsonl, &sink)?, keys)?;
        redis.ask("FLUSHALL")?;
        trial.time(
            "redis-cli --pipe",
            redis.client().arg("--pipe").stdin(File::open(&commands)?),
            keys,
        )?;
        redis.ask("FLUSHALL")?;

        let ([own, other], brokers) = (
            ["own", "other"].map(|it| format!("{it}-{run}")),
            format!("brokers: '{}'", kafka.address),
        );
        [&own, &other].iter().try_for_each(|it| kafka.create(it, 2))?;
        // The readers count what the writers have written.
        trial.time(
            "kafka.write",
            &mut load(&jsonl, &format!("use: kafka.write, {brokers}, topic: {own}"))?,
            |_| Ok(rows),
        )?;
        let mut producer =
            kafka.tool("ConsoleProducer", &format!("--topic {other} --batch-size 500000"));
        trial
            .time("Kafka's console producer", producer.stdin(File::open(&jsonl)?), |_| Ok(rows))?;
        trial.time(
            "kafka.read",
            &mut dump(&format!("use: kafka.read, {brokers}, topic: {other}"))?,
            Ok,
        )?;
        let mut consumer = kafka.tool(
            "consumer.ConsoleConsumer",
            &format!("--topic {own} --from-beginning --max-messages {rows} --timeout-ms 30000"),
        );
        trial.time("Kafka's console consumer", &mut consumer, Ok)?;
    }
    Ok(fs::remove_dir_all(folder)?)
}
