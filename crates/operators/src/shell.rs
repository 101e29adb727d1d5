//! A component of Storm's multilang protocol, and what runs one as a spout.

use std::io::Write;
use std::marker::PhantomData;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use ardea::encoding::{Emit, Encoded, Stream};
use ardea::{Failure, Fatal, Instance, Next, Spout, SpoutContext};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::ShellBolt;
use crate::multilang::{self, Child, Listener, NO_TASKS, Said, frame};

/// A program that speaks Storm's multilang protocol, as those of pystorm, streamparse and `storm.js` do. Each
/// instance has a process of its own, which is started with no shell.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shell {
    /// The program, and its arguments.
    pub command: Vec<String>,
    /// Where it runs.
    pub folder: PathBuf,
    /// What it is given as Storm's configuration.
    pub conf: Map<String, Value>,
    /// It is restarted when it has been silent for this long.
    pub timeout: Duration,
    /// A spout that is started again goes on from where it was, by itself.
    pub resumes: bool,
    /// The fields that a bolt is sent, unless all.
    pub input: Option<Vec<String>>,
    /// Its streams, unless they are those of a type.
    pub streams: Option<Vec<Stream>>,
}

impl Shell {
    /// One that runs in the current folder, and may be silent for 30 s.
    pub fn new(command: impl IntoIterator<Item: Into<String>>) -> Self {
        let (command, (conf, resumes, input, streams)) =
            (command.into_iter().map(Into::into).collect(), Default::default());
        Self {
            command,
            folder: ".".into(),
            conf,
            timeout: Duration::from_secs(30),
            resumes,
            input,
            streams,
        }
    }

    /// Makes a spout that emits `T`.
    pub fn spout<T: Emit>(&self) -> ShellSpout<T> {
        ShellSpout { shell: self.clone(), child: None, emitted: Vec::new(), out: PhantomData }
    }

    /// Makes a bolt that emits `T`.
    pub fn bolt<T: Emit>(&self) -> ShellBolt<T> {
        ShellBolt::new(self.clone())
    }

    pub(crate) fn start<T: Emit>(&self, instance: &Instance) -> Result<(Child, Listener)> {
        multilang::start(self, self.streams.clone().unwrap_or_else(T::streams), instance)
    }
}

/// What [`Shell::spout`] makes.
pub struct ShellSpout<T> {
    shell: Shell,
    child: Option<(Child, Listener)>,
    /// What it has emitted since the last `next`.
    emitted: Vec<(Option<Value>, Encoded)>,
    out: PhantomData<fn() -> T>,
}

impl<T> ShellSpout<T> {
    fn ask(&mut self, command: &str, id: &Value) -> Result<()> {
        let (Child { socket, .. }, listener) =
            self.child.as_mut().context("it hasn't been opened")?;
        // If it has ended, its last words say more.
        let _ = socket.write_all(&frame(&json!({"command": command, "id": id}))?);
        loop {
            match listener
                .hear()
                .with_context(|| format!("its program didn't finish `{command}`"))?
            {
                Said::Sync => return Ok(()),
                Said::Emit { tuple, id, needs_tasks, .. } => {
                    needs_tasks.then(|| socket.write_all(NO_TASKS));
                    self.emitted.push((id, tuple));
                }
                _ => bail!("its program acks as a bolt does, and it is run as a spout"),
            }
        }
    }
}

impl<T: Emit> Spout for ShellSpout<T> {
    type Out<'a> = T;
    type Id = Value;

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        self.child = Some(self.shell.start::<T>(instance)?);
        self.set_active(true)
    }

    fn resume(&mut self, _: &mut SpoutContext<Self>) -> Result<()> {
        self.shell.resumes.then_some(()).ok_or_else(|| {
            Fatal::error(
                "its program starts anew in a job that has counted its earlier tuples; add `resumes: true` if it \
                 goes on from them by itself, or start again with `--fresh`",
            )
        })
    }

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        self.ask("next", &"".into())?;
        let next = if self.emitted.is_empty() { Next::Idle } else { Next::More };
        self.emitted
            .drain(..)
            .try_for_each(|(id, tuple)| context.emit_encoded(id, &tuple))
            .map(|()| next)
    }

    fn set_active(&mut self, active: bool) -> Result<()> {
        self.ask(if active { "activate" } else { "deactivate" }, &"".into())
    }

    fn ack(&mut self, id: Value) -> Result<()> {
        self.ask("ack", &id)
    }

    fn fail(&mut self, id: Value, _: Failure) -> Result<()> {
        self.ask("fail", &id)
    }
}
