//! Real servers on loopback, for tests and for `cargo xtask with`. Each stops when it is dropped.

mod databases;
mod hadoop;
mod kafka;
mod kerberos;
mod process;
mod server;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub use databases::{MariaDb, Postgres, Redis};
pub use hadoop::{Daemon, Hadoop, Options, Tool};
pub use kafka::Kafka;
pub use kerberos::Kerberos;
pub use process::{Ports, output};
pub use server::{PASSWORD, Server, Service};

/// Debian's ZooKeeper, with sessions that expire after 4 seconds at most.
pub struct ZooKeeper {
    /// `HOST:PORT`.
    pub address: String,
    /// Its process.
    pub server: Child,
    folder: TempDir,
    _ports: Ports,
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
        let (folder, _ports) = (TempDir::new()?, Ports::claim()?);
        let port = _ports.get(0);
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
            _ports,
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

/// SeaweedFS's S3 server, with one bucket.
pub struct S3 {
    /// `http://HOST:PORT`.
    pub endpoint: String,
    /// Its process.
    pub server: Child,
    folder: TempDir,
    _ports: Ports,
}

impl S3 {
    /// The name of the bucket.
    pub const BUCKET: &str = "checkpoints";
    const SECRET: &str = "only-for-tests";

    /// Starts the `weed` on the path, and waits until it takes writes.
    pub fn start() -> Result<Self> {
        let folder = TempDir::new()?;
        let _ports = Ports::claim()?;
        let ports = Vec::from_iter((0..8).map(|it| _ports.get(it)));
        let names = ["s3", "filer", "master", "volume"]
            .into_iter()
            .flat_map(|it| [format!("{it}.port"), format!("{it}.port.grpc")]);
        // In the namespaces of a Kubernetes cluster, Pods reach it too.
        let host = std::env::var("NODE_IP").unwrap_or("127.0.0.1".to_owned());
        let options = "server -s3 -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -s3.port.iceberg=0 -master.telemetry=false \
                       -master.volumeSizeLimitMB=256 -volume.max=100 -master.raftHashicorp -master.electionTimeout=300ms \
                       -master.heartbeatInterval=100ms -s3.localSocket=s3.sock -filer.localSocket=filer.sock";
        let mut weed = Command::new("weed");
        weed.args(options.split_whitespace())
            .arg(format!("-s3.ip.bind={host}"))
            .args(names.zip(&ports).map(|(name, port)| format!("-{name}={port}")));
        weed.envs([("AWS_ACCESS_KEY_ID", Self::SECRET), ("AWS_SECRET_ACCESS_KEY", Self::SECRET)]);
        weed.current_dir(&folder)
            .stdout(Stdio::null())
            .stderr(fs::File::create(folder.path().join("log"))?);
        let server = weed.spawn().context("can't start `weed`; install SeaweedFS")?;
        let mut this =
            Self { endpoint: format!("http://{host}:{}", ports[0]), server, folder, _ports };
        // The filer takes plain HTTP, and a folder under `buckets` is a bucket.
        let has_bucket = || {
            let (mut socket, mut answer) =
                (TcpStream::connect(("127.0.0.1", ports[2])).ok()?, String::new());
            let request = format!(
                "PUT /buckets/{}/ready HTTP/1.0\r\nContent-Length: 1\r\n\r\n1",
                Self::BUCKET
            );
            socket
                .write_all(request.as_bytes())
                .and_then(|()| socket.read_to_string(&mut answer))
                .ok()?;
            TcpStream::connect((&*host, ports[0])).ok().filter(|_| answer.contains(" 201 "))
        };
        let deadline = Instant::now() + Duration::from_secs(120);
        while has_bucket().is_none() {
            let log = fs::read_to_string(this.folder.path().join("log"))?;
            ensure!(
                this.server.try_wait()?.is_none() && Instant::now() < deadline,
                "SeaweedFS didn't start: {log}"
            );
            thread::sleep(Duration::from_millis(100));
        }
        Ok(this)
    }

    /// The variables with which a client reaches it, and nothing else.
    pub fn variables(&self) -> [(&str, &str); 6] {
        [
            ("AWS_ENDPOINT_URL", &self.endpoint),
            ("AWS_ALLOW_HTTP", "true"),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", Self::SECRET),
            ("AWS_SECRET_ACCESS_KEY", Self::SECRET),
            ("S3_BUCKET", Self::BUCKET),
        ]
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        let _ = self.server.kill().and_then(|()| self.server.wait());
    }
}
