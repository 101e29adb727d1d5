//! Counts the words of a file with the component API. Every word crosses a fields grouping.
//!
//! ```sh
//! cargo build --release --bins --examples
//! target/release/ardea run target/release/examples/wordcount -- examples/sample.txt
//! ```

use ardea::{Bolt, Context, Error, File, Line, Result, Stdout, Topology, Tuple};

#[derive(Tuple)]
struct Word<'a> {
    word: &'a str,
}

#[derive(Tuple)]
struct Total<'a> {
    word: &'a str,
    count: u64,
}

struct Split;

impl Bolt for Split {
    type In<'a> = Line<'a>;
    type Out<'a> = Word<'a>;
    type State = ();

    fn execute(&mut self, input: Line, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        ardea::words(input.line).try_for_each(|word| context.emit(Word { word }))
    }
}

struct Count;

impl Bolt for Count {
    type In<'a> = Word<'a>;
    type Out<'a> = Total<'a>;
    type State = u64;

    fn execute(&mut self, _: Word, count: &mut u64, _: &mut Context<Self>) -> Result<()> {
        *count += 1;
        Ok(())
    }

    fn finish(&mut self, count: &mut u64, context: &mut Context<Self>) -> Result<()> {
        context.emit(Total { word: context.key()?, count: *count })
    }
}

fn main() -> Result<()> {
    let path = std::env::args_os().nth(1).ok_or(Error::msg("usage: wordcount FILE"))?;
    let mut topology = Topology::new("wordcount");
    let lines = topology.source("lines", File::lines(path));
    let words = topology.bolt("words", lines.shuffle(), || Split).parallelism(2);
    let counts = topology.bolt("counts", words.fields(["word"]), || Count).parallelism(2);
    topology.sink("out", counts.shuffle(), Stdout::default);
    topology.run()
}
