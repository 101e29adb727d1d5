//! Cuts a text field into pieces, and emits the tuple once for each.

use anyhow::Result;
use ardea::encoding::{Decoder, Emit, Encoder, Value};
use ardea::{BadRecord, Bolt, Context, Record};
use ardea_transport::key;
use serde::{Deserialize, Serialize};

use crate::{Line, words};

/// A bolt that replaces one field with each of its pieces. Empty pieces are dropped.
#[derive(Clone, Serialize, Deserialize)]
pub struct Split {
    /// The field's position.
    pub field: usize,
    /// What lies between pieces. By default, any white space.
    pub on: Option<String>,
}

/// A tuple with one field replaced.
pub struct Piece<'a> {
    values: &'a [u8],
    field: usize,
    before: &'a [u8],
    text: &'a str,
    after: &'a [u8],
}

impl Emit for Piece<'_> {
    #[inline(always)]
    fn encode(&self, encoder: &mut Encoder<'_>) {
        encoder.raw(self.before);
        encoder.text(self.text);
        encoder.raw(self.after);
    }

    #[inline(always)]
    fn hash_field(&self, position: usize, hash: u64) -> u64 {
        match position == self.field {
            true => key::hash_text(self.text, hash),
            false => key::hash_field(self.values, position, hash),
        }
    }
}

/// Emits each word as a tuple with no other field, which is the commonest case and the quickest.
#[inline(never)]
fn emit_words(text: &str, context: &mut Context<Split>) -> Result<()> {
    context.output().emit_each(words(text), |line| Line { line })
}

impl Bolt for Split {
    type In<'a> = Record<'a>;
    type Out<'a> = Piece<'a>;
    type State = ();

    fn execute(&mut self, record: Record, (): &mut (), context: &mut Context<Self>) -> Result<()> {
        let (values, field) = (record.values(), self.field);
        let encoded = key::field(values, field)?;
        let start = encoded.as_ptr().addr() - values.as_ptr().addr();
        let (before, after) = (&values[..start], &values[start + encoded.len()..]);
        let text = <Option<&str>>::decode(&mut Decoder::new(encoded)).map_err(|error| {
            BadRecord::error(format!("can't split `{}`: {error}", record.fields()[field]))
        })?;
        let (text, piece) =
            (text.unwrap_or_default(), |text| Piece { values, field, before, text, after });
        match &self.on {
            None if encoded.len() == values.len() => emit_words(text, context),
            None => {
                // A loop, since the compiler would keep a closure this large out of line.
                for word in words(text) {
                    context.emit(piece(word))?;
                }
                Ok(())
            }
            Some(on) => text
                .split(on)
                .filter(|it| !it.is_empty())
                .try_for_each(|it| context.emit(piece(it))),
        }
    }
}
