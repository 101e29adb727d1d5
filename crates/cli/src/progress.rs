//! What `ardea run` shows on stderr: a bar while the job runs, and a summary at its end.

use std::io::{IsTerminal, stdout};

use ardea_plan::{Kind, LogicalPlan};
use ardea_runtime::Summary;
use indicatif::{HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

/// It draws only on a terminal.
pub struct Progress {
    bar: ProgressBar,
    spouts: Vec<usize>,
    /// The sinks, if results would land on the bar.
    sinks: Vec<usize>,
}

impl Progress {
    pub fn new(plan: &LogicalPlan) -> Self {
        let (components, on_screen) = (&plan.components, stdout().is_terminal());
        let positions = |is_wanted: &dyn Fn(Kind) -> bool| {
            Vec::from_iter((0..components.len()).filter(|&at| is_wanted(components[at].kind)))
        };
        let sizes = components.iter().flat_map(|component| match component.kind {
            Kind::Spout => vec![None],
            _ => component.partitions.iter().map(|partition| partition.size).collect(),
        });
        let (bar, template) = match sizes.sum() {
            Some(total) => (ProgressBar::new(total), "{bar:30} {percent}%  {msg}  {eta} left"),
            None => (ProgressBar::new_spinner(), "{spinner} {msg}  {elapsed}"),
        };
        bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        let sinks = positions(&|kind| kind == Kind::Sink && on_screen);
        Self {
            bar: bar.with_finish(ProgressFinish::AndClear),
            spouts: positions(&Kind::is_spout),
            sinks,
        }
    }

    pub fn show(&self, summary: &Summary) {
        let counts = |&at: &usize| &summary.components[at].1;
        let (read, tuples) = self
            .spouts
            .iter()
            .map(counts)
            .fold((0, 0), |(read, tuples), it| (read + it.progress, tuples + it.emitted));
        let all_read = self.bar.length().is_some_and(|total| read >= total);
        if all_read || self.sinks.iter().any(|sink| counts(sink).received > 0) {
            return self.bar.finish_and_clear();
        }
        let rate = HumanCount((tuples as f64 / summary.elapsed.as_secs_f64()) as u64);
        self.bar.set_message(format!("{} tuples in, {rate} a second", HumanCount(tuples)));
        self.bar.set_position(read);
    }

    pub fn say(&self, line: &str) {
        self.bar.suspend(|| crate::say(line));
    }
}

/// The time that a job took, and each component's counts.
pub fn summarize(Summary { components, restarts, elapsed }: &Summary) -> String {
    let has_metrics = components.iter().any(|(_, counts)| !counts.metrics.is_empty());
    let heading =
        ["component", "in", "out", "acked", "failed", if has_metrics { "metrics" } else { "" }];
    let rows = components.iter().map(|(name, it)| {
        let counts =
            [it.received, it.emitted, it.acked, it.failed].map(|it| HumanCount(it).to_string());
        let metrics = it.metrics.iter().map(|(name, value)| format!("{name}={value}"));
        [std::slice::from_ref(name), &counts[..], &[Vec::from_iter(metrics).join(" ")]].concat()
    });
    let restarts = match restarts {
        0 => String::new(),
        1 => ", with 1 restart".to_owned(),
        _ => format!(", with {restarts} restarts"),
    };
    format!("{:.2} s{restarts}\n{}", elapsed.as_secs_f64(), table(&heading, rows))
}

/// Indented rows under a heading, with columns of numbers aligned to the right.
pub fn table(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> String {
    let heading = heading.iter().map(ToString::to_string).collect();
    let rows: Vec<Vec<_>> = [heading].into_iter().chain(rows).collect();
    let mut lines = vec![String::new(); rows.len()];
    for column in 0..rows[0].len() {
        let cells = || rows.iter().map(|row| &row[column]);
        let width = cells().map(|cell| cell.chars().count()).fold(0, usize::max);
        let numbers = cells().skip(1).all(|cell| cell.starts_with(|c: char| c.is_ascii_digit()));
        for (line, cell) in lines.iter_mut().zip(cells()) {
            *line +=
                &if numbers { format!("  {cell:>width$}") } else { format!("  {cell:width$}") };
        }
    }
    Vec::from_iter(lines.iter().map(|line| line.trim_end())).join("\n")
}
