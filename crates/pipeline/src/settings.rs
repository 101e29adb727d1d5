//! The keys that say how a topology runs, and not what it does.

use std::time::Duration;

use ardea_plan::{
    Autoscale, Component, EventTime, Packing, Resources, Settings, Strategy, TimeUnit,
};

use crate::document::{Keys, Value};

const SAMZA_RETRIES: &str = "yarn.container.retry.count";
const SAMZA_WINDOW: &str = "yarn.container.retry.window.ms";

pub const CONFIG_KEYS: [&str; 9] = [
    "checkpoint_interval",
    "checkpoint_timeout",
    "max_pending",
    "message_timeout",
    "retries",
    "retry_window",
    "heartbeat_timeout",
    SAMZA_RETRIES,
    SAMZA_WINDOW,
];
pub const PACKING_KEYS: [&str; 4] = ["strategy", "container", "equal_sizes", "shared_process"];
pub const AUTOSCALE_KEYS: [&str; 3] = ["min", "max", "window"];
pub const RESOURCE_KEYS: [&str; 3] = ["cpu", "memory", "disk"];
pub const TIME_KEYS: [&str; 6] =
    ["field", "max_delay", "format", "zone", "idle_after", "max_ahead"];

pub fn configure(config: &Keys<'_>, settings: &mut Settings) {
    config.allow(&CONFIG_KEYS);
    let samza = |key| config.get(key).and_then(Value::integer);
    // To Samza, a negative count is no limit, and a negative window is none.
    settings.retries =
        samza(SAMZA_RETRIES).map_or(settings.retries, |it| it.try_into().unwrap_or(u32::MAX));
    let window =
        samza(SAMZA_WINDOW).map(|it| Duration::from_millis(it.try_into().unwrap_or_default()));
    settings.retry_window = window.unwrap_or(settings.retry_window);
    let duration = |key| config.get(key).and_then(Value::duration);
    *settings = Settings {
        guarantee: settings.guarantee,
        crash_test: false,
        capture: None,
        checkpoint_interval: duration("checkpoint_interval")
            .unwrap_or(settings.checkpoint_interval),
        checkpoint_timeout: duration("checkpoint_timeout").unwrap_or(settings.checkpoint_timeout),
        max_pending: config
            .get("max_pending")
            .and_then(Value::number)
            .unwrap_or(settings.max_pending),
        message_timeout: duration("message_timeout"),
        retries: config.get("retries").and_then(Value::number).unwrap_or(settings.retries),
        retry_window: duration("retry_window").unwrap_or(settings.retry_window),
        heartbeat_timeout: duration("heartbeat_timeout").unwrap_or(settings.heartbeat_timeout),
    };
}

/// Reads `containers`, and `packing`, which is a strategy or a map.
pub fn packing(top: &Keys<'_>) -> Packing {
    let keys = top.get("packing").filter(|it| it.is_map()).and_then(Value::map);
    keys.iter().for_each(|it| it.allow(&PACKING_KEYS));
    let get = |key| keys.as_ref()?.get(key);
    let flag = |key| get(key).and_then(|it| it.choice(&["false", "true"])) == Some(1);
    let strategy = if keys.is_some() { get("strategy") } else { top.get("packing") };
    let strategy = strategy.and_then(|it| it.choice(&Strategy::ALL.map(|it| it.1)));
    Packing {
        shared_memory: 0,
        strategy: strategy.map(|position| Strategy::ALL[position].0).unwrap_or_default(),
        containers: top.get("containers").and_then(Value::number),
        container: get("container").map(|it| resources(Some(it), Resources::UNLIMITED)),
        equal_sizes: flag("equal_sizes"),
        shared_process: flag("shared_process"),
    }
}

pub fn resources(value: Option<Value<'_>>, defaults: Resources) -> Resources {
    let Some(keys) = value.and_then(Value::map) else { return defaults };
    keys.allow(&RESOURCE_KEYS);
    Resources {
        millicores: keys.get("cpu").and_then(Value::millicores).unwrap_or(defaults.millicores),
        memory: keys.get("memory").and_then(Value::size).unwrap_or(defaults.memory),
        disk: keys.get("disk").and_then(Value::size).unwrap_or(defaults.disk),
    }
}

pub fn autoscale(value: Value<'_>) -> Option<Autoscale> {
    if !value.is_map() {
        return value.refuse("`autoscale` takes bounds, as in `{min: 1, max: 8}`");
    }
    let keys = value.map()?;
    keys.allow(&AUTOSCALE_KEYS);
    let bounds = Autoscale::from(
        keys.get("min").map_or(Some(1), Value::number)?..=keys.require("max")?.number()?,
    );
    Some(Autoscale {
        window: keys.get("window").and_then(Value::duration).unwrap_or(bounds.window),
        ..bounds
    })
}

/// Reads the keys that any component has, and those of any source.
pub fn common(keys: &Keys<'_>, component: &mut Component) {
    component.sets_aside =
        keys.get("on_error").and_then(|it| it.choice(&["stop", "set_aside"])) == Some(1);
    if !component.kind.is_spout() {
        return;
    }
    // A time with a mistake still counts as one, so that no window says that it lacks it.
    component.time = keys.get("time").map(|it| time(it).unwrap_or_else(EventTime::given));
    component.rate = keys.get("rate").and_then(|value| {
        let (text, is_sound) = (value.text()?, |it: &f64| (1e-6..=1e12).contains(it));
        let refuse = || {
            value
                .refuse(format!("`rate` takes a number of records a second, above 0, not `{text}`"))
        };
        text.trim().parse().ok().filter(is_sound).or_else(refuse)
    });
}

fn time(value: Value<'_>) -> Option<EventTime> {
    if !value.is_map() {
        let is_clock = value.text()?.eq_ignore_ascii_case("clock");
        return is_clock.then(EventTime::clock).or_else(|| {
            value.refuse("`time` is `clock`, or a map as in `{field: ts, max_delay: 10s}`")
        });
    }
    let keys = value.map()?;
    keys.allow(&TIME_KEYS);
    let (duration, units) = (
        |key| keys.get(key).and_then(Value::duration),
        [TimeUnit::Seconds, TimeUnit::Millis, TimeUnit::Micros],
    );
    let zone = |it: Value<'_>| {
        let name = it.text()?;
        ardea_instance::hosting::zone(&name)
            .map_or_else(|error| it.refuse(error.to_string()), |_| Some(name))
    };
    let defaults = EventTime::given();
    Some(EventTime {
        unit: keys
            .get("format")
            .map(|it| units[it.choice(&["seconds", "millis", "micros"]).unwrap_or_default()]),
        zone: keys.get("zone").and_then(zone),
        max_delay: duration("max_delay"),
        idle_after: duration("idle_after").unwrap_or(defaults.idle_after),
        max_ahead: duration("max_ahead").unwrap_or(defaults.max_ahead),
        ..EventTime::field(&keys.require("field")?.text()?)
    })
}
