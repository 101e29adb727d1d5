//! Sources and sinks beside their real servers. Each goes through the same trial.

#[cfg(feature = "kafka-tls")]
mod kafka;
mod mysql;
mod postgres;
mod redis;

use ardea_services::{PASSWORD, Service};
use serde_json::Value;

use crate::harness::*;

/// The incarnations that the crash test ends, of a source and of a sink.
const DEATHS: [u64; 2] = [4, 6];

impl Home {
    /// Writes `job.yaml` with these components, which takes checkpoints often.
    pub fn job(&self, components: &str) {
        let lines =
            String::from_iter(components.trim().lines().map(|it| format!("  {}\n", it.trim())));
        self.write(
            "job.yaml",
            format!("config: {{checkpoint_interval: 100ms}}\ncomponents:\n{lines}"),
        );
    }

    /// Waits until the job's status satisfies a condition.
    #[track_caller]
    pub fn until(&self, mut condition: impl FnMut(&Value) -> bool) -> Value {
        let mut status = Value::Null;
        until(|| {
            status = self.status("job");
            assert_ne!(status["state"], "failed", "{status:#}");
            condition(&status)
        });
        status
    }

    /// Waits until `out` has had this many records, stops the job, and returns what is in its folder.
    #[track_caller]
    pub fn collect(&self, count: usize) -> Vec<Value> {
        self.until(|it| it["components"]["out"]["in"].as_u64() >= Some(count as u64));
        self.ardea("kill job").expect(0, &[]);
        let mut parts = Vec::from_iter(
            std::fs::read_dir(self.path("out")).unwrap().map(|it| it.unwrap().path()),
        );
        parts.sort();
        let text = String::from_iter(parts.iter().map(|it| std::fs::read_to_string(it).unwrap()));
        text.lines().map(|it| serde_json::from_str(it).unwrap()).collect()
    }

    pub fn dead_letters(&self) -> Vec<Value> {
        self.ardea("dead-letters job").expect(0, &[]).rows()
    }

    /// Checks that a job is refused before it starts, with no password in what is said.
    #[track_caller]
    pub fn refuses(&self, components: &str, words: &[&str]) {
        self.job(components);
        let said = self.ardea("run job.yaml").expect(2, words).stderr;
        assert!(!said.contains(PASSWORD) && !said.contains("guess"), "{said}");
    }
}

/// Starts the job, whose source is `in` and whose sink is `out`. It kills those at each step of a
/// commit, then the server, and then every process. It calls `feed` meanwhile, and leaves the job running.
pub fn trial<S: Service>(home: &Home, server: &mut S, mut feed: impl FnMut(&S)) {
    let has_died = |status: &Value, name: &str, deaths: u64| {
        let mut instances = status["instances"].as_array().unwrap().iter();
        instances.any(|it| it["component"] == name && it["restarts"].as_u64() >= Some(deaths))
    };
    let mut flow = |server: &S| {
        let before = home.until(|it| it["state"] == "running")["checkpoints"].as_u64().unwrap();
        home.until(|it| {
            feed(server);
            it["checkpoints"].as_u64().unwrap() > before + 3 && it["blocked"][0].is_null()
        })
    };
    home.ardea("submit job.yaml --crash-test").expect(0, &[]);
    until(|| {
        let status = flow(server);
        has_died(&status, "in", DEATHS[0]) && has_died(&status, "out", DEATHS[1])
    });
    server.crash();
    let status =
        home.until(|it| it["blocked"][0].as_str().is_some_and(|it| it.contains("keeps trying")));
    assert!(!status.to_string().contains(PASSWORD));
    server.revive().unwrap();
    flow(server);
    home.kill_all();
    home.ardea("submit job.yaml").expect(0, &["resumes"]);
    flow(server);
}

/// Puts a sink through the trial, and returns how many of the numbers `n` from 0 it must have.
pub fn trial_of_sink(home: &Home, server: &mut impl Service, sink: &str) -> u64 {
    home.job(&format!(
        "in: {{use: generate, rate: 2000, fields: {{n: n, key: n % 7}}}}\nout: {{from: in, {sink}}}"
    ));
    trial(home, server, |_| ());
    home.ardea("kill job").expect(0, &[]);
    home.status("job")["components"]["in"]["out"].as_u64().unwrap()
}

/// Checks that these are the numbers below `count`, each once.
#[track_caller]
pub fn assert_exact(numbers: impl IntoIterator<Item = u64>, count: u64) {
    let numbers = Vec::from_iter(numbers);
    assert_eq!(numbers.len() as u64, count);
    assert_covers(numbers, count);
}

/// Puts a database's source through the trial, while its table `t (id, n)` changes. The copy of the
/// first rows is slow enough to be cut off.
pub fn trial_of_table<S: Service>(
    home: &Home,
    server: &mut S,
    source: &str,
    sql: fn(&S, &str) -> String,
) {
    let rows = Vec::from_iter((0..3000).map(|it| format!("('k{}', 0)", it * 7 % 3001))).join(", ");
    sql(
        server,
        &format!("CREATE TABLE t (id varchar(20) PRIMARY KEY, n int); INSERT INTO t VALUES {rows}"),
    );
    home.job(&format!(
        "in: {{{source}, table: t, rate: 1500}}\nout: {{use: file.write, from: in, path: out}}"
    ));
    let (mut round, mut random) = (0, fastrand::Rng::with_seed(1));
    trial(home, server, |server| {
        round += 1;
        let [one, other, gone] = [(); 3].map(|()| random.u32(..3001));
        sql(
            server,
            &format!(
                "BEGIN; UPDATE t SET n = n + 1 WHERE id IN ('k{one}', 'k{other}'); DELETE FROM t WHERE id = 'k{gone}'; \
             INSERT INTO t VALUES ('N{round}', 0); UPDATE t SET id = 'é{round}' WHERE id = 'N{}'; COMMIT",
                round - 2
            ),
        );
    });
    sql(server, "INSERT INTO t VALUES ('last', 0)");
    until(|| {
        glob::glob(&format!("{}/*", home.path("out").display()))
            .unwrap()
            .any(|it| std::fs::read_to_string(it.unwrap()).is_ok_and(|it| it.contains("last")))
    });
    // Each change must follow from the one before it, so none can be missing or repeated.
    let mut table = std::collections::BTreeMap::new();
    for change in home.collect(0) {
        let (id, n) = (change["id"].as_str().unwrap().to_owned(), change["n"].as_u64());
        match change["_op"].as_str().unwrap() {
            "insert" => assert_eq!(table.insert(id, n.unwrap()), None, "{change}"),
            "update" => assert_eq!(table.insert(id, n.unwrap()), Some(n.unwrap() - 1), "{change}"),
            _ => assert!(table.remove(&id).is_some(), "{change}"),
        }
    }
    let mut expected =
        Vec::from_iter(sql(server, "SELECT concat(id, ' ', n) FROM t").lines().map(str::to_owned));
    let mut found = Vec::from_iter(table.iter().map(|(id, n)| format!("{id} {n}")));
    expected.sort();
    found.sort();
    assert_eq!(found, expected);
}
