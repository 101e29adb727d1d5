//! The routes of `openapi.yaml`.

use std::collections::{BTreeMap, VecDeque};
use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_cluster::{Checkpoints, Client, Logs, Namespace, Snapshot};
use ardea_master::{Command, Insight, Outcome, Question, State, Update};
use hyper::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use crate::access::{Right, User};
use crate::server::{Query, Refusal, Request};
use crate::sinks::{MetricsSink, Prometheus};
use crate::site::Scope;
use crate::{metrics, view};

pub const JSON: &str = "application/json";
/// How long a master has for an answer, and for a change.
const PATIENCE: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(120));
const LINES: usize = 1000;
const LETTERS: usize = 200;
/// How many masters are asked at once.
const AT_ONCE: usize = 16;

fn refuse<T>(status: StatusCode, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal(status, message.into()))
}

/// The type of the answer, and its text.
pub fn route(
    scope: &Scope,
    user: &User,
    request: &Request,
) -> Result<(&'static str, String), Refusal> {
    let path = percent_encoding::percent_decode_str(request.head.uri.path()).decode_utf8_lossy();
    let (parts, query) = (Vec::from_iter(path.trim_matches('/').split('/')), &request.query);
    let answer = match (request.head.method.as_str(), &parts[..]) {
        ("GET", ["metrics"]) => {
            let (mut text, all) = (Prometheus::default(), survey(scope, user, query)?);
            let running =
                all.iter().filter(|it| !it.2.status.has_ended() || it.2.status.error().is_some());
            text.write(&Vec::from_iter(
                running.flat_map(|it| metrics::of((&it.0, &it.1), &it.2.status, &it.3)),
            ))?;
            return Ok(("text/plain; version=0.0.4; charset=utf-8", text.0));
        }
        ("GET", ["api", "v1", "openapi.json"]) => {
            serde_saphyr::from_str(include_str!("../openapi.yaml")).context("can't read it")?
        }
        ("GET", ["api", "v1", "session"]) => {
            let expires = if let User::Token(claims) = user { Some(claims.expires) } else { None };
            json!({"user": user.name(), "is_tracker": matches!(scope, Scope::Tracked(_)), "expires": expires})
        }
        ("GET", ["api", "v1", "topologies"]) => survey(scope, user, query)?
            .into_iter()
            .map(|it| view::summary((&it.0, &it.1), it.2, &it.3))
            .collect(),
        (method @ ("GET" | "POST"), ["api", "v1", "topologies", name, rest @ ..]) => {
            let namespace = find(scope, user, name, query)?;
            user.require(if method == "GET" { Right::View } else { Right::Operate }, &namespace)?;
            let client = &mut scope.client(&namespace, name)?;
            if let (Scope::Own(run), "POST", ["kill"]) = (scope, method, rest) {
                request.linger.get_or_init(|| run.linger());
            }
            match (method, rest) {
                ("GET", []) => view::topology(
                    (&namespace, name),
                    client.insight()?,
                    user.right(&namespace) == Right::Operate,
                ),
                ("GET", ["dead-letters"]) => {
                    let only = query.component.as_deref().filter(|it| !it.is_empty());
                    if let Some(component) = only {
                        let checked = client.status()?.status.check_component(component);
                        checked.map_err(|it| Refusal(StatusCode::BAD_REQUEST, it))?;
                    }
                    letters(&Checkpoints::open(&namespace, name)?, only)?
                }
                ("GET", [part]) => look(client, part, query)?,
                (_, [change]) => json!({"state": make(client, change, request)?.status.state}),
                _ => return unknown(),
            }
        }
        _ => return unknown(),
    };
    Ok((JSON, answer.to_string()))
}

fn unknown<T>() -> Result<T, Refusal> {
    refuse(StatusCode::NOT_FOUND, "there is no such route; `api/v1/openapi.json` lists them")
}

/// The namespaces that a query chooses and the user may see.
fn namespaces(scope: &Scope, user: &User, query: &Query) -> Result<Vec<Namespace>, Refusal> {
    let is_chosen = |it: &Namespace| {
        let [_, role, environment] = it.parts();
        let cluster = query.cluster.iter().flat_map(|it| it.split('/')).zip(it.parts());
        let others = [(&query.role, role), (&query.environment, environment)]
            .into_iter()
            .filter_map(|it| Some((it.0.as_deref()?, it.1)));
        cluster.chain(others).all(|(wanted, own)| wanted.is_empty() || wanted == own)
    };
    let (seen, hidden): (Vec<_>, Vec<_>) = scope
        .namespaces()?
        .into_iter()
        .filter(is_chosen)
        .partition(|it| user.right(it) > Right::None);
    hidden
        .first()
        .filter(|_| seen.is_empty())
        .map_or(Ok(()), |it| user.require(Right::View, it))?;
    Ok(seen)
}

fn find(scope: &Scope, user: &User, name: &str, query: &Query) -> Result<Namespace, Refusal> {
    let mut found = Vec::new();
    for namespace in namespaces(scope, user, query)? {
        found.extend(scope.names(&namespace)?.iter().any(|it| it == name).then_some(namespace));
    }
    match &found[..] {
        [] => refuse(StatusCode::NOT_FOUND, format!("there is no topology `{name:.200}`")),
        [_] => Ok(found.remove(0)),
        [one, other, ..] => refuse(
            StatusCode::BAD_REQUEST,
            format!("`{name}` is in {one} and {other}; choose with `?cluster=`"),
        ),
    }
}

/// Every topology that a query chooses. One whose record can't be read shows as failed.
fn survey(
    scope: &Scope,
    user: &User,
    query: &Query,
) -> Result<Vec<(Namespace, String, Snapshot, Insight)>, Refusal> {
    let (mut named, mut all) = (Vec::new(), Vec::new());
    for namespace in namespaces(scope, user, query)? {
        named.extend(scope.names(&namespace)?.into_iter().map(|name| (namespace.clone(), name)));
    }
    let ask = |(namespace, name): &(Namespace, String)| {
        let (snapshot, insight) =
            scope.client(namespace, name).and_then(|mut it| it.insight()).unwrap_or_else(|error| {
                let outcome = Some(Outcome::Failed(format!("{error:#}")));
                (
                    ardea_master::Status { state: State::Failed, outcome, ..Default::default() }
                        .into(),
                    Insight::default(),
                )
            });
        (namespace.clone(), name.clone(), snapshot, insight)
    };
    for some in named.chunks(AT_ONCE) {
        std::thread::scope(|threads| {
            let asking = Vec::from_iter(some.iter().map(|it| threads.spawn(|| ask(it))));
            all.extend(asking.into_iter().filter_map(|it| it.join().ok()));
        });
    }
    Ok(all)
}

fn look(client: &mut Client, part: &str, query: &Query) -> Result<Value, Refusal> {
    let component = || {
        query
            .component
            .clone()
            .ok_or(Refusal(StatusCode::BAD_REQUEST, "add `?component=NAME`".to_owned()))
    };
    let question = match part {
        "history" => {
            Question::History(component()?, query.long.as_deref().is_some_and(|it| it != "false"))
        }
        "tuples" => Question::Tuples(component()?),
        "partitions" => Question::Partitions,
        "configuration" => Question::Configuration,
        "logs" => return Ok(logs(client, query.log.as_deref().filter(|it| !it.is_empty()))?),
        _ => return unknown(),
    };
    Ok(client.ask(question, PATIENCE.0)?)
}

fn logs(client: &mut Client, only: Option<&str>) -> Result<Value> {
    let (mut logs, mut last) = (client.logs(), BTreeMap::<String, VecDeque<String>>::new());
    let wanted =
        only.map(|it| anyhow::Ok(Logs::filter(&client.status()?.status, it)?)).transpose()?;
    logs.tail = 128 << 10;
    logs.read(
        |name| wanted.as_ref().is_none_or(|it| it(name)),
        true,
        |name, line| {
            let lines = last.entry(name.to_owned()).or_default();
            lines.truncate(LINES - 1);
            lines.push_front(format!("{:.2000}", String::from_utf8_lossy(line)));
            Ok(())
        },
    )?;
    let each = (LINES / last.len().max(1)).max(1);
    let lines = last.iter().flat_map(|(log, lines)| {
        lines.iter().take(each).rev().map(move |line| json!({"log": log, "line": line}))
    });
    Ok(lines.take(LINES).collect())
}

fn letters(store: &Checkpoints, only: Option<&str>) -> Result<Value> {
    #[derive(Deserialize)]
    struct Letter<'a> {
        component: String,
        kind: String,
        reason: String,
        position: String,
        #[serde(borrow)]
        record: Option<&'a RawValue>,
    }
    let mut all = store.latest_letters(only, LETTERS)?;
    all.retain(|it| !it.is_empty());
    let letters = all.iter().flat_map(|it| it.iter().take((LETTERS / all.len()).max(1))).take(LETTERS).map(|it| {
        let Letter { component, kind, reason, position, record } = serde_json::from_slice(it)?;
        let record = format!("{:.10000}", record.map_or("null", RawValue::get));
        Ok(json!({"component": component, "kind": kind, "reason": reason, "position": position, "record": record}))
    });
    letters.collect()
}

fn make(client: &mut Client, change: &str, request: &Request) -> Result<Snapshot, Refusal> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Rescale {
        parallelism: BTreeMap<String, NonZeroUsize>,
    }
    let (command, wanted) = match change {
        "activate" => (Command::Pause(false), State::Running),
        "deactivate" => (Command::Pause(true), State::Paused),
        "kill" => (Command::End(Outcome::Stopped), State::Stopped),
        "rescale" => {
            let sizes =
                serde_json::from_slice::<Rescale>(request.body.as_deref().unwrap_or_default());
            let sizes = sizes.or_else(|it| {
                refuse(
                    StatusCode::BAD_REQUEST,
                    format!("send `{{\"parallelism\": {{\"COMPONENT\": N}}}}`: {it}"),
                )
            })?;
            let parallelism =
                sizes.parallelism.into_iter().map(|(name, it)| (name, it.get())).collect();
            let update = Update::rescale(fastrand::u64(..), parallelism, PATIENCE.1);
            let is_idle = client
                .preview(&update)
                .map(|it| it.changes.is_empty() && it.moves.is_empty() && it.refusal.is_none())?;
            return Ok(if is_idle { client.status() } else { client.update(update, |_| ()) }?);
        }
        _ => return unknown(),
    };
    // A master that has ended can't say so on its own port, so a kill is answered once it is decided.
    let mut snapshot =
        client.watch(Some(command), PATIENCE.0, |it| it.state == wanted || it.outcome.is_some())?;
    match (snapshot.status.outcome.is_some(), wanted) {
        (true, State::Stopped) if !snapshot.status.has_ended() => snapshot.status.state = wanted,
        (true, State::Running | State::Paused) => {
            return refuse(StatusCode::BAD_REQUEST, "it has ended; `ardea submit` starts it again");
        }
        _ => {}
    }
    Ok(snapshot)
}
