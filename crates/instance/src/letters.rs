//! Dead letters: records that are set aside, and committed with the next checkpoint.

use std::fmt;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Error, Result};
use ardea_state::Changes;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::Instance;
use crate::saver::{Kind, SPILL};

/// An error that says that a tuple is at fault, and not the code. The tuple becomes a dead letter,
/// and the instance goes on. What the call has changed or emitted before stays.
#[derive(Debug)]
pub struct BadRecord(String);

impl BadRecord {
    /// The error to return.
    pub fn error(reason: impl Into<String>) -> Error {
        Self(reason.into()).into()
    }
}

impl fmt::Display for BadRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BadRecord {}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Why {
    Late,
    Bad,
}

#[derive(Serialize)]
pub struct Letter {
    component: String,
    kind: Why,
    reason: String,
    position: String,
    record: Option<Box<RawValue>>,
    /// What `record` can't show exactly, in Base64.
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<String>,
}

#[derive(Default)]
pub struct Letters {
    /// Those whose position is yet to be given.
    unplaced: Vec<Letter>,
    pub unsaved: Changes,
    count: u64,
    /// How many have been set aside as bytes.
    pub unreadable: u64,
    /// Where the first bad record was, and what was wrong with it.
    pub first_bad: Option<String>,
}

impl Instance {
    /// Sets aside bytes that can't be read as a record. [`place`](Self::place) says where they were.
    pub fn set_aside(&mut self, bytes: &[u8], reason: impl fmt::Display) {
        let inexact = str::from_utf8(bytes).is_err().then_some(bytes);
        self.letters.unreadable += 1;
        self.add_letter(Why::Bad, reason, &String::from_utf8_lossy(bytes), inexact);
    }

    #[cold]
    pub(crate) fn add_letter(
        &mut self,
        kind: Why,
        reason: impl fmt::Display,
        record: &(impl Serialize + ?Sized),
        bytes: Option<&[u8]>,
    ) {
        if kind == Why::Late { &self.board.late } else { &self.board.bad }.fetch_add(1, Relaxed);
        self.letters.unplaced.push(Letter {
            component: self.name().to_owned(),
            kind,
            reason: format!("{reason:#}"),
            position: String::new(),
            record: to_raw_value(record).ok(),
            bytes: bytes.map(|it| BASE64_STANDARD.encode(it)),
        });
    }

    /// Sets aside a tuple.
    #[cold]
    pub(crate) fn add_tuple(
        &mut self,
        kind: Why,
        reason: impl fmt::Display,
        record: crate::Record<'_>,
    ) {
        self.add_letter(kind, reason, &record, None);
        let letter = self.letters.unplaced.last_mut().filter(|it| it.record.is_none());
        letter.into_iter().for_each(|it| it.bytes = Some(BASE64_STANDARD.encode(record.values)));
    }

    /// Says where the records were that have just been set aside, if there are any. A source that
    /// calls this after each emit gives its dead letters a better position than the engine can.
    #[inline(always)]
    pub fn place(&mut self, position: impl FnOnce() -> String) -> Result<()> {
        if self.letters.unplaced.is_empty() { Ok(()) } else { self.post(&position()) }
    }

    #[cold]
    fn post(&mut self, position: &str) -> Result<()> {
        let index = (self.index() as u64).to_be_bytes();
        for mut letter in self.letters.unplaced.drain(..) {
            position.clone_into(&mut letter.position);
            if letter.kind == Why::Bad {
                self.letters
                    .first_bad
                    .get_or_insert_with(|| format!("{position}: {}", letter.reason));
            }
            let Some(saver) = &mut self.saver else {
                eprintln!("dead letter: {}", serde_json::to_string(&letter)?);
                continue;
            };
            self.letters.count += 1;
            let key: [&[u8]; 2] = [&index, &self.letters.count.to_be_bytes()];
            self.letters
                .unsaved
                .put(saver.last, &key, |it| Ok(serde_json::to_writer(it, &letter)?))?;
            if self.letters.unsaved.size() > SPILL {
                saver.write(Kind::Letters, std::mem::take(&mut self.letters.unsaved))?;
            }
        }
        Ok(())
    }
}
