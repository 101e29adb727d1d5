//! A random windowed job over random input, and a plain calculation of what it must write.

use std::collections::BTreeMap;
use std::fs;

use serde_json::{Value, json};

use crate::harness::*;

/// Its time in seconds, its page and its amount.
type Click = (u64, u64, u64);

pub struct Clicks {
    /// By output folder, in order.
    expected: BTreeMap<&'static str, Vec<String>>,
    counts: Value,
}

fn stamp(second: u64) -> String {
    format!("1970-01-01T{:02}:{:02}:{:02}Z", second / 3600, second / 60 % 60, second % 60)
}

/// The rows of the closed parts in a folder, in the order of their text.
pub fn written(home: &Home, folder: &str) -> Vec<String> {
    let parts = fs::read_dir(home.path(folder)).into_iter().flatten().flatten();
    let parts = parts.filter(|it| !it.file_name().to_string_lossy().starts_with('.'));
    let text: String = parts.map(|it| fs::read_to_string(it.path()).unwrap()).collect();
    sorted(text.lines().map(|it| serde_json::from_str(it).unwrap()))
}

fn sorted(rows: impl Iterator<Item = Value>) -> Vec<String> {
    let mut rows = Vec::from_iter(rows.map(|it| it.to_string()));
    rows.sort();
    rows
}

fn windows(
    clicks: &[Click],
    (size, every): (u64, Option<u64>),
) -> BTreeMap<(u64, u64, u64), Vec<u64>> {
    let (mut clicks, mut windows) = (clicks.to_vec(), BTreeMap::<_, Vec<_>>::new());
    clicks.sort_by_key(|it| (it.1, it.0));
    if let Some(every) = every {
        for (time, page, amount) in clicks {
            for start in (time + 1 - size..=time).filter(|it| it % every == 0) {
                windows.entry((page, start, start + size)).or_default().push(amount);
            }
        }
        return windows;
    }
    let sessions = clicks.chunk_by(|one, next| one.1 == next.1 && next.0 < one.0 + size);
    sessions
        .map(|it| {
            ((it[0].1, it[0].0, it[it.len() - 1].0 + size), it.iter().map(|it| it.2).collect())
        })
        .collect()
}

impl Clicks {
    /// Writes `clicks.yaml` and its input, which lasts about this many seconds at its rate.
    pub fn write(home: &Home, random: &mut fastrand::Rng, seconds: u64) -> Self {
        let (files, delay, mut kept, mut late, mut bad) =
            (random.u64(1..4), random.u64(2..10), Vec::new(), 0, 0);
        for file in 0..files {
            let (mut text, mut newest) = (String::new(), 0u64);
            for line in 0..6000 / files {
                let click @ (time, page, amount) =
                    (100 + line / 3 + random.u64(..12), random.u64(..30), random.u64(..100));
                if random.u8(..100) == 0 {
                    (text, bad) = (text + "{\"ts\":\n", bad + 1);
                    continue;
                }
                text +=
                    &format!("{}\n", json!({"ts": stamp(time), "page": page, "amount": amount}));
                if time + delay < newest {
                    late += 1
                } else {
                    kept.push(click)
                }
                newest = newest.max(time);
            }
            home.write(&format!("in/{file}.jsonl"), text);
        }
        let shapes = [
            ("tumbling: 20s", (20, Some(20))),
            ("sliding: 30s, every: 20s", (30, Some(20))),
            ("session: 7s", (7, None)),
        ];
        let (window, shape) = random.choice(shapes).unwrap();
        let mut components = vec![
            format!(
                "clicks: {{use: file.read, path: in, rate: {}, time: {{field: ts, max_delay: {delay}s}}}}",
                6000 / seconds
            ),
            format!(
                "pages: {{use: aggregate, from: clicks, by: page, window: {{{window}}}, values: {{n: count(), sum: sum(amount)}}}}"
            ),
            format!(
                "out: {{use: file.write, from: pages, path: out, roll_age: {}}}",
                random.choice(["0s", "300ms", "1h"]).unwrap()
            ),
        ];
        let all = windows(&kept, shape);
        let rows = all.iter().map(|(&(page, start, end), it)| {
            json!({"page": page, "window_start": stamp(start), "window_end": stamp(end), "n": it.len(), "sum": it.iter().sum::<u64>()})
        });
        let mut expected = BTreeMap::from([("out", sorted(rows))]);
        if random.bool() {
            components.push(
                "sizes: {use: aggregate, from: pages, by: n, values: {windows: count()}}".into(),
            );
            components.push("totals: {use: file.write, from: sizes, path: totals}".into());
            let mut sizes = BTreeMap::<_, u64>::new();
            all.values().for_each(|it| *sizes.entry(it.len()).or_default() += 1);
            expected.insert(
                "totals",
                sorted(sizes.iter().map(|(n, windows)| json!({"n": n, "windows": windows}))),
            );
        }
        if random.bool() {
            components
                .push("copy: {use: file.write, from: clicks, path: copy, roll_size: 20KB}".into());
            expected.insert(
                "copy",
                sorted(
                    kept.iter().map(|it| json!({"ts": stamp(it.0), "page": it.1, "amount": it.2})),
                ),
            );
        }
        let config = format!(
            "{{checkpoint_interval: {}ms, retries: 1000, heartbeat_timeout: 2s}}",
            random.choice([10, 30, 200]).unwrap()
        );
        home.write(
            "clicks.yaml",
            format!("config: {config}\ncomponents:\n  {}\n", components.join("\n  ")),
        );
        Self { expected, counts: json!([kept.len() + late + bad, kept.len(), late, bad]) }
    }

    /// Checks the output, the counts and the dead letters of the finished job.
    #[track_caller]
    pub fn check(&self, home: &Home) {
        for (folder, rows) in &self.expected {
            let found = written(home, folder);
            let odd = found.iter().zip(rows).find(|it| it.0 != it.1);
            assert!(
                found == *rows,
                "`{folder}` has {} rows and not {}: {odd:?}",
                found.len(),
                rows.len()
            );
            assert!(
                glob::glob(&format!("{}/.part*", home.path(folder).display()))
                    .unwrap()
                    .next()
                    .is_none()
            );
        }
        let counts = &home.status("clicks")["components"]["clicks"];
        assert_eq!(json!(["in", "out", "late", "bad"].map(|it| &counts[it])), self.counts);
        let letters = home.ardea("dead-letters clicks").expect(0, &[]).rows();
        let places =
            std::collections::BTreeSet::from_iter(letters.iter().map(|it| it["position"].as_str()));
        let aside = (counts["late"].as_u64().unwrap() + counts["bad"].as_u64().unwrap()) as usize;
        assert_eq!((letters.len(), places.len()), (aside, aside));
    }
}
