//! A command's side of an update: asking what it would do, shipping new code, and waiting for the verdict.

use std::time::Duration;

use anyhow::{Result, anyhow};
use ardea_master::{Command, Preview, Question, Status, Update};
use ardea_runtime::{Description, Program};

use crate::checkpoints::{Checkpoints, PLANS, seal};
use crate::package::{PACKAGE, Package, discard};
use crate::{Client, Snapshot};

/// How long it waits for a master that is being replaced.
const PATIENCE: Duration = Duration::from_secs(60);

impl Client {
    /// A name for new code of this run.
    pub fn name_revision(&self) -> String {
        format!("{}.{:08x}", self.run, fastrand::u32(..))
    }

    /// The name of its job.
    pub fn job(&self) -> Result<String> {
        Ok(Checkpoints::open(&self.namespace, &self.name)?.latest()?.1?.job)
    }

    /// What an update would do.
    pub fn preview(&mut self, update: &Update) -> Result<Preview> {
        self.ask(Question::Preview(Box::new(update.clone())), PATIENCE)
    }

    /// Gives a revision a package beside the run's first.
    pub fn ship(
        &mut self,
        revision: &str,
        description: &Description,
        program: Program,
    ) -> Result<()> {
        let mut package = Package {
            revision: revision.to_owned(),
            ardea: std::env::current_exe()?.into(),
            program,
            working_directory: std::env::current_dir()?.into(),
            ..self.platform.read(&self.folder())?
        };
        package.suit(description);
        ardea_volume::of(&self.folder())?.make_folder(&package.shared(revision), true)?;
        self.platform.ship(&mut package)?;
        self.platform.write(&package, description)?;
        let definition = seal(&ardea_master::Definition::of(&description.plan))?;
        Checkpoints::open(&self.namespace, &self.name)?
            .create(PLANS, revision, &definition)
            .map(drop)
    }

    /// Makes an update, and returns once it has been committed or given up. `show` sees each status on the way.
    pub fn update(&mut self, update: Update, mut show: impl FnMut(&Status)) -> Result<Snapshot> {
        let (id, new) = (update.id, update.to.as_ref().map(|it| it.0.clone()));
        let verdict =
            |status: &Status| status.verdicts.iter().find(|it| it.0 == id).map(|it| it.1.clone());
        let old = self.status()?.status.revision;
        let is_over = |status: &Status| {
            show(status);
            verdict(status).is_some()
        };
        let watched = self.watch(Some(Command::Update(Box::new(update))), PATIENCE, is_over);
        // Unless the master has answered, either revision may be the one in use.
        let unused = match watched.as_ref().map(|it| verdict(&it.status)) {
            Ok(Some(None)) => new.map(|_| old),
            Err(error) if !error.is::<ardea_plan::Problems>() => None,
            _ => new,
        };
        unused
            .filter(|it| !it.is_empty())
            .inspect(|it| discard(&self.folder().join(PACKAGE).join(it)));
        let snapshot = watched?;
        match verdict(&snapshot.status) {
            Some(None) => Ok(snapshot),
            Some(Some(cause))
                if !snapshot.status.has_ended() && snapshot.status.outcome.is_none() =>
            {
                Err(anyhow!(
                    "the update was given up, and `{}` runs on as it was: {cause}",
                    self.name
                ))
            }
            _ => Err(anyhow!("`{}` ended before the update was made", self.name)),
        }
    }
}
