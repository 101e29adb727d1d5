//! From the command line to a valid plan, whatever language the topology is in.

use std::ffi::OsString;
use std::num::NonZeroUsize;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use ardea_cluster::{Manner, Namespace, Savepoint, Started};
use ardea_plan::{Kind, Overrides, Place, Problems, Site};
use ardea_runtime::{Answer, Description, Program, scratch};
use ardea_storm::{Call, Main};
use tempfile::TempDir;

#[derive(clap::Args)]
pub struct Topology {
    /// A .yaml or .py file, an executable that was built with Ardea, or a .jar for Storm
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
    /// Fill ${NAME} in YAML, or a setting of a program's or of Storm's
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair::<String>)]
    pub set: Vec<(String, String)>,
    /// Use this many containers
    #[arg(long, value_name = "N")]
    containers: Option<NonZeroUsize>,
    /// Give a component this many instances
    #[arg(long, value_name = "COMPONENT=N", value_parser = pair::<NonZeroUsize>)]
    parallelism: Vec<(String, NonZeroUsize)>,
    /// The Python that runs components there, if it isn't at the same path as here
    #[arg(long, value_name = "PATH")]
    python: Option<PathBuf>,
    /// A tar archive of an environment with `bin/python`, to ship and use instead
    #[arg(long, value_name = "ARCHIVE", conflicts_with = "python")]
    python_env: Option<PathBuf>,
    /// Arguments for a script, an executable or a main class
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

/// What a topology is loaded for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// It runs from its own files, and a main class may print results.
    Run,
    /// It runs from copies. With `true`, a main class may print results.
    Ship(bool),
    Check,
}

pub struct Loaded {
    pub description: Description,
    /// What hosts its instances.
    pub program: Program,
    /// The main class, which waits for its start.
    pub main: Option<Main>,
    /// Has files of the program's.
    pub scratch: TempDir,
}

impl Topology {
    pub fn load(&self, purpose: Purpose) -> Result<Loaded, Problems> {
        let Options { set, arguments, python, python_env, .. } = self.options.clone();
        let (place, values) =
            (Place::named(self.path.to_string_lossy()), set.into_iter().collect());
        let mistake = |message: &str| Problems::from(place.problem(message));
        if let Some(archive) = python_env.as_ref().filter(|it| !it.is_file()) {
            let message = format!(
                "there is no file `{}`; name a tar archive of an environment with `bin/python`",
                archive.display()
            );
            return Err(Place::named("--python-env").problem(message).into());
        }
        let scratch =
            scratch().map_err(|it| mistake(&format!("can't make a temporary folder: {it}")))?;
        let ships = matches!(purpose, Purpose::Ship(_)) || python.is_some() || python_env.is_some();
        let site = Site { scratch: scratch.path().into(), ships, python, environment: python_env };
        let (name, crash_test) = (self.name.clone(), self.crash_test);
        let overrides = Overrides { name, crash_test, site, ..self.options.overrides() };
        let extension = self.path.extension().unwrap_or_default().to_ascii_lowercase();
        let outline = match (extension.to_str().unwrap_or_default(), &self.class) {
            ("jar", class) => {
                let has_stdout = matches!(purpose, Purpose::Run | Purpose::Ship(true));
                let (jar, class, arguments) = (&self.path, class.as_deref(), &arguments);
                let call = Call {
                    jar,
                    class,
                    arguments,
                    settings: &values,
                    overrides: &overrides,
                    has_stdout,
                };
                let (main, description, program) = Main::start(&call)?;
                return Ok(Loaded { description, program, main: Some(main), scratch });
            }
            (_, Some(word)) => {
                return Err(mistake(&format!(
                    "only a jar has a main class; put arguments such as `{word}` after `--`"
                )));
            }
            ("yaml" | "yml", _) if arguments.is_empty() => None,
            ("yaml" | "yml", _) => {
                return Err(mistake("YAML takes no arguments; use `--set NAME=VALUE`"));
            }
            // A Python script that was started by hand has written this, and waits.
            ("outline", _) => {
                ardea_linux::process::end_with_parent();
                let read = || anyhow::Ok(serde_json::from_slice(&std::fs::read(&self.path)?)?);
                Some(read().map_err(|it| mistake(&format!("can't read it: {it}")))?)
            }
            (extension, _) => {
                let mut program = self.program(extension == "py").map_err(|it| mistake(&it))?;
                program.arguments.extend(arguments);
                program.values.clone_from(&values);
                let cure = "mend any error that it shows above, or else see that it calls `run`. Its arguments go after `--`";
                match program
                    .ask(overrides.clone(), cure)
                    .map_err(|it| mistake(&it.to_string()))??
                {
                    Answer::Outline(outline) => Some(outline),
                    Answer::Plan(description, foreign) => {
                        let program = Program { foreign, ..program };
                        return Ok(Loaded {
                            description: *description,
                            program,
                            main: None,
                            scratch,
                        });
                    }
                }
            }
        };
        let (plan, foreign) =
            ardea_pipeline::load((&self.path, outline.as_ref()), &values, &overrides.site)?;
        let (description, program) =
            (Description::new(plan, &overrides, None)?, Program::own("instance"));
        if outline.is_none() && description.plan.components.iter().all(|it| it.kind != Kind::Sink) {
            crate::say(&format!(
                "{} has no sink; add one such as `use: stdout` to see its rows, or read its state with `ardea state`",
                description.plan.name
            ));
        }
        Ok(Loaded { description, program: Program { foreign, ..program }, main: None, scratch })
    }

    fn program(&self, is_python: bool) -> Result<Program, String> {
        let file = self.path.metadata().map_err(|it| format!("can't read it: {it}"))?;
        let path = Path::new(".").join(&self.path);
        if is_python {
            Ok(Program::python([path]))
        } else if file.is_file() && file.permissions().mode() & 0o111 != 0 {
            Ok(Program { path: path.into(), ..Program::default() })
        } else {
            Err("a topology is a .yaml or .py file or an executable, or a .jar for Storm"
                .to_owned())
        }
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
