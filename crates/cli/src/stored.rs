//! `ardea state` and `ardea dead-letters`: what the last checkpoint holds, as JSON lines.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use ardea_cluster::Checkpoints;
use ardea_instance::hosting::Values;
use ardea_master::Manifest;
use ardea_plan::{Place, Problems};
use ardea_state::{Snapshot, StateFile, file, for_each_value};

use crate::{Named, quietly};

#[derive(serde::Serialize)]
struct Row<'a> {
    instance: usize,
    key: Values<'a>,
    state: Values<'a>,
}

/// Each instance of one component or of all, with its index.
fn instances<'a>(
    manifest: &'a Manifest,
    only: Option<&'a str>,
) -> impl Iterator<Item = (usize, &'a Snapshot)> {
    let chosen = manifest.components.iter().filter(move |it| only.is_none_or(|only| only == it.0));
    chosen.flat_map(|it| it.1.instances.iter().enumerate())
}

fn print(
    topology: &Named,
    only: Option<&str>,
    chain: fn(&Snapshot) -> &[StateFile],
    write: impl Fn(usize, &std::path::Path, &[StateFile], &mut dyn Write) -> Result<()>,
) -> Result<()> {
    let status = topology.client()?.status()?.status;
    if let Some(Err(message)) = only.map(|it| status.check_component(it)) {
        return Err(Problems::from(Place::named(&topology.name).problem(message)).into());
    }
    let files = |it: &Manifest| {
        instances(it, only).flat_map(|it| chain(it.1)).map(|it| it.name.clone()).collect()
    };
    let (manifest, folder) =
        Checkpoints::open(&topology.target.namespace()?, &topology.name)?.pin(files)?;
    let mut stdout = BufWriter::new(io::stdout().lock());
    let written = instances(&manifest, only)
        .try_for_each(|(index, it)| write(index, folder.path(), chain(it), &mut stdout));
    quietly(written.map_or_else(|error| error.downcast().map(Err), |()| Ok(stdout.flush()))?)
}

pub fn state(topology: &Named, component: &str) -> Result<()> {
    print(
        topology,
        Some(component),
        |it| &it.state,
        |instance, folder, files, out| {
            for_each_value(folder, files, |key, state| {
                let row = serde_json::to_string(&Row {
                    instance,
                    key: Values(key),
                    state: Values(state),
                })?;
                Ok(writeln!(out, "{row}")?)
            })
        },
    )
}

pub fn dead_letters(topology: &Named, component: Option<&str>) -> Result<()> {
    print(
        topology,
        component,
        |it| &it.letters,
        |_, folder, files, out| {
            file::merge(folder, files, |it| {
                Ok([it.value.unwrap_or_default(), b"\n"]
                    .iter()
                    .try_for_each(|it| out.write_all(it))?)
            })
        },
    )
}
