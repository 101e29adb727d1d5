//! What limits a component, and how many instances it needs, from how its instances spend their time.

use ardea_plan::{Component, Grouping, InstanceId, Kind};

use crate::{InstanceReport, Load, Master};

/// An instance that is this busy holds others up.
const FULL: f64 = 0.85;
/// How busy instances are meant to be.
const AIM: f64 = 0.7;
/// Below this, an instance has time to spare.
pub(crate) const SLACK: f64 = 0.5;
/// A spout that waits for less of its time than this keeps up.
const STALLED: f64 = 0.1;

/// Why a component's busiest instance is full.
pub(crate) enum Limit<'a> {
    /// It finishes no tuple.
    Stuck,
    /// Those on other hosts take this many seconds for a tuple, and it takes twice that or more.
    SlowHost(f64),
    HotKey(&'a (String, u8)),
    /// It has more to do than the others, or than more of them would get.
    Uneven,
    TooFew,
}

pub(crate) struct Measure<'a> {
    pub busiest: &'a InstanceReport,
    pub top: Load,
    /// The sum of all instances' busy parts.
    pub work: f64,
    pub rate: f64,
    pub limit: Option<Limit<'a>>,
}

impl Master {
    /// An instance's report, if that is of the attempt in force.
    pub(crate) fn current(&self, instance: InstanceId) -> Option<&InstanceReport> {
        let report =
            self.slots[self.stage.placement.container(instance)].report.as_ref()?.of(instance);
        report.filter(|it| it.attempt == self.attempt(instance.component))
    }

    pub(crate) fn host_of(&self, instance: InstanceId) -> Option<&str> {
        Some(&self.record.containers[self.stage.placement.container(instance)].grant.as_ref()?.host)
    }

    /// There is none until each instance has worked for a while, or while one waits for something outside.
    pub(crate) fn measure(&self, at: usize) -> Option<Measure<'_>> {
        let (plan, component) = (&self.stage.plan, &self.stage.plan.components[at]);
        let own = |it| {
            self.current(it).filter(|it| it.blocked.is_none()).and_then(|it| Some((it, it.load?)))
        };
        let all = plan.instances_of(at).map(own).collect::<Option<Vec<_>>>()?;
        let &(busiest, top) =
            all.iter().max_by(|one, other| one.1.busy.total_cmp(&other.1.busy))?;
        let (work, rate) =
            all.iter().fold((0.0, 0.0), |sum, it| (sum.0 + it.1.busy, sum.1 + it.1.rate));
        let is_uneven = work - top.busy < SLACK * (all.len() - 1) as f64;
        let elsewhere =
            all.iter().filter(|it| self.host_of(it.0.instance) != self.host_of(busiest.instance));
        let cost = elsewhere.fold((0.0, 0.0), |sum, it| (sum.0 + it.1.busy, sum.1 + it.1.rate));
        let limit = (top.busy >= FULL).then(|| match &busiest.hot_key {
            _ if top.rate == 0.0 && !component.kind.is_spout() => Limit::Stuck,
            _ if top.rate > 0.0 && top.busy / top.rate >= 2.0 * cost.0 / cost.1 => {
                Limit::SlowHost(cost.0 / cost.1)
            }
            Some(hot) if hot.1 >= 50 || is_uneven => Limit::HotKey(hot),
            _ if is_uneven || all.len() >= usable(component) => Limit::Uneven,
            _ => Limit::TooFew,
        });
        Some(Measure { busiest, top, work, rate, limit })
    }

    /// How many times as much the spouts above a component would send if nothing held them up. For one
    /// that has no `rate` that is a guess, of at most `boldest`.
    pub(crate) fn demand(&self, at: usize, boldest: f64) -> f64 {
        let plan = &self.stage.plan;
        let of = |spout: usize| {
            let loads =
                Vec::from_iter(plan.instances_of(spout).filter_map(|it| self.current(it)?.load));
            let (stalled, rate) =
                loads.iter().fold((0f64, 0.0), |all, it| (all.0.max(it.stalled), all.1 + it.rate));
            let most = plan.components[spout].rate.map_or(boldest, |it| it / rate);
            if stalled < STALLED { 1.0 } else { (1.0 / (1.0 - stalled)).min(most) }
        };
        plan.spouts_above(at).into_iter().map(of).fold(1.0, f64::max)
    }
}

impl Measure<'_> {
    /// The instances that would meet a demand.
    pub fn size(&self, component: &Component, demand: f64) -> usize {
        ((self.work * demand / AIM).ceil() as usize).clamp(1, usable(component))
    }
}

/// How many instances of a component can have anything to do.
pub(crate) fn usable(component: &Component) -> usize {
    match component.kind {
        Kind::Source if !component.grows => component.partition_count.max(1),
        Kind::Bolt | Kind::Sink
            if component
                .inputs
                .iter()
                .all(|it| matches!(it.grouping, Grouping::Global | Grouping::All)) =>
        {
            1
        }
        _ => usize::MAX,
    }
}
