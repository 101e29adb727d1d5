//! The crash test. Each incarnation of a source or a sink dies at the next step of a commit.

use anyhow::{Result, bail};
use ardea_plan::Kind;

use crate::wiring::Wiring;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    /// It has read or staged records, and a barrier has come.
    Barrier,
    /// It has handed in its part of that checkpoint.
    Snapshot,
    /// It has heard of the commit.
    Commit,
    /// A sink has written a batch, and is about to make it count.
    Write,
    /// The system outside has been told.
    Publish,
}

const OF_SOURCE: &[Step] = &[Step::Barrier, Step::Snapshot, Step::Commit, Step::Publish];
/// The last finds that its batch has been published before.
const OF_SINK: &[Step] =
    &[Step::Barrier, Step::Snapshot, Step::Commit, Step::Write, Step::Publish, Step::Publish];

/// Where this incarnation is to die, and whether it has a process to die with.
#[derive(Clone, Copy)]
pub struct Crash(Option<Step>, bool);

impl Crash {
    pub fn of(wiring: &Wiring) -> Self {
        let steps = match wiring.component().kind {
            _ if !wiring.assignment.plan.settings.crash_test => &[],
            Kind::Source => OF_SOURCE,
            Kind::Sink => OF_SINK,
            Kind::Spout | Kind::Bolt => &[],
        };
        let step = steps.get(wiring.assignment.incarnation as usize);
        Self(step.copied(), wiring.assignment.is_isolated)
    }

    /// Dies if this is the step, or follows one that a sink has left out.
    pub fn at(self, step: Step) -> Result<()> {
        if self.0 != Some(step) && (self.0, step) != (Some(Step::Write), Step::Publish) {
            return Ok(());
        }
        if self.1 {
            eprintln!("the crash test kills it at the step {step:?}");
            ardea_linux::process::kill(std::process::id());
        }
        bail!("the crash test has ended it at the step {step:?}")
    }
}
