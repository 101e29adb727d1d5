//! The keys that say how a topology runs, and not what it does.

use ardea_plan::{Packing, Resources, Settings, Strategy};

use crate::document::{Keys, Value};

pub fn configure(config: &Keys<'_>, settings: &mut Settings) {
    config.allow(&[
        "max_pending",
        "message_timeout",
        "retries",
        "retry_window",
        "heartbeat_timeout",
    ]);
    let duration = |key| config.get(key).and_then(Value::duration);
    *settings = Settings {
        guarantee: settings.guarantee,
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
    keys.iter()
        .for_each(|it| it.allow(&["strategy", "container", "equal_sizes", "shared_process"]));
    let get = |key| keys.as_ref()?.get(key);
    let flag = |key| get(key).and_then(|it| it.choice(&["false", "true"])) == Some(1);
    let strategy = if keys.is_some() { get("strategy") } else { top.get("packing") };
    let strategy = strategy.and_then(|it| it.choice(&Strategy::ALL.map(|it| it.1)));
    Packing {
        strategy: strategy.map(|position| Strategy::ALL[position].0).unwrap_or_default(),
        containers: top.get("containers").and_then(Value::number),
        container: get("container").map(|it| resources(Some(it), Resources::UNLIMITED)),
        equal_sizes: flag("equal_sizes"),
        shared_process: flag("shared_process"),
    }
}

pub fn resources(value: Option<Value<'_>>, defaults: Resources) -> Resources {
    let Some(keys) = value.and_then(Value::map) else { return defaults };
    keys.allow(&["cpu", "memory", "disk"]);
    Resources {
        millicores: keys.get("cpu").and_then(Value::millicores).unwrap_or(defaults.millicores),
        memory: keys.get("memory").and_then(Value::size).unwrap_or(defaults.memory),
        disk: keys.get("disk").and_then(Value::size).unwrap_or(defaults.disk),
    }
}
