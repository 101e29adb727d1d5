//! Runs the real ring and doorbell under loom, which tries their interleavings and weak-memory
//! outcomes. A data race fails a test, and so does a lost wake-up.
#![allow(dead_code)]

#[path = "../../src/doorbell.rs"]
mod doorbell;
mod memory;
#[path = "../../src/ring.rs"]
mod ring;

use doorbell::{Doorbell, Reason};
use memory::{Ring, Shared};
use ring::{FrameKind, Reader, Writer};

type End<T> = (T, Shared<Doorbell>);

fn model(write: fn(End<Writer>), read: fn(End<Reader>)) {
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(3);
    model.check(move || {
        let ring = Ring::new();
        let (writers, readers) = (Shared::<Doorbell>::default(), Shared::<Doorbell>::default());
        let writer = (Writer::new(ring.map(), readers.clone()), writers.clone());
        let reader = (Reader::new(ring.map(), writers), readers);
        let writing = loom::thread::spawn(move || write(writer));
        read(reader);
        writing.join().unwrap();
    });
}

fn send((writer, doorbell): &mut End<Writer>, value: u8) {
    let fill = |room: &mut [u8]| {
        room.iter_mut().take(4).for_each(|byte| *byte = value);
        4
    };
    while writer.try_send(FrameKind::Whole, fill).is_err() {
        if !writer.renew(4) {
            doorbell.wait(Reason::CREDIT, None, || writer.renew(4));
        }
    }
}

fn take(reader: &mut Reader) -> Vec<u8> {
    let frame = reader.frame(0).unwrap();
    let body = frame.body.to_vec();
    reader.advance(frame.size());
    body
}

/// Five frames of eight bytes wrap around a ring of 32, which has credit for three.
#[test]
fn frames_arrive_whole_and_in_order_through_a_full_ring() {
    model(
        |mut end| {
            (1..=5).for_each(|value| send(&mut end, value));
            end.0.flush();
        },
        |(mut reader, doorbell)| {
            for value in 1..=5 {
                while !reader.poll(false) {
                    doorbell.wait(Reason::BATCH, None, || reader.poll(false));
                }
                assert_eq!(take(&mut reader), [value; 4]);
                reader.grant(4);
            }
        },
    );
}

/// The writer never flushes. The reader sleeps without a timeout only while no batch is open.
#[test]
fn a_reader_never_sleeps_for_good_on_an_open_batch() {
    model(
        |mut end| send(&mut end, 9),
        |(mut reader, doorbell)| {
            while !reader.poll(true) {
                let wanted = Reason::BATCH | Reason::OPENED;
                doorbell.wait(wanted, None, || reader.is_open() || reader.poll(false));
                loom::thread::yield_now();
            }
            assert_eq!(take(&mut reader), [9; 4]);
        },
    );
}
