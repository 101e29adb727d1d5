//! Trees of tuples: what completes them, and what fails them.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use ardea::{Failure, Guarantee, Ticket, Topology};

use crate::parts::*;

#[test]
fn a_tuple_is_acked_only_when_its_whole_tree_is() {
    let mut topology = acking();
    let (numbers, log) = numbers(&mut topology, "numbers", 2);
    let fanned = each(&mut topology, "fan", numbers.shuffle(), |n, context| {
        (0..3).try_for_each(|leaf| context.emit(Number { n: n * 10 + leaf }))
    });
    let held = Watched::<Option<Ticket>>::default();
    let shared = held.clone();
    each(&mut topology, "leaves", fanned.all(), move |n, context| {
        if (n, context.index()) == (2, 1) {
            shared.with(|held| *held = Some(context.hold()));
        }
        Ok(())
    })
    .parallelism(2);
    let running = topology.start().unwrap();
    log.until(|log| !log.acked.is_empty());
    assert_eq!(log.with(|log| log.acked.clone()), [1]);
    held.with(Option::take).unwrap().ack();
    running.wait().unwrap();
    assert_eq!(log.with(|log| (log.acked.clone(), log.failed.len())), (vec![1, 0], 0));
}

#[test]
fn a_failure_reaches_every_tree_that_a_tuple_is_anchored_to() {
    let mut topology = acking();
    let (numbers, log) = numbers(&mut topology, "numbers", 2);
    let held = Watched::<Vec<Ticket>>::default();
    let joined = each(&mut topology, "join", numbers.shuffle(), move |n, context| {
        held.with(|held| {
            held.push(context.hold());
            if held.len() == 2 {
                context.emit_anchored(&*held, Number { n })?;
                held.drain(..).for_each(Ticket::ack);
            }
            Ok(())
        })
    });
    let mut first = true;
    each(&mut topology, "picky", joined.shuffle(), move |_, context| {
        if std::mem::take(&mut first) { context.fail() } else { Ok(()) }
    });
    finish(topology);
    log.with(|log| {
        assert_eq!(log.failed, [(0, Failure::Failed), (1, Failure::Failed)]);
        assert_eq!(sorted(log.acked.clone()), [0, 1]);
    });
}

#[test]
fn a_dropped_ticket_fails_its_tuple() {
    let mut topology = acking();
    let (numbers, log) = numbers(&mut topology, "numbers", 1);
    let mut first = true;
    each(&mut topology, "careless", numbers.shuffle(), move |_, context| {
        drop(std::mem::take(&mut first).then(|| context.hold()));
        Ok(())
    });
    finish(topology);
    assert_eq!(
        log.with(|log| (log.failed.clone(), log.acked.clone())),
        (vec![(0, Failure::Failed)], vec![0])
    );
}

/// STORM-3514.
#[test]
fn with_no_timeout_a_held_tuple_outlasts_any_number_of_others() {
    let mut topology = acking();
    let (numbers, log) = numbers(&mut topology, "numbers", 200_000);
    let held = Watched::<Option<Ticket>>::default();
    let shared = held.clone();
    each(&mut topology, "holder", numbers.shuffle(), move |n, context| {
        if n == 0 {
            shared.with(|held| *held = Some(context.hold()));
        }
        Ok(())
    });
    let running = topology.start().unwrap();
    log.until(|log| log.acked.len() == 199_999);
    held.with(Option::take).unwrap().ack();
    running.wait().unwrap();
    assert_eq!(log.with(|log| (log.acked.last().copied(), log.failed.len())), (Some(0), 0));
}

/// STORM-3693.
#[test]
fn an_abandoned_tuple_times_out_once_on_its_own_instance_and_not_early() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let mut topology = acking();
    topology.message_timeout(TIMEOUT);
    let (numbers, log) = numbers(&mut topology, "numbers", 10);
    let abandoned = Watched::<Option<Ticket>>::default();
    each(&mut topology, "holder", numbers.parallelism(4).shuffle(), move |n, context| {
        if n == 25 {
            // The ack of the first try comes too late to count.
            match abandoned.with(Option::take) {
                Some(ticket) => ticket.ack(),
                None => abandoned.with(|it| *it = Some(context.hold())),
            }
        }
        Ok(())
    });
    let started = Instant::now();
    let running = topology.start().unwrap();
    log.until(|log| !log.failed.is_empty());
    assert!(started.elapsed() >= TIMEOUT);
    running.wait().unwrap();
    log.with(|log| {
        assert_eq!(log.failed, [(25, Failure::TimedOut)]);
        assert_eq!(sorted(log.acked.clone()), Vec::from_iter(0..40));
    });
}

#[test]
fn max_pending_holds_a_spout_back() {
    let mut topology = acking();
    topology.max_pending(3);
    let (numbers, log) = numbers(&mut topology, "numbers", 300);
    let held = Watched::<Vec<Ticket>>::default();
    each(&mut topology, "holder", numbers.shuffle(), move |n, context| {
        let acked = log.with(|log| log.acked.len() as u64);
        assert!(n < acked + 3, "{n} came with only {acked} acked");
        held.with(|held| {
            held.push(context.hold());
            if held.len() == 3 {
                held.drain(..).for_each(Ticket::ack);
            }
        });
        Ok(())
    });
    let summary = finish(topology);
    assert_eq!((summary["numbers"].acked, summary.restarts), (300, 0));
}

#[test]
fn one_call_may_emit_far_past_max_pending() {
    let mut topology = acking();
    topology.max_pending(10);
    let file =
        || Once(|context| (0..500_000).try_for_each(|n| context.emit_tracked(n, Number { n })));
    let numbers = topology.spout("numbers", file);
    let relayed = each(&mut topology, "relay", numbers.shuffle(), |n, it| it.emit(Number { n }));
    each(&mut topology, "end", relayed.shuffle(), |n, context| context.count("sum", n));
    let summary = finish(topology);
    assert_eq!(summary["numbers"].acked, 500_000);
    assert_eq!(summary["end"].metrics["sum"], 499_999.0 * 250_000.0);
}

/// STORM-2231 and STORM-3646.
#[test]
fn ten_threads_emit_and_ack_and_a_last_emit_needs_no_more_input() {
    let mut topology = acking();
    let (numbers, log) = numbers(&mut topology, "numbers", 20_000);
    let (mut workers, last) = (Vec::new(), Watched::default());
    let shared = last.clone();
    let replies = each(&mut topology, "pool", numbers.shuffle(), move |n, context| {
        if workers.is_empty() {
            shared.with(|last| *last = Some(context.emitter()));
            workers.resize_with(10, || {
                let (emitter, (sender, jobs)) =
                    (context.emitter(), mpsc::channel::<(u64, Ticket)>());
                std::thread::spawn(move || {
                    for (n, ticket) in jobs {
                        emitter.emit_anchored([&ticket], Number { n: n * 3 }).unwrap();
                        ticket.ack();
                    }
                });
                sender
            });
        }
        workers[n as usize % 10].send((n, context.hold())).unwrap();
        Ok(())
    });
    let out = topology.capture("out", replies.global());
    let running = topology.start().unwrap();
    log.until(|log| log.acked.len() == 20_000);
    let emitter = last.with(Option::take).unwrap();
    emitter.emit(Number { n: 60_000 }).unwrap();
    assert_eq!(column(&out.wait_for(20_001)), Vec::from_iter((0..=20_000).map(|n| n * 3)));
    drop(emitter);
    running.wait().unwrap();
    assert_eq!(log.with(|log| sorted(log.acked.clone())), Vec::from_iter(0..20_000));
}

#[test]
fn a_panic_restarts_one_instance_and_its_tuples_come_again() {
    for (guarantee, expected) in [(Guarantee::AtLeastOnce, 100), (Guarantee::AtMostOnce, 99)] {
        let mut topology = Topology::new("test");
        topology.guarantee(guarantee);
        let (numbers, _) = numbers(&mut topology, "numbers", 100);
        let relayed = each(&mut topology, "fragile", numbers.shuffle(), |n, context| {
            assert!(n != 50 || context.restarts() > 0);
            context.emit(Number { n })
        });
        let out = topology.capture("out", relayed.global());
        assert_eq!(finish(topology).restarts, 1);
        let mut arrived = column(&out.rows());
        if guarantee == Guarantee::AtLeastOnce {
            arrived.dedup();
        }
        assert_eq!(arrived.len(), expected);
    }
}
