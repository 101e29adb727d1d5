//! From a YAML file to a plan.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::Path;

use ardea_plan::{
    Component, DEFAULT_STREAM, Grouping, Guarantee, Input, Kind, LogicalPlan, MAX_COMPONENTS,
    Place, Problem, Problems, Site, Stream, suggest,
};
use ardea_runtime::{Outline, Programs};

use crate::document::{Document, Keys, Value};
use crate::draft::{Draft, Feed, Needs, Route, Schema};
use crate::node::Node;
use crate::settings::{autoscale, common, configure, packing, resources};
use crate::uses::{USES, Use};
use crate::variables::{self, Variables};

/// The most bytes that a topology's file may have.
const MAX_FILE: u64 = 4 << 20;

/// A plan with the mistakes which it can't show itself, and the programs of its foreign components.
type Loaded = ((LogicalPlan, Vec<Problem>), Programs);

/// Reads a topology from a YAML file, or from the outline that the program in that file has given.
/// It fails only for mistakes that leave no plan.
pub fn load(
    (path, outline): (&Path, Option<&Outline>),
    given: &BTreeMap<String, String>,
    site: &Site,
) -> Result<Loaded, Problems> {
    let variables = Variables {
        given,
        folder: path.parent().filter(|_| outline.is_none()).unwrap_or("".as_ref()),
    };
    let (file, problems, parts) =
        (path.display().to_string(), Default::default(), Default::default());
    let document = Document { file, variables, problems, outline, site, parts };
    let (yaml, mut root) =
        if outline.is_none() { parse(path, &document)? } else { Default::default() };
    for (at, (keys, text, _)) in (0..).zip(outline.iter().flat_map(|it| &it.values)) {
        root.insert(keys, text, (at, 0));
    }
    // Components learn from each reading what their readers need, until that stays the same.
    let (mut needs, mut before) = (BTreeMap::new(), None);
    while before.replace(needs.clone()).is_none_or(|it| it != needs) {
        read(path, &document, &root, &mut needs, false);
    }
    document.problems.take();
    let plan = read(path, &document, &root, &mut needs, true);
    let (mut problems, mut names) = (document.problems.take(), variables::names(&yaml));
    names.extend(outline.iter().flat_map(|it| &it.variables).map(String::as_str));
    problems.extend(given.keys().filter(|name| !names.contains(name.as_str())).map(|name| {
        let hint = suggest(name, &names);
        Place::named("--set").problem(format!("the topology has no variable `{name}`; {hint}"))
    }));
    let programs =
        document.parts.take().into_iter().filter_map(|(name, it)| Some((name, it.ok()?.program)));
    plan.map(|plan| ((plan, problems.clone()), programs.collect())).ok_or(Problems(problems))
}

fn parse(path: &Path, document: &Document<'_>) -> Result<(String, Node), Problem> {
    let (whole, mut yaml) = (Place::named(&document.file), String::new());
    let read =
        std::fs::File::open(path).and_then(|it| it.take(MAX_FILE + 1).read_to_string(&mut yaml));
    if read.map_err(|error| whole.problem(format!("can't read it: {error}")))? as u64 > MAX_FILE {
        return Err(whole.problem(format!("it is over {} MiB; is it a topology?", MAX_FILE >> 20)));
    }
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let root = serde_saphyr::from_str_with_options(&yaml, options).map_err(|error| {
        let message = error.render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let place = error.location().map_or(whole, |at| document.place((at.line(), at.column())));
        let line = yaml.lines().nth(place.line.saturating_sub(1) as usize).unwrap_or_default();
        let hint = if line.contains("${") {
            "; inside `{…}` or `[…]`, put quotes around a variable"
        } else {
            ""
        };
        place.problem(format!("this isn't valid YAML: {message}{hint}"))
    })?;
    Ok((yaml, root))
}

fn read(
    path: &Path,
    document: &Document<'_>,
    root: &Node,
    needs: &mut BTreeMap<usize, Needs>,
    is_final: bool,
) -> Option<LogicalPlan> {
    let top = document.root(root).map()?;
    top.allow(&["name", "components", "guarantee", "containers", "packing", "config"]);
    let stem = || path.file_stem().unwrap_or_default().to_string_lossy().replace([' ', '.'], "-");
    let name = top.get("name").and_then(Value::text).unwrap_or_else(stem);
    let mut plan = LogicalPlan::new(&name, top.get("name").unwrap_or(document.root(root)).place());
    let guarantee =
        top.get("guarantee").and_then(|it| it.choice(&Guarantee::ALL.map(Guarantee::name)));
    plan.settings.guarantee = guarantee.map_or(Guarantee::ExactlyOnce, |it| Guarantee::ALL[it]);
    plan.packing = packing(&top);
    if let Some(config) = top.get("config").and_then(Value::map) {
        configure(&config, &mut plan.settings);
        plan.places.extend(config.places());
    }
    plan.places.extend(top.places());
    let components = top.require("components")?;
    let entries = components.entries()?;
    if entries.len() > MAX_COMPONENTS {
        return components.refuse_key(format!("the limit is {MAX_COMPONENTS} components"));
    }
    let outlines: Vec<_> = entries.into_iter().map(|entry| outline(entry, &mut plan)).collect();
    let order = inputs_first(&plan);
    let routes = keep_order(&mut plan, &outlines, &order);
    let (mut schemas, mut builds) = (vec![None::<Schema>; order.len()], vec![false; order.len()]);
    for at in order {
        let Some((keys, kind)) = &outlines[at] else { continue };
        let senders = Vec::from_iter(
            plan.components[at].inputs.iter().filter_map(|input| plan.find(&input.from)),
        );
        let feed = |&from: &usize| {
            let (name, schema) = (plan.components[from].name.clone(), schemas[from].clone()?);
            Some(Feed {
                name,
                schema,
                is_timed: plan.is_timed(from),
                is_bounded: !is_final || plan.is_bounded(from),
            })
        };
        let inputs = senders.iter().filter_map(feed).collect();
        let widest =
            senders.iter().map(|&from| plan.components[from].parallelism).fold(1, usize::max);
        let component = &mut plan.components[at];
        component.parallelism = widest;
        common(keys, component);
        let mut draft = Draft {
            keys,
            folder: document.variables.folder,
            inputs,
            component,
            needs: needs.get(&at).cloned().unwrap_or_default(),
            is_final,
            route: routes[at],
            schema: None,
            builds: false,
            placed: Vec::new(),
            named: Default::default(),
        };
        let builtin = (kind.read)(&mut draft);
        let Draft { schema, builds: is_builder, placed, named, .. } = draft;
        component.builtin = builtin.and_then(|builtin| serde_json::to_value(builtin).ok());
        component
            .streams
            .iter_mut()
            .for_each(|it| it.fields = schema.clone().unwrap_or_default().fields);
        (schemas[at], builds[at]) = (schema, is_builder);
        let parallelism = keys.get("parallelism").and_then(|value| match value.number()? {
            0 => value.refuse("`parallelism` is 0; it must be at least 1"),
            instances => Some(instances),
        });
        keys.get("autoscale").and_then(autoscale).into_iter().for_each(|it| component.scale(it));
        component.parallelism = parallelism.unwrap_or(component.parallelism);
        component.resources = resources(keys.get("resources"), component.resources);
        component.traffic =
            keys.get("traffic").and_then(Value::number).unwrap_or(component.traffic);
        for source in plan.spouts_above(at) {
            named
                .borrow()
                .iter()
                .for_each(|it| add(&mut needs.entry(source).or_default().named, it));
        }
        // A component that passes on its input's layout passes on the need too.
        let mut left = placed;
        while let Some((from, name)) = left.pop() {
            let Some(from) = plan.find(&from) else { continue };
            match builds[from] {
                true => add(&mut needs.entry(from).or_default().placed, &name),
                false => left.extend(
                    plan.components[from].inputs.iter().map(|it| (it.from.clone(), name.clone())),
                ),
            }
        }
    }
    Some(plan)
}

/// Adds a name to a sorted list that lacks it.
fn add(names: &mut Vec<String>, name: &String) {
    if let Err(at) = names.binary_search(name) {
        names.insert(at, name.clone());
    }
}

/// Has records keep their order on the way to a sink in which a later one replaces or follows an
/// earlier, and says of each component where its records go.
fn keep_order(
    plan: &mut LogicalPlan,
    outlines: &[Option<(Keys<'_>, &Use)>],
    order: &[usize],
) -> Vec<Route> {
    let mut routes = vec![Route::Any; outlines.len()];
    for &at in order.iter().rev() {
        let Some((keys, kind)) = &outlines[at] else { continue };
        let piles_up = || {
            keys.get("type")
                .and_then(Value::text)
                .is_some_and(|it| ["list", "stream"].contains(&&*it))
        };
        let route = match kind.name {
            "kafka.write" => Route::InOrder,
            "redis.write" if piles_up() => Route::InOrder,
            "redis.write" => Route::Mirrored,
            "postgres.write" if keys.get("key").is_some() => Route::Mirrored,
            "aggregate" | "join" => Route::Any,
            _ if plan.components[at].stateful => Route::Any,
            _ => routes[at],
        };
        for input in (0..plan.components[at].inputs.len()).filter(|_| route > Route::Any) {
            plan.components[at].inputs[input].grouping = Grouping::InOrder;
            plan.find(&plan.components[at].inputs[input].from)
                .into_iter()
                .for_each(|from| routes[from] = route.max(routes[from]));
        }
    }
    routes
}

/// Adds a component to the plan with its kind and its inputs, and returns what is needed for the rest.
fn outline<'a>(entry: Value<'a>, plan: &mut LogicalPlan) -> Option<(Keys<'a>, &'static Use)> {
    let keys = entry.map();
    let kind = keys
        .as_ref()
        .and_then(|keys| keys.require("use")?.choice(&USES.each_ref().map(|it| it.name)));
    let kind = kind.map(|position| &USES[position]);
    let mut component =
        Component::new(entry.key, kind.map_or(Kind::Source, |it| it.kind), entry.key_place());
    crate::written::collect("", entry.node, &mut component.written);
    let is_foreign = kind.is_some_and(Use::is_foreign);
    let part = keys.as_ref().filter(|_| is_foreign).and_then(crate::foreign::part);
    part.iter().for_each(|it| it.describe(&mut component));
    if component.kind != Kind::Sink {
        component.streams.push(Stream { name: DEFAULT_STREAM.to_owned(), fields: Vec::new() });
    }
    let reads = kind.is_none_or(|kind| kind.kind != Kind::Source);
    let from = keys.as_ref().and_then(|keys| keys.get("from")).filter(|_| reads);
    if component.kind == Kind::Spout && from.is_some() && part.is_none() {
        component.kind = Kind::Bolt;
    }
    for value in from.map(Value::each).unwrap_or_default() {
        let Some(from) = value.text() else { continue };
        if component.inputs.iter().any(|input| input.from == from) {
            value.refuse::<()>(format!("`{from}` is named twice, which would double its tuples"));
        }
        let (stream, grouping) = (DEFAULT_STREAM.to_owned(), Grouping::LocalOrShuffle);
        component.inputs.push(Input { from, stream, grouping, variant: 0, place: value.place() });
    }
    plan.components.push(component);
    // Only a fold of the Stream API has one.
    let window = entry.document.outline.filter(|_| is_foreign).map(|_| "window");
    let names = |kind: &Use| {
        Vec::from_iter(
            kind.all_keys().map(|it| it[0].trim_start_matches('!')).chain(["use"]).chain(window),
        )
    };
    keys.zip(kind).inspect(|(keys, kind)| keys.allow(&names(kind)))
}

/// The positions of the components, each after those that it reads, as far as cycles allow.
fn inputs_first(plan: &LogicalPlan) -> Vec<usize> {
    fn visit(plan: &LogicalPlan, at: usize, seen: &mut [bool], order: &mut Vec<usize>) {
        if !std::mem::replace(&mut seen[at], true) {
            let senders =
                plan.components[at].inputs.iter().filter_map(|input| plan.find(&input.from));
            senders.for_each(|from| visit(plan, from, seen, order));
            order.push(at);
        }
    }
    let (mut seen, mut order) = (vec![false; plan.components.len()], Vec::new());
    (0..seen.len()).for_each(|at| visit(plan, at, &mut seen, &mut order));
    order
}
