//! Debian's PostgreSQL, MariaDB and Redis, each with a password and with TLS on offer.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Signal, geteuid};

use crate::process::{output, run};
use crate::server::{PASSWORD, Server, Service};

/// Postgres doesn't run as root.
const NOBODY: u32 = 65534;

/// PostgreSQL, with logical replication.
pub struct Postgres {
    /// With the user, the password and the database.
    pub url: String,
    /// Its process.
    pub server: Server,
    programs: PathBuf,
}

impl Postgres {
    /// Starts the newest that is installed, and waits until it serves.
    pub fn start() -> Result<Self> {
        let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let programs =
            versions.map(|it| it.path().join("bin")).filter(|it| it.join("initdb").exists()).max();
        let server = Server::new()?;
        let url =
            format!("postgres://postgres:{PASSWORD}@127.0.0.1:{}/postgres", server.ports.get(0));
        let mut this =
            Self { url, server, programs: programs.context("install Debian's postgresql")? };
        fs::write(this.server.path("password"), PASSWORD)?;
        for name in [".", "server.pem"].iter().filter(|_| geteuid().is_root()) {
            std::os::unix::fs::chown(this.server.path(name), Some(NOBODY), None)?;
        }
        let options = "-D data -U postgres --pwfile=password -A scram-sha-256 -E UTF8 --no-locale --no-sync \
                       --locale-provider=icu --icu-locale=en";
        run(this.command("initdb").args(options.split(' ')).current_dir(&this.server.folder))?;
        this.revive().map(|()| this)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// `psql`, which prints bare rows.
    pub fn client(&self) -> Command {
        let mut psql = Command::new(self.programs.join("psql"));
        psql.args([&self.url, "-XqAt", "-vON_ERROR_STOP=1"])
            .env("PGTZ", "UTC")
            .env("PGCLIENTENCODING", "UTF8");
        psql
    }

    /// Runs statements as one transaction.
    pub fn sql(&self, statements: &str) -> Result<String> {
        output(self.client().args(["-c", statements]))
    }
}

impl Service for Postgres {
    /// Its other processes leave its group, and only it can end them.
    fn crash(&mut self) {
        self.server.end(Signal::QUIT);
    }

    fn revive(&mut self) -> Result<()> {
        let options = format!(
            "-D data -p {} -h 127.0.0.1 -k /tmp -c wal_level=logical -c ssl=on -c ssl_cert_file=../server.pem \
             -c ssl_key_file=../server.pem -c timezone=Asia/Kolkata -c datestyle=German",
            self.server.ports.get(0)
        );
        let (mut postgres, psql) =
            (self.command("postgres"), std::cell::RefCell::new(self.client()));
        psql.borrow_mut().args(["-c", "SELECT"]);
        self.server.start(postgres.args(options.split(' ')), || run(&mut psql.borrow_mut()).is_ok())
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.crash();
    }
}

/// MariaDB, with a binlog of rows.
pub struct MariaDb {
    /// With the user, the password and the database.
    pub url: String,
    /// Its process.
    pub server: Server,
}

impl MariaDb {
    /// Starts it, and waits until it serves.
    pub fn start() -> Result<Self> {
        let server = Server::new()?;
        let mut this = Self {
            url: format!("mysql://ardea:{PASSWORD}@127.0.0.1:{}/ardea", server.ports.get(0)),
            server,
        };
        let mut install = Command::new("mariadb-install-db");
        run(install
            .args(this.options())
            .args(["--skip-test-db", "--auth-root-authentication-method=normal"]))?;
        this.revive()?;
        let user = format!(
            "CREATE DATABASE ardea; GRANT ALL ON *.* TO ardea@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'"
        );
        run(this.program("mariadb").args(["-e", &user])).map(|()| this)
    }

    fn options(&self) -> Vec<String> {
        let common = [
            "--no-defaults".to_owned(),
            format!("--datadir={}", self.server.path("data").display()),
            // A server that starts deletes every temporary table there.
            format!("--tmpdir={}", self.server.folder.path().display()),
        ];
        common.into_iter().chain(geteuid().is_root().then(|| "--user=root".to_owned())).collect()
    }

    /// One of its client programs, as its administrator.
    pub fn program(&self, name: &str) -> Command {
        let mut client = Command::new(name);
        client
            .args(["--no-defaults", "-uroot", "--default-character-set=utf8mb4", "-S"])
            .arg(self.server.path("socket"));
        client
    }

    /// Runs statements, and returns bare rows.
    pub fn sql(&self, statements: &str) -> Result<String> {
        output(self.program("mariadb").args(["-NB", "ardea", "-e", statements]))
    }
}

impl Service for MariaDb {
    fn crash(&mut self) {
        self.server.end(Signal::KILL);
    }

    fn revive(&mut self) -> Result<()> {
        let [socket, pem] =
            ["socket", "server.pem"].map(|it| self.server.path(it).display().to_string());
        let options = format!(
            "--port={} --bind-address=127.0.0.1 --socket={socket} --log-bin=binlog --binlog-format=ROW --server-id=1 \
             --skip-name-resolve --ssl-cert={pem} --ssl-key={pem} --default-time-zone=+05:30",
            self.server.ports.get(0)
        );
        let (mut server, client) =
            (Command::new("/usr/sbin/mariadbd"), std::cell::RefCell::new(self.program("mariadb")));
        client.borrow_mut().args(["-e", "SELECT 1"]);
        server.args(self.options()).args(options.split(' '));
        self.server.start(&mut server, || run(&mut client.borrow_mut()).is_ok())
    }
}

/// Redis, which keeps every write that it confirms.
pub struct Redis {
    /// With the password.
    pub url: String,
    /// The same over TLS.
    pub secure_url: String,
    /// Its process.
    pub server: Server,
}

fn redis_client(port: u16) -> Command {
    let mut client = Command::new("redis-cli");
    client.args(["-h", "127.0.0.1", "-p", &port.to_string()]).env("REDISCLI_AUTH", PASSWORD);
    client
}

impl Redis {
    /// Starts it, and waits until it serves.
    pub fn start() -> Result<Self> {
        let server = Server::new()?;
        let [url, secure_url] = [("redis", 0), ("rediss", 1)]
            .map(|it| format!("{}://:{PASSWORD}@127.0.0.1:{}", it.0, server.ports.get(it.1)));
        let mut this = Self { url, secure_url, server };
        this.revive().map(|()| this)
    }

    /// `redis-cli`.
    pub fn client(&self) -> Command {
        redis_client(self.server.ports.get(0))
    }

    /// Runs a command, and returns each value on a line.
    pub fn ask(&self, words: &str) -> Result<String> {
        output(self.client().args(words.split(' ')))
    }
}

impl Service for Redis {
    fn crash(&mut self) {
        self.server.end(Signal::KILL);
    }

    fn revive(&mut self) -> Result<()> {
        let [port, secure] = [0, 1].map(|it| self.server.ports.get(it));
        let options = format!(
            "--bind 127.0.0.1 --port {port} --requirepass {PASSWORD} --appendonly yes --appendfsync always --tls-port {secure} \
             --tls-cert-file server.pem --tls-key-file server.pem --tls-auth-clients no"
        );
        let is_ready =
            || output(redis_client(port).arg("PING")).is_ok_and(|it| it.trim() == "PONG");
        self.server.start(Command::new("redis-server").args(options.split(' ')), is_ready)
    }
}
