//! Real servers on loopback, for tests and for `cargo xtask with`. Each stops when it is dropped.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

/// Debian's ZooKeeper, with sessions that expire after 4 seconds at most.
pub struct ZooKeeper {
    /// `HOST:PORT`.
    pub address: String,
    /// Its process.
    pub server: Child,
    folder: TempDir,
}

impl ZooKeeper {
    /// Where Debian's package puts it.
    pub const JAR: &str = "/usr/share/java/zookeeper.jar";

    /// Starts it, and waits until it serves.
    pub fn start() -> Result<Self> {
        ensure!(
            Path::new(Self::JAR).exists(),
            "there is no {}; install Debian's zookeeper",
            Self::JAR
        );
        let (folder, port) =
            (TempDir::new()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?.port());
        let settings = format!(
            "dataDir=data\nclientPortAddress=127.0.0.1\nclientPort={port}\ntickTime=200\nmaxClientCnxns=0\n\
             admin.enableServer=false\n4lw.commands.whitelist=mntr\n"
        );
        fs::write(folder.path().join("zoo.cfg"), settings)?;
        let mut java = Command::new("java");
        java.args([
            "-Xmx256m",
            "-cp",
            Self::JAR,
            "org.apache.zookeeper.server.ZooKeeperServerMain",
            "zoo.cfg",
        ]);
        java.current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.path().join("log"))?);
        let mut this = Self {
            address: format!("127.0.0.1:{port}"),
            server: java.spawn().context("can't start java")?,
            folder,
        };
        let deadline = Instant::now() + Duration::from_secs(120);
        while this.sessions().is_none() {
            let log = fs::read_to_string(this.folder.path().join("log"))?;
            ensure!(
                this.server.try_wait()?.is_none() && Instant::now() < deadline,
                "ZooKeeper didn't start: {log}"
            );
            thread::sleep(Duration::from_millis(50));
        }
        Ok(this)
    }

    /// How many sessions are open, if it serves.
    pub fn sessions(&self) -> Option<u32> {
        let (mut socket, mut answer) = (TcpStream::connect(&self.address).ok()?, String::new());
        socket.set_read_timeout(Some(Duration::from_secs(2))).ok()?;
        socket.write_all(b"mntr").and_then(|()| socket.read_to_string(&mut answer)).ok()?;
        answer.lines().find_map(|line| line.strip_prefix("zk_global_sessions")?.trim().parse().ok())
    }
}

impl Drop for ZooKeeper {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
