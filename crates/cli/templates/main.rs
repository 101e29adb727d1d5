//! Counts the words of a file.

use ardea::{File, Result, Stdout, Stream, Text, Topology};

fn count(topology: &mut Topology, path: &str) -> Stream<(Text, u64)> {
    topology
        .stream_with("lines", File::lines(path), |input, out| {
            ardea::words(input.line).try_for_each(|word| out.emit(Text::new(word)))
        })
        .key_by(Text::clone)
        .count("counts")
}

fn main() -> Result<()> {
    let mut topology = Topology::new("NAME");
    let path = std::env::args().nth(1).unwrap_or("input.txt".into());
    count(&mut topology, &path).sink("out", Stdout::default);
    topology.run()
}

#[test]
fn each_word_is_counted_through_crashes() -> Result<()> {
    let mut topology = Topology::new("test");
    let out = count(&mut topology, "input.txt").capture("out");
    topology.start_crash_test()?.wait()?;
    let counts = [("heron", 2), ("the", 2), ("wades", 1), ("waits", 1)];
    assert_eq!(out.sorted(), counts.map(|it| ardea::testing::json!(it)));
    Ok(())
}
