//! The time from a submit to the first work on a real YARN cluster, and the memory that it takes.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ardea_services::{Hadoop, Tool};
use serde_json::Value;

use crate::bench::{Options, Results};
use crate::engines::{cli, home};
use crate::measure::{family, measure, megabytes};
use crate::target;

/// How long a job runs before its memory is read.
const SETTLE: Duration = Duration::from_secs(5);

/// Starts a command, and returns the seconds until a file appears. The job then settles.
fn time_until(command: &mut Command, mark: &Path) -> Result<(f64, std::process::Child)> {
    let _ = std::fs::remove_file(mark);
    let (started, child) =
        (Instant::now(), command.stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
    while !mark.exists() {
        ensure!(started.elapsed().as_secs() < 120, "the job didn't start");
        std::thread::sleep(Duration::from_millis(5));
    }
    let seconds = started.elapsed().as_secs_f64();
    std::thread::sleep(SETTLE);
    Ok((seconds, child))
}

pub fn run(options: &Options, results: &mut Results) -> Result<()> {
    let (hadoop, notes) =
        (Hadoop::start(Default::default())?, std::path::absolute(home().join("yarn-notes"))?);
    std::fs::create_dir_all(&notes)?;
    let ardea = |words: &str| {
        let mut command = cli(words);
        command.arg("--cluster=yarn").envs(hadoop.variables());
        command
    };
    // The first round warms the cluster's own JVMs.
    for round in 0..=options.runs {
        let mut submit = ardea("submit --fresh --set workload=recovery --set keys=1000");
        submit
            .arg(format!("--set=notes={}", notes.display()))
            .arg(target().join("release/ardea-bench"));
        let (seconds, mut submit) = time_until(&mut submit, &notes.join("processed0"))?;
        let status: Value =
            serde_json::from_slice(&measure(&mut ardea("status bench --json"))?.stdout)?;
        let size = |process: &Value| {
            anyhow::Ok(
                family(process["pid"].as_u64().context("a process")? as u32)
                    .into_iter()
                    .map(megabytes)
                    .sum(),
            )
        };
        let values = [
            ("seconds to start", seconds),
            ("MB, master", size(&status["master"])?),
            ("MB, container", size(&status["containers"][0])?),
        ];
        results.add(
            if round == 0 { "yarn: Ardea, on a cold cluster" } else { "yarn: Ardea" },
            &values,
        );
        submit.wait().map_err(Into::into).and_then(|_| measure(&mut ardea("kill bench")))?;

        let (mut shell, mark) = (hadoop.tool(Tool::DistributedShell), notes.join("shell"));
        shell.args(["-master_memory", "2048", "-container_memory", "256", "-shell_command"]);
        shell.arg(format!("touch {} && sleep {}", mark.display(), SETTLE.as_secs() + 1));
        let (seconds, mut shell) = time_until(&mut shell, &mark)?;
        let is_master = |pid: &u32| {
            let words = std::fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap_or_default();
            words.contains("distributedshell.ApplicationMaster\0")
        };
        let nodes =
            (0..Hadoop::NODES).filter_map(|it| hadoop.pid(ardea_services::Daemon::NodeManager(it)));
        let values = [
            ("seconds to start", seconds),
            ("MB, master", nodes.flat_map(family).filter(is_master).map(megabytes).sum()),
        ];
        (round > 0).then(|| results.add("yarn: distributed shell", &values));
        shell.wait()?;
    }
    Ok(())
}
