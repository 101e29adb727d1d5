//! What users hear when they get it wrong.

use ardea::{File, Topology};

use crate::parts::*;

#[test]
fn every_mistake_is_reported_at_once_with_its_line() {
    let mut topology = Topology::new("test");
    let first = line!();
    topology.source("lines", File::lines("no-such-file"));
    let numbers = topology.spout("numbers", || Once(|_| Ok(()))).parallelism(0);
    topology.capture("out", numbers.fields(["m"]));
    let report = failure(topology);
    for (line, words) in (first + 1..).zip(["no-such-file", "parallelism of 0", "no field `m`"]) {
        let place = format!("mistakes.rs:{line}:");
        assert!(report.lines().any(|it| it.contains(&place) && it.contains(words)), "{report}");
    }
}

#[test]
fn a_direct_emit_needs_a_direct_reader_that_exists() {
    for (direct, words) in [(true, "its instances are 0 to 0"), (false, "needs a direct grouping")]
    {
        let mut topology = Topology::new("test");
        let numbers =
            topology.spout("numbers", || Once(|it| it.emit_direct(1, None, Number { n: 0 })));
        topology.capture("out", if direct { numbers.direct() } else { numbers.shuffle() });
        assert_has(&failure(topology), &["numbers[0]", words]);
    }
}

#[test]
fn configuration_is_typed() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Config {
        limit: u8,
        label: Option<String>,
    }
    let mut topology = Topology::new("test");
    assert_has(&topology.config::<Config>().unwrap_err().to_string(), &["--set limit="]);
    assert_has(
        &topology.set("limit", 300).config::<Config>().unwrap_err().to_string(),
        &["300", "limit"],
    );
    assert_eq!(
        topology.set("limit", 7).config::<Config>().unwrap(),
        Config { limit: 7, label: None }
    );
}
