//! From the command line to a valid plan, whatever language the topology is in.

use std::ffi::OsString;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ardea_plan::{LogicalPlan, Place, Problems, suggest};
use ardea_runtime::{Program, Values};

#[derive(clap::Args)]
pub struct Topology {
    /// A .yaml file, or an executable that was built with Ardea
    #[arg(value_name = "TOPOLOGY")]
    path: PathBuf,
    /// Fill ${NAME} in YAML, or a field of an executable's configuration
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<String>)]
    set: Vec<(String, String)>,
    /// Call the topology this
    #[arg(long)]
    name: Option<String>,
    /// Give a component this many instances
    #[arg(long, value_name = "COMPONENT=N", value_parser = pair::<std::num::NonZeroUsize>)]
    parallelism: Vec<(String, std::num::NonZeroUsize)>,
    /// Arguments for an executable
    #[arg(last = true)]
    arguments: Vec<OsString>,
}

fn pair<T: std::str::FromStr>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("write a name, `=` and a value")?;
    let why = |_| format!("`{value}` isn't a number of instances; it must be at least 1");
    Ok((name.to_owned(), value.parse().map_err(why)?))
}

impl Topology {
    /// The plan, and the program that hosts its instances.
    pub fn load(&self) -> Result<(LogicalPlan, Program), Problems> {
        let (place, values) =
            (Place::named(self.path.to_string_lossy()), self.set.iter().cloned().collect());
        let extension = self.path.extension().unwrap_or_default().to_ascii_lowercase();
        let (program, (plan, mut problems)) = if extension == "yaml" || extension == "yml" {
            if !self.arguments.is_empty() {
                return Err(place
                    .problem("YAML takes no arguments; use `--set NAME=VALUE`")
                    .into());
            }
            (own_program("instance"), ardea_pipeline::load(&self.path, &values))
        } else {
            let file =
                self.path.metadata().map_err(|it| place.problem(format!("can't read it: {it}")))?;
            if !file.is_file() || file.permissions().mode() & 0o111 == 0 {
                return Err(place.problem("a topology is a .yaml file or an executable").into());
            }
            let path = Path::new(".").join(&self.path).into();
            let program = Program { path, arguments: self.arguments.clone(), values };
            let described = program.describe();
            (program, described)
        };
        let Some(mut plan) = plan else { return Err(Problems(problems)) };
        if let Some(name) = &self.name {
            plan.name.clone_from(name);
        }
        for (name, instances) in &self.parallelism {
            match plan.find(name) {
                Some(component) => plan.components[component].parallelism = instances.get(),
                None => {
                    let hint = suggest(name, plan.components.iter().map(|it| &it.name));
                    let message = format!("unknown component `{name}`; {hint}");
                    problems.push(Place::named("--parallelism").problem(message));
                }
            }
        }
        Problems::check([problems, plan.problems()].concat())?;
        Ok((plan, program))
    }
}

/// This executable, in one of its hidden roles.
pub fn own_program(role: &str) -> Program {
    let path = std::env::current_exe().unwrap_or_else(|_| "ardea".into()).into();
    Program { path, arguments: vec![role.into()], values: Values::new() }
}
