//! Instances that die, and runs that end in every way.

use crate::harness::*;

#[test]
fn under_random_kills_every_tuple_arrives_at_least_once() {
    let (home, mut random) = (Home::new(), fastrand::Rng::with_seed(1));
    let mut run = home.start("@scenarios --set count=2000000");
    let mut numbers = Vec::new();
    for _ in 0..15 {
        numbers.extend(run.numbers(random.usize(..20_000)));
        let label =
            random.choice(["numbers[0]", "numbers[1]", "relay[0]", "relay[1]", "out[0]"]).unwrap();
        let mut others = run.pids();
        others.remove(label);
        run.kill(label);
        assert!(others.iter().all(|(label, &pid)| run.pid(label) == pid), "only it restarts");
    }
    numbers.extend(run.numbers(usize::MAX));
    run.end().expect(0, &["with 15 restarts", "killed (SIGKILL)"]);
    assert_covers(numbers, 2_000_000);
}

#[test]
fn a_writer_that_dies_inside_a_tuple_leaves_none_of_it() {
    for (guarantee, lost) in [("at-least-once", None), ("at-most-once", Some(700))] {
        let words =
            format!("run @scenarios --set count=1000 --set fault=torn --set guarantee={guarantee}");
        let rows = Home::new().ardea(&words).expect(0, &["SIGABRT", "with 1 restart"]).rows();
        assert!(rows.iter().all(|row| row["fuse"] == 0));
        let numbers = Vec::from_iter(rows.iter().map(|row| row["n"].as_u64().unwrap()));
        assert_eq!((0..1000).find(|n| !numbers.contains(n)), lost);
    }
}

#[test]
fn a_tuple_that_always_kills_stops_the_job_and_is_shown() {
    for (fault, cause) in
        [("panic", "BOOM"), ("abort", "SIGABRT"), ("exit", "exited with status 3")]
    {
        let words = format!("run @scenarios --set count=10 --set retries=2 --set fault={fault}");
        let parts = [
            "error: relay[",
            cause,
            r#"on the tuple {"n":7,"fuse":0} from numbers["#,
            "after 3 failures",
        ];
        Home::new().ardea(&words).expect(1, &parts);
    }
}

/// STORM-1949.
#[test]
fn spouts_resume_when_a_congested_bolt_is_killed() {
    let home = Home::new();
    let mut run = home.start("@scenarios --set count=400000 --set fault=moody");
    let mut numbers = Vec::new();
    for label in ["relay[0]", "relay[1]"].repeat(3) {
        numbers.extend(run.numbers(15_000));
        run.kill(label);
        assert!(resident(home.processes()) < 200_000);
    }
    numbers.extend(run.numbers(usize::MAX));
    run.end().expect(0, &[]);
    assert_covers(numbers, 400_000);
}

#[test]
fn a_fast_source_into_a_slow_bolt_holds_memory_flat() {
    let home = Home::new();
    let mut run = home.start("@scenarios --set fault=slow");
    run.numbers(2000);
    let before = resident(home.processes());
    run.numbers(10_000);
    // Only the pages of the rings are new. An unchecked source would have made gigabytes.
    assert!(resident(home.processes()) < before + 4000);
}

#[test]
fn nothing_outlives_a_run_however_it_ends() {
    let endings = [
        ("", Signal::INT, Some(130)),
        ("", Signal::TERM, Some(130)),
        ("", Signal::KILL, None),
        ("relay[0]", Signal::KILL, Some(1)),
        ("container 0", Signal::KILL, Some(1)),
    ];
    for (label, ending, status) in endings {
        let home = Home::new();
        let mut run = home.start("@scenarios --set fault=daemon --set retries=0");
        until(|| run.numbers(1000).contains(&0));
        signal(if label.is_empty() { run.child.id() } else { run.pid(label) }, ending);
        assert_eq!(run.end().status, status);
        until(|| home.processes().is_empty());
    }
}

#[test]
fn a_reader_that_has_had_enough_ends_the_run_quietly() {
    let home = Home::new();
    let mut run = home.start("@scenarios");
    run.numbers(3);
    run.stdout = None;
    let ended = run.end().expect(0, &[]);
    assert!(ended.stderr.lines().all(|line| line.starts_with("started ")), "{}", ended.stderr);
    assert_eq!(home.processes(), [0; 0]);
}
