//! A program's topology, in the terms of a YAML file, and its way into Ardea.

use std::collections::BTreeMap;
use std::ffi::{CString, c_char};
use std::os::unix::process::CommandExt;
use std::sync::Arc;

use ardea_instance::hosting::{run_bolt, run_spout};
use ardea_plan::{Kind, Place};
use ardea_runtime::{Answer, Host, Outline, Parent, Part, Program};

use crate::class::{Class, Known, Object, RUNNING, Spouting, Word};
use crate::value::string;

/// A topology while it is built.
pub struct Topology {
    parent: Option<Parent>,
    outline: Outline,
    classes: BTreeMap<String, Known>,
    /// What it has handed out.
    settings: Vec<CString>,
}

/// An empty topology, which `ardea_run` takes.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_topology() -> Box<Topology> {
    Box::new(Topology {
        parent: Parent::find(),
        outline: Outline::default(),
        classes: BTreeMap::new(),
        settings: Vec::new(),
    })
}

/// Gives a value to the key that `keys` lead to, as in YAML. A second value there makes a list.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_set(
    topology: &mut Topology,
    keys: *const *const c_char,
    len: usize,
    value: *const c_char,
    file: *const c_char,
    line: u32,
) {
    // SAFETY: the caller vouches for them all.
    let (keys, value, file) = unsafe {
        ((0..len).map(|at| string(*keys.add(at))).collect(), string(value), string(file))
    };
    topology.outline.values.push((keys, value, Place { file, line: line.into(), column: 1 }));
}

/// The value that `--set` or another topology's `arguments` give this name, or null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_setting(
    topology: &mut Topology,
    name: *const c_char,
) -> *const c_char {
    // SAFETY: the caller vouches for it.
    let name = unsafe { string(name) };
    let value =
        topology.parent.as_ref().and_then(|it| CString::new(it.values().get(&name)?.clone()).ok());
    topology.outline.variables.insert(name);
    value.map_or(std::ptr::null(), |it| topology.settings.push_mut(it).as_ptr())
}

/// Offers a class under a name, which a component with `use: cpp` gives as its `class`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ardea_offer(topology: &mut Topology, name: *const c_char, class: &Class) {
    // SAFETY: the caller vouches for them.
    unsafe { topology.classes.insert(string(name), Known::new(*class)) };
}

fn describe(known: &Known) -> Part {
    Part {
        kind: if known.class.execute.is_some() { Kind::Bolt } else { Kind::Spout },
        fields: Some(known.emits.clone()),
        reads: known.takes.clone(),
        passes: false,
        stateful: known.class.load_state.is_some(),
        new_state: known.new_state(),
        partitions: Vec::new(),
        caveat: None,
        program: Program::default(),
    }
}

/// Does what `ardea` has started the program for, or else becomes `ardea run` of it. It never returns.
#[unsafe(no_mangle)]
pub extern "C" fn ardea_run(topology: Box<Topology>) -> ! {
    let Topology { parent, mut outline, mut classes, settings: _settings } = *topology;
    let (path, arguments) =
        (std::env::current_exe().unwrap_or_default(), std::env::args_os().skip(1));
    let Some(parent) = parent else {
        let error = std::process::Command::new("ardea")
            .arg("run")
            .arg(path)
            .arg("--")
            .args(arguments)
            .exec();
        eprintln!("can't start `ardea`, which runs this topology: {error}; put it on the path");
        std::process::exit(2)
    };
    if parent.overrides().is_some() {
        outline.parts.extend(classes.iter().map(|(name, known)| (name.clone(), describe(known))));
        outline.run_by(&Program {
            path: path.into(),
            arguments: arguments.collect(),
            values: parent.values().clone(),
            ..Program::default()
        });
        parent.describe(Ok(Answer::Outline(outline)));
    }
    let known = std::env::var(Outline::PART)
        .ok()
        .and_then(|it| classes.remove(&it))
        .map(|it| RUNNING.get_or_init(|| it));
    let host: Host = Arc::new(move |wiring| match known.map(|it| it.class) {
        None => Err(ardea_instance::Fatal::error(
            "the program doesn't offer the class this time; it must not vary",
        )),
        Some(Class { execute: None, .. }) => run_spout(Object::<Spouting>::default, wiring),
        Some(Class { load_state: None, .. }) => run_bolt(Object::<()>::default, wiring),
        Some(_) => run_bolt(Object::<Word>::default, wiring),
    });
    parent.serve(&host)
}
