//! A topology's entry in the state manager. Taking the next epoch in it is what fences a master.

use anyhow::{Context, Result, ensure};
use ardea_master::{Outcome, Record, State, Status};
use serde::{Deserialize, Serialize};

use crate::Namespace;
use crate::state::StateManager;

/// The version of what is stored.
pub const FORMAT: u32 = 2;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Registration {
    pub format: u32,
    /// What its processes speak.
    pub protocol: String,
    /// Names this submission, and the folder with its definition and its logs.
    pub run: String,
    /// The number of masters that it has had.
    pub epoch: u64,
    pub master: Option<MasterAddress>,
    pub record: Record,
    /// As of the last change of the record.
    pub status: Status,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MasterAddress {
    pub address: String,
    pub pid: u32,
    #[serde(default)]
    pub dashboard: Option<String>,
}

impl Registration {
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        #[derive(Deserialize)]
        struct Head {
            format: u32,
        }
        let Head { format } = serde_json::from_slice(bytes)?;
        ensure!(format <= FORMAT, "it has format {format}, from a newer Ardea; use that");
        let mut entry: Self = serde_json::from_slice(bytes)?;
        if format == 1 {
            // What is now the record's book stood in the record itself.
            let mut whole: serde_json::Value = serde_json::from_slice(bytes)?;
            whole["record"]["book"] = whole["record"].clone();
            entry = Self { format: FORMAT, ..serde_json::from_value(whole)? };
        }
        ardea_plan::check_name(&entry.run, "a run").map_err(anyhow::Error::msg)?;
        Ok(entry)
    }

    /// Ends a run that has no master to do so, and fences any that it turns out to have.
    pub fn end(&mut self, outcome: Outcome) {
        let status = &mut self.status;
        status.state = match status.outcome.get_or_insert(outcome) {
            Outcome::Finished => State::Finished,
            Outcome::Failed(_) => State::Failed,
            Outcome::Stopped | Outcome::OutputClosed => State::Stopped,
        };
        status.containers.iter_mut().for_each(|it| it.pid = None);
        status.instances.iter_mut().for_each(|it| it.pid = None);
        (self.epoch, self.master) = (self.epoch + 1, None);
    }
}

pub struct Registry {
    state: Box<dyn StateManager>,
    key: String,
}

impl Registry {
    pub fn open(namespace: &Namespace, name: &str) -> Result<Self> {
        Ok(Self { state: namespace.state_manager()?, key: format!("{}/{name}", namespace.key) })
    }

    fn get(&mut self) -> Result<Option<(u64, Registration)>> {
        let advice = || {
            format!(
                "can't read the record of `{}`; `ardea kill NAME --purge` on its cluster deletes it",
                self.key
            )
        };
        self.state
            .get(&self.key)?
            .map(|(version, it)| Ok((version, Registration::decode(&it).with_context(advice)?)))
            .transpose()
    }

    pub fn read(&mut self) -> Result<Option<Registration>> {
        Ok(self.get()?.map(|it| it.1))
    }

    /// Replaces the entry with what `change` makes of it, unless that is nothing, and returns it.
    /// `change` is called again if another writer came between.
    pub fn update(
        &mut self,
        mut change: impl FnMut(Option<Registration>) -> Option<Registration>,
    ) -> Result<Option<Registration>> {
        loop {
            let (version, old) = self.get()?.unzip();
            let Some(new) = change(old) else { return Ok(None) };
            if self.state.put(&self.key, version, &serde_json::to_vec(&new)?)? {
                return Ok(Some(new));
            }
        }
    }

    /// As [`update`](Self::update), if the entry is of this run, and that hasn't ended.
    pub fn update_run(
        &mut self,
        run: &str,
        change: impl Fn(&mut Registration) -> bool,
    ) -> Result<Option<Registration>> {
        self.update(|old| {
            let mut entry = old.filter(|it| it.run == run && !it.status.has_ended())?;
            change(&mut entry).then_some(entry)
        })
    }

    pub fn delete(&mut self) -> Result<()> {
        self.state.delete(&self.key)
    }
}
