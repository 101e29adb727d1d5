//! Timely's own exchange and batches, for words of any length: inline strings in a hashbrown map.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::rc::Rc;

use compact_str::CompactString;
use foldhash::fast::FixedState;
use hashbrown::HashMap;
use timely::container::CapacityContainerBuilder;
use timely::dataflow::InputHandle;
use timely::dataflow::channels::pact::Exchange;
use timely::dataflow::operators::{Operator, Probe};
use timely::worker::Worker;

use crate::{Job, Outcome, fnv1a};

type Batches = CapacityContainerBuilder<Vec<CompactString>>;

pub fn count(worker: &mut Worker, job: &Job) -> Outcome {
    let counts = Rc::new(RefCell::new(HashMap::<CompactString, u64>::new()));
    let mut input = InputHandle::<usize, Batches>::new_with_builder();
    let probe = worker.dataflow(|scope| {
        let counts = Rc::clone(&counts);
        let by_word = Exchange::new(|word: &CompactString| FixedState::default().hash_one(word));
        let counted = input.to_stream(scope).unary::<Batches, _, _, _>(by_word, "Count", |_, _| {
            move |input, _| {
                let mut counts = counts.borrow_mut();
                input.for_each(|_, words| {
                    words.drain(..).for_each(|word| *counts.entry(word).or_default() += 1);
                });
            }
        });
        counted.probe().0
    });
    let clocks =
        job.feed(worker, (input, probe), |input, word| input.send(CompactString::new(word)));
    (clocks, counts.take().iter().map(|(word, &count)| (fnv1a(word.bytes()), count)).collect())
}
