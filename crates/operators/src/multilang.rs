//! Storm's multilang protocol: a child process, and JSON messages that each end with a line of `end`.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::process::Command;

use anyhow::{Context, Result, anyhow, bail, ensure};
use ardea::encoding::{DEFAULT_STREAM, Encoded, Stream};
use ardea::{Fatal, Instance};
use ardea_plan::suggest;
use ardea_transport::MAX_TUPLE;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};

use crate::Shell;

/// The answer to an emit that asks where its tuple went. Ardea chooses that later.
pub const NO_TASKS: &[u8] = b"[]\nend\n";

/// What a child says.
#[derive(Deserialize)]
struct Message<'a> {
    command: Option<&'a str>,
    id: Option<Value>,
    #[serde(borrow, default)]
    tuple: Vec<&'a RawValue>,
    stream: Option<String>,
    task: Option<i64>,
    need_task_ids: Option<bool>,
    anchors: Option<Value>,
    msg: Option<String>,
    pid: Option<u64>,
}

pub enum Said {
    Emit { tuple: Encoded, id: Option<Value>, anchors: Vec<Value>, needs_tasks: bool },
    Ack(Value),
    Fail(Value),
    Sync,
    Pid,
}

pub fn frame(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut bytes = serde_json::to_vec(message)?;
    bytes.extend(b"\nend\n");
    Ok(bytes)
}

/// The process, which is killed when this is dropped.
pub struct Child {
    process: std::process::Child,
    /// Its stdin and stdout.
    pub socket: UnixStream,
    _pids: tempfile::TempDir,
}

impl Drop for Child {
    fn drop(&mut self) {
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

pub struct Listener {
    lines: BufReader<UnixStream>,
    text: Vec<u8>,
    shell: Shell,
    streams: Vec<Stream>,
    /// The last error that the child has reported, which may be why it ends.
    error: String,
}

/// Starts a child, and shakes hands.
pub fn start(
    shell: &Shell,
    streams: Vec<Stream>,
    instance: &Instance,
) -> Result<(Child, Listener)> {
    let ((socket, theirs), pids) = (UnixStream::pair()?, tempfile::tempdir()?);
    let (program, arguments) =
        shell.command.split_first().ok_or_else(|| Fatal::error("its command is empty"))?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(&shell.folder);
    let process =
        command.stdin(OwnedFd::from(theirs.try_clone()?)).stdout(OwnedFd::from(theirs)).spawn();
    drop(command);
    let place = shell.folder.display();
    let process = process
        .map_err(|it| Fatal::error(format!("can't start `{program}` in `{place}`: {it}")))?;
    socket.set_read_timeout(Some(shell.timeout))?;
    let mut sources = Map::new();
    for (from, Stream { name, fields }) in instance.inputs() {
        sources.entry(from).or_insert(json!({}))[name] =
            json!(shell.input.as_ref().unwrap_or(fields));
    }
    let (task, name) = (instance.index() + 1, instance.name());
    let context = json!({
        "taskid": task,
        "componentid": name,
        "task->component": Map::from_iter((1..=instance.parallelism()).map(|it| (it.to_string(), name.into()))),
        "streams": Vec::from_iter(streams.iter().map(|it| &it.name)),
        "stream->outputfields": Map::from_iter(streams.iter().map(|it| (it.name.clone(), json!(it.fields)))),
        "source->stream->fields": sources,
    });
    let mut conf = shell.conf.clone();
    conf.insert("topology.name".to_owned(), instance.topology().into());
    let hello = frame(&json!({"conf": conf, "pidDir": pids.path(), "context": context}))?;
    let (lines, child) =
        (BufReader::new(socket.try_clone()?), Child { process, socket, _pids: pids });
    let mut listener =
        Listener { lines, text: Vec::new(), shell: shell.clone(), streams, error: String::new() };
    // If it has ended already, its last words say more.
    let _ = (&child.socket).write_all(&hello);
    ensure!(matches!(listener.hear()?, Said::Pid), "`{program}` didn't begin with its `pid`");
    Ok((child, listener))
}

impl Listener {
    /// The next message that is more than a line for the log.
    pub fn hear(&mut self) -> Result<Said> {
        loop {
            let said = self.read().and_then(|()| self.interpret());
            if let Some(said) =
                said.with_context(|| format!("`{}`", self.shell.command.join(" ")))?
            {
                return Ok(said);
            }
        }
    }

    fn read(&mut self) -> Result<()> {
        self.text.clear();
        loop {
            let (start, room) = (self.text.len(), MAX_TUPLE - self.text.len());
            let read = (&mut self.lines).take(room as u64).read_until(b'\n', &mut self.text);
            let text = self.text.trim_ascii_start();
            ensure!(
                text.first().is_none_or(|&it| it == b'{'),
                "it printed `{:.200}`, which isn't a message; its stdout is for the protocol, so print to stderr",
                String::from_utf8_lossy(text).trim_end()
            );
            match read {
                Ok(0) if room == 0 => bail!("a message is longer than {} MiB", MAX_TUPLE >> 20),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    bail!(
                        "it has said nothing for {:?}; if it is only slow, raise `timeout`",
                        self.shell.timeout
                    )
                }
                Ok(0) | Err(_) => bail!("it has ended{}", self.error),
                Ok(_) if self.text[start..].trim_ascii() == b"end" => {
                    self.text.truncate(start);
                    return Ok(());
                }
                Ok(_) => {}
            }
        }
    }

    fn interpret(&mut self) -> Result<Option<Said>> {
        let message: Message<'_> = serde_json::from_slice(&self.text).map_err(|it| {
            anyhow!("`{:.200}` isn't a message: {it}", String::from_utf8_lossy(&self.text).trim())
        })?;
        let Message { command, id, msg, .. } = &message;
        Ok(Some(match command {
            None if message.pid.is_some() => Said::Pid,
            Some("sync") => Said::Sync,
            Some("ack") => Said::Ack(id.clone().unwrap_or_default()),
            Some("fail") => Said::Fail(id.clone().unwrap_or_default()),
            Some("emit") => Said::Emit {
                tuple: self.encode(&message)?,
                needs_tasks: message.need_task_ids != Some(false),
                anchors: match message.anchors {
                    Some(Value::Array(all)) => all,
                    one => Vec::from_iter(one),
                },
                id: message.id,
            },
            Some(kind @ ("log" | "error")) => {
                let msg = msg.as_deref().unwrap_or_default().trim_end();
                eprintln!("{msg}");
                (*kind == "error")
                    .then(|| self.error = format!(", after this error:\n{msg:.2000}"));
                return Ok(None);
            }
            other => bail!("the command `{}` isn't supported", other.unwrap_or_default()),
        }))
    }

    fn encode(&self, Message { tuple, stream, task, .. }: &Message<'_>) -> Result<Encoded> {
        ensure!(
            task.is_none_or(|it| it == 0),
            "it emits to a task of its choice, which only a Storm jar can"
        );
        let (name, names) =
            (stream.as_deref().unwrap_or(DEFAULT_STREAM), self.streams.iter().map(|it| &it.name));
        let stream = names.clone().position(|it| it == name);
        let stream = stream
            .with_context(|| format!("it has no stream `{name}`; {}", suggest(name, names)))?;
        let (fields, mut values) = (&self.streams[stream].fields, Vec::new());
        ensure!(
            fields.len() == tuple.len(),
            "it emitted {} values, and its fields are [{}]",
            tuple.len(),
            fields.join(", ")
        );
        tuple.iter().try_for_each(|it| crate::json::pack(it.get(), &mut values))?;
        Ok(Encoded { stream, values })
    }
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::test_runner::Config { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

    #[test]
    fn any_output_gives_messages_or_an_error(
        damage in proptest::collection::vec((0..150usize, proptest::string::bytes_regex(r#"(?-u)[\[\]{}",:\\\n0e\xff]?|\nend\n|\[{300}"#).unwrap()), 0..4),
    ) {
        let emit = r#"{"command": "emit", "anchors": [1], "tuple": [{"a": [1.5e3, "\u00e9"]}, null]}"#;
        let mut text = format!("{emit}\nend\n").repeat(2).into_bytes();
        damage.iter().for_each(|(at, bytes)| drop(text.splice(*at..=*at, bytes.clone())));
        let (socket, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(&text).map(|()| drop(theirs)).unwrap();
        let (lines, shell, streams) = (BufReader::new(socket), Shell::new(["child"]), vec![Stream::new(DEFAULT_STREAM, &["a", "b"])]);
        let mut listener = Listener { lines, text: Vec::new(), shell, streams, error: String::new() };
        let mut emits = 0;
        while let Ok(Said::Emit { tuple, .. }) = listener.hear() {
            let mut values = ardea_transport::Decoder::new(&tuple.values);
            assert!(values.value().is_ok() && values.value().is_ok() && values.is_empty());
            emits += 1;
        }
        assert!(emits == 2 || !damage.is_empty());
    }
}
