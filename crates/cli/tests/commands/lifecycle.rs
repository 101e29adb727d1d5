//! `submit`, and the commands that follow it.

use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::*;
use crate::job::*;

fn graph(status: &Value) -> Vec<String> {
    let instances = status["instances"].as_array().unwrap().iter();
    instances
        .map(|it| {
            format!("{}: {}[{}]", it["container"], it["component"].as_str().unwrap(), it["index"])
        })
        .collect()
}

/// Heron's plan checks.
#[test]
fn the_plan_stays_the_same_through_deactivate_and_restart() {
    let home = Home::new();
    let job = Job::submit(&home, "", "--containers 2 --deactivated");
    let expected = ["0: numbers[0]", "0: relay[0]", "0: out[0]", "1: numbers[1]", "1: relay[1]"];
    assert_eq!((graph(&job.status()), job.numbers()), (expected.map(String::from).into(), vec![]));
    assert_eq!(job.ardea("activate", "").stdout, "scenario: running\n");
    job.flows();
    assert_eq!(job.ardea("deactivate", "").stdout, "scenario: paused\n");
    let paused =
        job.until(|it| it["components"]["numbers"]["acked"] == it["components"]["numbers"]["out"]);
    assert_eq!(graph(&paused), expected);

    job.ardea("restart", "1");
    let restarted = job.status();
    assert_eq!((graph(&restarted), &restarted["state"]), (graph(&paused), &json!("paused")));
    assert_eq!(restarted["containers"][0], paused["containers"][0]);
    assert_ne!(pid(&restarted["containers"][1]), pid(&paused["containers"][1]));
    job.ardea("activate", "");
    job.ardea("restart", "");
    assert_eq!(
        Vec::from_iter((0..2).map(|id| job.status()["containers"][id]["restarts"].clone())),
        [1, 2]
    );
    home.ardea("restart scenario 2").expect(2, &["no container 2"]);
    job.flows();
    job.finish();
    home.ardea("activate scenario").expect(1, &["has ended as finished"]);
}

#[test]
fn a_name_is_unique_in_its_role_and_environment() {
    let home = Home::new();
    let jobs = ["", "--cluster local/ann", "--cluster local/ann/prod"]
        .map(|it| Job::submit(&home, it, "--deactivated"));
    for verb in ["submit", "run"] {
        home.ardea(&format!("{verb} @scenarios --cluster local/ann"))
            .expect(2, &["`scenario` is already running"]);
    }
    assert_eq!(jobs[1].ardea("kill", "").stdout, "scenario: stopped\n");
    let list = |job: &Job| {
        serde_json::from_str::<Value>(&home.ardea(&format!("list --json {}", job.options)).stdout)
            .unwrap()
    };
    assert_eq!(
        jobs.each_ref().map(|it| list(it)[0]["state"].clone()),
        ["paused", "stopped", "paused"]
    );
    jobs.iter().for_each(|job| drop(job.ardea("kill", "--purge")));
    assert_eq!((list(&jobs[0]), home.processes()), (json!([]), vec![]));
    home.ardea("status scenario").expect(2, &["there is no topology `scenario`"]);
}

#[test]
fn a_submit_or_a_kill_that_is_cut_off_needs_no_clean_up() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let mut interrupt = |words, most| {
        let mut child =
            home.command(words).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        // The moment is what varies here.
        std::thread::sleep(Duration::from_millis(random.u64(..most)));
        child.kill().and_then(|()| child.wait()).unwrap();
    };
    let submit = "submit @scenarios --containers 2 --deactivated";
    for _ in 0..8 {
        for (words, most) in [(submit, 150), ("kill scenario", 30)] {
            interrupt(words, most);
            let again = home.ardea(submit);
            assert!(
                again.status == Some(0) || again.stderr.contains("already running"),
                "{}",
                again.stderr
            );
        }
        home.ardea("kill scenario").expect(0, &[]);
        assert_eq!(home.processes(), [0; 0]);
    }
}

#[test]
fn a_topology_whose_processes_have_all_gone_shows_as_failed_and_starts_again() {
    let home = Home::new();
    let job = Job::submit(&home, "", "--containers 2");
    home.kill_all();
    assert!(job.status()["error"].as_str().unwrap().contains("all gone"));
    Job::submit(&home, "", "").flows();
}

#[test]
fn a_foreground_run_is_managed_like_any_other() {
    let home = Home::new();
    let mut run = home.start("@scenarios --containers 2 --set fault=chatty");
    run.numbers(10);
    let reader = std::thread::spawn(move || run.end());
    let job = Job { home: &home, options: String::new() };
    signal(pid(&job.flows()["master"]), Signal::KILL);
    job.flows();
    job.ardea("kill", "");
    reader.join().unwrap().expect(130, &["seven has come", "stopped after"]);
    assert_eq!(
        (job.status()["state"].clone(), job.ardea("logs", "relay").stdout),
        (json!("stopped"), "seven has come\n".into())
    );
    home.ardea("logs scenario rely").expect(2, &["`relay`"]);
}

#[test]
fn logs_rotate_and_following_them_misses_no_line() {
    let home = Home::new();
    home.write("clusters.yaml", "local: {log_size: 10 KB}");
    let job = Job::submit(&home, "", "--deactivated");
    let mut follower = home
        .command("logs scenario out -f")
        .stdout(std::fs::File::create(home.path("followed")).unwrap())
        .spawn()
        .unwrap();
    job.ardea("activate", "");
    until(|| job.numbers().first().is_some_and(|_| !job.numbers().contains(&0)));
    job.ardea("kill", "");
    assert!(follower.wait().unwrap().success());
    let followed = std::fs::read_to_string(home.path("followed")).unwrap();
    assert_eq!(followed.lines().count(), job.status()["components"]["out"]["in"]);
    assert!(!home.find("out[0].log.3").with_extension("4").exists());
}

#[test]
fn a_printed_result_stays_whole_in_the_logs() {
    let home = Home::new();
    home.write("clusters.yaml", "local: {log_size: 1 KB}");
    home.write("in.txt", "a line\n".repeat(7000));
    home.job(
        "in: {use: file.read, path: in.txt, rate: 1000}
        out: {use: stdout, from: in}",
    );
    home.ardea("submit job.yaml").expect(0, &[]);
    until(|| home.status("job")["state"] == "finished");
    assert_eq!(home.ardea("logs job out").rows().len(), 7000);
}

#[test]
fn secrets_stay_in_a_private_package_that_goes_with_the_run() {
    let home = Home::new();
    let job = Job::submit(&home, "", "--deactivated --set fault=hunter2");
    let settings = home.find("settings.json");
    assert!(settings.ancestors().any(|it| it.starts_with(home.path("stores"))
        && it.metadata().unwrap().permissions().mode() & 0o077 == 0));
    for pid in home.processes() {
        assert!(["cmdline", "environ"].iter().all(|it| {
            !String::from_utf8_lossy(&std::fs::read(format!("/proc/{pid}/{it}")).unwrap())
                .contains("hunter2")
        }));
    }
    job.ardea("kill", "");
    assert!(!settings.exists());
}

#[test]
fn what_cannot_work_is_refused_before_anything_is_made() {
    let home = Home::new();
    home.write("small.yaml", "packing: {container: {memory: 300MiB}}\ncomponents: {lines: {use: file.read, path: small.yaml}}");
    home.write("old", "#!/bin/bash\necho 'ardea 0.0.1 protocol 0' >&\"${ARDEA_SOCKET%:*}\"\n");
    std::fs::set_permissions(home.path("old"), PermissionsExt::from_mode(0o755)).unwrap();
    let cases = [
        ("small.yaml", "can't hold one instance of `lines`"),
        ("old", "one side is ardea 0.0.1 protocol 0"),
        ("@scenarios --containers 6", "5 instances can't fill 6 containers"),
        ("@scenarios --cluster locl", "did you mean `local`?"),
        ("@scenarios --cluster local/../x", "can't name a role"),
    ];
    for (words, message) in cases {
        home.ardea(&format!("submit {words}")).expect(2, &[message]);
    }
    let plan: Value = serde_json::from_str(
        &home.ardea("submit @scenarios --containers 2 --dry-run --json").stdout,
    )
    .unwrap();
    assert_eq!(
        plan["containers"][1],
        json!({"id": 1, "cpu": 1.25, "memory": 576 << 20, "disk": 2u64 << 30, "instances": ["numbers[1]", "relay[1]"]})
    );
    home.write("clusters.yaml", "lab:\n  stoer: x");
    home.ardea("submit @scenarios").expect(2, &["clusters.yaml:2:3", "stoer"]);
    assert!(!home.path("stores").exists());
}

#[test]
fn completions_name_the_commands() {
    let script = Home::new().ardea("completions bash").expect(0, &[]).stdout;
    assert!(script.contains("deactivate") && !script.contains("stream-manager"));
}

#[test]
fn a_users_own_packer_sees_the_command_lines_plan() {
    let check =
        |words| Home::new().ardea(&format!("check @scenarios --set by_component=true {words}"));
    let plan: Value =
        serde_json::from_str(&check("--containers 3 --parallelism relay=3 --json").stdout).unwrap();
    assert_eq!(plan["containers"][1]["instances"], json!(["relay[0]", "relay[1]", "relay[2]"]));
    check("--containers 2").expect(2, &["no room for `out[0]`"]);
}
