//! `distributed-shell CONTAINERS COMMAND…` runs each command on YARN, in containers that are kept
//! from one to the next. A command gets three tries. Nodes must see this executable at its path.

use std::collections::{HashMap, VecDeque};
use std::{env, process::Command, sync::mpsc, thread, time::Duration};

use anyhow::{Result, ensure};
use ardea_yarn::evaluator::{self, Evaluators, Idle};
use ardea_yarn::{
    Application, Client, Config, Driver, Event, Launch, Life, Outcome, Request, Size,
};

const SIZE: Size = Size { megabytes: 256, cores: 1 };
const TRIES: u32 = 3;

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    match arguments.first().map(String::as_str) {
        Some("master") => master(arguments[1].parse()?, &arguments[2..]),
        Some("worker") => evaluator::serve(|task| {
            Command::new("sh").args(["-c", task]).status().is_ok_and(|it| it.success()).to_string()
        }),
        _ => submit(&arguments),
    }
}

fn launch(role: &str, arguments: &[String]) -> Result<Launch> {
    let command = [&[env::current_exe()?.display().to_string(), role.into()], arguments].concat();
    let folder = Config::from_environment()?.folder.display().to_string();
    let environment = [("HADOOP_CONF_DIR".into(), folder)].into();
    Ok(Launch { command, environment, ..Launch::default() })
}

fn submit(arguments: &[String]) -> Result<()> {
    ensure!(arguments.len() > 1, "usage: distributed-shell CONTAINERS COMMAND…");
    let mut client = Client::new(&Config::from_environment()?)?;
    let ((id, _), master) = (client.new_application()?, launch("master", arguments)?);
    let (name, attempts) = ("shell".into(), (1, Duration::ZERO));
    let application = Application { name, master, size: SIZE, attempts, ..Default::default() };
    let mut report = client.submit(id, &application)?;
    while !matches!(report.life, Life::Ended(_)) {
        thread::sleep(Duration::from_millis(100));
        report = client.report(id)?.unwrap_or(report);
    }
    ensure!(report.life == Life::Ended(Outcome::Succeeded), "{id}: {}", report.diagnostics);
    Ok(())
}

fn master(containers: usize, commands: &[String]) -> Result<()> {
    let (sender, news) = mpsc::channel::<Result<Idle, Event>>();
    let (config, events) = (Config::from_environment()?, sender.clone());
    let (driver, _) = Driver::register(&config, "", move |it| drop(events.send(Err(it))))?;
    let evaluators = Evaluators::new(move |it| drop(sender.send(Ok(it))))?;
    let mut waiting = VecDeque::from_iter(commands.iter().map(|it| (it, 1)));
    let (mut running, mut idle) = (HashMap::new(), HashMap::new());
    let request = || driver.request(Request { size: SIZE, place: None });
    (0..containers).for_each(|_| _ = request());
    while !waiting.is_empty() || !running.is_empty() {
        let failed = match news.recv()? {
            Ok(worker) => {
                let has_failed = worker.result.as_deref() == Some("false");
                let task = running.remove(&worker.container);
                idle.insert(worker.container, worker);
                task.filter(|_| has_failed)
            }
            Err(Event::Allocated(_, container)) => {
                evaluators.launch(&driver, &container, launch("worker", &[])?);
                None
            }
            Err(Event::Completed(id, _)) => {
                (_, _) = (idle.remove(&id), request());
                running.remove(&id)
            }
            Err(Event::Rejected(_, cause)) => return driver.finish(Outcome::Failed, &cause),
            Err(Event::WrittenOff(_)) => return Ok(()),
            Err(_) => None,
        };
        if let Some((command, TRIES)) = failed {
            return driver.finish(Outcome::Failed, &format!("`{command}` failed {TRIES} times"));
        }
        waiting.extend(failed.map(|(command, tries)| (command, tries + 1)));
        for (id, worker) in idle.extract_if(|_, _| true).take(waiting.len()) {
            let task = waiting.pop_front().expect("a task for each");
            worker.assign(task.0);
            running.insert(id, task);
        }
    }
    driver.finish(Outcome::Succeeded, "")
}
