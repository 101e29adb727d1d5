use std::collections::BTreeSet;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use super::*;
use crate::job::pid;

/// Waits for all that `Meaning` has to say: 3 tasks emit 20 numbers each.
fn meaning(home: &Home) -> BTreeSet<String> {
    // By word, by bytes and directly once; to all twice; and the odd ones twice again.
    let tuples = 60 * (3 + 2) + 30 * 2 + 1;
    let has = |word, count| BTreeSet::from_iter(home.notes(word)).len() == count;
    until(|| {
        has("got", tuples)
            && has("ack", 51)
            && has("fail", 9)
            && has("hook-fail", 9)
            && has("metric", 2)
    });
    home.notes("").into_iter().collect()
}

#[test]
fn a_jar_sees_what_it_does_on_storm_in_namespaces() {
    let (storm, home) = (Home::new(), Home::new());
    let jars = [
        fetch("storm-server", &["org.apache.storm:storm-server:2.8.3"]),
        vec![CASES.clone().into()],
    ]
    .concat();
    let script = "ip link set lo up && exec java -Dstorm.local.hostname=localhost -Djava.io.tmpdir=. -Dstorm.jar=/dev/null \
                  org.apache.storm.LocalCluster cases.Cases meaning --local-ttl 100";
    let mut real = Command::new("unshare");
    real.args(["--map-root-user", "--net", "sh", "-c", script]).env("CLASSPATH", joined(&jars));
    real.current_dir(storm.path("")).env("ARDEA_HOME", storm.path("notes").parent().unwrap());
    let mut real = real.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    let expected = meaning(&storm);
    real.kill().and_then(|()| real.wait()).unwrap();
    let _run = home.case("-- meaning");
    let seen = meaning(&home);
    assert_eq!(Vec::from_iter(seen.symmetric_difference(&expected)), [""; 0]);
    assert!(
        home.notes("fail")
            .iter()
            .all(|it| ["0", "7", "14"].contains(&it.split(' ').nth(1).unwrap()))
    );
}

#[test]
fn threads_cycles_floods_and_any_values_lose_nothing_on_jvm() {
    for (case, acks, got) in
        [("threads", 1, 10_001), ("cycle", 1, 0), ("flood", 50_000, 0), ("values", 1000, 0)]
    {
        let home = Home::new();
        let _run = home.case(&format!("-- {case}"));
        until(|| home.notes("ack").len() >= acks && home.notes("got").len() >= got);
        assert_eq!(numbers(home.notes("ack")), Vec::from_iter(0..acks as u64), "{case}");
        assert_eq!(numbers(home.notes("got")), Vec::from_iter(0..got as u64), "{case}");
        assert_eq!(home.notes("fail"), [""; 0], "{case}");
        if case == "cycle" {
            // Each goes round 8 times. On `ping` it becomes two for `pong`, and there two for each.
            let step = |(ping, pong): (u64, u64)| Some((2 * pong, 2 * ping + 2 * pong));
            let rounds = std::iter::successors(Some((1, 0)), |&it| step(it)).take(9);
            let pong: u64 = rounds.map(|it| it.1).sum();
            until(|| home.status(case)["components"]["pong"]["in"] == pong);
        }
    }
}

#[test]
fn only_an_abandoned_tuple_times_out_on_jvm() {
    for (options, failed) in [("", 4), ("--set topology.enable.message.timeouts=false", 0)] {
        let home = Home::new();
        let _run = home.case(&format!("{options} -- timeouts"));
        until(|| home.notes("ack").len() == 8);
        let mut fails = home.notes("fail");
        fails.sort();
        assert_eq!(fails, ["3 0", "4 0", "5 0", "6 0"][..failed]);
        assert_eq!(numbers(home.notes("ack")), [1, 1, 1, 1, 2, 2, 2, 2]);
    }
}

fn instance<'a>(status: &'a Value, component: &str) -> &'a Value {
    status["instances"].as_array().unwrap().iter().find(|it| it["component"] == component).unwrap()
}

#[test]
fn a_jar_is_managed_like_any_topology_on_jvm() {
    let home = Home::new();
    let ardea = |words: &str| home.ardea(words).expect(0, &[]);
    let flows = || {
        let before = home.notes("ack").len();
        until(|| home.notes("ack").len() > before + 1100);
        home.status("endless")
    };
    ardea(&format!("submit {} cases.Cases -- endless", *CASES));
    let first = flows();

    // Its worker alone ends while the queues are full, and what that held is sent again.
    home.write("slow", "");
    until(|| instance(&home.status("endless"), "numbers")["load"]["stalled"].as_f64() > Some(0.5));
    home.write("exit", "");
    until(|| !home.notes("fail").is_empty());
    fs::remove_file(home.path("slow")).unwrap();
    let second = flows();
    let is_same = |it| pid(instance(&first, it)) == pid(instance(&second, it));
    assert!(
        is_same("numbers")
            && !is_same("work")
            && second["notices"].to_string().contains("status 3")
    );

    home.ardea("update endless --parallelism work=4").expect(2, &["has 3 tasks", "setNumTasks"]);
    ardea("deactivate endless");
    let count = |key: &str| home.status("endless")["components"]["numbers"][key].as_u64().unwrap();
    until(|| {
        count("out") == count("acked") + count("failed")
            && count("acked") == home.notes("ack").len() as u64
    });
    let acked = numbers(home.notes("ack"));
    assert_eq!(acked, Vec::from_iter(0..acked.len() as u64));
    ardea("activate endless");

    let failed = home.notes("fail").len();
    ardea("update endless --parallelism work=3 --containers 1");
    let third = flows();
    assert_eq!(["containers", "instances"].map(|it| third[it].as_array().unwrap().len()), [1, 4]);
    assert_eq!(home.notes("fail").len(), failed);
    signal(pid(instance(&third, "numbers")), Signal::KILL);
    until(|| instance(&home.status("endless"), "numbers")["restarts"] != 0);
    flows();
    ardea("kill endless");
    until(|| home.processes().is_empty());
}

#[test]
fn a_local_cluster_runs_on_ardea_and_ends_with_its_main_class_on_jvm() {
    let home = Home::new();
    let ended = home.ardea(&format!("run {} -- local", *CASES)).expect(0, &["local stopped after"]);
    assert!(ended.stdout.contains("100 acked, 1 running"), "{}", ended.stdout);
}

#[test]
fn a_mistake_in_a_jar_gives_its_cause_on_jvm() {
    let home = Home::new();
    home.write("text.jar", "no jar");
    home.ardea("check text.jar").expect(2, &["can't be read as a jar"]);
    let output = home
        .command(&format!("check {}", *CASES))
        .env("JAVA_HOME", home.path(""))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("needs a JDK"));
    for (words, status, said) in [
        ("Cases", 2, "has no class `Cases`"),
        ("cases.Bolt", 2, "has no public `main"),
        ("", 2, "its main class failed: java.lang.ArrayIndexOutOfBounds"),
        ("-- nothing", 2, "without submitting a topology"),
        ("-- orphan", 2, "nobody"),
        (
            "--set topology.enable.v2.metrics.tick=true -- plain",
            2,
            "`topology.enable.v2.metrics.tick` isn't supported",
        ),
        ("--set topology.worker.childopts=-Xnonsense -- plain", 1, "topology.worker.childopts"),
        (
            "--set topology.worker.childopts=-XX:+UseConcMarkSweepGC -- plain",
            2,
            "Unrecognized VM option",
        ),
        ("--set ardea.retries=0 -- kryo", 1, "Class is not registered: Object"),
        ("--set ardea.retries=1 -- throws", 1, "nope does not exist"),
    ] {
        home.ardea(&format!("run {} {words}", *CASES)).expect(status, &[said]);
    }
}
