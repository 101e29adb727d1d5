//! Sums with no rounding on the way, so that the order of the terms can't change the result.

use ardea::encoding::{Encoder, Item};
use serde::{Deserialize, Serialize};

/// The sum of some numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Total {
    terms: u64,
    /// Of the whole numbers, as its high and low 64 bits.
    whole: (i64, u64),
    /// Of the others: floats that share no bit's place, smallest first, whose exact sum it is.
    parts: Vec<f64>,
}

fn grow(parts: &mut Vec<f64>, mut carry: f64) {
    parts.retain_mut(|part| {
        let (large, small) = if part.abs() > carry.abs() { (*part, carry) } else { (carry, *part) };
        carry = large + small;
        *part = small - (carry - large);
        *part != 0.0
    });
    parts.push(carry);
}

/// The float that is nearest to the exact sum of the parts.
fn round(mut parts: Vec<f64>) -> f64 {
    let (mut sum, mut error) = (0.0, 0.0);
    while error == 0.0
        && let Some(part) = parts.pop()
    {
        (sum, error) = (sum + part, part - ((sum + part) - sum));
    }
    // The error may be just half a step, and then what is left decides.
    let leans = parts.last().is_some_and(|rest| (*rest < 0.0) == (error < 0.0));
    if leans && (sum + 2.0 * error) - sum == 2.0 * error { sum + 2.0 * error } else { sum }
}

impl Total {
    fn whole(&self) -> i128 {
        i128::from(self.whole.0) << 64 | i128::from(self.whole.1)
    }

    fn add_whole(&mut self, number: i128) {
        let sum = self.whole() + number;
        self.whole = ((sum >> 64) as i64, sum as u64);
    }

    pub(crate) fn add(&mut self, number: Item<'_>) {
        self.terms += 1;
        match number {
            Item::Unsigned(number) => self.add_whole(number.into()),
            Item::Negative(number) => self.add_whole(number.into()),
            Item::Float(number) => grow(&mut self.parts, number),
            _ => {}
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.terms += other.terms;
        self.add_whole(other.whole());
        other.parts.iter().for_each(|&part| grow(&mut self.parts, part));
    }

    /// Writes the sum or the mean: null of no terms, and a whole number if they all were and it fits.
    pub(crate) fn encode(&self, mean: bool, encoder: &mut Encoder<'_>) {
        let (whole, is_whole) = (self.whole(), self.parts.is_empty() && !mean);
        match (u64::try_from(whole), i64::try_from(whole)) {
            _ if self.terms == 0 => encoder.nil(),
            (Ok(number), _) if is_whole => encoder.unsigned(number),
            (_, Ok(number)) if is_whole => encoder.signed(number),
            _ => {
                let mut parts = self.parts.clone();
                for piece in
                    [whole & ((1 << 43) - 1), whole & ((1 << 86) - (1 << 43)), whole >> 86 << 86]
                {
                    grow(&mut parts, piece as f64);
                }
                encoder.float(round(parts) / if mean { self.terms as f64 } else { 1.0 });
            }
        }
    }
}
