//! What a program in another language says of its topology and its code, and how it is asked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, bail};
use ardea_plan::{Component, Kind, Overrides, Partition, Place, Site, suggest};
use serde::{Deserialize, Serialize};

use crate::program::Answer;
use crate::{Program, Values};

/// A topology in the terms of a YAML file, with the parts that its own program runs.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outline {
    /// Each value, after the keys that lead to it. Those with the same keys make a list.
    pub values: Vec<(Vec<String>, String, Place)>,
    /// The names that `--set` can give.
    pub variables: BTreeSet<String>,
    /// By name.
    pub parts: BTreeMap<String, Part>,
}

/// What a plan needs to know of the code of one component.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Part {
    /// What it is.
    pub kind: Kind,
    /// What it emits, unless that can vary.
    pub fields: Option<Vec<String>>,
    /// The fields that it is known to read.
    pub reads: Vec<String>,
    /// It emits only tuples of its input, as they came.
    pub passes: bool,
    /// Whether the engine holds state for it.
    pub stateful: bool,
    /// As [`Component::new_state`].
    pub new_state: Option<serde_json::Value>,
    /// A source's.
    pub partitions: Vec<Partition>,
    /// As [`Component::caveat`].
    pub caveat: Option<String>,
    /// What runs it.
    #[serde(default)]
    pub program: Program,
}

impl Outline {
    /// The variable that tells a process which part it is to run.
    pub const PART: &str = "ARDEA_PART";

    /// Has a program run all of the parts.
    pub fn run_by(&mut self, program: &Program) {
        for (name, part) in &mut self.parts {
            part.program = program.clone();
            part.program.environment.insert(Self::PART.to_owned(), name.clone());
        }
    }
}

impl Part {
    /// Gives a component all but its streams.
    pub fn describe(&self, component: &mut Component) {
        (component.kind, component.stateful) = (self.kind, self.stateful);
        (component.new_state, component.caveat) = (self.new_state.clone(), self.caveat.clone());
        if self.kind == Kind::Source {
            component.set_partitions(self.partitions.clone());
        }
    }
}

/// A class in Python or C++, for a topology that is written in something else.
#[derive(Clone, Debug)]
pub struct Foreign {
    class: String,
    /// If it isn't Python's.
    executable: Option<PathBuf>,
    folder: PathBuf,
    arguments: Values,
}

impl Foreign {
    /// A Python class, as `MODULE:CLASS`. The module is in the working directory, or is installed.
    pub fn python(class: &str) -> Self {
        Self {
            class: class.to_owned(),
            executable: None,
            folder: ".".into(),
            arguments: Values::new(),
        }
    }

    /// A class that a C++ program offers.
    pub fn cpp(program: impl Into<PathBuf>, class: &str) -> Self {
        Self { executable: Some(program.into()), ..Self::python(class) }
    }

    /// Looks for the module or the program from this folder.
    #[must_use]
    pub fn folder(self, folder: impl AsRef<Path>) -> Self {
        Self { folder: self.folder.join(folder), ..self }
    }

    /// Gives a Python class's constructor an argument, or a C++ program a setting.
    #[must_use]
    pub fn argument(mut self, name: &str, value: impl ToString) -> Self {
        self.arguments.insert(name.to_owned(), value.to_string());
        self
    }

    /// Starts a program that says what the class is.
    #[doc(hidden)]
    pub fn inspect(&self, site: &Site) -> Result<Part> {
        let (class, values) = (&self.class, self.arguments.clone());
        let (program, cure) = match &self.executable {
            Some(path) => (
                Program { path: self.folder.join(path).into(), ..Program::default() },
                "it must call `run()`",
            ),
            None => {
                let mut program = Program::python(["-P", "-m", "ardea._inspect", class]);
                program.arguments.push(self.folder.clone().into());
                (
                    program,
                    "install the package `ardea` there, or name another Python in `ARDEA_PYTHON`",
                )
            }
        };
        let (program, site) = (Program { values, ..program }, site.clone());
        let answer = program.ask(Overrides { site, ..Overrides::default() }, cure);
        let answer = answer.map_err(|it| anyhow!("`{}`: {it}", program.path.display()))?;
        let messages =
            |all: ardea_plan::Problems| Vec::from_iter(all.0.into_iter().map(|it| it.message));
        let Answer::Outline(mut outline) = answer.map_err(|it| anyhow!(messages(it).join("\n")))?
        else {
            bail!("`{}` is a Rust topology, and offers no classes", program.path.display())
        };
        if let Some(name) = self.arguments.keys().find(|it| !outline.variables.contains(*it)) {
            bail!("`{class}` takes no `{name}`; {}", suggest(name, &outline.variables));
        }
        outline.parts.remove(class).ok_or_else(|| {
            anyhow!("the program offers no `{class}`; {}", suggest(class, outline.parts.keys()))
        })
    }
}

/// A folder for [`Site::scratch`], which only its owner can read.
pub fn scratch() -> std::io::Result<tempfile::TempDir> {
    let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
    tempfile::Builder::new().prefix("ardea-").permissions(private).tempdir()
}
