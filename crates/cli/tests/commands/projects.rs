//! `ardea new`, and the tutorial.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// Runs a line of shell in the project, with the folder of `ardea` or of Python first on the path.
fn shell(home: &Home, program: &Path, line: &str) -> String {
    let path =
        format!("{}:{}", program.parent().unwrap().display(), std::env::var("PATH").unwrap());
    let mut shell = Command::new("sh");
    shell.args(["-c", line]).current_dir(home.path("my-job"));
    ardea_services::output(shell.env("PATH", path).env("ARDEA_HOME", home.path(""))).unwrap()
}

#[test]
fn a_new_project_in_yaml_passes_its_test_and_is_never_overwritten() {
    let home = Home::new();
    home.ardea("new my-job").expect(0, &["./test.sh"]);
    let ardea = Path::new(env!("CARGO_BIN_EXE_ardea"));
    assert_eq!(shell(&home, ardea, "./test.sh"), "out: the same 4 rows\n");
    home.ardea("new my-job --lang python").expect(2, &["there already"]);
    home.ardea("new 1$x").expect(2, &["starts with a letter"]);
}

#[test]
fn a_new_project_in_rust_names_the_library_and_counts() {
    let home = Home::new();
    home.ardea("new my-job --lang rust --ardea nowhere").expect(2, &["can't find Ardea's sources"]);
    home.ardea("new my-job --lang rust").expect(0, &["cargo test"]);
    let package =
        shell(&home, Path::new(env!("CARGO")), "cargo metadata --no-deps --format-version 1");
    let package: serde_json::Value = serde_json::from_str(&package).unwrap();
    let library = package["packages"][0]["dependencies"][0]["path"].as_str().unwrap();
    assert!(Path::new(library).join("src/topology.rs").exists());
    let rows = home.ardea("run @template -- my-job/input.txt").expect(0, &[]).rows();
    assert!(rows.len() == 4 && rows.contains(&serde_json::json!(["heron", 2])), "{rows:?}");
}

#[test]
fn a_new_project_in_python_runs_and_passes_its_test_with_sdks() {
    let (home, python) = (Home::new(), crate::languages::built("python/bin/python"));
    home.ardea("new my-job --lang python").expect(0, &[]);
    let said = shell(&home, Path::new(&python), "python topology.py && python -m unittest 2>&1");
    assert!(
        said.contains(r#"{"word":"heron","count":2}"#) && said.contains("Ran 1 test"),
        "{said}"
    );
}

#[test]
fn the_tutorial_prints_what_it_shows() {
    let (home, page) = (Home::new(), include_str!("../../../../docs/tutorial.md"));
    let blocks = |fence| page.split(fence).skip(1).map(|it| it.split_once("```").unwrap().0);
    home.write("my-job/tutorial", String::from_iter(blocks("```sh\n")));
    let said = shell(&home, Path::new(env!("CARGO_BIN_EXE_ardea")), "sh -e tutorial");
    blocks("```text\n").for_each(|it| assert!(said.contains(it), "no {it} in {said}"));
}
