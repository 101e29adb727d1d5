//! The steps that are fused after a component's own code, and the tuple that an item then becomes.

use anyhow::Result;
use ardea_instance::Record;
use ardea_instance::encoding::Encoder;
use ardea_instance::hosting::{CARRIED, REST};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString};

use crate::decode::Reader;
use crate::encode::{Buffer, Form, Unfit, encode};
use crate::errors::helper;

/// `Code` in `_graph.py`.
#[derive(FromPyObject)]
pub struct Code {
    pub kind: String,
    /// Builds the object that has the component's own methods.
    pub build: Py<PyAny>,
    steps: Vec<(String, Py<PyAny>)>,
    /// Fields that a function gives, or that are the item itself.
    computed: Py<PyDict>,
    /// Fields that a record may lack. With these, it may also have others.
    optional: Option<Vec<String>>,
}

enum Step {
    Map(Py<PyAny>),
    Filter(Py<PyAny>),
    FlatMap(Py<PyAny>),
}

enum Field {
    /// With whether a `dict` must have it, as any other object must.
    Named(Py<PyString>, bool),
    Computed(Py<PyAny>),
    Item(Form),
    /// A record for Python, whose one field is the item, under the name of the field before.
    Wrapped,
    Rest,
}

pub struct Chain {
    steps: Vec<Step>,
    fields: Vec<(String, Field)>,
    /// Every field of a record is to be in the tuple.
    is_whole: bool,
    /// Its first step takes a record's `line`.
    takes_line: bool,
}

/// The methods of a component's object.
pub fn methods<const N: usize>(
    object: &Bound<'_, PyAny>,
    names: [&str; N],
) -> PyResult<[Py<PyAny>; N]> {
    let found = names
        .into_iter()
        .map(|it| Ok(object.getattr(it)?.unbind()))
        .collect::<PyResult<Vec<_>>>()?;
    Ok(found.try_into().expect("one for each name"))
}

impl Chain {
    /// For a stream with these fields.
    pub fn new(py: Python<'_>, code: &Code, fields: &[String]) -> PyResult<Self> {
        let steps =
            code.steps.iter().map(|(kind, function)| match (&**kind, function.clone_ref(py)) {
                ("map", function) => Step::Map(function),
                ("filter", function) => Step::Filter(function),
                (_, function) => Step::FlatMap(function),
            });
        let field = |name: &String| {
            let field = match (&**name, code.computed.bind(py).get_item(name)?) {
                (_, Some(function)) if function.is_none() => Field::Item(Form::Plain),
                (_, Some(function)) => Field::Computed(function.unbind()),
                (CARRIED, _) if code.computed.bind(py).values().iter().any(|it| it.is_none()) => {
                    Field::Wrapped
                }
                (CARRIED, _) => Field::Item(Form::Exact),
                (REST, _) => Field::Rest,
                _ => Field::Named(
                    PyString::intern(py, name).unbind(),
                    code.optional.iter().flatten().all(|it| it != name),
                ),
            };
            Ok((name.clone(), field))
        };
        let fields = fields.iter().map(field).collect::<PyResult<_>>()?;
        let line_of = helper!(py, "_values", "line_of")?;
        let takes_line = code.steps.first().is_some_and(|it| it.1.is(line_of));
        Ok(Self { steps: steps.collect(), fields, is_whole: code.optional.is_none(), takes_line })
    }

    /// What makes the items that enter. If it `passes` tuples, one that has come through every filter goes no further.
    pub fn reader(&self, passes: bool) -> Reader {
        let functions =
            self.steps.iter().map(|(Step::Map(it) | Step::Filter(it) | Step::FlatMap(it))| it);
        match self.steps.iter().position(|it| !matches!(it, Step::Filter(_))) {
            Some(last) => Reader::only_for(functions.take(last + 1), 0),
            None if passes => Reader::only_for(functions, 0),
            None => Reader::default(),
        }
    }

    /// The step at which a record enters, and its item there.
    #[inline]
    pub fn enter<'py>(
        &self,
        py: Python<'py>,
        record: Record<'_>,
        reader: &mut Reader,
    ) -> Result<(usize, Bound<'py, PyAny>)> {
        Ok(match self.takes_line {
            true => (1, PyString::new(py, record.get("line")?).into_any()),
            false => (0, reader.item(py, record)?),
        })
    }

    /// Takes an item through the steps, and hands each result to `end`.
    pub fn run<'py>(
        &self,
        from: usize,
        mut item: Bound<'py, PyAny>,
        end: &mut impl FnMut(Bound<'py, PyAny>) -> Result<()>,
    ) -> Result<()> {
        let py = item.py();
        for (at, step) in self.steps.iter().enumerate().skip(from) {
            match step {
                Step::Map(function) => item = function.bind(py).call1((item,))?,
                Step::Filter(function) if function.bind(py).call1((&item,))?.is_truthy()? => {}
                Step::Filter(_) => return Ok(()),
                Step::FlatMap(function) => {
                    let (mut items, next) = (function.bind(py).call1((item,))?.try_iter()?, at + 1);
                    return items.try_for_each(|it| {
                        if next == self.steps.len() { end(it?) } else { self.run(next, it?, end) }
                    });
                }
            }
        }
        end(item)
    }

    /// The same from the first step, and emits each result.
    #[inline]
    pub fn push(
        &self,
        item: Bound<'_, PyAny>,
        buffer: &mut Buffer,
        mut emit: impl FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.run(0, item, &mut |item| emit(self.tuple(&item, buffer)?))
    }

    #[inline]
    pub fn tuple<'a>(&self, item: &Bound<'_, PyAny>, buffer: &'a mut Buffer) -> PyResult<&'a [u8]> {
        let py = item.py();
        if let [(name, Field::Item(form)), rest @ ..] = &self.fields[..]
            && let [] | [(_, Field::Wrapped)] = rest
        {
            let written = buffer.fill(|encoder| {
                encode(item, *form, encoder).map_err(|it| inside(it, name))?;
                rest.first().map_or(Ok(()), |_| {
                    encoder.map(1);
                    encoder.text(name);
                    encode(item, Form::Exact, encoder).map_err(|it| it.inside(name))
                })
            });
            return written.map_err(|it| it.of(py, "a record"));
        }
        let record = match item.cast_exact::<PyDict>() {
            Ok(record) => Some(record.clone()),
            Err(_) if self.is_whole || item.is_instance_of::<PyDict>() => {
                Some(helper!(py, "_values", "as_record")?.call1((item,))?.cast_into()?)
            }
            Err(_) => None,
        };
        let values = self.fields.iter().map(|(_, field)| match (field, &record) {
            (Field::Named(name, _), Some(record)) => record.get_item(name),
            (Field::Named(name, _), None) => item.getattr_opt(name),
            (Field::Computed(function), _) => function.bind(py).call1((item,)).map(Some),
            _ => Ok(None),
        });
        let values = values.collect::<PyResult<smallvec::SmallVec<_, 8>>>()?;
        buffer
            .fill(|it| self.write(item, record.as_ref(), &values, it))
            .map_err(|it| it.of(py, "a record"))
    }

    fn write(
        &self,
        item: &Bound<'_, PyAny>,
        record: Option<&Bound<'_, PyDict>>,
        values: &[Option<Bound<'_, PyAny>>],
        encoder: &mut Encoder<'_>,
    ) -> Result<(), Unfit> {
        let is_other = |key: &Bound<'_, PyAny>| {
            let name = key.cast::<PyString>().ok().and_then(|it| it.to_str().ok());
            self.fields.iter().all(|it| Some(&*it.0) != name)
        };
        let mut others = smallvec::SmallVec::<_, 16>::from_iter(
            record.filter(|_| self.is_whole).into_iter().flatten().filter(|it| is_other(&it.0)),
        );
        for ((name, field), value) in self.fields.iter().zip(values) {
            match (field, value) {
                (_, Some(value)) => {
                    encode(value, Form::Plain, encoder).map_err(|it| it.inside(name))?
                }
                (Field::Item(form), _) => {
                    encode(item, *form, encoder).map_err(|it| inside(it, name))?
                }
                (Field::Named(_, is_needed), _) if *is_needed || record.is_none() => {
                    return Err(Unfit::new(format!("it has no field `{name}`: {item:.200}")));
                }
                (Field::Rest, _) => {
                    encoder.map(others.len());
                    for (key, value) in others.drain(..) {
                        encoder.text(key.str()?.to_str()?);
                        encode(&value, Form::Plain, encoder).map_err(|it| it.inside(key))?;
                    }
                }
                _ => encoder.nil(),
            }
        }
        others.first().map_or(Ok(()), |(name, _)| {
            Err(Unfit::new(format!("its stream has no field `{name}`")))
        })
    }
}

fn inside(unfit: Unfit, name: &str) -> Unfit {
    if name == CARRIED { unfit } else { unfit.inside(name) }
}
