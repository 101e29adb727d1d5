//! Mistakes in a topology, each with its place.

use std::fmt;
use std::panic::Location;

use serde::{Deserialize, Serialize};

/// A position in a YAML or source file.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    /// The file, or the command-line option.
    pub file: String,
    /// From 1, or 0 where there are no lines.
    pub line: u64,
    /// From 1.
    pub column: u64,
}

impl Place {
    /// Where the calling code is, looking through `#[track_caller]` functions.
    #[track_caller]
    pub fn caller() -> Self {
        let at = Location::caller();
        Self { file: at.file().to_owned(), line: at.line().into(), column: at.column().into() }
    }

    /// A place with no lines, such as a whole file or a command-line option.
    pub fn named(name: impl Into<String>) -> Self {
        Self { file: name.into(), ..Self::default() }
    }

    /// A mistake at this place.
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem { place: self.clone(), message: message.into() }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            0 => f.write_str(&self.file),
            line => write!(f, "{}:{line}:{}", self.file, self.column),
        }
    }
}

/// One mistake.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Problem {
    /// Where it is.
    pub place: Place,
    /// What is wrong, and what to do.
    pub message: String,
}

/// Every mistake in a topology.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Problems(pub Vec<Problem>);

impl Problems {
    /// Succeeds if there are none, and otherwise lists them in the order of their places.
    pub fn check(mut problems: Vec<Problem>) -> Result<(), Self> {
        problems.sort();
        problems.dedup();
        if problems.is_empty() { Ok(()) } else { Err(Self(problems)) }
    }
}

impl From<Problem> for Problems {
    fn from(problem: Problem) -> Self {
        Self(vec![problem])
    }
}

impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<_> =
            self.0.iter().map(|it| format!("{}: {}", it.place, it.message)).collect();
        f.write_str(&lines.join("\n"))
    }
}

impl std::error::Error for Problems {}

/// What to say after an unknown name: the nearest known one, or else the choices.
pub fn suggest(unknown: &str, known: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let known: Vec<_> = known.into_iter().map(|name| name.as_ref().to_owned()).collect();
    let lower = unknown.to_lowercase();
    let distance = |name: &&String| strsim::osa_distance(&lower, &name.to_lowercase());
    match known.iter().min_by_key(distance) {
        None => "there are none".to_owned(),
        Some(name) if distance(&name) <= unknown.len().div_ceil(3) => {
            format!("did you mean `{name}`?")
        }
        Some(_) if known.len() > 20 => {
            format!("there are {}, such as `{}`", known.len(), known[..5].join("`, `"))
        }
        Some(_) => format!("choose from `{}`", known.join("`, `")),
    }
}
