//! From the command line to a valid plan, whatever language the topology is in.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ardea_cluster::{Manner, Namespace, Savepoint, Started};
use ardea_plan::{Overrides, Place, Problems};
use ardea_runtime::{Description, Program};
use ardea_storm::{Call, Main};

#[derive(clap::Args)]
pub struct Topology {
    /// A .yaml file, an executable that was built with Ardea, or a .jar for Storm
    #[arg(value_name = "TOPOLOGY")]
    pub path: PathBuf,
    /// A jar's main class, unless its manifest names one
    pub class: Option<String>,
    /// Call the topology this
    #[arg(long)]
    pub name: Option<String>,
    /// Kill each source and sink at every step of a commit, to show that the result stays the same
    #[arg(long)]
    pub crash_test: bool,
    #[command(flatten)]
    pub options: Options,
}

// What a topology is given, at a start or an update.
#[derive(clap::Args, Clone)]
pub struct Options {
    /// Fill ${NAME} in YAML, a field of an executable's configuration, or a setting of Storm's
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<String>)]
    pub set: Vec<(String, String)>,
    /// Use this many containers
    #[arg(long, value_name = "N")]
    containers: Option<NonZeroUsize>,
    /// Give a component this many instances
    #[arg(long, value_name = "COMPONENT=N", value_parser = pair::<NonZeroUsize>)]
    parallelism: Vec<(String, NonZeroUsize)>,
    /// Arguments for an executable or a main class
    #[arg(last = true)]
    pub arguments: Vec<OsString>,
}

fn pair<T: std::str::FromStr>(text: &str) -> Result<(String, T), String> {
    let (name, value) = text.split_once('=').ok_or("write a name, `=` and a value")?;
    let why = |_| format!("`{value}` isn't a number of instances; it must be at least 1");
    Ok((name.to_owned(), value.parse().map_err(why)?))
}

impl Options {
    pub fn overrides(&self) -> Overrides {
        let parallelism =
            self.parallelism.iter().map(|(name, it)| (name.clone(), it.get())).collect();
        Overrides {
            containers: self.containers.map(usize::from),
            parallelism,
            ..Overrides::default()
        }
    }
}

impl Topology {
    /// The checked plan, the program that hosts its instances, and the main class that waits for its start.
    /// Only with `has_stdout` may that print there.
    pub fn load(&self, has_stdout: bool) -> Result<(Description, Program, Option<Main>), Problems> {
        let (place, values) =
            (Place::named(self.path.to_string_lossy()), self.options.set.iter().cloned().collect());
        let overrides = Overrides {
            name: self.name.clone(),
            crash_test: self.crash_test,
            ..self.options.overrides()
        };
        let extension = self.path.extension().unwrap_or_default().to_ascii_lowercase();
        if extension == "jar" {
            let (jar, class, arguments) =
                (&self.path, self.class.as_deref(), &self.options.arguments);
            let call = Call {
                jar,
                class,
                arguments,
                settings: &values,
                overrides: &overrides,
                has_stdout,
            };
            return Main::start(&call)
                .map(|(main, description, program)| (description, program, Some(main)));
        } else if let Some(word) = &self.class {
            return Err(place
                .problem(format!(
                    "only a jar has a main class; put arguments such as `{word}` after `--`"
                ))
                .into());
        } else if extension == "yaml" || extension == "yml" {
            if !self.options.arguments.is_empty() {
                return Err(place
                    .problem("YAML takes no arguments; use `--set NAME=VALUE`")
                    .into());
            }

            return Ok((
                Description::new(ardea_pipeline::load(&self.path, &values)?, &overrides, None)?,
                Program::own("instance"),
                None,
            ));
        }
        let file =
            self.path.metadata().map_err(|it| place.problem(format!("can't read it: {it}")))?;
        if !file.is_file() || file.permissions().mode() & 0o111 == 0 {
            return Err(place
                .problem("a topology is a .yaml file or an executable, or a .jar for Storm")
                .into());
        }
        let program = Program {
            path: Path::new(".").join(&self.path).into(),
            arguments: self.options.arguments.clone(),
            values,
            ..Program::default()
        };
        Ok((program.describe(overrides)?, program, None))
    }
}

/// Starts a topology that has been loaded, and says if that resumes a job.
pub fn start(
    namespace: &Namespace,
    description: &Description,
    program: Program,
    (manner, start): (Manner, &crate::Start),
) -> anyhow::Result<Started> {
    let check = |job: &str| {
        Problems::check(ardea_pipeline::check_outputs(&description.plan, job))?;
        crate::leftovers::expect(namespace, &description.plan, job)?;
        crate::leftovers::tidy(namespace, &description.plan, job)
    };
    let origin = start
        .from_savepoint
        .as_ref()
        .map(|it| Savepoint::find(namespace, it)?.origin(namespace, start.allow_loss.clone()));
    let how = (manner, start.choice(), origin.transpose()?);
    let started = ardea_cluster::submit(
        namespace,
        description,
        program,
        (how.0, how.1, how.2.as_ref()),
        &check,
    )?;
    if let Some(changes) = &started.resumes {
        let changes = changes.iter().map(|it| format!("\n  {}", it.replace("would be", "is")));
        let name = &description.plan.name;
        crate::say(&format!(
            "{name} was interrupted, and resumes where it was{}",
            String::from_iter(changes)
        ));
    }
    Ok(started)
}
