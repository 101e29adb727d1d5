//! Word count with no combiner (one spout, two splitters and two counters), and with the Stream API.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;
use std::path::PathBuf;

use ardea::{
    Bolt, Context, Handle, Instance, Line, Next, Result, Source, SourceContext, Spout,
    SpoutContext, Stdout, Text, Topology, Tuple,
};
use compact_str::CompactString;
use hashbrown::HashMap;

#[derive(Clone, serde::Deserialize)]
struct Config {
    corpus: PathBuf,
    lines: usize,
}

/// Goes round its share of the corpus, a line for each call.
struct Lines {
    config: Config,
    text: String,
    ranges: Vec<Range<usize>>,
    next: usize,
}

impl Spout for Lines {
    type Out<'a> = Line<'a>;
    type Id = ();

    fn open(&mut self, instance: &mut Instance) -> Result<()> {
        let (mut total, lines) = (0, BufReader::new(File::open(&self.config.corpus)?).lines());
        let is_own = |number: &usize| number % instance.parallelism() == instance.index();
        for line in lines {
            if is_own(&total) {
                let start = self.text.len();
                self.text += &line?;
                self.ranges.push(start..self.text.len());
            }
            total += 1;
        }
        let (rounds, rest) = (self.config.lines / total, self.config.lines % total);
        self.config.lines = rounds * self.ranges.len() + (0..rest).filter(is_own).count();
        Ok(())
    }

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        let Some(left) = self.config.lines.checked_sub(1) else { return Ok(Next::Done) };
        context.emit_tracked((), Line { line: &self.text[self.ranges[self.next].clone()] })?;
        self.config.lines = left;
        self.next = if self.next + 1 == self.ranges.len() { 0 } else { self.next + 1 };
        Ok(Next::More)
    }
}

/// Two partitions that take turns at the lines, and go round the corpus.
#[derive(Clone)]
struct Corpus {
    config: Config,
    lines: Vec<&'static str>,
}

impl Source for Corpus {
    type Out<'a> = Line<'a>;
    type Partition = usize;
    type Position = usize;

    fn partitions(&self) -> Result<Vec<usize>> {
        Ok(vec![0, 1])
    }

    fn size(&self, first: &usize) -> Option<u64> {
        Some((self.config.lines + 1 - first) as u64 / 2)
    }

    fn read(
        &mut self,
        first: &usize,
        done: &mut usize,
        context: &mut SourceContext<Self>,
    ) -> Result<Next> {
        if self.lines.is_empty() {
            self.lines.extend(std::fs::read_to_string(&self.config.corpus)?.leak().lines());
        }
        for number in (first + 2 * *done..self.config.lines).step_by(2).take(256) {
            context.emit(Line { line: self.lines[number % self.lines.len()] })?;
            *done += 1;
        }
        Ok(if first + 2 * *done < self.config.lines { Next::More } else { Next::Done })
    }
}

/// Emits this many lines, says so, and then never has another.
struct Burst(usize);

impl Spout for Burst {
    type Out<'a> = Line<'a>;
    type Id = ();

    fn next(&mut self, context: &mut SpoutContext<Self>) -> Result<Next> {
        let Some(left) = self.0.checked_sub(1) else { return Ok(Next::Idle) };
        context.emit(Line { line: "one two three four five six seven eight nine ten" })?;
        self.0 = left;
        if left == 0 {
            println!("idle");
        }
        Ok(Next::More)
    }
}

#[derive(Tuple)]
struct Word<'a> {
    word: &'a str,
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

#[derive(Tuple)]
struct Total<'a> {
    word: &'a str,
    count: u64,
}

/// Counts in the engine's state.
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

/// Counts in a plain map, as a Storm bolt does.
#[derive(Default)]
struct CountInMap(HashMap<CompactString, u64>);

impl Bolt for CountInMap {
    type In<'a> = Word<'a>;
    type Out<'a> = Total<'a>;
    type State = ();

    #[inline]
    fn execute(&mut self, input: Word, _: &mut (), _: &mut Context<Self>) -> Result<()> {
        match self.0.get_mut(input.word) {
            Some(count) => *count += 1,
            None => drop(self.0.insert(input.word.into(), 1)),
        }
        Ok(())
    }

    fn finish(&mut self, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        self.0.iter().try_for_each(|(word, &count)| context.emit(Total { word, count }))
    }
}

/// What every engine reports, so that their answers can be compared.
#[derive(Clone, Default, Tuple, serde::Serialize, serde::Deserialize)]
struct Digest {
    distinct: u64,
    words: u64,
    checksum: u64,
}

impl Digest {
    fn add(&mut self, word: &str, count: u64) {
        let fnv = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        let hash = word.bytes().fold(0xcbf2_9ce4_8422_2325, fnv);
        self.merge(Self { distinct: 1, words: count, checksum: hash.wrapping_mul(count) });
    }

    fn merge(&mut self, other: Self) {
        self.distinct += other.distinct;
        self.words += other.words;
        self.checksum = self.checksum.wrapping_add(other.checksum);
    }
}

/// The totals all come after the last tuple and before the next checkpoint, so it needs no state.
impl Bolt for Digest {
    type In<'a> = Total<'a>;
    type Out<'a> = Self;
    type State = ();

    fn execute(&mut self, total: Total, _: &mut (), _: &mut Context<Self>) -> Result<()> {
        self.add(total.word, total.count);
        Ok(())
    }

    fn finish(&mut self, _: &mut (), context: &mut Context<Self>) -> Result<()> {
        context.emit(self.clone())
    }
}

pub fn lines(topology: &mut Topology) -> Result<Handle<Line<'static>>> {
    let config: Config = topology.config()?;
    let build =
        move || Lines { config: config.clone(), text: String::new(), ranges: Vec::new(), next: 0 };
    Ok(topology.spout("lines", build))
}

pub fn with_state(topology: &mut Topology) -> Result<()> {
    lines(topology).map(|lines| count(topology, &lines, || Count))
}

pub fn with_map(topology: &mut Topology) -> Result<()> {
    lines(topology).map(|lines| count(topology, &lines, CountInMap::default))
}

pub fn with_streams(topology: &mut Topology) -> Result<()> {
    let corpus = Corpus { config: topology.config()?, lines: Vec::new() };
    topology
        .stream_with("lines", corpus, |it, out| {
            ardea::words(it.line).try_for_each(|word| out.emit(Text::new(word)))
        })
        .parallelism(2)
        .key_by(Text::clone)
        .count("counts")
        .key_by(|_| 0u64)
        .aggregate("digest", |sum: &mut Digest, (word, n)| sum.add(&word, n), Digest::merge)
        .parallelism(1)
        .map(|it| it.1)
        .sink("out", Stdout::default);
    Ok(())
}

pub fn idle(topology: &mut Topology) {
    let lines = topology.spout("lines", || Burst(1_000_000));
    count(topology, &lines, || Count);
}

fn count<B>(topology: &mut Topology, lines: &Handle<Line<'static>>, counter: fn() -> B)
where
    B: Bolt<In<'static> = Word<'static>, Out<'static> = Total<'static>> + 'static,
{
    let words = topology.bolt("words", lines.shuffle(), || Split).parallelism(2);
    let counts = topology.bolt("counts", words.fields(["word"]), counter).parallelism(2);
    let digest = topology.bolt("digest", counts.global(), Digest::default);
    topology.sink("out", digest.global(), Stdout::default);
}
