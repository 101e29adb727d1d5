//! A server's process with its folder, its ports and a certificate, which all outlast a crash.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command};

use anyhow::{Context, Result};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use crate::process::{Ports, wait_for};

/// The password of every user of every server.
pub const PASSWORD: &str = "only-for-tests";

/// What the servers have in common.
pub struct Server {
    pub(crate) folder: TempDir,
    pub(crate) ports: Ports,
    process: Option<Child>,
}

impl Server {
    /// Its folder has `authority.pem`, and `server.pem` with a key and a certificate for loopback.
    pub(crate) fn new() -> Result<Self> {
        let this = Self { folder: TempDir::new()?, ports: Ports::claim()?, process: None };
        let mut authority = CertificateParams::new([])?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.distinguished_name.push(DnType::CommonName, "tests");
        let (authority, key) =
            (CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?, KeyPair::generate()?);
        let own = CertificateParams::new(["localhost", "127.0.0.1"].map(String::from))?
            .signed_by(&key, &authority)?;
        fs::write(this.authority(), authority.pem())?;
        fs::write(this.path("server.pem"), key.serialize_pem() + &own.pem())?;
        fs::set_permissions(this.path("server.pem"), PermissionsExt::from_mode(0o600))?;
        Ok(this)
    }

    /// A file in its folder.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// The file with the authority that has signed its certificate.
    pub fn authority(&self) -> PathBuf {
        self.path("authority.pem")
    }

    /// Its process, while it runs.
    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    pub(crate) fn start(
        &mut self,
        command: &mut Command,
        is_ready: impl Fn() -> bool,
    ) -> Result<()> {
        let (path, program) = (self.path("log"), command.get_program().to_owned());
        let log = File::options().create(true).append(true).open(&path)?;
        command.current_dir(&self.folder).process_group(0).stdout(log.try_clone()?).stderr(log);
        let process =
            command.spawn().with_context(|| format!("can't start {}", program.display()))?;
        wait_for(Some(self.process.insert(process)), &path, is_ready)
    }

    /// Ends it with a signal, and waits for that.
    pub(crate) fn end(&mut self, signal: Signal) {
        if let Some(mut process) = self.process.take() {
            let _ = kill_process_group(Pid::from_child(&process), signal);
            let _ = process.wait();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.end(Signal::KILL);
    }
}

/// A server that can be crashed.
pub trait Service {
    /// Ends it without warning.
    fn crash(&mut self);
    /// Starts it on what it has stored, and waits until it serves.
    fn revive(&mut self) -> Result<()>;
}
