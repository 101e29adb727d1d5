//! The test cluster itself, driven with Hadoop's own tools.

use std::time::{Duration, Instant};
use std::{fs, thread};

use ardea_services::{Daemon, Hadoop, Options, Tool};

fn tool(hadoop: &Hadoop, tool: Tool, arguments: &[&str]) -> String {
    let output = hadoop.tool(tool).args(arguments).output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{text}");
    text
}

fn shell(hadoop: &Hadoop, arguments: &[&str]) {
    let arguments = [&["-master_memory", "2048"], arguments].concat();
    tool(hadoop, Tool::DistributedShell, &arguments);
}

fn eventually<T>(attempt: impl Fn() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(it) = attempt() {
            return it;
        }
        assert!(Instant::now() < deadline, "waited for a minute");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Runs a job, and finds it and its aggregated log.
fn check_job(hadoop: &Hadoop, arguments: &[&str]) {
    shell(hadoop, &[&["-shell_command", "expr 1234 + 4321"], arguments].concat());
    let list = tool(hadoop, Tool::Application, &["-list", "-appStates", "FINISHED"]);
    let id = list.split_whitespace().find(|it| it.starts_with("application_")).unwrap();
    eventually(|| {
        let logs = hadoop.tool(Tool::Logs).args(["-applicationId", id]).output().unwrap();
        String::from_utf8_lossy(&logs.stdout).contains("\n5555\n").then_some(())
    });
}

#[test]
#[ignore = "needs Java and Maven"]
fn runs_a_job_after_restarts() {
    let mut hadoop = Hadoop::start(Options::default()).unwrap();
    for daemon in
        [Daemon::NameNode, Daemon::DataNode, Daemon::ResourceManager(0), Daemon::NodeManager(1)]
    {
        let before = hadoop.pid(daemon);
        hadoop.restart(daemon).unwrap();
        assert_ne!(hadoop.pid(daemon), before);
    }
    hadoop.label_fast(2).unwrap();
    hadoop.decommission(0).unwrap();
    let log = hadoop.folder().join("ResourceManager0/log");
    eventually(|| fs::read_to_string(&log).unwrap().contains("to DECOMMISSIONED").then_some(()));
    check_job(&hadoop, &["-queue", "second", "-node_label_expression", "fast"]);
}

#[test]
#[ignore = "needs Java, Maven and MIT Kerberos"]
fn runs_a_job_with_kerberos_after_failovers() {
    let mut hadoop = Hadoop::start(Options { high_availability: true, kerberos: true }).unwrap();
    hadoop.fail_over().unwrap();
    hadoop.kill(Daemon::ResourceManager(1)).unwrap();
    hadoop.fail_over().unwrap();
    shell(&hadoop, &["-shell_command", "true"]);
    tool(&hadoop, Tool::Fs, &["-ls"]);
    let kerberos = hadoop.kerberos().unwrap();
    kerberos.log_in(&kerberos.cache(), Duration::from_secs(2)).unwrap();
    eventually(|| hadoop.tool(Tool::Fs).arg("-ls").output().ok().filter(|it| !it.status.success()));
}

#[test]
#[ignore = "needs Java and Maven"]
fn containers_outlive_their_node_but_not_the_cluster() {
    let mut hadoop = Hadoop::start(Options::default()).unwrap();
    let (script, pid) = (hadoop.folder().join("script"), hadoop.folder().join("pid"));
    fs::write(&script, format!("echo $$ > {}; exec sleep 600", pid.display())).unwrap();
    let mut client = hadoop.tool(Tool::DistributedShell);
    client.args(["-master_memory", "2048", "-shell_script"]).arg(script);
    let mut client = client.stderr(std::process::Stdio::null()).spawn().unwrap();
    let pid: u32 = eventually(|| fs::read_to_string(&pid).ok()?.trim().parse().ok());
    client.kill().and_then(|()| client.wait()).unwrap();
    let lives = || fs::read_link(format!("/proc/{pid}/cwd")).is_ok();
    (0..Hadoop::NODES).for_each(|it| hadoop.kill(Daemon::NodeManager(it)).unwrap());
    assert!(lives());
    drop(hadoop);
    assert!(!lives());
}
