use std::collections::BTreeMap;
use std::time::Duration;

use ardea_services::{Kafka, PASSWORD, output};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use rdkafka::{ClientConfig, Message, Offset, TopicPartitionList};
use serde_json::json;

use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn client<T: rdkafka::config::FromClientConfig>(server: &Kafka, settings: &[(&str, &str)]) -> T {
    let all = settings.iter().copied().chain([("bootstrap.servers", &*server.address)]);
    ClientConfig::from_iter(all.map(|it| (it.0.to_owned(), it.1.to_owned()))).create().unwrap()
}

fn consumer(server: &Kafka, isolation: &str) -> BaseConsumer {
    client(
        server,
        &[
            ("group.id", "ardea.job"),
            ("enable.auto.commit", "false"),
            ("enable.partition.eof", "true"),
            ("isolation.level", isolation),
        ],
    )
}

fn send(server: &Kafka, topic: &str, values: impl IntoIterator<Item = (i32, String)>) {
    let producer: BaseProducer = client(server, &[("enable.idempotence", "true")]);
    for (partition, value) in values {
        producer.send(BaseRecord::<(), _>::to(topic).partition(partition).payload(&value)).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
}

fn numbered(n: u64) -> String {
    json!({"n": n}).to_string()
}

/// All that has been committed to a topic.
fn read(server: &Kafka, topic: &str, partitions: i32) -> Vec<OwnedMessage> {
    let (consumer, mut list) = (consumer(server, "read_committed"), TopicPartitionList::new());
    (0..partitions).for_each(|it| list.add_partition_offset(topic, it, Offset::Beginning).unwrap());
    consumer.assign(&list).unwrap();
    let (mut messages, mut left) = (Vec::new(), partitions);
    while left > 0 {
        match consumer.poll(PATIENCE).unwrap() {
            Err(KafkaError::PartitionEOF(_)) => left -= 1,
            message => messages.push(message.unwrap().detach()),
        }
    }
    messages
}

fn n(message: &OwnedMessage) -> u64 {
    serde_json::from_slice::<Value>(message.payload().unwrap()).unwrap()["n"].as_u64().unwrap()
}

fn copying(server: &Kafka, rest: &str) -> Home {
    let home = Home::new();
    home.job(&format!("in: {{use: kafka.read, brokers: '{}', {rest}}}\nout: {{use: file.write, from: in, path: out}}", server.address));
    home
}

fn numbers(rows: Vec<Value>) -> impl Iterator<Item = u64> {
    rows.into_iter().map(|it| it["n"].as_u64().unwrap())
}

#[test]
fn the_source_is_exact_and_shows_its_lag_on_kafka() {
    let mut server = Kafka::start().unwrap();
    server.create("in", 3).unwrap();
    let (home, mut count) = (copying(&server, "topic: in"), 0);
    trial(&home, &mut server, |server| {
        send(server, "in", (count..count + 30).map(|it| ((it % 3) as i32, numbered(it))));
        count += 30;
    });
    until(|| {
        let mut list = TopicPartitionList::new();
        list.add_partition_range("in", 0, 2);
        let committed =
            consumer(&server, "read_committed").committed_offsets(list, PATIENCE).unwrap();
        committed.elements().iter().all(|it| it.offset() == Offset::Offset(count as i64 / 3))
    });
    assert_exact(numbers(home.collect(count as usize)), count);
}

#[test]
fn the_sink_is_exact_and_chooses_partitions_as_java_does_on_kafka() {
    let (home, mut server) = (Home::new(), Kafka::start().unwrap());
    ["out", "java"].iter().for_each(|it| server.create(it, 5).unwrap());
    let sink = format!("use: kafka.write, brokers: '{}', topic: out, key: key", server.address);
    let count = trial_of_sink(&home, &mut server, &sink);
    let written = read(&server, "out", 5);
    assert_exact(written.iter().map(n), count);
    assert!((0..7).all(|key| written.iter().map(n).filter(|it| it % 7 == key).is_sorted()));
    home.write("keys", String::from_iter((0..7).map(|it| format!("{it}\tx\n"))));
    let mut java = server.tool("ConsoleProducer", "--topic java --reader-property parse.key=true");
    output(java.stdin(std::fs::File::open(home.path("keys")).unwrap())).unwrap();
    let places = |all: &[OwnedMessage]| {
        BTreeMap::from_iter(all.iter().map(|it| (it.key().unwrap().to_vec(), it.partition())))
    };
    assert_eq!(places(&written), places(&read(&server, "java", 5)));
}

/// The crash test kills the sink with its transaction open. This says whether the rest of the job was
/// killed before the sink came back, so that the broker had to abort it.
fn an_aborted_batch_is_written_again(server: &Kafka, topic: &str) -> bool {
    let home = Home::new();
    server.create(topic, 1).unwrap();
    home.job(&format!(
        "in: {{use: generate, count: 3}}
         out: {{use: kafka.write, from: in, brokers: '{}', topic: {topic}, properties: {{transaction.timeout.ms: 3000, message.timeout.ms: 3000}}}}",
        server.address
    ));
    let [committed, all] = ["read_committed", "read_uncommitted"].map(|it| consumer(server, it));
    let end = |it: &BaseConsumer| it.fetch_watermarks(topic, 0, PATIENCE).unwrap().1;
    let run = home.start("job.yaml --crash-test");
    until(|| end(&all) >= 3);
    home.kill_all();
    drop(run);
    until(|| end(&committed) == end(&all));
    let was_aborted = read(server, topic, 1).is_empty();
    if was_aborted {
        home.ardea("run job.yaml").expect(0, &["resumes"]);
    }
    assert_eq!(Vec::from_iter(read(server, topic, 1).iter().map(n)), [0, 1, 2]);
    was_aborted
}

fn new_partitions_are_read_from_their_start(server: &Kafka) {
    server.create("grows", 1).unwrap();
    send(server, "grows", [(0, numbered(100))]);
    let home = copying(server, "topic: grows, start: latest, parallelism: 2");
    let grow = |partition: i32, n| {
        output(&mut server.tool(
            "TopicCommand",
            &format!("--alter --topic grows --partitions {}", partition + 1),
        ))
        .unwrap();
        send(server, "grows", [(partition, numbered(n)), (0, numbered(n + 1))]);
    };
    home.ardea("submit job.yaml").expect(0, &[]);
    grow(1, 0);
    home.collect(2);
    grow(2, 2);
    home.ardea("submit job.yaml --parallelism in=3").expect(0, &["resumes"]);
    assert_exact(numbers(home.collect(4)), 4);
}

fn gaps_markers_and_tombstones_are_passed(server: &Kafka) {
    output(&mut server.tool("TopicCommand", "--create --topic compact --config cleanup.policy=compact --config segment.ms=1 --config min.cleanable.dirty.ratio=0")).unwrap();
    server.create("copy", 1).unwrap();
    let producer: BaseProducer = client(server, &[("transactional.id", "test")]);
    producer.init_transactions(PATIENCE).unwrap();
    let changes = [
        ("a", Some(1), true),
        ("a", Some(2), true),
        ("b", Some(3), false),
        ("7", Some(4), true),
        ("c", None, true),
    ];
    for (at, (key, n, commits)) in changes.into_iter().enumerate() {
        let (mut record, value) =
            (BaseRecord::to("compact").key(key).timestamp(1000 * (at as i64 + 1)), n.map(numbered));
        record.payload = value.as_ref();
        producer.begin_transaction().unwrap();
        producer
            .send(
                record.headers(OwnedHeaders::new().insert(Header { key: "by", value: Some(key) })),
            )
            .unwrap();
        producer.flush(PATIENCE).unwrap();
        if commits {
            producer.commit_transaction(PATIENCE)
        } else {
            producer.abort_transaction(PATIENCE)
        }
        .unwrap();
    }
    until(|| read(server, "compact", 1).len() == 3);
    let home = Home::new();
    home.job(&format!(
        "in: {{use: kafka.read, brokers: '{0}', topic: compact, follow: false, key: id}}
         more: {{use: map, from: in, set: {{by: _headers.by, at: _timestamp}}}}
         copy: {{use: kafka.write, from: more, brokers: '{0}', topic: copy, key: id}}
         less: {{use: map, from: more, drop: [_headers, _timestamp]}}
         out: {{use: stdout, from: less}}",
        server.address
    ));
    assert_eq!(
        home.ardea("run job.yaml").expect(0, &[]).rows(),
        [
            json!({"id": "a", "n": 2, "by": "a", "at": "1970-01-01T00:00:02Z"}),
            json!({"id": 7, "n": 4, "by": "7", "at": "1970-01-01T00:00:04Z"}),
            json!({"id": "c", "_op": "delete", "by": "c", "at": "1970-01-01T00:00:05Z"}),
        ]
    );
    let facts = |it: &OwnedMessage| {
        (
            it.key().map(<[u8]>::to_vec),
            it.payload().is_some(),
            it.timestamp(),
            it.headers().unwrap().get(0).value.map(<[u8]>::to_vec),
        )
    };
    assert!(
        read(server, "copy", 1).iter().map(facts).eq(read(server, "compact", 1).iter().map(facts))
    );
}

fn offsets_that_are_gone_stop_the_job(server: &Kafka) {
    server.create("short", 1).unwrap();
    send(server, "short", (0..5).map(|it| (0, numbered(it))));
    let home = copying(server, "topic: short");
    home.ardea("submit job.yaml").expect(0, &[]);
    home.collect(5);
    send(server, "short", (5..10).map(|it| (0, numbered(it))).chain([(0, "{cut".to_owned())]));
    home.write(
        "gone.json",
        r#"{"version": 1, "partitions": [{"topic": "short", "partition": 0, "offset": 9}]}"#,
    );
    output(&mut server.tool(
        "DeleteRecordsCommand",
        &format!("--offset-json-file {}", home.path("gone.json").display()),
    ))
    .unwrap();
    home.ardea("run job.yaml").expect(1, &["offsets 5 to 8 are gone"]);
    home.write(
        "job.yaml",
        std::fs::read_to_string(home.path("job.yaml"))
            .unwrap()
            .replace("topic:", "on_gap: skip, topic:"),
    );
    home.ardea("submit job.yaml").expect(0, &[]);
    home.until(|it| it["components"]["in"]["bad"] == 2);
    assert_eq!(Vec::from_iter(numbers(home.collect(6))), [0, 1, 2, 3, 4, 9]);
    assert_eq!(home.dead_letters()[1]["position"], "partition 0 of `short`, offset 10");
}

fn a_silent_partition_holds_windows_for_a_while(server: &Kafka) {
    ["left", "right"].iter().for_each(|it| server.create(it, 2).unwrap());
    send(server, "left", [10, 70].map(|it| (0, json!({"t": it}).to_string())));
    let home = Home::new();
    home.job(&format!(
        "in: {{use: kafka.read, brokers: '{}', topic: [left, right], parallelism: 3, time: {{field: t, format: seconds, max_delay: 0s, idle_after: 8s}}}}
         count: {{use: aggregate, from: in, window: {{tumbling: 1m}}, values: {{n: count()}}}}
         out: {{use: file.write, from: count, path: out}}", server.address
    ));
    home.ardea("submit job.yaml").expect(0, &[]);
    home.why("job", "watermark", &["partition ", "has had no record"]);
    assert_eq!(
        home.collect(1),
        [
            json!({"window_start": "1970-01-01T00:00:00Z", "window_end": "1970-01-01T00:01:00Z", "n": 1})
        ]
    );
}

fn tls_and_passwords_work_and_mistakes_are_refused(server: &Kafka) {
    let home = Home::new();
    let job = |topic: &str, password: &str| {
        format!(
        "in: {{use: kafka.read, brokers: '{}', topic: {topic}, follow: false, format: text, properties: {{security.protocol: sasl_ssl, \
         ssl.ca.location: '{}', sasl.mechanism: SCRAM-SHA-256, sasl.username: ardea, sasl.password: {password}}}}}
         out: {{use: stdout, from: in, format: text}}", server.secure_address, server.server.authority().display()
    )
    };
    home.job(&job("aborted", PASSWORD));
    assert_eq!(
        home.ardea("run job.yaml").expect(0, &[]).stdout,
        "{\"n\":0}\n{\"n\":1}\n{\"n\":2}\n"
    );
    home.refuses(&job("aborted", "guess"), &["doesn't let it in"]);
    home.refuses(&job("abortd", PASSWORD), &["did you mean `aborted`"]);
    home.refuses(
        &job("aborted", "guess").replace("sasl.password", "sasl.pasword"),
        &["`sasl.pasword`"],
    );
}

fn the_coordinator_topic_registers_a_job(server: &Kafka) {
    let home = Home::new();
    home.write("clusters.yaml", format!("local: {{kafka: '{}'}}", server.address));
    home.job("in: {use: generate, rate: 1000}\nout: {use: file.write, from: in, path: out}");
    home.ardea("submit job.yaml").expect(0, &[]);
    let master = crate::job::pid(&home.until(|it| it["checkpoints"].as_u64() > Some(1))["master"]);
    signal(master, Signal::KILL);
    home.until(|it| it["master"]["pid"].as_u64().is_some_and(|it| it != u64::from(master)));
    let rows = home.collect(2000);
    assert_exact(numbers(rows.clone()), rows.len() as u64);
    assert!(
        !home.path("stores/local/registry").exists()
            && home.ardea("list").stdout.contains("stopped")
    );
}

#[test]
fn the_cases_hold_on_kafka() {
    let server = &Kafka::start().unwrap();
    let topics = ["aborted", "second", "third", "fourth", "fifth"];
    assert!(topics.iter().any(|it| an_aborted_batch_is_written_again(server, it)));
    new_partitions_are_read_from_their_start(server);
    gaps_markers_and_tombstones_are_passed(server);
    offsets_that_are_gone_stop_the_job(server);
    a_silent_partition_holds_windows_for_a_while(server);
    tls_and_passwords_work_and_mistakes_are_refused(server);
    the_coordinator_topic_registers_a_job(server);
}

#[test]
fn the_examples_in_the_docs_run_on_kafka() {
    use ardea_services::{MariaDb, Postgres, Redis};
    let (kafka, postgres, mysql, redis) = (
        Kafka::start().unwrap(),
        Postgres::start().unwrap(),
        MariaDb::start().unwrap(),
        Redis::start().unwrap(),
    );
    let (mut home, table) = (Home::new(), "CREATE TABLE users (id int PRIMARY KEY, name text)");
    home.wrapper = format!(
        "env KAFKA_BROKERS={} POSTGRES_URL={} MYSQL_URL={} REDIS_URL={}",
        kafka.address, postgres.url, mysql.url, redis.url
    );
    ["clicks", "paid"].iter().for_each(|it| kafka.create(it, 1).unwrap());
    send(
        &kafka,
        "clicks",
        [0, 1].map(|it| (0, json!({"page": "/", "amount": it, "n": it}).to_string())),
    );
    postgres
        .sql(table)
        .and_then(|_| mysql.sql(&format!("{table}; INSERT INTO users VALUES (1, 'Ann')")))
        .unwrap();
    for block in include_str!("../../../../../docs/connectors.md").split("```yaml\n").skip(1) {
        home.write("job.yaml", block.split_once("```").unwrap().0);
        home.ardea("submit job.yaml").expect(0, &[]);
        home.until(|it| it["components"]["out"]["in"] == 1);
        home.ardea("kill job --purge").expect(0, &[]);
    }
    assert_eq!(Vec::from_iter(read(&kafka, "paid", 1).iter().map(n)), [1]);
    assert_eq!(redis.ask("HGET user:1 name").unwrap(), "Ann\n");
}
