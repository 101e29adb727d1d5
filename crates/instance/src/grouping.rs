//! Chooses the instances that a tuple goes to. The sender does this, once for each reader.

use anyhow::Result;
use ardea_plan::{Grouping as Planned, Input, LogicalPlan, key_owner};
use ardea_transport::key;

use crate::envelope::Shape;
use crate::tuple::{Emit, Encoded, Origin, Tuple};
use crate::wiring::Wire;
use crate::{Fatal, Record};

/// Your own rule for spreading a stream over a component's instances. Each sending instance has
/// its own copy.
pub trait Grouping: 'static {
    /// The tuples of the stream.
    type In<'a>: Tuple<'a>;

    /// Adds the index of each instance that should get the tuple, below `instances`, to `chosen`.
    fn choose(
        &mut self,
        tuple: Self::In<'_>,
        instances: usize,
        chosen: &mut Vec<usize>,
    ) -> Result<()>;
}

type Choose = dyn FnMut(Record<'_>, usize, &mut Vec<usize>) -> Result<()>;

/// A [`Grouping`] without its type.
pub struct Chooser(pub(crate) Box<Choose>);

impl Chooser {
    /// Hides a grouping's type.
    pub fn new<G: Grouping>(mut grouping: G) -> Self {
        Self(Box::new(move |record, instances, chosen| {
            grouping.choose(G::In::decode(record.origin, record.values)?, instances, chosen)
        }))
    }
}

/// One reader of one stream.
pub struct Route {
    reader: String,
    /// Its instances have the outlets from here on.
    pub first: usize,
    instances: usize,
    pub shape: Shape,
    rule: Rule,
}

#[repr(u8)]
enum Rule {
    /// One instance after another. This had the last.
    Turns(usize),
    One(usize),
    /// After a rescale, it has the owner of each bucket.
    Field(usize, Box<[u16]>),
    Fields(Vec<usize>, Box<[u16]>),
    Loose {
        fields: Vec<usize>,
        owners: Box<[u16]>,
        scratch: Box<(Encoded, Vec<u8>)>,
    },
    Partial {
        fields: Vec<usize>,
        sent: Vec<u64>,
    },
    All,
    Direct,
    Custom {
        chooser: Chooser,
        origin: Origin,
        scratch: Encoded,
    },
}

impl Route {
    /// The route of one input, whose wires from this sender are those given.
    pub fn new(
        plan: &LogicalPlan,
        (input, origin): (&Input, Origin),
        wires: &[Wire],
        first: usize,
        chooser: Option<Chooser>,
    ) -> Result<Self> {
        let (channel, instances) = (wires[0].channel, wires.len());
        let reader = &plan.components[channel.to.component];
        let rule = match (&input.grouping, chooser) {
            // Senders start at different readers, so that short streams spread too.
            (Planned::Shuffle | Planned::LocalOrShuffle | Planned::Global, _) => {
                Rule::Turns(channel.from.index % instances)
            }
            (Planned::Fields(_), _) if reader.loose_keys => Rule::Loose {
                fields: origin.key,
                owners: reader.owners.buckets(instances).into(),
                scratch: Box::default(),
            },
            (Planned::Fields(_), _) => match origin.key[..] {
                [position] => Rule::Field(position, reader.owners.0[..].into()),
                _ => Rule::Fields(origin.key, reader.owners.buckets(instances).into()),
            },
            (Planned::PartialKey(_), _) => {
                Rule::Partial { fields: origin.key, sent: vec![0; instances] }
            }
            (Planned::InOrder, _) => Rule::One(channel.from.index % instances),
            (Planned::All, _) => Rule::All,
            (Planned::Direct, _) => Rule::Direct,
            (Planned::Custom, Some(chooser)) => {
                Rule::Custom { chooser, origin, scratch: Encoded::default() }
            }
            (Planned::Custom, None) => {
                return Err(Fatal::error(format!("`{}` has no custom grouping", reader.name)));
            }
        };
        let shape = Shape::of(plan, channel.to.component);
        Ok(Self { reader: reader.name.clone(), first, instances, shape, rule })
    }

    /// A route to no instance, which shows every tuple to `chooser`.
    pub fn tap(origin: Origin, chooser: Chooser) -> Self {
        let rule = Rule::Custom { chooser, origin, scratch: Encoded::default() };
        let shape = Shape { keyed: false, tracked: false, timed: false };
        Self { reader: String::new(), first: 0, instances: 0, shape, rule }
    }

    /// The one instance that gets the tuple, and its key's hash, if the rule is a common one.
    #[inline(always)]
    pub fn pick(&mut self, tuple: &(impl Emit + ?Sized)) -> Option<(usize, u64)> {
        match &mut self.rule {
            Rule::Field(position, owners) => {
                let hash = tuple.hash_field(*position, 0);
                match owners.len() {
                    0 => Some((key_owner(hash, self.instances), hash)),
                    buckets => Some((owners[key_owner(hash, buckets)].into(), hash)),
                }
            }
            Rule::Turns(last) => {
                *last = if *last + 1 == self.instances { 0 } else { *last + 1 };
                Some((*last, 0))
            }
            Rule::One(index) => Some((*index, 0)),
            _ => None,
        }
    }

    /// The position of its one field and the number of its instances, if those alone decide.
    #[inline(always)]
    pub fn by_field(&self) -> Option<(usize, usize)> {
        match &self.rule {
            Rule::Field(position, owners) if owners.is_empty() => Some((*position, self.instances)),
            _ => None,
        }
    }

    /// Finds the instances that get the tuple, under any rule, and returns its key's hash.
    pub fn choose(
        &mut self,
        tuple: &dyn Emit,
        direct: Option<usize>,
        chosen: &mut Vec<usize>,
    ) -> Result<u64> {
        let (reader, instances) = (&self.reader, self.instances);
        let hash_of =
            |fields: &[usize]| fields.iter().fold(0, |hash, &it| tuple.hash_field(it, hash));
        let mut hash = 0;
        match (&mut self.rule, direct) {
            (Rule::Direct, Some(index)) => chosen.push(index),
            (Rule::Direct, None) => {
                return Err(Fatal::error(format!(
                    "`{reader}` reads this stream with a direct grouping; use `emit_direct`"
                )));
            }
            (_, Some(_)) if instances > 0 => {
                return Err(Fatal::error(format!(
                    "`emit_direct` needs a direct grouping, and `{reader}` has another"
                )));
            }
            (Rule::Fields(fields, owners), _) => {
                hash = hash_of(fields);
                chosen.push(owners[key_owner(hash, owners.len())].into());
            }
            (Rule::Loose { fields, owners, scratch }, _) => {
                scratch.0.set(tuple);
                let key = key::extract_loosely(&scratch.0.values, fields, &mut scratch.1)?;
                hash = (0..fields.len()).fold(0, |hash, it| key::hash_field(key, it, hash));
                chosen.push(owners[key_owner(hash, owners.len())].into());
            }
            (Rule::Partial { fields, sent }, _) => {
                let hash = hash_of(fields);
                let first = key_owner(hash, instances);
                let step = 1 + key_owner(key::hash_integer(hash, 0), instances - 1);
                let second = (first + step) % instances;
                let index = if sent[second] < sent[first] { second } else { first };
                sent[index] += 1;
                chosen.push(index);
            }
            (Rule::All, _) => chosen.extend(0..instances),
            (Rule::Custom { chooser, origin, scratch }, _) => {
                scratch.set(tuple);
                chooser.0(Record { origin, values: &scratch.values }, instances, chosen)?;
            }
            (Rule::One(_) | Rule::Field(..) | Rule::Turns(_), _) => {
                let (index, hash) = self.pick(tuple).expect("a common rule");
                chosen.push(index);
                return Ok(hash);
            }
        }
        match chosen.iter().find(|&&index| index >= instances) {
            None => Ok(hash),
            Some(index) => Err(Fatal::error(format!(
                "a tuple was sent to `{reader}[{index}]`, but its instances are 0 to {}",
                instances - 1
            ))),
        }
    }

    /// The reader's name, and how many instances of it a tuple can go to.
    pub fn reader(&self) -> (&str, usize) {
        (&self.reader, self.instances)
    }
}

impl Origin {
    /// The stream that an input of a valid plan reads.
    pub(crate) fn of_input(plan: &LogicalPlan, input: &Input) -> Self {
        let stream = plan.stream(input).expect("a valid plan").clone();
        let key = stream.positions(input.grouping.key());
        Self { from: input.from.clone(), stream, variant: input.variant, key }
    }
}
