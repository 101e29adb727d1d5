//! The functions. `a.f(b)` is `f(a, b)`, and a null among the arguments gives null.

use std::fmt::Write;

use anyhow::{Result, anyhow};
use ardea_instance::Timestamp;
use ardea_instance::hosting::zone;
use ardea_operators::json::{pack, plain};
use bumpalo::Bump;
use jiff::ZonedDateTime;
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use rust_decimal::RoundingStrategy::{
    self, MidpointAwayFromZero, ToNegativeInfinity, ToPositiveInfinity,
};
use rust_decimal::prelude::ToPrimitive;

use super::Value::{self, *};

/// How it is called, where `?` marks an argument that may be left out, and what it does.
pub struct Function(pub &'static str, for<'a> fn(&[Value<'a>], &'a Bump) -> Option<Value<'a>>);

impl Function {
    pub fn name(&self) -> &'static str {
        self.0.split('(').next().unwrap_or_default()
    }

    pub fn takes(&self, count: usize) -> bool {
        let most = self.0.matches(',').count() + usize::from(!self.0.ends_with("()"));
        count >= most - self.0.matches(['?', '…']).count()
            && (count <= most || self.0.contains('…'))
    }

    pub fn call<'a>(&self, arguments: &[Value<'a>], arena: &'a Bump) -> Result<Value<'a>> {
        if arguments.iter().any(|it| matches!(it, Null)) && !self.0.starts_with("coalesce") {
            return Ok(Null);
        }
        self.1(arguments, arena).ok_or_else(|| {
            let all = Vec::from_iter(arguments.iter().map(Value::to_string));
            anyhow!("`{}` can't take {}", self.0.replace('_', ""), all.join(" and "))
        })
    }
}

fn text(text: impl AsRef<str>, arena: &Bump) -> Option<Value<'_>> {
    Some(Text(arena.alloc_str(text.as_ref())))
}

fn whole(number: impl TryInto<i128>) -> Option<Value<'static>> {
    Value::integer(number.try_into().ok()?)
}

fn count(value: Value<'_>) -> Option<usize> {
    if let Integer(number) = value { number.try_into().ok() } else { None }
}

/// A number, or text that is one, as exactly as it goes.
fn number(value: Value<'_>) -> Option<Value<'static>> {
    match value {
        Integer(number) => Some(Integer(number)),
        Decimal(number) => Some(Decimal(number)),
        Boolean(truth) => whole(u8::from(truth)),
        Text(text) if let Ok(number) = text.trim().parse() => Value::integer(number),
        Text(text) if let Ok(number) = rust_decimal::Decimal::from_str_exact(text.trim()) => {
            Some(Decimal(number))
        }
        Text(text) => {
            text.trim().parse().ok().filter(|it: &f64| it.is_finite()).map(Value::exactly)
        }
        other => other.float().map(Value::exactly),
    }
}

fn int(value: Value<'_>) -> Option<Value<'static>> {
    if let Time(time) = value {
        return whole(time.seconds());
    }
    let number = number(value)?;
    whole(
        number
            .decimal()
            .and_then(|it| it.trunc().to_i128())
            .or_else(|| Some(number.float()? as i128))?,
    )
}

fn round(arguments: &[Value<'_>], strategy: RoundingStrategy) -> Option<Value<'static>> {
    let (value, places) = (
        Some(arguments[0]).filter(|it| it.float().is_some())?,
        arguments.get(1).map_or(Some(0), |it| count(*it))?,
    );
    match number(value)? {
        Decimal(exact) if places == 0 => {
            exact.round_dp_with_strategy(0, strategy).to_i128().and_then(whole)
        }
        Decimal(exact) => {
            Some(Decimal(exact.round_dp_with_strategy(places.min(28) as u32, strategy)))
        }
        Float(tiny) if tiny.abs() < 1.0 => round(
            &[Decimal(rust_decimal::Decimal::from_f64_retain(tiny)?), Integer(places as i128)],
            strategy,
        ),
        other => Some(other),
    }
}

/// The greatest or the least, of several values or of a list.
fn extreme<'a>(arguments: &[Value<'a>], wanted: std::cmp::Ordering) -> Option<Value<'a>> {
    let all = if let [only] = arguments { only.list()?.collect() } else { arguments.to_vec() };
    let best = |best: Value<'a>, it: &Value<'a>| {
        Some(if it.compare(best)? == wanted { *it } else { best })
    };
    all.split_first().map_or(Some(Null), |(first, rest)| rest.iter().try_fold(*first, best))
}

fn zone_of(name: Option<&Value<'_>>) -> Option<TimeZone> {
    name.map_or(Some(TimeZone::UTC), |it| zone(it.text()?).ok())
}

fn local(time: Value<'_>, name: Option<&Value<'_>>) -> Option<ZonedDateTime> {
    Some(
        jiff::Timestamp::from_microsecond(time.time()?.micros())
            .ok()?
            .to_zoned_datetime(zone_of(name)?),
    )
}

fn part(
    arguments: &[Value<'_>],
    of_time: fn(&ZonedDateTime) -> i16,
    micros: i64,
) -> Option<Value<'static>> {
    match arguments[0] {
        Duration(duration) => whole(duration.checked_div(micros)?),
        time => whole(of_time(&local(time, arguments.get(1))?)),
    }
}

fn since_1970(value: Value<'_>, unit: i64) -> Option<Value<'static>> {
    let micros = number(value)?.decimal()?.checked_mul(unit.into())?.round().to_i64()?;
    jiff::Timestamp::from_microsecond(micros).ok().map(|_| Time(Timestamp::from_micros(micros)))
}

fn parse_time(arguments: &[Value<'_>]) -> Option<Value<'static>> {
    let read = strtime::parse(arguments[1].text()?, arguments[0].text()?.trim()).ok()?;
    let local = || {
        zone_of(arguments.get(2))?
            .to_timestamp(read.to_date().ok()?.to_datetime(read.to_time().unwrap_or_default()))
            .ok()
    };
    read.to_timestamp()
        .ok()
        .or_else(local)
        .map(|it| Time(Timestamp::from_micros(it.as_microsecond())))
}

fn substring<'a>(arguments: &[Value<'a>]) -> Option<Value<'a>> {
    let text = arguments[0].text()?;
    let offset =
        |it: &Value<'_>| Some(text.char_indices().nth(count(*it)?).map_or(text.len(), |it| it.0));
    text.get(offset(&arguments[1])?..arguments.get(2).map_or(Some(text.len()), offset)?).map(Text)
}

fn join<'a>(arguments: &[Value<'a>], arena: &'a Bump) -> Option<Value<'a>> {
    let (separator, mut joined) =
        (arguments.get(1).map_or(Some(""), |it| it.text())?, String::new());
    for (at, member) in arguments[0].list()?.enumerate() {
        write!(joined, "{}{}", if at > 0 { separator } else { "" }, plain(&member.bytes()).ok()?)
            .ok()?;
    }
    text(joined, arena)
}

pub static FUNCTIONS: [Function; 48] = [
    Function("!_(truth)", |it, _| Some(Boolean(!it[0].truth().ok()??))),
    Function("-_(number)", |it, arena| {
        super::Operator::Subtract.apply(Integer(0), it[0], arena).ok()
    }),
    Function("coalesce(value, …)", |it, _| {
        Some(it.iter().copied().find(|it| !matches!(it, Null)).unwrap_or(Null))
    }),
    Function("size(value)", |it, _| {
        whole(
            it[0]
                .text()
                .map(|it| it.chars().count())
                .or_else(|| Some(it[0].members().ok()??.count()))?,
        )
    }),
    Function("int(value)", |it, _| int(it[0])),
    Function("uint(value)", |it, _| int(it[0]).filter(|it| matches!(it, Integer(0..)))),
    Function("double(value)", |it, _| it[0].float().or_else(|| number(it[0])?.float()).map(Float)),
    Function("decimal(value)", |it, _| number(it[0])?.decimal().map(Decimal)),
    Function("string(value)", |it, arena| text(plain(&it[0].bytes()).ok()?, arena)),
    Function("bool(value)", |it, _| {
        plain(&it[0].bytes()).ok().and_then(|it| {
            Some(Boolean(
                ["0", "1", "false", "true", "no", "yes", "f", "t"]
                    .iter()
                    .position(|word| it.eq_ignore_ascii_case(word))?
                    % 2
                    == 1,
            ))
        })
    }),
    Function("toJson(value)", |it, arena| text(it[0].json()?, arena)),
    Function("parseJson(text)", |it, arena| {
        let mut bytes = Vec::new();
        pack(it[0].text()?, &mut bytes).ok().map(|()| Value::decode(arena.alloc_slice_copy(&bytes)))
    }),
    Function("contains(text, part)", |it, _| Some(Boolean(it[0].text()?.contains(it[1].text()?)))),
    Function("startsWith(text, part)", |it, _| {
        Some(Boolean(it[0].text()?.starts_with(it[1].text()?)))
    }),
    Function("endsWith(text, part)", |it, _| Some(Boolean(it[0].text()?.ends_with(it[1].text()?)))),
    Function("indexOf(text, part)", |it, _| {
        it[0].text()?.split_once(it[1].text()?).map_or(whole(-1), |it| whole(it.0.chars().count()))
    }),
    Function("lower(text)", |it, arena| text(it[0].text()?.to_lowercase(), arena)),
    Function("upper(text)", |it, arena| text(it[0].text()?.to_uppercase(), arena)),
    Function("lowerAscii(text)", |it, arena| text(it[0].text()?.to_ascii_lowercase(), arena)),
    Function("upperAscii(text)", |it, arena| text(it[0].text()?.to_ascii_uppercase(), arena)),
    Function("trim(text)", |it, _| Some(Text(it[0].text()?.trim()))),
    Function("replace(text, old, new)", |it, arena| {
        text(it[0].text()?.replace(it[1].text()?, it[2].text()?), arena)
    }),
    Function("substring(text, start, end?)", |it, _| substring(it)),
    Function("split(text, separator)", |it, arena| {
        let separator = it[1].text()?;
        let parts =
            it[0].text()?.split(separator).filter(|it| !it.is_empty() || !separator.is_empty());
        Some(Value::pack(false, &Vec::from_iter(parts.map(Text)), arena))
    }),
    Function("join(list, separator?)", join),
    Function("abs(number)", |it, arena| {
        super::Operator::Multiply.apply(it[0], Integer(it[0].float()?.signum() as i128), arena).ok()
    }),
    Function("round(number, places?)", |it, _| round(it, MidpointAwayFromZero)),
    Function("floor(number)", |it, _| round(it, ToNegativeInfinity)),
    Function("ceil(number)", |it, _| round(it, ToPositiveInfinity)),
    Function("sqrt(number)", |it, _| {
        Some(it[0].float()?.sqrt()).filter(|it| it.is_finite()).map(Float)
    }),
    Function("ln(number)", |it, _| {
        Some(it[0].float()?.ln()).filter(|it| it.is_finite()).map(Float)
    }),
    Function("pow(number, power)", |it, _| {
        Some(it[0].float()?.powf(it[1].float()?)).filter(|it| it.is_finite()).map(Float)
    }),
    Function("greatest(value, …)", |it, _| extreme(it, std::cmp::Ordering::Greater)),
    Function("least(value, …)", |it, _| extreme(it, std::cmp::Ordering::Less)),
    Function("timestamp(value)", |it, _| {
        it[0].time().map(Time).or_else(|| since_1970(it[0], 1_000_000))
    }),
    Function("fromMillis(number)", |it, _| since_1970(it[0], 1000)),
    Function("toMillis(time)", |it, _| whole(it[0].time()?.millis())),
    Function("duration(text)", |it, _| {
        let days = || humantime::parse_duration(it[0].text()?).ok()?.try_into().ok();
        it[0]
            .text()?
            .parse::<jiff::SignedDuration>()
            .ok()
            .or_else(days)?
            .as_micros()
            .try_into()
            .ok()
            .map(Duration)
    }),
    Function("parseTime(text, format, zone?)", |it, _| parse_time(it)),
    Function("formatTime(time, format, zone?)", |it, arena| {
        text(strtime::format(it[1].text()?, &local(it[0], it.get(2))?).ok()?, arena)
    }),
    Function("getFullYear(time, zone?)", |it, _| part(it, ZonedDateTime::year, 0)),
    Function("getMonth(time, zone?)", |it, _| part(it, |it| i16::from(it.month()) - 1, 0)),
    Function("getDate(time, zone?)", |it, _| part(it, |it| it.day().into(), 0)),
    Function("getDayOfWeek(time, zone?)", |it, _| {
        part(it, |it| it.weekday().to_sunday_zero_offset().into(), 0)
    }),
    Function("getHours(time, zone?)", |it, _| part(it, |it| it.hour().into(), 3_600_000_000)),
    Function("getMinutes(time, zone?)", |it, _| part(it, |it| it.minute().into(), 60_000_000)),
    Function("getSeconds(time, zone?)", |it, _| part(it, |it| it.second().into(), 1_000_000)),
    Function("getMilliseconds(time, zone?)", |it, _| part(it, ZonedDateTime::millisecond, 1000)),
];
