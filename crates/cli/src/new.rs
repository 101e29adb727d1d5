//! `ardea new`: a project that runs, and has a test.

use std::fs;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use ardea_plan::{Place, Problems};

use crate::say;

/// Where this command was built from.
const SOURCES: &str = env!("CARGO_MANIFEST_DIR");

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Language {
    Yaml,
    Rust,
    Python,
}

#[derive(clap::Args)]
pub struct New {
    /// The folder to make, whose name is the topology's too
    #[arg(value_name = "NAME")]
    folder: PathBuf,
    /// The language to write it in
    #[arg(long, default_value = "yaml", ignore_case = true)]
    lang: Language,
    /// For Rust: a checkout of Ardea or its git URL, if not the one that this was built from
    #[arg(long, value_name = "SOURCE")]
    ardea: Option<String>,
}

impl Language {
    /// Its files, and the commands that run and test them.
    fn project(self) -> (&'static [(&'static str, &'static str)], [&'static str; 2]) {
        match self {
            Self::Yaml => (
                &[
                    ("topology.yaml", include_str!("../templates/topology.yaml")),
                    ("test.sh", include_str!("../templates/test.sh")),
                ],
                ["ardea run topology.yaml", "./test.sh"],
            ),
            Self::Rust => (
                &[
                    ("Cargo.toml", include_str!("../templates/manifest.toml")),
                    ("src/main.rs", include_str!("../templates/main.rs")),
                    (".gitignore", "/target\n"),
                ],
                ["cargo run", "cargo test"],
            ),
            Self::Python => (
                &[
                    ("topology.py", include_str!("../templates/topology.py")),
                    ("test_topology.py", include_str!("../templates/test_topology.py")),
                ],
                ["python topology.py", "python -m unittest"],
            ),
        }
    }
}

impl New {
    /// What Cargo is told of the library's place.
    fn library(&self) -> Option<String> {
        let (key, place) = match &self.ardea {
            Some(url) if url.contains("://") => ("git", url.into()),
            Some(checkout) => {
                ("path", Path::new(checkout).join("crates/ardea").canonicalize().ok()?)
            }
            None => ("path", Path::new(SOURCES).join("../ardea").canonicalize().ok()?),
        };
        Some(format!("{key} = {}", serde_json::to_string(&place).ok()?))
    }

    pub fn run(self) -> Result<()> {
        let (folder, library) = (&self.folder, self.library());
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_plain = |it: char| it.is_ascii_alphanumeric() || "-_".contains(it);
        let mistake = if fs::read_dir(folder).map_or(folder.exists(), |it| it.count() > 0) {
            Some("it is there already; choose another name")
        } else if !name.starts_with(|it: char| it.is_ascii_alphabetic())
            || !name.chars().all(is_plain)
            || name.len() > 50
        {
            Some("a name starts with a letter, and has up to 50 letters, digits, `-` and `_`")
        } else if self.lang == Language::Rust && library.is_none() {
            Some("can't find Ardea's sources; give `--ardea` a checkout or a git URL")
        } else {
            None
        };
        Problems::check(Vec::from_iter(
            mistake.map(|it| Place::named(folder.to_string_lossy()).problem(it)),
        ))?;
        let ((files, [run, test]), library) = (self.lang.project(), library.unwrap_or_default());
        for (path, text) in
            files.iter().chain(&[("input.txt", include_str!("../templates/input.txt"))])
        {
            let (mode, path) =
                (if text.starts_with("#!") { 0o777 } else { 0o666 }, folder.join(path));
            let text = Vec::from_iter(text.split("LIBRARY").map(|it| it.replace("NAME", &name)))
                .join(&library);
            let write = || {
                fs::create_dir_all(path.parent().unwrap_or(folder))?;
                let mut file =
                    fs::File::options().write(true).create_new(true).mode(mode).open(&path)?;
                std::io::Write::write_all(&mut file, text.as_bytes())
            };
            write().with_context(|| format!("can't write `{}`", path.display()))?;
        }
        say(&format!(
            "made `{}`; in it, `{run}` counts words, and `{test}` tests that",
            folder.display()
        ));
        Ok(())
    }
}
