//! MIT's key distribution center, which needs no privileges when all of its files are its own.

use std::fs;
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::process::{Ports, run, wait_for};

/// A realm with the user `ada`, and the services `hdfs`, `yarn` and `HTTP` on `localhost`.
pub struct Kerberos {
    server: Option<Child>,
    folder: TempDir,
    ports: Ports,
}

impl Kerberos {
    /// The name of the realm.
    pub const REALM: &str = "ARDEA.TEST";
    /// The principal of the user.
    pub const USER: &str = "ada@ARDEA.TEST";

    /// Starts it, and gets the user a ticket for a day.
    pub fn start() -> Result<Self> {
        let mut this = Self { server: None, folder: TempDir::new()?, ports: Ports::claim()? };
        let (realm, port, folder) = (Self::REALM, this.ports.get(0), this.folder.path().display());
        let client = format!(
            "[libdefaults]\ndefault_realm = {realm}\ndns_lookup_kdc = false\n\
             dns_lookup_realm = false\ndns_canonicalize_hostname = false\nrdns = false\n\
             udp_preference_limit = 1\n[realms]\n{realm} = {{\nkdc = 127.0.0.1:{port}\n}}\n"
        );
        let server = format!(
            "[kdcdefaults]\nkdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             [realms]\n{realm} = {{\ndatabase_name = {folder}/principals\n\
             key_stash_file = {folder}/stash\nmax_life = 1d\nmax_renewable_life = 7d\n}}\n\
             [logging]\ndefault = FILE:{folder}/log\n"
        );
        fs::write(this.configuration(), client)?;
        fs::write(this.path("kdc.conf"), server)?;
        run(this.command("kdb5_util").args(["create", "-s", "-P", "only-for-tests"]))
            .context("install Debian's krb5-kdc, krb5-admin-server and krb5-user")?;
        for (principal, keytab) in [
            (Self::USER, "user"),
            ("hdfs/localhost", "services"),
            ("yarn/localhost", "services"),
            ("HTTP/localhost", "services"),
        ] {
            let keytab = this.path(&format!("{keytab}.keytab"));
            run(this.command("kadmin.local").args(["addprinc", "-randkey", principal]))?;
            run(this.command("kadmin.local").args(["ktadd", "-k"]).arg(keytab).arg(principal))?;
        }
        let mut kdc = this.command("krb5kdc");
        this.server = Some(kdc.arg("-n").stdout(Stdio::null()).stderr(Stdio::null()).spawn()?);
        let log = this.path("log");
        wait_for(this.server.as_mut(), &log, || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        this.log_in(&this.cache(), Duration::from_secs(24 * 3600))?;
        Ok(this)
    }

    /// The `krb5.conf` of a client.
    pub fn configuration(&self) -> PathBuf {
        self.path("krb5.conf")
    }

    /// The keytab of the user.
    pub fn keytab(&self) -> PathBuf {
        self.path("user.keytab")
    }

    /// The cache that holds the user's first ticket.
    pub fn cache(&self) -> PathBuf {
        self.path("user.cache")
    }

    /// Replaces what is in `cache` with a ticket of the user's, which lasts a day at most.
    pub fn log_in(&self, cache: &std::path::Path, lifetime: Duration) -> Result<()> {
        let mut kinit = self.command("kinit");
        kinit.args(["-l", &format!("{}s", lifetime.as_secs()), "-c"]).arg(cache);
        run(kinit.arg("-kt").arg(self.keytab()).arg(Self::USER))
    }

    /// The keytab of the services.
    pub fn service_keytab(&self) -> PathBuf {
        self.path("services.keytab")
    }

    /// A cache with a ticket of the superuser of HDFS.
    pub(crate) fn superuser_cache(&self) -> Result<PathBuf> {
        let (mut kinit, cache) = (self.command("kinit"), self.path("hdfs.cache"));
        run(kinit
            .arg("-c")
            .arg(&cache)
            .arg("-kt")
            .arg(self.service_keytab())
            .arg("hdfs/localhost"))?;
        Ok(cache)
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        // Debian leaves the folder of the server's programs off an ordinary user's path.
        command.env("PATH", std::env::var("PATH").unwrap_or_default() + ":/usr/sbin");
        command.env("KRB5_CONFIG", self.configuration());
        command.env("KRB5_KDC_PROFILE", self.path("kdc.conf"));
        command
    }
}

impl Drop for Kerberos {
    fn drop(&mut self) {
        let _ = self.server.as_mut().map(|it| it.kill().and_then(|()| it.wait()));
    }
}
