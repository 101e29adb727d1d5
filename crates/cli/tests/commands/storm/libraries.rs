//! What others have built on Storm, unchanged.

use std::collections::{BTreeSet, HashMap};

use ardea_services::{Kafka, ZooKeeper};
use rdkafka::ClientConfig;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};

use super::*;

/// An example that is running, with each emit in its log.
struct Example {
    _run: Run,
    home: Home,
}

impl Example {
    fn words(class: &str, options: &str) -> String {
        // The newest that Maven Central has.
        let jars = fetch("storm-starter", &["!org.apache.storm:storm-starter:1.2.2"]);
        let prefix = if class.starts_with("Stateful") { "" } else { "org.apache." };
        format!(
            "{} {prefix}storm.starter.{class} --containers 2 {options} -- job remote",
            jars[0].display()
        )
    }

    fn start(class: &str, options: &str) -> Self {
        let (home, words) =
            (Home::new(), Self::words(class, &format!("--set topology.debug=true {options}")));
        Self { _run: home.start(&words), home }
    }

    /// The values of each tuple that a component has emitted on its default stream, once there are this many.
    fn emitted(&self, component: &str, count: usize) -> Vec<Vec<String>> {
        let mut tuples = Vec::new();
        until(|| {
            let (log, mark) = (self.home.ardea("logs job").stdout, format!("] {component}:"));
            let values = |line: &str| {
                let (values, _) = line
                    .split_once(&mark)?
                    .1
                    .split_once(" emits [")?
                    .1
                    .split_once("] on default")?;
                Some(values.split(", ").map(str::to_owned).collect())
            };
            tuples = log.lines().filter_map(values).collect();
            tuples.len() >= count
        });
        tuples
    }

    fn numbers(&self, component: &str, count: usize) -> Vec<u64> {
        self.emitted(component, count).iter().take(count).map(|it| it[0].parse().unwrap()).collect()
    }
}

#[test]
fn storms_examples_give_their_results_on_jvm() {
    let names = ["nathan", "mike", "jackson", "golda", "bertels"];
    let words = Example::start("ExclamationTopology", "").emitted("exclaim2", 20);
    assert!(words.iter().all(|it| names.contains(&it[0].strip_suffix("!!!!!!").unwrap())));

    for class in ["WordCountTopology", "WordCountTopologyNode"] {
        let mut counts = HashMap::new();
        for tuple in Example::start(class, "--parallelism split=2 --parallelism spout=1")
            .emitted("count", 100)
        {
            let count = counts.entry(tuple[0].clone()).and_modify(|it| *it += 1).or_insert(1);
            assert!(tuple[1] == count.to_string() && !tuple[0].contains(' '), "{class}: {tuple:?}");
        }
    }

    // Each emits the sum of a window after a slide. The two with state keep a total of those.
    for (class, spout, bolt, (length, slide), has_state) in [
        ("SlidingWindowTopology", "integer", "slidingsum", (30, 10), false),
        ("StatefulTopology", "spout", "partialsum", (1, 1), true),
        ("StatefulWindowingTopology", "spout", "sumbolt", (5, 3), true),
    ] {
        let example = Example::start(class, "");
        let (sums, numbers, mut total) =
            (example.numbers(bolt, 4), example.numbers(spout, 4 * slide), 0);
        for (at, sum) in sums.into_iter().enumerate() {
            total = total * u64::from(has_state)
                + numbers[..(at + 1) * slide].iter().rev().take(length).sum::<u64>();
            assert_eq!(sum, total, "{class}");
        }
    }

    // After its submit, the main class of each makes a call that only Storm 1 has.
    for class in ["FastWordCountTopology", "InOrderDeliveryTest"] {
        let (home, words) =
            (Home::new(), Example::words(class, "--set topology.max.spout.pending=1000"));
        home.ardea(&format!("submit {words}"))
            .expect(1, &["NoSuchMethodError", "after its submit"]);
        let count = |key: &str| home.status("job")["components"]["spout"][key].as_u64();
        until(|| count("acked") > Some(20_000));
        assert_eq!(count("failed"), Some(0), "{class}");
    }

    for class in ["RollingTopWords", "SkewedRollingTopWords"] {
        // They were written when that was the default.
        let example = Example::start(class, "--set topology.fall.back.on.java.serialization=true");
        let ranks = || example.emitted("finalRanker", 1).pop().unwrap().join(" ");
        until(|| names.iter().all(|it| ranks().contains(&format!("[{it}|"))));
    }
}

#[test]
fn trident_counts_its_windows_with_zookeeper_on_jvm() {
    let server = ZooKeeper::start().unwrap();
    let port = server.address.rsplit(':').next().unwrap();
    let options = format!(
        r#"--set storm.zookeeper.servers=["127.0.0.1"] --set storm.zookeeper.port={port} --set topology.trident.batch.emit.interval.millis=10"#
    );
    let example = Example::start("trident.TridentWindowingInmemoryStoreTopology", &options);
    // It slides by 100 words.
    let has = |count| {
        example.home.ardea("logs job").stdout.contains(&format!("Received tuple: [[{count}]]"))
    };
    until(|| has(100) && has(200));
}

#[test]
fn flux_and_scala_topologies_run_on_jvm() {
    let home = Home::new();
    let flux = format!("{SOURCES}/resources/flux.yaml");
    let run = home.case(&format!(
        "org.apache.storm.flux.Flux -- --no-splash {}",
        fs::canonicalize(flux).unwrap().display()
    ));
    let count = |component: &str| home.status("flux")["components"][component]["out"].as_u64();
    until(|| count("counts") > Some(10));
    home.ardea("deactivate flux").expect(0, &[]);
    until(|| count("counts") == count("words"));
    drop(run);

    let scala = fetch("scala", &["org.scala-lang:scala-compiler:2.13.18"]);
    let path = joined(&[ardea_storm::class_path().unwrap(), scala.clone()].concat());
    home.write("classes/empty", "");
    let mut scalac = Command::new("java");
    scalac
        .arg("-cp")
        .arg(path)
        .args(["scala.tools.nsc.Main", "-usejavacp", "-d"])
        .arg(home.path("classes"));
    ardea_maven::run(scalac.arg(format!("{SOURCES}/scala/Squares.scala"))).unwrap();
    let mut run = home.start(&format!("{} Squares", pack(&home.path("classes"), &scala).display()));
    let lines =
        run.stdout.take().unwrap().map(Result::unwrap).filter(|it| it.starts_with("square"));
    assert_eq!(numbers(lines.take(10).collect()), Vec::from_iter((0..10).map(|it| it * it)));
}

#[test]
fn storms_spout_commits_to_the_end_on_kafka() {
    let (server, home) = (Kafka::start().unwrap(), Home::new());
    server.create("in", 2).unwrap();
    let mut settings = ClientConfig::new();
    settings.set("bootstrap.servers", &server.address);
    let producer: BaseProducer = settings.create().unwrap();
    for n in 0..2000 {
        producer
            .send(BaseRecord::<(), _>::to("in").partition(n % 2).payload(&n.to_string()))
            .unwrap();
    }
    producer.flush(None).unwrap();
    let _run = home.case(&format!("-- kafka {}", server.address));
    until(|| home.notes("failed").len() > 300);
    home.write("mend", "");
    until(|| home.notes("got").len() > 300);
    home.ardea("deactivate kafka").expect(0, &[]);
    home.ardea("activate kafka").expect(0, &[]);
    until(|| BTreeSet::from_iter(numbers(home.notes("got"))).into_iter().eq(0..2000));
    let consumer: BaseConsumer = settings.set("group.id", "storm").create().unwrap();
    let mut partitions = rdkafka::TopicPartitionList::new();
    partitions.add_partition_range("in", 0, 1);
    until(|| {
        let committed = consumer.committed_offsets(partitions.clone(), None).unwrap();
        committed.elements().iter().all(|it| it.offset() == rdkafka::Offset::Offset(1000))
    });
}
