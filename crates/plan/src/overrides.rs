//! What the command line changes in a topology.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{LogicalPlan, Place, Problem, suggest};

/// The values of `--name`, `--containers`, `--parallelism` and `--crash-test`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overrides {
    /// The topology's name.
    pub name: Option<String>,
    /// The number of containers.
    pub containers: Option<usize>,
    /// Components, and the number of instances of each.
    pub parallelism: Vec<(String, usize)>,
    /// Turns on [`Settings::crash_test`](crate::Settings::crash_test).
    pub crash_test: bool,
    /// What holds for code in Python.
    pub site: Site,
}

/// Where code in Python is packed, and where it is to run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Site {
    /// A folder that lasts until the package has been shipped, or a run in the foreground has ended.
    pub scratch: PathBuf,
    /// The job will run from copies, and perhaps on other hosts.
    pub ships: bool,
    /// The interpreter there.
    pub python: Option<PathBuf>,
    /// An archive that has one.
    pub environment: Option<PathBuf>,
}

impl Overrides {
    /// Changes a plan, and returns the mistakes in these values.
    pub fn apply(&self, plan: &mut LogicalPlan) -> Vec<Problem> {
        plan.name = self.name.clone().unwrap_or_else(|| plan.name.clone());
        plan.packing.containers = self.containers.or(plan.packing.containers);
        if self.crash_test {
            // Its deaths don't use up the retries.
            (plan.settings.crash_test, plan.settings.retries) =
                (true, plan.settings.retries.saturating_add(6));
        }
        let given = [
            ("name", self.name.is_some()),
            ("containers", self.containers.is_some()),
            ("parallelism", !self.parallelism.is_empty()),
        ];
        plan.places.extend(
            given
                .iter()
                .filter(|it| it.1)
                .map(|it| (it.0.to_owned(), Place::named(format!("--{}", it.0)))),
        );
        let mut problems = Vec::new();
        for (name, instances) in &self.parallelism {
            match plan.find(name) {
                Some(component) => plan.components[component].parallelism = *instances,
                None => {
                    let hint = suggest(name, plan.components.iter().map(|it| &it.name));
                    problems.push(
                        Place::named("--parallelism")
                            .problem(format!("unknown component `{name}`; {hint}")),
                    );
                }
            }
        }
        problems
    }
}
