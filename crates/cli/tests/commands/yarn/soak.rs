//! `cargo xtask chaos`: windows from Kafka to Postgres on YARN, under one random fault after another.
//!
//! It changes routes and mounts, so it runs in namespaces of its own.

use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ardea_services::{Daemon, Kafka, Postgres, output};
use rdkafka::ClientConfig;
use rdkafka::producer::{BaseRecord, DefaultProducerContext, Producer, ThreadedProducer};
use rustix::process::{Pid, kill_process};

use super::*;

const PARTITIONS: u64 = 3;
/// The time of the first event, in milliseconds. The others follow 1 ms apart.
const EPOCH: u64 = 1_750_000_000_000;
const JOB: &str = "config: {checkpoint_interval: 300ms, yarn.container.retry.count: -1, retry_window: 5s, heartbeat_timeout: 8s}
components:
  in: {use: kafka.read, brokers: 'BROKERS', topic: events, time: {field: at, format: millis, max_delay: 0s, idle_after: 1d}}
  paid: {use: filter, from: in, where: 'amount > 0 && amount < ${LIMIT:-100}'}
  sums: {use: aggregate, from: paid, by: page, window: {sliding: 4s, every: 2s}, values: {n: count(), total: sum(amount)}}
  out: {use: postgres.write, from: sums, url: 'POSTGRES', table: sums}";

/// Its page and its amount.
fn event(n: u64) -> (u64, u64) {
    (n * n % 499, n * 7 % 100)
}

fn sh(line: &str) -> String {
    output(Command::new("sh").args(["-c", line])).unwrap()
}

/// Sends about 2,000 events a second, then some that close every window, and says how many came before those.
fn produce(brokers: &str, is_over: &AtomicBool) -> u64 {
    let producer: ThreadedProducer<DefaultProducerContext> = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("enable.idempotence", "true")
        .set("message.timeout.ms", "0")
        .create()
        .unwrap();
    let send = |n: u64, at: u64| {
        let value = json!({"page": event(n).0, "amount": event(n).1, "at": EPOCH + at}).to_string();
        let record = BaseRecord::<(), _>::to("events").partition((n % PARTITIONS) as i32);
        producer.send(record.payload(&value)).unwrap();
    };
    let mut count = 0;
    while !is_over.load(Relaxed) {
        (count..count + 100).for_each(|n| send(n, n));
        count += 100;
        std::thread::sleep(Duration::from_millis(50));
    }
    (0..PARTITIONS).for_each(|n| send(n, count + 60_000));
    producer.flush(Duration::from_secs(60)).unwrap();
    count
}

/// The rows that the table must have.
fn expected(count: u64) -> Vec<String> {
    let mut sums = BTreeMap::<_, (u64, u64)>::new();
    for (at, (page, amount)) in (0..count).map(|n| (EPOCH + n, event(n))).filter(|it| it.1.1 > 0) {
        for start in [at / 2000 * 2, at / 2000 * 2 - 2] {
            let sum = sums.entry((start, page)).or_default();
            *sum = (sum.0 + 1, sum.1 + amount);
        }
    }
    Vec::from_iter(
        sums.iter().map(|((start, page), (n, total))| format!("{start}|{page}|{n}|{total}")),
    )
}

struct Soak {
    site: Site,
    kafka: Kafka,
    postgres: Postgres,
    random: fastrand::Rng,
}

impl Soak {
    /// Where a node's containers work.
    fn disk(&self, node: usize) -> PathBuf {
        self.site.hadoop.folder().join(format!("NodeManager{node}/local/usercache/root/appcache"))
    }

    /// Waits for a commit, which may be behind several of YARN's timeouts.
    fn commits(&self) -> Value {
        let (deadline, mut since) = (Instant::now() + Duration::from_secs(180), None);
        loop {
            let status = self.site.home.status("count");
            assert!(status["state"] != "failed" && Instant::now() < deadline, "{status:#}");
            let checkpoints =
                status["checkpoints"].as_u64().filter(|_| status["master"]["pid"].is_u64());
            since = since.or(checkpoints);
            if checkpoints > since && status["state"] == "running" {
                return status;
            }
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    /// Most faults last under a second, and a few outlast YARN's patience.
    fn last(&mut self) {
        let most = if self.random.u8(..25) == 0 { 12_000 } else { 1000 };
        std::thread::sleep(Duration::from_millis(self.random.u64(100..most)));
    }

    fn update(&mut self, to: &str) -> bool {
        let sizes = ["in", "paid", "sums", "out"]
            .map(|it| format!("--parallelism {it}={}", self.random.u8(1..4)));
        let words =
            format!("update count {to} --containers {} {}", self.random.u8(2..4), sizes.join(" "));
        let ended = self.site.home.ardea(&words);
        assert!(ended.status < Some(2), "{}", ended.stderr);
        ended.status == Some(0)
    }

    /// The fault of this turn, unless it found no victim. Each kind comes once in the first seven.
    fn strike(&mut self, turn: u64, status: &Value) -> Option<&'static str> {
        let mut any = |kind: &str| self.random.choice(status[kind].as_array()?)?["pid"].as_u64();
        let (instance, container, master) =
            (any("instances"), any("containers"), status["master"]["pid"].as_u64());
        let own = [instance, instance, instance, instance, container, container, master];
        let servers = [
            self.kafka.server.pid(),
            self.postgres.server.pid(),
            self.site.hadoop.pid(Daemon::NameNode),
        ];
        let (own, server) = (self.random.choice(own)?, self.random.choice(servers)?.map(u64::from));
        let send =
            |pid: Option<u64>, signal| kill_process(Pid::from_raw(pid? as i32)?, signal).ok();
        let node = self.random.usize(..Hadoop::NODES);
        let host = self.site.hadoop.node_host(node);
        match if turn < 7 { turn } else { self.random.u64(..11) } {
            0 => self.update("").then_some("rescale"),
            1 => self
                .update(&format!("--to count.yaml --set LIMIT={}", 100 + turn))
                .then_some("upgrade"),
            2 => {
                sh(&format!("ip route add blackhole {host} table local"));
                self.last();
                sh(&format!("ip route delete blackhole {host} table local"));
                Some("cut of a node")
            }
            3 => {
                sh("ip link set lo down");
                self.last();
                sh("ip link set lo up");
                Some("cut of all")
            }
            4 => {
                let ballast = self.disk(node).join("ballast");
                let mut file = fs::File::create(&ballast).unwrap();
                let error = std::io::copy(&mut std::io::repeat(1), &mut file).unwrap_err();
                assert_eq!(error.kind(), std::io::ErrorKind::StorageFull);
                self.last();
                file.set_len(0).and_then(|()| fs::remove_file(ballast)).unwrap();
                Some("full disk")
            }
            kind @ (5 | 7) => {
                let victim = if kind == 5 { own } else { server };
                send(victim, Signal::STOP)?;
                self.last();
                send(victim, Signal::CONT);
                Some("freeze")
            }
            _ => send(own, Signal::KILL).map(|()| "kill"),
        }
    }

    /// The most kilobytes and descriptors of any process, and the bytes of checkpoints.
    fn usage(&self, status: &Value) -> [u64; 3] {
        let all = ["containers", "instances"].iter().flat_map(|it| status[it].as_array().unwrap());
        let pids =
            Vec::from_iter(all.chain([&status["master"]]).filter_map(|it| it["pid"].as_u64()));
        let descriptors =
            |pid| fs::read_dir(format!("/proc/{pid}/fd")).map_or(0, |it| it.count() as u64);
        let stored = self.site.tool(Tool::Fs, "-du -s .ardea/checkpoints");
        [
            pids.iter().map(|&it| resident([it as u32])).max().unwrap(),
            pids.iter().map(descriptors).max().unwrap(),
            stored.split(' ').next().unwrap().parse().unwrap(),
        ]
    }
}

#[test]
fn nothing_is_lost_or_doubled_in_a_soak() {
    assert!(sh("ip -o link show up").is_empty(), "run this with `cargo xtask chaos`");
    sh("ip link set lo up");
    let [faults, seed] =
        ["ARDEA_FAULTS", "ARDEA_SEED"].map(|it| std::env::var(it).unwrap().parse::<u64>().unwrap());
    let (kafka, postgres) = (Kafka::start().unwrap(), Postgres::start().unwrap());
    let mut soak = Soak {
        site: Site::start(Options::default()),
        kafka,
        postgres,
        random: fastrand::Rng::with_seed(seed),
    };
    let disks =
        Vec::from_iter((0..Hadoop::NODES).map(|it| soak.disk(it).display().to_string())).join(" ");
    sh(&format!(
        "for disk in {disks}; do mkdir -p $disk && mount -t tmpfs -o size=64m disk $disk; done"
    ));
    soak.kafka.create("events", PARTITIONS as u32).unwrap();
    soak.postgres.sql("CREATE TABLE sums (window_start timestamptz, window_end timestamptz, page int, n int, total int)").unwrap();
    let brokers = soak.kafka.address.clone();
    soak.site.home.write(
        "count.yaml",
        JOB.replace("BROKERS", &brokers).replace("POSTGRES", &soak.postgres.url),
    );
    soak.site.home.ardea("submit count.yaml --containers 3").expect(0, &[]);

    let (is_over, mut struck, mut usage) =
        (std::sync::Arc::new(AtomicBool::new(false)), BTreeMap::<_, u64>::new(), Vec::new());
    let flag = is_over.clone();
    let producer = std::thread::spawn(move || produce(&brokers, &flag));
    let (mut turn, mut status) = (0, soak.commits());
    while turn < faults {
        let fault = soak.strike(turn, &status);
        eprintln!("{turn}: {}", fault.unwrap_or("missed"));
        fault.inspect(|_| turn += 1).into_iter().for_each(|it| *struck.entry(it).or_default() += 1);
        let is_measured = fault.is_some() && turn % (faults / 20).max(4) == 0;
        // A third of the faults land in the recovery from the one before.
        if is_measured || fault.is_none() || soak.random.u8(..3) > 0 {
            status = soak.commits();
        }
        usage.extend(is_measured.then(|| soak.usage(&status)));
    }
    // Only a job that still has input commits.
    soak.commits();
    is_over.store(true, Relaxed);
    let count = producer.join().unwrap();
    let rows = expected(count);
    let found = |it: &Soak| {
        it.postgres.sql("SELECT extract(epoch FROM window_start)::bigint, page, n, total FROM sums ORDER BY 1, 2").unwrap()
    };
    until(|| found(&soak).lines().next_back() == rows.last().map(String::as_str));
    soak.site.home.ardea("kill count").expect(0, &[]);
    let found = found(&soak);
    assert_eq!(found.lines().zip(&rows).find(|(found, row)| found != row), None);
    assert_eq!(found.lines().count(), rows.len());
    eprintln!("{count} events gave the right {} rows through {struck:?}", rows.len());

    let halves = usage.split_at(usage.len().div_ceil(2));
    for (at, (what, slack)) in [
        ("kB in a process", 20_000),
        ("descriptors in a process", 20),
        ("bytes of checkpoints", 500_000),
    ]
    .into_iter()
    .enumerate()
    {
        let [early, late] =
            [halves.0, halves.1].map(|it| it.iter().map(|it| it[at]).max().unwrap_or(0));
        eprintln!("most {what}: {early} in the first half, {late} in the second");
        assert!(late <= early + early / 2 + slack);
    }
    sh(&format!("umount --lazy {disks}"));
}
