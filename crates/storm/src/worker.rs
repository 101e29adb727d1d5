//! A worker: the JVM in this process, and an executor on each instance's thread.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use anyhow::{Context, Result, anyhow};
use ardea_instance::Fatal;
use ardea_instance::hosting::{Assignment, Port, run_port};
use ardea_plan::Lane;
use ardea_runtime::{Host, Values};
use jni::objects::JString;
use jni::{InitArgsBuilder, JValue, JavaVM, jni_sig, jni_str};
use serde_json::json;

use crate::jars::{OPTIONS, list};
use crate::job::Job;
use crate::natives;

/// The name of the value that has what was submitted.
pub const JOB: &str = "job";

/// What runs the executors of a job, whose jars these are.
pub fn host(values: &Values, jars: Vec<PathBuf>) -> Result<Host> {
    let text = values.get(JOB).context("it has been given no job")?.clone();
    let (job, started): (Job, _) = (serde_json::from_str(&text)?, OnceLock::new());
    Ok(Arc::new(move |wiring| {
        let java = started.get_or_init(|| start(&job, &jars, number(&wiring.assignment)));
        let java = java.as_ref().map_err(|it| Fatal::error(format!("{it:#}")))?;
        run_port(|assignment, port| execute(java, (&text, jars.last()), assignment, port), wiring)
    }))
}

/// What Storm calls a worker's port. Nothing listens there.
fn number(Assignment { plan, neighbours, .. }: &Assignment) -> usize {
    6700 + plan.ordinal(neighbours[0])
}

fn start(job: &Job, jars: &[PathBuf], number: usize) -> Result<JavaVM> {
    let expand = |it: &String| {
        it.strip_suffix('*').map_or_else(|| vec![it.into()], |it| list(Path::new(it)))
    };
    let [before, after] =
        job.class_path.each_ref().map(|it| Vec::from_iter(it.iter().flat_map(expand)));
    let path = env::join_paths([&before[..], jars, &after].concat())?;
    let own = job.options.iter().map(|it| it.replace("%ID%", &number.to_string()));
    let options = OPTIONS
        .map(str::to_owned)
        .into_iter()
        .chain(own)
        .chain([format!("-Djava.class.path={}", path.display())]);
    let java = JavaVM::new(options.fold(InitArgsBuilder::new(), InitArgsBuilder::option).build()?);
    let java = java.context(
        "can't start Java 25; check JAVA_HOME on this host, and `topology.worker.childopts`",
    )?;
    java.attach_current_thread(natives::register)?;
    Ok(java)
}

fn execute(
    java: &JavaVM,
    (job, jar): (&str, Option<&PathBuf>),
    assignment: &Assignment,
    port: Arc<Port>,
) -> Result<()> {
    let Assignment { plan, instance, wires, neighbours, folder, .. } = assignment;
    let outlets = wires
        .iter()
        .map(|it| it.channel)
        .filter(|it| it.from == *instance && it.lane != Lane::Acks);
    let port = natives::Open::new(port);
    let seat = json!({
        "executor": plan.ordinal(*instance),
        "outlets": Vec::from_iter(outlets.map(|it| plan.ordinal(it.to))),
        "neighbours": Vec::from_iter(neighbours.iter().map(|&it| plan.ordinal(it))),
        "parallelism": Vec::from_iter(plan.components.iter().map(|it| it.parallelism)),
        "number": number(assignment),
        "folder": Path::new(folder).with_added_extension("worker"),
        "jar": jar,
    });
    java.attach_current_thread(|env| {
        let (job, seat) = (env.new_string(job)?, env.new_string(seat.to_string())?);
        let arguments = [JValue::Long(port.0), JValue::Object(&job), JValue::Object(&seat)];
        let signature = jni_sig!("(JLjava/lang/String;Ljava/lang/String;)Ljava/lang/String;");
        let failure = env
            .call_static_method(
                jni_str!("ardea/storm/Worker"),
                jni_str!("run"),
                signature,
                &arguments,
            )?
            .l()?;
        match failure.is_null() {
            true => Ok(()),
            false => Err(anyhow!(env.cast_local::<JString>(failure)?.try_to_string(env)?)),
        }
    })
}
