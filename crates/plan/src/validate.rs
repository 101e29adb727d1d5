//! Finds every mistake in a plan, in one pass.

use std::time::Duration;

use crate::{
    Autoscale, Component, Grouping, Guarantee, Input, LogicalPlan, Problem, Resources, suggest,
};

/// The most components that a topology may have.
pub const MAX_COMPONENTS: usize = 1024;
/// The most instances that a topology may have. A root has 16 bits for its spout's.
const MAX_INSTANCES: usize = 60_000;
/// The most instances that a container may have.
pub const MAX_NEIGHBOURS: usize = 1024;
/// The most ends of channels that a container may have.
pub(crate) const MAX_CHANNELS: usize = 200_000;

/// Checks a name, which may become part of a path. `what` is the kind of thing that it names.
pub fn check_name(name: &str, what: &str) -> Result<(), String> {
    let is_allowed = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    match (1..=200).contains(&name.len()) && name.chars().all(is_allowed) {
        true => Ok(()),
        false => Err(format!(
            "`{name}` can't name {what}; use letters, digits, `-` or `_`, up to 200 bytes"
        )),
    }
}

impl Component {
    fn scaling_mistake(&self) -> Option<String> {
        let (Autoscale { min, max, window }, Self { name, parallelism, .. }) =
            (self.autoscale?, self);
        Some(if min == 0 || min > max {
            format!(
                "`{name}` can't autoscale from {min} to {max}; `min` is at least 1, and at most `max`"
            )
        } else if window < Duration::from_secs(1) {
            format!("`{name}` needs an autoscale `window` of at least 1s")
        } else if self.kind == crate::Kind::Spout || self.has_unkeyed_state() {
            format!(
                "`{name}` can't autoscale, since what each instance keeps can't be handed to another"
            )
        } else if !(min..=max).contains(parallelism) {
            format!(
                "`{name}` autoscales from {min} to {max}, so it can't have {parallelism} instances; change its bounds"
            )
        } else {
            return None;
        })
    }
}

impl LogicalPlan {
    /// Every mistake in the plan. Only a plan with none may run.
    pub fn problems(&self) -> Vec<Problem> {
        let mut problems = self.own_problems();
        if self.components.len() > MAX_COMPONENTS {
            problems.push(self.place.problem(format!("the limit is {MAX_COMPONENTS} components")));
            return problems;
        }
        for (position, component) in self.components.iter().enumerate() {
            let mistakes = self.component_mistakes(position, component);
            problems.extend(mistakes.into_iter().map(|it| component.place.problem(it)));
            for input in &component.inputs {
                let mistakes = self.input_mistakes(component, input);
                problems.extend(mistakes.into_iter().map(|it| input.place.problem(it)));
            }
        }
        problems.extend(self.cycles().into_iter().filter(|_| !self.is_storm()));
        problems
    }

    /// A mistake in a setting.
    pub(crate) fn problem(&self, setting: &str, message: impl Into<String>) -> Problem {
        self.places.get(setting).unwrap_or(&self.place).problem(message)
    }

    fn own_problems(&self) -> Vec<Problem> {
        let mut mistakes = Vec::from_iter(
            check_name(&self.name, "a topology").err().map(|it| self.problem("name", it)),
        );
        if self.components.is_empty() {
            mistakes.push(self.place.problem("the topology has no components; add a source"));
        }
        if self.settings.max_pending == 0 {
            mistakes.push(self.problem("max_pending", "`max_pending` is 0; it must be at least 1"));
        }
        if self.settings.message_timeout == Some(Duration::ZERO) {
            mistakes.push(self.problem(
                "message_timeout",
                "`message_timeout` is 0; leave it out to have no timeout",
            ));
        }
        if self.settings.heartbeat_timeout < Duration::from_secs(1) {
            mistakes
                .push(self.problem("heartbeat_timeout", "`heartbeat_timeout` must be at least 1s"));
        }
        for (name, time) in [
            ("checkpoint_interval", self.settings.checkpoint_interval),
            ("checkpoint_timeout", self.settings.checkpoint_timeout),
        ] {
            if time < Duration::from_millis(10) {
                mistakes.push(self.problem(name, format!("`{name}` must be at least 10ms")));
            }
        }
        let sizes = self.components.iter().map(|component| component.parallelism.max(1));
        let instances = sizes.fold(0, usize::saturating_add);
        if instances > MAX_INSTANCES {
            mistakes.push(self.problem(
                "parallelism",
                format!(
                    "the topology has {instances} instances and the limit is {MAX_INSTANCES}; \
                 lower a parallelism"
                ),
            ));
        }
        if let Some(containers) = self.packing.containers.filter(|it| !(1..=instances).contains(it))
        {
            mistakes.push(self.problem("containers", format!(
                "{instances} instances can't fill {containers} containers; ask for 1 to {instances}"
            )));
        }
        mistakes
    }

    fn component_mistakes(&self, position: usize, component: &Component) -> Vec<String> {
        let name = &component.name;
        let mut mistakes = Vec::from_iter(check_name(name, "a component").err());
        let (needs, limit) =
            (component.resources.plus(Resources::STREAM_MANAGER), self.container_limit());
        if !limit.holds(needs) {
            mistakes.push(format!(
                "a container ({limit}) can't hold one instance of `{name}` and a stream manager \
                 ({needs}); make it larger, or lower the component's resources"
            ));
        }
        if self.find(name) != Some(position) {
            mistakes.push(format!("there are two components named `{name}`; rename one"));
        }
        if component.parallelism == 0 {
            mistakes.push(format!("`{name}` has a parallelism of 0; it must be at least 1"));
        }
        mistakes.extend(component.scaling_mistake());
        if let Some(tasks) = component.tasks.filter(|&it| it < component.parallelism) {
            mistakes.push(format!(
                "`{name}` has {tasks} tasks, and can't have more instances; raise them with `setNumTasks`"
            ));
        }
        if component.inputs.is_empty() && !component.kind.is_spout() && !self.is_storm() {
            mistakes.push(format!("`{name}` has no input; say which component it reads from"));
        }
        match component.tick {
            Some(_) if component.kind != crate::Kind::Bolt => {
                mistakes.push(format!("`{name}` can't have ticks; only bolts do"));
            }
            Some(Duration::ZERO) => mistakes.push(format!("`{name}` has a tick period of 0")),
            _ => {}
        }
        if component.kind != crate::Kind::Source
            && (component.time.is_some() || component.rate.is_some())
        {
            mistakes.push(format!("`{name}` can't have `time` or `rate`; only sources do"));
        }
        let is_endless = !component.bounded && (component.grows || component.partition_count > 0);
        if is_endless && component.time.is_some() && component.max_delay().is_none() {
            mistakes.push(format!(
                "`{name}` has no end, so its `time` needs a `max_delay`: how far a record may be \
                 behind the newest, such as `10s`, or `0s` if they come in order"
            ));
        }
        if component.rate.is_some_and(|it| !(1e-6..=1e12).contains(&it)) {
            mistakes.push(format!("`{name}` needs a `rate` above 0, in records a second"));
        }
        if !component.stateful {
            let expiry = component.expiry.map(|_| format!("`{name}` has no state to expire"));
            mistakes.extend(expiry);
            return mistakes;
        }
        if component.expiry.is_some()
            && component.definition.contains_key("window")
            && !component.needs_time.is_empty()
        {
            mistakes.push(format!(
                "`{name}` would lose the open windows of keys that expire; leave the expiry out, \
                 since a window forgets its keys by itself"
            ));
        }
        if self.guarantee() != Guarantee::ExactlyOnce {
            mistakes.push(format!(
                "`{name}` has state, which {} would get wrong after a failure; use exactly-once",
                self.guarantee().name()
            ));
        }
        let key_length = |input: &Input| match &input.grouping {
            Grouping::Fields(fields) => fields.len(),
            _ => 0,
        };
        if component.inputs.windows(2).any(|pair| key_length(&pair[0]) != key_length(&pair[1])) {
            mistakes.push(format!(
                "`{name}` has state, so group all of its inputs by the same number of fields \
                 (state per key) or none of them (state per instance)"
            ));
        }
        mistakes
    }

    fn input_mistakes(&self, component: &Component, input: &Input) -> Vec<String> {
        let (name, from) = (&component.name, &input.from);
        let Some(sender) = self.find(from).map(|position| &self.components[position]) else {
            let others = self.components.iter().map(|it| &it.name).filter(|it| *it != name);
            return vec![format!("unknown component `{from}`; {}", suggest(from, others))];
        };
        if sender.streams.is_empty() {
            return vec![format!("`{name}` reads from `{from}`, which emits nothing")];
        }
        let Some(stream) = self.stream(input) else {
            let hint = suggest(&input.stream, sender.streams.iter().map(|it| &it.name));
            return vec![format!("`{from}` has no stream `{}`; {hint}", input.stream)];
        };
        let unknown = input.grouping.key().iter().filter(|field| !stream.fields.contains(field));
        let mut mistakes: Vec<_> = unknown
            .map(|it| format!("`{from}` has no field `{it}`; {}", suggest(it, &stream.fields)))
            .collect();
        if matches!(&input.grouping, Grouping::Fields(key) | Grouping::PartialKey(key) if key.is_empty())
        {
            mistakes.push(format!("`{name}` groups `{from}` by no fields; name at least one"));
        }
        if component.needs_time.contains(&input.variant)
            && let Some(source) = self.find(from).and_then(|it| self.untimed_source(it))
        {
            mistakes.push(format!(
                "`{name}` needs event time, and `{}` has none; give that source a `time`",
                source.name
            ));
        }
        let mut readers = self.components.iter().flat_map(|it| &it.inputs);
        if input.grouping == Grouping::Direct
            && readers.any(|other| {
                (&other.from, &other.stream) == (from, &input.stream)
                    && other.grouping != Grouping::Direct
            })
        {
            mistakes.push(format!(
                "a stream of `{from}` has both direct and other readers; give the direct ones a \
                 stream of their own"
            ));
        }
        mistakes
    }

    /// One problem for each input that closes a cycle in a depth-first walk.
    fn cycles(&self) -> Vec<Problem> {
        let mut visited = vec![false; self.components.len()];
        let mut problems = Vec::new();
        for start in 0..visited.len() {
            self.walk(start, &mut Vec::new(), &mut visited, &mut problems);
        }
        problems
    }

    fn walk(&self, at: usize, path: &mut Vec<usize>, visited: &mut [bool], out: &mut Vec<Problem>) {
        if std::mem::replace(&mut visited[at], true) {
            return;
        }
        path.push(at);
        for input in &self.components[at].inputs {
            let Some(from) = self.find(&input.from) else { continue };
            let Some(start) = path.iter().position(|&it| it == from) else {
                self.walk(from, path, visited, out);
                continue;
            };
            let flow = std::iter::once(&from).chain(path[start..].iter().rev());
            let names: Vec<_> = flow.map(|&it| self.components[it].name.as_str()).collect();
            out.push(input.place.problem(format!(
                "the streams form a cycle: {}; remove one of them",
                names.join(" -> ")
            )));
        }
        path.pop();
    }
}
