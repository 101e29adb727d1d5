//! Random topologies under random faults must write what a plain calculation does.
//!
//! With a checkpoint every 10 ms, a fault can land on any step of a commit. Another test has `strace`
//! kill at each of those steps in turn.

use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use serde_json::Value;

use crate::clicks::Clicks;
use crate::harness::*;

fn sizes(random: &mut fastrand::Rng) -> String {
    let widths =
        ["clicks", "pages", "out"].map(|it| format!("--parallelism {it}={}", random.u8(1..4)));
    format!("--containers {} {}", random.u8(1..4), widths.join(" "))
}

fn submit(home: &Home, random: &mut fastrand::Rng) -> Ended {
    home.ardea(&format!("submit clicks.yaml {}", sizes(random)))
}

/// Starts a rescale or an upgrade, which the next fault may land in.
fn update(home: &Home, random: &mut fastrand::Rng) -> Child {
    let to = random.choice(["", "", "--to clicks.yaml"]).unwrap();
    let mut command = home.command(&format!("update clicks {to} {}", sizes(random)));
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// It may have ended by itself meanwhile.
fn send(process: &Value, signal: Signal) {
    let pid = process["pid"].as_i64().and_then(|it| Pid::from_raw(it as i32));
    pid.into_iter().for_each(|pid| _ = kill_process(pid, signal));
}

pub fn run(home: &Home, seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (clicks, mut zombie) = (Clicks::write(home, &mut random, 3), Value::Null);
    eprintln!("seed {seed}");
    submit(home, &mut random).expect(0, &[]);
    let mut updates = Vec::new();
    for _ in 0..12 {
        updates.extend(random.bool().then(|| update(home, &mut random)));
        std::thread::sleep(Duration::from_millis(random.u64(..250)));
        let status = home.status("clicks");
        // Starting a job that has finished would begin a new one.
        if status["state"] == "finished"
            || status["components"]["clicks"]["in"].as_u64() > Some(4500)
        {
            break;
        }
        let mut any = |kind: &str| {
            random.choice(status[kind].as_array().unwrap()).cloned().unwrap_or_default()
        };
        let (instance, container) = (any("instances"), any("containers"));
        match random.u8(..10) {
            0..4 => send(&instance, Signal::KILL),
            4 => send(&container, Signal::KILL),
            5 => send(&status["master"], Signal::KILL),
            6 if status["master"]["pid"].is_u64() => {
                // Without its lock file, a frozen master is replaced and not killed.
                send(&status["master"], Signal::STOP);
                let _ = std::fs::remove_file(home.find("master.lock"));
                until(|| {
                    home.status("clicks")["master"]["pid"].is_u64()
                        || home.status("clicks")["state"] == "finished"
                });
                send(&std::mem::replace(&mut zombie, status["master"].clone()), Signal::CONT);
            }
            fault @ 7.. => {
                if fault == 7 {
                    drop(home.ardea("kill clicks").expect(0, &[]))
                }
                home.kill_all();
                zombie = Value::Null;
                let ended = submit(home, &mut random);
                // It has finished since that status.
                if ended.stderr.contains("holds the output of an earlier job") {
                    return clicks.check(home);
                }
                ended.expect(0, &[]);
            }
            _ => {}
        }
    }
    send(&zombie, Signal::CONT);
    until(|| {
        let status = home.status("clicks");
        assert_ne!(status["state"], "failed", "{status:#}");
        status["state"] == "finished"
    });
    updates.iter_mut().for_each(|it| drop(it.wait()));
    clicks.check(home);
}

/// `ARDEA_CHAOS=100` tries more.
#[test]
fn the_output_is_that_of_an_unbroken_run() {
    let seeds = std::env::var("ARDEA_CHAOS").map_or(8, |it| it.parse().unwrap());
    std::thread::scope(|scope| {
        for first in 0..2 {
            scope.spawn(move || (first..seeds).step_by(2).for_each(|seed| run(&Home::new(), seed)));
        }
    });
}

/// The master records each phase of a change before it acts, and is frozen meanwhile to look at the record.
#[test]
fn a_kill_in_each_phase_of_a_change_changes_nothing() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(9));
    let clicks = Clicks::write(&home, &mut random, 120);
    submit(&home, &mut random).expect(0, &[]);
    let record = home.find("registry");
    let phase = || {
        let files = glob::glob(&format!("{}/*/*/clicks/*", record.display())).unwrap().flatten();
        let entries =
            files.filter_map(|it| serde_json::from_slice::<Value>(&std::fs::read(it).ok()?).ok());
        entries.last().map(|it| it["record"]["change"]["phase"].clone()).unwrap_or_default()
    };
    for step in ["Preparing", "Stopping", "Leaving", "Trying"] {
        for victims in ["master", "instances", "containers"] {
            until(|| {
                let (status, mut update) = (home.status("clicks"), update(&home, &mut random));
                let mut has_struck = false;
                while !has_struck && update.try_wait().unwrap().is_none() {
                    send(&status["master"], Signal::STOP);
                    has_struck = phase() == step;
                    let victim = status[victims].as_array().and_then(|it| random.choice(it));
                    has_struck.then(|| send(victim.unwrap_or(&status["master"]), Signal::KILL));
                    send(&status["master"], Signal::CONT);
                    std::thread::sleep(Duration::from_micros(300));
                }
                assert!(update.wait().unwrap().code() < Some(2));
                until(|| home.status("clicks")["state"] == "running");
                has_struck
            });
        }
    }
    let yaml = std::fs::read_to_string(home.path("clicks.yaml")).unwrap();
    home.write("clicks.yaml", yaml.replace("rate: 50", "rate: 100000"));
    home.ardea("update clicks --to clicks.yaml").expect(0, &["kept"]);
    until(|| home.status("clicks")["state"] == "finished");
    clicks.check(&home);
}

#[test]
fn a_kill_at_each_step_of_a_commit_changes_nothing_under_strace() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(5));
    let clicks = Clicks::write(&home, &mut random, 60);
    home.ardea("submit clicks.yaml --containers 2").expect(0, &[]);
    let steps = [
        ("pages", "write"),
        ("container", "fsync"),
        ("master", "fsync"),
        ("master", "linkat"),
        ("master", "unlink"),
        ("master", "getdents64"),
        ("out", "pwrite64"),
        ("out", "fdatasync"),
    ];
    for ((victim, call), time) in steps.into_iter().flat_map(|it| [(it, 1), (it, 2)]) {
        until(|| {
            let status = home.status("clicks");
            let instance =
                status["instances"].as_array().unwrap().iter().find(|it| it["component"] == victim);
            let process = instance.unwrap_or(if victim == "master" {
                &status["master"]
            } else {
                &status["containers"][0]
            });
            let words = format!(
                "-qq -f -p {} -e trace={call} -e inject={call}:signal=KILL:when={time}",
                process["pid"]
            );
            let traced =
                std::process::Command::new("strace").args(words.split(' ')).output().unwrap();
            String::from_utf8_lossy(&traced.stderr).contains("killed by SIGKILL")
        });
    }
    home.kill_all();
    home.write(
        "clicks.yaml",
        std::fs::read_to_string(home.path("clicks.yaml"))
            .unwrap()
            .replace("rate: 100", "rate: 100000"),
    );
    home.ardea("run clicks.yaml").expect(0, &["resumes"]);
    clicks.check(&home);
}
