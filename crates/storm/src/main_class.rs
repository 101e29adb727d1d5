//! The user's main class, which runs in a JVM of its own and is held in its call of `submitTopology`.

use std::env;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::Path;
use std::process::Child;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ardea_plan::{Overrides, Place, Problems};
use ardea_runtime::{Description, Program, Values, explain};
use serde_json::json;

use crate::jars::{OPTIONS, class_path, tool};
use crate::job::Job;

/// How a main class is run.
pub struct Call<'a> {
    /// The topology's jar.
    pub jar: &'a Path,
    /// The class, unless the jar's manifest names it.
    pub class: Option<&'a str>,
    /// Its arguments.
    pub arguments: &'a [OsString],
    /// Settings, as `storm jar -c` takes them.
    pub settings: &'a Values,
    /// What the command line changes.
    pub overrides: &'a Overrides,
    /// It may print to stdout. Otherwise that goes to stderr.
    pub has_stdout: bool,
}

/// A main class that has submitted a topology. It is killed when this is dropped.
pub struct Main {
    child: Child,
    /// It ends by itself when this is closed.
    socket: Option<UnixStream>,
    /// It has asked that the spouts start paused.
    pub is_inactive: bool,
}

impl Drop for Main {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

impl Main {
    /// Runs a main class as far as its topology.
    pub fn start(call: &Call<'_>) -> Result<(Self, Description, Program), Problems> {
        let place = Place::named(call.jar.to_string_lossy());
        let (this, job, program) =
            Self::listen(call).map_err(|it| place.problem(format!("{it:#}")))?;
        Ok((this, Description::new((job.plan(&place), Vec::new()), call.overrides, None)?, program))
    }

    fn listen(
        Call { jar, class, arguments, settings, overrides, has_stdout }: &Call<'_>,
    ) -> Result<(Self, Job, Program)> {
        let jar = jar.canonicalize().context("can't read it")?;
        let (jars, folder) = ([class_path()?, vec![jar.clone()]].concat(), tempfile::tempdir()?);
        let address = folder.path().join("socket");
        let listener = UnixListener::bind(&address)?;
        let configuration = env::var_os("STORM_CONF_DIR").map(Into::into);
        let configuration =
            configuration.or_else(|| Some(Path::new(&env::var_os("STORM_HOME")?).join("conf")));
        let mut java = tool("java")?;
        java.args(OPTIONS).arg("-cp").arg(env::join_paths(jars.iter().chain(&configuration))?);
        (!has_stdout).then(|| java.stdout(std::io::stderr()));
        let child = java.arg("ardea.storm.Submitter").arg(address).args(*arguments).spawn()?;
        let mut this = Self { child, socket: None, is_inactive: false };
        listener.set_nonblocking(true)?;
        let mut socket = loop {
            match (listener.accept(), this.child.try_wait()?) {
                (Ok((socket, _)), _) => break socket,
                (_, Some(status)) => bail!("Java didn't start: {}", explain(status)),
                _ => std::thread::sleep(Duration::from_millis(5)),
            }
        };
        let parallelism = serde_json::Map::from_iter(
            overrides.parallelism.iter().map(|it| (it.0.clone(), it.1.into())),
        );
        let call = json!({"jar": jar, "class": class, "settings": settings, "parallelism": parallelism, "ardea": env::current_exe()?});
        writeln!(socket, "{call}")?;
        let mut line = String::new();
        BufReader::new(&socket).read_line(&mut line)?;
        if line.is_empty() {
            bail!(
                "its main class ended without submitting a topology: {}",
                explain(this.child.wait()?)
            );
        } else if let Some(refusal) =
            serde_json::from_str::<Values>(&line).ok().and_then(|mut it| it.remove("refusal"))
        {
            bail!("{refusal}");
        }
        let job: Job = serde_json::from_str(&line)?;
        // Settings often name a collector that Java has since dropped. Other options may need the workers' hosts.
        let flags = Vec::from_iter(job.options.iter().filter(|it| it.starts_with("-XX:")));
        if !flags.is_empty() {
            let tried = ardea_maven::run(
                tool("java")?.args(flags).args(["-XX:-AlwaysPreTouch", "-version"]),
            );
            tried.context(
                "Java doesn't take the workers' options; change `topology.worker.childopts`",
            )?;
        }
        (this.socket, this.is_inactive) = (Some(socket), job.inactive);
        let program = Program {
            values: Values::from([(crate::worker::JOB.to_owned(), line)]),
            files: jars.into_iter().map(Into::into).collect(),
            environment: job.environment.clone(),
            ..Program::own("storm-worker")
        };
        Ok((this, job, program))
    }

    /// Lets it go on, now that its topology runs on this cluster under this name.
    pub fn release(&mut self, cluster: &str, name: &str) {
        // If it has died, that is seen at its end.
        self.socket
            .iter_mut()
            .for_each(|it| _ = writeln!(it, "{}", json!({"cluster": cluster, "name": name})));
    }

    /// Whether it has ended, and not well.
    pub fn has_failed(&mut self) -> bool {
        self.child.try_wait().is_ok_and(|it| it.is_some_and(|it| !it.success()))
    }

    /// Waits for its end.
    pub fn wait(&mut self) -> Result<()> {
        let status = self.child.wait()?;
        anyhow::ensure!(
            status.success(),
            "the main class failed after its submit: {}",
            explain(status)
        );
        Ok(())
    }
}
