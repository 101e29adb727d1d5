//! Several containers, and the loss of any process or link.

use std::process::{Child, Command};

use ardea_services::ZooKeeper;
use serde_json::Value;

use crate::harness::*;
use crate::job::*;

const QUICK: &str = "--set heartbeat_timeout=3";

#[test]
fn at_least_once_loses_nothing_whichever_processes_are_killed() {
    for (seed, packing) in [(1, ""), (2, "--set shared_process=true")] {
        let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(seed));
        let job = Job::submit(&home, "", &format!("--containers 3 {packing}"));
        for round in 0..9 {
            let status = job.flows();
            let victims = [
                &status["instances"][random.usize(..5)],
                &status["containers"][random.usize(..3)],
                &status["master"],
            ];
            let victims: &[_] = if round < 6 { &victims[round % 3..][..1] } else { &victims[1..] };
            victims.iter().for_each(|it| signal(pid(it), Signal::KILL));
            job.until(|it| {
                it["master"]["pid"].is_u64()
                    && victims
                        .iter()
                        .all(|old| !it.to_string().contains(&format!(r#""pid":{},"#, pid(old))))
            });
        }
        job.flows();
        job.finish();
    }
}

#[test]
fn at_most_once_repeats_nothing_when_containers_are_killed() {
    let home = Home::new();
    let job = Job::submit(&home, "", "--containers 3 --set guarantee=at-most-once");
    for id in 0..3 {
        signal(pid(&job.flows()["containers"][id]), Signal::KILL);
        job.until(|it| it["containers"][id]["restarts"] == 1);
    }
    job.flows();
    job.ardea("kill", "");
    let mut numbers = job.numbers();
    numbers.sort_unstable();
    assert!(numbers.is_sorted_by(|one, next| one < next));
}

#[test]
fn exactly_once_rewinds_living_processes_and_a_new_master_rewinds_nothing() {
    let home = Home::new();
    let job = Job::submit(&home, "", "--containers 2 --set guarantee=exactly-once");
    let before = job.flows();
    signal(pid(&before["master"]), Signal::KILL);
    job.until(|it| it["master"]["pid"].is_u64() && it["master"] != before["master"]);
    assert_eq!(workers(&job.flows()), workers(&before));
    let relay = before["instances"]
        .as_array()
        .unwrap()
        .iter()
        .position(|it| it["component"] == "relay")
        .unwrap();
    signal(pid(&before["instances"][relay]), Signal::KILL);
    job.until(|it| it["instances"][relay]["restarts"] == 1);
    let changed = workers(&job.flows()).into_iter().zip(workers(&before)).filter(|it| it.0 != it.1);
    assert_eq!(changed.count(), 1);
    let numbers = job.finish();
    assert_eq!(std::collections::BTreeSet::from_iter(&numbers).len(), numbers.len());
}

#[test]
fn tuples_flow_while_the_master_is_frozen_and_its_successor_adopts_the_containers() {
    let home = Home::new();
    let job = Job::submit(&home, "", &format!("--containers 2 {QUICK}"));
    let before = job.flows();
    signal(pid(&before["master"]), Signal::STOP);
    let log = home.find("out[0].log");
    let written = log.metadata().unwrap().len();
    until(|| log.metadata().unwrap().len() > written + 20_000);
    job.until(|it| it["master"]["pid"].is_u64() && it["master"] != before["master"]);
    assert_eq!(workers(&job.flows()), workers(&before));
    let numbers = job.finish();
    assert_eq!(
        numbers.len(),
        std::collections::HashSet::<&u64>::from_iter(&numbers).len(),
        "nothing was sent again"
    );
}

#[test]
fn a_master_that_comes_back_after_its_successor_is_fenced() {
    let home = Home::new();
    let job = Job::submit(&home, "", &format!("--containers 2 {QUICK}"));
    let before = job.flows();
    signal(pid(&before["master"]), Signal::STOP);
    // Without its lock it is neither found nor killed, as on a host that is out of reach.
    std::fs::remove_file(home.find("master.lock")).unwrap();
    job.until(|it| it["master"]["pid"].is_u64() && it["master"] != before["master"]);
    signal(pid(&before["master"]), Signal::CONT);
    until(|| !home.processes().contains(&pid(&before["master"])));
    assert!(job.ardea("logs", "master").stdout.contains("this master has been replaced"));
    assert_eq!(workers(&job.flows()), workers(&before));
    job.finish();
}

#[test]
fn a_frozen_stream_manager_or_instance_is_replaced() {
    let home = Home::new();
    let job = Job::submit(&home, "", &format!("--containers 3 {QUICK}"));
    signal(pid(&job.flows()["containers"][2]), Signal::STOP);
    let status = job.until(|it| it["containers"][2]["restarts"] == 1);
    assert!(status["notices"][0].as_str().unwrap().contains("silent for 3s"));
    signal(pid(&job.flows()["instances"][1]), Signal::STOP);
    let status = job.until(|it| it["instances"][1]["restarts"] == 1);
    assert!(status["notices"][1].as_str().unwrap().contains("frozen for 3s"));
    job.flows();
    job.finish();
}

#[test]
fn a_host_on_which_nothing_starts_is_avoided_and_alone_fails_the_job() {
    let home = Home::new();
    home.write("clusters.yaml", "lab: {hosts: [{name: good}, {name: bad, wrapper: ['false']}]}\nruin: {hosts: [{wrapper: ['false']}]}");
    let status = Job::submit(&home, "--cluster lab", "--containers 2").flows();
    assert_eq!(
        (&status["containers"][1]["host"], &status["containers"][1]["restarts"]),
        (&"good".into(), &3.into())
    );
    home.ardea("submit @scenarios --cluster lab --name strict --containers 2 --set retries=1")
        .expect(1, &["container 1 on bad failed", "giving up after 2"]);
    home.ardea("submit @scenarios --cluster ruin").expect(1, &["all gone"]);
}

#[test]
fn a_run_replaces_a_frozen_master_that_has_no_container_left() {
    let home = Home::new();
    let mut run = home.start(&format!("@scenarios --set count=100000 {QUICK}"));
    let mut numbers = run.numbers(1);
    let status = Job { home: &home, options: String::new() }.status();
    signal(pid(&status["master"]), Signal::STOP);
    signal(pid(&status["containers"][0]), Signal::KILL);
    numbers.extend(run.numbers(usize::MAX));
    run.end().expect(0, &["it ended while there was no master"]);
    assert_covers(numbers, 100_000);
}

#[test]
fn recovery_needs_neither_the_working_directory_nor_the_original_executable() {
    let home = Home::new();
    home.write("release/notes", "");
    std::fs::copy(example("scenarios"), home.path("release/job")).unwrap();
    // Another test's child may hold the new file open for a moment.
    until(|| {
        home.command("submit job --set fault=slow")
            .current_dir(home.path("release"))
            .output()
            .unwrap()
            .status
            .success()
    });
    std::fs::remove_dir_all(home.path("release")).unwrap();
    let job = Job { home: &home, options: String::new() };
    let before = job.flows();
    signal(pid(&before["master"]), Signal::KILL);
    job.until(|it| it["master"]["pid"].is_u64() && it["master"] != before["master"]);
    job.ardea("restart", "");
    job.flows();
}

/// Two network namespaces with a cable between them.
struct Hosts([Child; 2]);

impl Hosts {
    fn new() -> Self {
        let hold = |words: String| {
            let child = Command::new("sh")
                .args(["-c", &format!("exec {words} sleep 600")])
                .spawn()
                .unwrap();
            until(|| {
                std::fs::read_to_string(format!("/proc/{}/comm", child.id())).unwrap() == "sleep\n"
            });
            child
        };
        let first = hold("unshare --map-root-user --net".to_owned());
        let second =
            hold(format!("nsenter --preserve-credentials -U -t {} unshare --net", first.id()));
        let hosts = Self([first, second]);
        hosts.ip(0, &format!("link add cable type veth peer name cable netns {}", hosts.0[1].id()));
        for host in 0..2 {
            let address = format!("address add 192.0.2.{}/24 dev cable", host + 1);
            ["link set lo up", &address, "link set cable up"]
                .iter()
                .for_each(|it| hosts.ip(host, it));
        }
        hosts
    }

    fn enter(&self, host: usize) -> String {
        format!("nsenter --preserve-credentials -U -n -t {}", self.0[host].id())
    }

    fn ip(&self, host: usize, words: &str) {
        assert!(
            Command::new("sh")
                .args(["-c", &format!("{} ip {words}", self.enter(host))])
                .status()
                .unwrap()
                .success()
        );
    }

    /// A home whose commands run on the first, with both in the cluster `local`.
    fn home(&self) -> Home {
        let mut home = Home::new();
        let host = |at: usize, name| {
            format!(
                "{{name: {name}, address: 192.0.2.{}, wrapper: [nsenter, -n, -t, '{}']}}",
                at + 1,
                self.0[at].id()
            )
        };
        home.write(
            "clusters.yaml",
            format!("local: {{hosts: [{}, {}]}}", host(0, "a"), host(1, "b")),
        );
        home.wrapper = self.enter(0);
        home
    }
}

impl Drop for Hosts {
    fn drop(&mut self) {
        self.0.iter_mut().for_each(|it| drop(it.kill().and_then(|()| it.wait())));
    }
}

#[test]
fn in_namespaces_a_cut_that_mends_loses_and_repeats_nothing() {
    let hosts = Hosts::new();
    let home = hosts.home();
    let job = Job::submit(
        &home,
        "",
        "--containers 2 --set guarantee=exactly-once --set heartbeat_timeout=120",
    );
    let before = job.flows();
    hosts.ip(1, "link set cable down");
    until(|| job.ardea("logs", "").stdout.contains("no connection to container"));
    hosts.ip(1, "link set cable up");
    assert_eq!(workers(&job.flows()), workers(&before));
    let numbers = job.finish();
    assert_eq!(numbers.len(), std::collections::HashSet::<&u64>::from_iter(&numbers).len());
}

#[test]
fn in_namespaces_a_container_that_stays_cut_off_moves_to_another_host() {
    let hosts = Hosts::new();
    let home = hosts.home();
    let job = Job::submit(&home, "", &format!("--containers 2 {QUICK}"));
    assert_eq!(job.flows()["containers"][1]["host"], "b");
    hosts.ip(1, "link set cable down");
    job.until(|it| it["containers"][1]["host"] == "a");
    hosts.ip(1, "link set cable up");
    job.flows();
    job.finish();
}

#[test]
fn with_zookeeper_a_topology_outlives_its_session_an_outage_and_its_master() {
    let (zookeeper, home) = (ZooKeeper::start().unwrap(), Home::new());
    home.write("clusters.yaml", format!("lab: {{zookeeper: '{}/lab'}}", zookeeper.address));
    let job = Job::submit(&home, "--cluster lab/ann/dev", "--containers 2");
    let master = pid(&job.flows()["master"]);
    signal(master, Signal::STOP);
    until(|| zookeeper.sessions() == Some(0));
    signal(master, Signal::CONT);
    ["deactivate", "activate"].iter().for_each(|verb| drop(job.ardea(verb, "")));

    let status: Value = job.flows();
    signal(zookeeper.server.id(), Signal::STOP);
    signal(pid(&status["instances"][1]), Signal::KILL);
    home.ardea("submit @scenarios --name other --cluster lab")
        .expect(1, &["can't use ZooKeeper", &zookeeper.address]);
    assert!(!home.path("stores/lab/runs/default").exists(), "nothing is half made");
    signal(zookeeper.server.id(), Signal::CONT);
    job.until(|it| it["instances"][1]["restarts"] == 1);

    signal(pid(&job.flows()["master"]), Signal::KILL);
    job.flows();
    job.finish();
}

#[test]
fn a_stalled_branch_does_not_hold_up_another_on_the_same_connection() {
    let home = Home::new();
    home.write("lines.txt", "a line\n".repeat(500_000));
    let branch = |name| {
        format!(
            "  {name}: {{use: file.read, path: lines.txt}}\n  {name}_out: {{use: stdout, from: {name}}}\n"
        )
    };
    home.write(
        "scenario.yaml",
        format!("containers: 2\ncomponents:\n{}{}", branch("stuck"), branch("free")),
    );
    home.ardea("submit scenario.yaml --deactivated").expect(0, &[]);
    let job = Job { home: &home, options: String::new() };
    let sink = job.status()["instances"][2].clone();
    assert_eq!((&sink["component"], &sink["container"]), (&"stuck_out".into(), &1.into()));
    signal(pid(&sink), Signal::STOP);
    job.ardea("activate", "");
    let status =
        job.until(|it| it["components"]["free_out"]["in"] == 500_000 && it["checkpoints"] != 0);
    assert!(status["components"]["stuck"]["out"].as_u64().unwrap() < 10);
    signal(pid(&sink), Signal::CONT);
    assert_eq!(job.until(|it| it["state"] == "finished")["components"]["stuck_out"]["in"], 500_000);
}
