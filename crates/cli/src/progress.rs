//! The bar that `ardea run` shows on stderr.

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use ardea_master::Status;
use ardea_plan::{Kind, LogicalPlan};
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// It draws only on a terminal.
pub struct Progress {
    bar: ProgressBar,
    spouts: Vec<String>,
    /// The sinks, if results would land on the bar.
    sinks: Vec<String>,
}

impl Progress {
    pub fn new(plan: &LogicalPlan) -> Self {
        let (components, on_screen) = (&plan.components, stdout().is_terminal());
        let names = |is_wanted: &dyn Fn(Kind) -> bool| {
            Vec::from_iter(
                components.iter().filter(|it| is_wanted(it.kind)).map(|it| it.name.clone()),
            )
        };
        let sizes = components.iter().flat_map(|component| match component.kind {
            _ if component.kind == Kind::Spout || component.grows => vec![None],
            _ => component.partitions.iter().map(|partition| partition.size).collect(),
        });
        let (bar, template) = match sizes.sum() {
            Some(total) => (ProgressBar::new(total), "{wide_bar} {percent}%  {msg}  {eta} left"),
            None => (ProgressBar::new_spinner(), "{spinner} {msg}  {elapsed}"),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        let sinks = names(&|kind| kind == Kind::Sink && on_screen);
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            spouts: names(&Kind::is_spout),
            sinks,
        }
    }

    pub fn show(&self, status: &Status, elapsed: Duration) {
        if status.components.is_empty() {
            return;
        }
        let counts =
            |name: &String| status.components.iter().find(|it| it.0 == *name).map(|it| &it.1);
        let (read, tuples) = self
            .spouts
            .iter()
            .filter_map(counts)
            .fold((0, 0), |(read, tuples), it| (read + it.progress, tuples + it.emitted));
        let all_read = self.bar.length().is_some_and(|total| read >= total);
        if all_read || self.sinks.iter().filter_map(counts).any(|it| it.received > 0) {
            return self.bar.finish_and_clear();
        }
        let rate = HumanCount((tuples as f64 / elapsed.as_secs_f64()) as u64);
        self.bar.set_message(format!("{} tuples in, {rate} a second", HumanCount(tuples)));
        self.bar.set_position(read);
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| crate::say(line));
    }
}
