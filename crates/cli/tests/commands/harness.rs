//! Starts the command, and watches what it starts.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Lines};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};
use std::{fs, thread};

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use serde_json::Value;
use tempfile::TempDir;

const ARDEA: &str = env!("CARGO_BIN_EXE_ardea");

/// An empty working directory, which is also `ARDEA_HOME`.
pub struct Home {
    folder: TempDir,
    /// Words to put before each command.
    pub wrapper: String,
}

pub struct Ended {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// An example that `cargo test` has built, or else a file in `examples/`.
pub fn example(name: &str) -> String {
    let built = Path::new(ARDEA).with_file_name("examples");
    let sources = std::env::current_dir().unwrap().join("../../examples");
    if name.contains('.') { sources } else { built }.join(name).display().to_string()
}

impl Home {
    pub fn new() -> Self {
        Self { folder: TempDir::new().unwrap(), wrapper: String::new() }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file with this name, anywhere in it.
    pub fn find(&self, name: &str) -> PathBuf {
        let pattern =
            format!("{}/**/{}", self.folder.path().display(), glob::Pattern::escape(name));
        glob::glob(&pattern).unwrap().next().unwrap().unwrap()
    }

    /// Kills all that its commands have started, before any of it can start more.
    pub fn kill_all(&self) {
        until(|| {
            let send = |signal| {
                self.processes()
                    .into_iter()
                    .map(|it| {
                        kill_process(Pid::from_raw(it as i32).unwrap(), signal).is_ok() as u32
                    })
                    .sum::<u32>()
            };
            send(Signal::STOP) + send(Signal::KILL) == 0
        });
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn append(&self, name: &str, text: &str) {
        let mut file = fs::File::options().create(true).append(true).open(self.path(name)).unwrap();
        std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
    }

    /// The command with these words as arguments, where `@name` stands for an [`example`].
    pub fn command(&self, words: &str) -> Command {
        let mut program = self.wrapper.split_whitespace().chain([ARDEA]);
        let mut command = Command::new(program.next().unwrap());
        command.args(program);
        command.args(
            words.split_whitespace().map(|it| it.strip_prefix('@').map_or(it.into(), example)),
        );
        command
            .current_dir(&self.folder)
            .env("ARDEA_HOME", self.folder.path())
            .env_remove("RUST_BACKTRACE");
        command
    }

    /// The status of a topology, or null if there is none.
    pub fn status(&self, name: &str) -> Value {
        serde_json::from_str(&self.ardea(&format!("status {name} --json")).stdout)
            .unwrap_or_default()
    }

    pub fn ardea(&self, words: &str) -> Ended {
        let output = self.command(words).output().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
        Ended { status: output.status.code(), stdout, stderr }
    }

    /// Starts `ardea run -v`.
    pub fn start(&self, words: &str) -> Run {
        let mut command = self.command(&format!("run -v {words}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (stderr, said) =
            (BufReader::new(child.stderr.take().unwrap()), Arc::<Mutex<String>>::default());
        let shared = said.clone();
        let note = move |line: String| *shared.lock().unwrap() += &(line + "\n");
        let listener = Some(thread::spawn(|| stderr.lines().map(Result::unwrap).for_each(note)));
        Run {
            stdout: child.stdout.take().map(|it| BufReader::new(it).lines()),
            child,
            said,
            listener,
        }
    }

    /// Every living process that has this home.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("ARDEA_HOME={}\0", self.folder.path().display());
        let all = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        let environment = |pid: &u32| fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        all.filter(|pid| String::from_utf8_lossy(&environment(pid)).contains(&mark)).collect()
    }
}

impl Drop for Home {
    fn drop(&mut self) {
        self.kill_all();
    }
}

impl Ended {
    /// Checks the exit status, and that stderr has each of these.
    #[track_caller]
    pub fn expect(self, status: i32, parts: &[&str]) -> Self {
        assert_eq!(self.status, Some(status), "{}", self.stderr);
        parts
            .iter()
            .for_each(|it| assert!(self.stderr.contains(it), "no `{it}` in:\n{}", self.stderr));
        self
    }

    pub fn rows(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub struct Run {
    pub child: Child,
    pub stdout: Option<Lines<BufReader<ChildStdout>>>,
    said: Arc<Mutex<String>>,
    listener: Option<JoinHandle<()>>,
}

impl Run {
    /// The field `n` of the next rows, as many as there are up to `count`.
    pub fn numbers(&mut self, count: usize) -> Vec<u64> {
        let number =
            |line: String| serde_json::from_str::<Value>(&line).unwrap()["n"].as_u64().unwrap();
        self.stdout.as_mut().unwrap().take(count).map(Result::unwrap).map(number).collect()
    }

    /// The newest process of each label.
    pub fn pids(&self) -> BTreeMap<String, u32> {
        let said = self.said.lock().unwrap();
        let started =
            said.lines().filter_map(|it| it.strip_prefix("started ")?.split_once(" as process "));
        started.map(|(label, pid)| (label.to_owned(), pid.parse().unwrap())).collect()
    }

    pub fn pid(&self, label: &str) -> u32 {
        until(|| self.pids().contains_key(label));
        self.pids()[label]
    }

    /// Kills an instance, and waits for its successor.
    pub fn kill(&self, label: &str) {
        let pid = self.pid(label);
        signal(pid, Signal::KILL);
        until(|| self.pid(label) != pid);
    }

    pub fn end(mut self) -> Ended {
        let stdout =
            self.stdout.take().into_iter().flatten().map(|it| it.unwrap() + "\n").collect();
        let status = self.child.wait().unwrap().code();
        self.listener.take().unwrap().join().unwrap();
        Ended { status, stdout, stderr: self.said.lock().unwrap().clone() }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

#[track_caller]
pub fn until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "the condition never held");
        thread::sleep(Duration::from_millis(5));
    }
}

/// The resident memory of these processes, in kilobytes.
pub fn resident(pids: impl IntoIterator<Item = u32>) -> u64 {
    let of = |pid| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        status.split_whitespace().skip_while(|word| *word != "VmRSS:").nth(1)?.parse::<u64>().ok()
    };
    pids.into_iter().filter_map(of).sum()
}

/// Checks that these are the numbers below `count`, each at least once.
#[track_caller]
pub fn assert_covers(mut numbers: Vec<u64>, count: u64) {
    numbers.sort_unstable();
    numbers.dedup();
    assert_eq!((numbers.len() as u64, numbers.last()), (count, Some(&(count - 1))));
}
