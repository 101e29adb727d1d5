//! Reads an instance's board and its process each second, for its rates over the last two.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ardea_linux::process;
use ardea_master::{InstanceReport, Life, Load, Vitals};
use ardea_transport::Board;

const READING: Duration = Duration::from_millis(950);

/// Each reading has seconds spent idle, stalled and on a core, and tuples taken, emitted and set aside.
#[derive(Default)]
pub struct Meter(VecDeque<(Instant, [f64; 6])>);

impl Meter {
    pub fn is_due(&self) -> bool {
        self.0.back().is_none_or(|it| it.0.elapsed() >= READING)
    }

    pub fn read(&mut self, board: &Board, is_spout: bool, report: &mut InstanceReport) {
        let pid = if let Life::Running(pid) = report.life { Some(pid) } else { None };
        let ((cpu, memory), counts) =
            (pid.and_then(process::usage).unwrap_or_default(), &report.counts);
        let [idle, stalled, cpu] =
            [board.idle.read(), board.stalled.read(), cpu].map(|it| it.as_secs_f64());
        let aside = counts.late + counts.bad;
        let taken = if is_spout { counts.emitted + aside } else { counts.received };
        let (now, totals) = (
            Instant::now(),
            [idle, stalled, cpu, taken as f64, counts.emitted as f64, aside as f64],
        );
        let first =
            (self.0.len() == 2).then(|| self.0.pop_front()).flatten().filter(|_| pid.is_some());
        self.0.push_back((now, totals));
        let rates = first.map(|(since, before)| {
            std::array::from_fn(|at| {
                (totals[at] - before[at]).max(0.0) / (now - since).as_secs_f64()
            })
        });
        let [idle, stalled, cpu, rate, out, set_aside] = rates.unwrap_or_default();
        let round = |part: f64| (part.clamp(0.0, 1.0) * 1000.0).round() / 1000.0;
        report.load = rates.map(|_| Load {
            busy: round(1.0 - idle - stalled),
            stalled: round(stalled),
            rate,
        });
        let [watermark, backlog] =
            [&board.watermark, &board.backlog].map(|it| it.load(Relaxed).checked_sub(1));
        let (execute, latency) = (board.execute.read(), board.latency.read());
        report.vitals =
            Vitals { out, set_aside, cpu, memory, watermark, backlog, execute, latency };
    }
}
