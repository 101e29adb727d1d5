//! What a run's processes need, in a folder that only its owner can read. It goes when the run ends.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_runtime::{Description, Log, Program};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Namespace;
use crate::connection::Credentials;
use crate::yarn::Shipment;

/// The parts of a run's folder.
pub const LOGS: &str = "logs";
pub const PACKAGE: &str = "package";
/// The files of a package: this struct, the plan, and two locks.
pub const SETTINGS: &str = "settings.json";
pub const PLAN: &str = "plan.json";
pub const MASTER_LOCK: &str = "master.lock";
/// Held by `ardea run`. The master ends the job when it is let go.
pub const LEASH: &str = "leash.lock";

#[derive(Clone, Serialize, Deserialize)]
pub struct Package {
    pub namespace: Namespace,
    pub name: String,
    pub run: String,
    /// Empty for the submit. Each update to new code has a package of its own, in a folder of this name.
    pub revision: String,
    pub credentials: Credentials,
    /// The `ardea` executable.
    pub ardea: OsString,
    /// What hosts the instances.
    pub program: Program,
    pub working_directory: OsString,
    pub foreground: bool,
    /// The logs hold the job's result, so no part of them may go.
    pub keeps_logs: bool,
    pub heartbeat_timeout: Duration,
    pub shipment: Shipment,
}

pub fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let parse = || anyhow::Ok(serde_json::from_slice(&ardea_volume::of(path)?.read(path)?)?);
    parse().with_context(|| format!("can't read `{}`", path.display()))
}

/// Whether a name in the store is that of a draft, or of something else among a topology's runs.
pub fn is_hidden(name: &Path) -> bool {
    name.to_string_lossy().starts_with('.')
}

/// Deletes a folder or a file of the store, if it can.
pub fn discard(path: &Path) {
    let _ = ardea_volume::of(path).and_then(|it| it.remove(path));
}

impl Package {
    /// Reads the package in a run's folder.
    pub fn read(folder: &Path) -> Result<Self> {
        Self::read_revision(folder, "")
    }

    pub fn read_revision(folder: &Path, revision: &str) -> Result<Self> {
        read_json(&folder.join(PACKAGE).join(revision).join(SETTINGS))
    }

    /// Sets what follows from its plan.
    pub fn suit(&mut self, Description { plan, .. }: &Description) {
        self.keeps_logs = !self.foreground && plan.prints_result();
        self.heartbeat_timeout = plan.settings.heartbeat_timeout;
    }

    /// The plan of one of the run's revisions.
    pub fn plan(&self, revision: &str) -> Result<Description> {
        read_json(&self.shared(revision).join(PLAN))
    }

    /// The run's folder.
    pub fn folder(&self) -> PathBuf {
        self.namespace.runs(&self.name).join(&self.run)
    }

    /// A file of this revision.
    pub fn file(&self, name: &str) -> PathBuf {
        self.shared(&self.revision).join(name)
    }

    /// A file of the whole run.
    pub fn shared(&self, name: &str) -> PathBuf {
        self.folder().join(PACKAGE).join(name)
    }

    /// Adds a file.
    pub fn write(&self, name: &str, mut bytes: &[u8]) -> Result<()> {
        let path = self.file(name);
        Ok(ardea_volume::of(&path)?.create(&path, &mut bytes).map(drop)?)
    }

    /// The folder of logs.
    pub fn logs(&self) -> Log {
        Log {
            path: self.folder().join(LOGS).into(),
            limit: if self.keeps_logs { u64::MAX } else { self.namespace.cluster.log_size.0 },
            stdout: !self.foreground,
        }
    }
}
