//! Word count with all that its input allows: no word is over 16 bytes, so each is two numbers. It
//! also has its own hash and its own batches.

use std::cell::RefCell;
use std::rc::Rc;

use hashbrown::HashTable;
use serde::{Deserialize, Serialize};
use timely::container::{ContainerBuilder, LengthPreservingContainerBuilder, PushInto};
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::ExchangeCore;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;

use crate::{Job, Outcome, fnv1a};

pub const INLINE: usize = 16;

/// A zero-padded inline string.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
struct Word([u64; 2]);

impl Word {
    /// `word` is a slice of `text`, whose padding lets one load and a mask replace a `memcpy`.
    fn within(text: &str, word: &str) -> Self {
        assert!(word.len() <= INLINE, "a word is longer than {INLINE} bytes");
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        let bytes = text.as_bytes()[start..].first_chunk().expect("the text is padded");
        let bits = u128::from_le_bytes(*bytes) & (u128::MAX >> (8 * (INLINE - word.len())));
        Self([bits as u64, (bits >> 64) as u64])
    }

    /// One folded multiplication.
    fn hash(&self) -> u64 {
        let [low, high] = self.0;
        let wide =
            u128::from(low ^ 0x243f_6a88_85a3_08d3) * u128::from(high ^ 0x9e37_79b9_7f4a_7c15);
        wide as u64 ^ (wide >> 64) as u64
    }

    fn bytes(&self) -> impl Iterator<Item = u8> {
        self.0.into_iter().flat_map(u64::to_le_bytes).take_while(|&byte| byte != 0)
    }
}

/// Builds containers of `N` words. The stock builder is fixed at 8 KB and does more per record.
#[derive(Default)]
struct Batcher<const N: usize> {
    open: Vec<Word>,
    sent: Vec<Word>,
}

impl<const N: usize> PushInto<Word> for Batcher<N> {
    #[inline]
    fn push_into(&mut self, word: Word) {
        self.open.push(word);
    }
}

impl<const N: usize> ContainerBuilder for Batcher<N> {
    type Container = Vec<Word>;

    #[inline]
    fn extract(&mut self) -> Option<&mut Vec<Word>> {
        if self.open.len() < N { None } else { self.finish() }
    }

    fn finish(&mut self) -> Option<&mut Vec<Word>> {
        if self.open.is_empty() {
            return None;
        }
        std::mem::swap(&mut self.open, &mut self.sent);
        self.open.clear();
        self.open.reserve(N);
        Some(&mut self.sent)
    }
}

impl<const N: usize> LengthPreservingContainerBuilder for Batcher<N> {}

pub fn count<const N: usize>(worker: &mut Worker, job: &Job) -> Outcome {
    let counts = Rc::new(RefCell::new(HashTable::<(Word, u64)>::new()));
    let mut input = InputHandle::<usize, Batcher<N>>::new_with_builder();
    let probe = worker.dataflow(|scope| {
        let counts = Rc::clone(&counts);
        // The table indexes by the hash's low bits and tags by its top ones, so route by others.
        let by_word = ExchangeCore::<Batcher<N>, _>::new_core(|word: &Word| word.hash() >> 40);
        let counted =
            input.to_stream(scope).unary::<Batcher<N>, _, _, _>(by_word, "Count", |_, _| {
                move |input, _| {
                    let mut counts = counts.borrow_mut();
                    input.for_each(|_, words| {
                        for word in words.drain(..) {
                            let hash = word.hash();
                            match counts.find_mut(hash, |entry| entry.0 == word) {
                                Some(entry) => entry.1 += 1,
                                None => drop(
                                    counts.insert_unique(hash, (word, 1), |entry| entry.0.hash()),
                                ),
                            }
                        }
                    });
                }
            });
        counted.probe().0
    });
    let clocks =
        job.feed(worker, (input, probe), |input, word| input.send(Word::within(job.text, word)));
    (clocks, counts.take().iter().map(|(word, count)| (fnv1a(word.bytes()), *count)).collect())
}
