//! Ports for servers, and waiting for processes.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Child, Command, Output};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, bail, ensure};

/// A block of ports that stay free while a server starts or restarts. They lie below those that the
/// kernel hands out, and a listener on the first keeps other claims away.
pub struct Ports {
    first: u16,
    _claim: TcpListener,
}

impl Ports {
    const COUNT: u16 = 32;

    /// The first block that is free.
    pub fn claim() -> Result<Self> {
        let bind = |port| TcpListener::bind(("127.0.0.1", port)).ok();
        let claim = |first| {
            let this = Self { first, _claim: bind(first)? };
            (1..Self::COUNT).all(|it| bind(first + it).is_some()).then_some(this)
        };
        // SeaweedFS names files in /tmp for its ports, and Kubernetes has its own network but not its own /tmp.
        let first = if std::env::var_os("NODE_IP").is_some() { 26_000 } else { 20_000 };
        (first..32_000).step_by(Self::COUNT.into()).find_map(claim).context("no ports are free")
    }

    /// One of them, counted from 0.
    pub fn get(&self, index: u16) -> u16 {
        assert!(index + 1 < Self::COUNT);
        self.first + 1 + index
    }
}

/// Runs a command, whose output is of interest only if it fails.
pub fn run(command: &mut Command) -> Result<()> {
    output(command).map(drop)
}

/// Runs a command, and returns what it has printed.
pub fn output(command: &mut Command) -> Result<String> {
    let Output { status, stdout, stderr } =
        command.output().with_context(|| format!("can't start {command:?}"))?;
    ensure!(status.success(), "{command:?} failed: {}", end(&[stdout, stderr].concat()));
    Ok(String::from_utf8(stdout)?)
}

/// Waits until `ready`, or fails with the end of the server's log.
pub fn wait_for(
    mut server: Option<&mut Child>,
    log: &Path,
    ready: impl Fn() -> bool,
) -> Result<()> {
    let deadline = Instant::now() + Duration::from_secs(180);
    while !ready() {
        let ended = server.as_mut().is_none_or(|it| !matches!(it.try_wait(), Ok(None)));
        if ended || Instant::now() > deadline {
            bail!("a server didn't start; {} ends:\n{}", log.display(), end(&fs::read(log)?));
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(())
}

fn end(text: &[u8]) -> String {
    String::from_utf8_lossy(&text[text.len().saturating_sub(8000)..]).into_owned()
}
