//! Sums with no rounding on the way, so that the order of the terms can't change the result.

use ardea::encoding::{Encoder, Item};
use serde::{Deserialize, Serialize};

/// The most places that a decimal may have after its point and before it, to be summed as one.
const PLACES: (usize, usize) = (18, 28);
const ONE: i128 = 10i128.pow(PLACES.0 as u32);

/// The sum of some numbers.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Total {
    terms: u64,
    /// Of the whole numbers, as its high and low 64 bits.
    whole: (i64, u64),
    /// Of what decimals have after their points, in the same way, and the most places that one has.
    fraction: ((i64, u64), u8),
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

fn wide(halves: (i64, u64)) -> i128 {
    i128::from(halves.0) << 64 | i128::from(halves.1)
}

fn add_wide(halves: &mut (i64, u64), number: i128) {
    let sum = wide(*halves) + number;
    *halves = ((sum >> 64) as i64, sum as u64);
}

/// A decimal's whole part, its fraction in parts of [`ONE`], and its places.
fn split(digits: &str) -> Option<(i128, i128, u8)> {
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
    let scale =
        10u64.pow(PLACES.0.checked_sub(fraction.len()).filter(|_| whole.len() <= PLACES.1)? as u32);
    let parts =
        i128::from(if fraction.is_empty() { 0 } else { fraction.parse::<u64>().ok()? * scale });
    Some((
        whole.parse().ok()?,
        if whole.starts_with('-') { -parts } else { parts },
        fraction.len() as u8,
    ))
}

impl Total {
    /// The sum of all but the floats, as a decimal.
    fn digits(&self) -> String {
        let (whole, fraction) = (wide(self.whole), wide(self.fraction.0));
        let (whole, fraction) = (whole + fraction.div_euclid(ONE), fraction.rem_euclid(ONE));
        let (sign, whole, fraction) = match whole {
            ..0 if fraction > 0 => ("-", -whole - 1, ONE - fraction),
            ..0 => ("-", -whole, 0),
            _ => ("", whole, fraction),
        };
        let places = usize::from(self.fraction.1);
        format!("{sign}{whole}{}{:.places$}", &"."[..places.min(1)], format!("{fraction:018}"))
    }

    pub(crate) fn add(&mut self, number: Item<'_>) {
        self.terms += 1;
        match number {
            Item::Unsigned(number) => add_wide(&mut self.whole, number.into()),
            Item::Negative(number) => add_wide(&mut self.whole, number.into()),
            Item::Decimal(digits) if let Some((whole, fraction, places)) = split(digits) => {
                add_wide(&mut self.whole, whole);
                add_wide(&mut self.fraction.0, fraction);
                self.fraction.1 = self.fraction.1.max(places);
            }
            Item::Decimal(digits) => grow(&mut self.parts, digits.parse().unwrap_or_default()),
            Item::Float(number) => grow(&mut self.parts, number),
            _ => {}
        }
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.terms += other.terms;
        add_wide(&mut self.whole, wide(other.whole));
        add_wide(&mut self.fraction.0, wide(other.fraction.0));
        self.fraction.1 = self.fraction.1.max(other.fraction.1);
        other.parts.iter().for_each(|&part| grow(&mut self.parts, part));
    }

    /// Writes the sum or the mean: null of no terms, and a float only of floats or for the mean.
    pub(crate) fn encode(&self, mean: bool, encoder: &mut Encoder<'_>) {
        let (whole, is_exact) = (wide(self.whole), self.parts.is_empty() && !mean);
        let is_whole = is_exact && self.fraction.1 == 0;
        match (u64::try_from(whole), i64::try_from(whole)) {
            _ if self.terms == 0 => encoder.nil(),
            (Ok(number), _) if is_whole => encoder.unsigned(number),
            (_, Ok(number)) if is_whole => encoder.signed(number),
            _ if is_exact => encoder.decimal(&self.digits()),
            _ => {
                let mut parts = self.parts.clone();
                grow(&mut parts, self.digits().parse().unwrap_or_default());
                encoder.float(round(parts) / if mean { self.terms as f64 } else { 1.0 });
            }
        }
    }
}
