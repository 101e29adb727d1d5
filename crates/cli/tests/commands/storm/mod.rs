//! Jars that were built for Storm. The topologies are in `sdk/java/src/test`.

mod cases;
mod libraries;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use ardea_maven::run;

use crate::harness::*;

const SOURCES: &str = "../../sdk/java/src/test";

/// The jars of artifacts, each as `GROUP:NAME:VERSION`, and with a `!` before it if it comes alone.
fn fetch(name: &str, artifacts: &[&str]) -> Vec<PathBuf> {
    let dependency = |it: &&str| {
        let [group, name, version] = it.trim_start_matches('!').split(':').collect::<Vec<_>>()[..]
        else {
            panic!("{it}")
        };
        let excluded = if it.starts_with('!') { "*" } else { "storm-clojure" };
        format!(
            "<dependency><groupId>{group}</groupId><artifactId>{name}</artifactId><version>{version}</version><exclusions>\
             <exclusion><groupId>*</groupId><artifactId>{excluded}</artifactId></exclusion></exclusions></dependency>"
        )
    };
    let pom = format!(
        "<project><modelVersion>4.0.0</modelVersion><groupId>ardea</groupId><artifactId>jars</artifactId>\
         <version>0</version><dependencies>{}</dependencies></project>",
        String::from_iter(artifacts.iter().map(dependency))
    );
    let version = artifacts[0].rsplit(':').next().unwrap();
    files(&format!("{}/*.jar", ardea_maven::jars(name, version, &pom).unwrap().display()))
}

fn files(pattern: &str) -> Vec<PathBuf> {
    glob::glob(pattern).unwrap().map(Result::unwrap).collect()
}

fn joined(jars: &[PathBuf]) -> std::ffi::OsString {
    std::env::join_paths(jars).unwrap()
}

/// Makes a jar of a folder, whose manifest brings in libraries.
fn pack(classes: &Path, libraries: &[PathBuf]) -> PathBuf {
    let (manifest, jar) = (classes.with_extension("mf"), classes.with_extension("jar"));
    let paths = String::from_iter(libraries.iter().map(|it| format!("\n  {}", it.display())));
    fs::write(&manifest, format!("Main-Class: cases.Cases\nClass-Path: .{paths}\n")).unwrap();
    run(Command::new("jar").arg("cfm").args([&jar, &manifest]).arg("-C").arg(classes).arg("."))
        .unwrap();
    jar
}

/// The jar of the cases.
pub static CASES: LazyLock<String> = LazyLock::new(|| {
    let libraries = fetch(
        "storm-libraries",
        &[
            "!org.apache.storm:flux-core:2.4.0",
            "org.apache.storm:storm-kafka-client:2.8.3",
            "!org.apache.kafka:kafka-clients:3.9.1",
        ],
    );
    let classes = Path::new(env!("CARGO_TARGET_TMPDIR")).join("cases");
    let path = joined(&[ardea_storm::class_path().unwrap(), libraries.clone()].concat());
    let sources = files(&format!("{SOURCES}/java/cases/*.java"));
    run(Command::new("javac")
        .args(["-proc:none", "-cp"])
        .arg(path)
        .arg("-d")
        .arg(&classes)
        .args(sources))
    .unwrap();
    pack(&classes, &libraries).display().to_string()
});

impl Home {
    /// What follows this word on the lines of the cases' notes that begin with it.
    pub fn notes(&self, word: &str) -> Vec<String> {
        let notes = fs::read_to_string(self.path("notes")).unwrap_or_default();
        let whole = notes.split_inclusive('\n').filter_map(|it| it.strip_suffix('\n'));
        whole.filter_map(|it| Some(it.strip_prefix(word)?.trim().to_owned())).collect()
    }

    /// Starts a case.
    fn case(&self, words: &str) -> Run {
        self.start(&format!("{} {words}", *CASES))
    }
}

/// The last word of each note, as a number.
fn numbers(notes: Vec<String>) -> Vec<u64> {
    let mut numbers =
        Vec::from_iter(notes.iter().map(|it| it.rsplit(' ').next().unwrap().parse().unwrap()));
    numbers.sort_unstable();
    numbers
}
