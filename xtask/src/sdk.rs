//! Builds the Python and C++ fronts, and the header that C++ includes.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};

use crate::{command, execute, target};

/// All that benchmarks run. Separate builds would differ in their features, and share little.
pub const RELEASE: &str = "cargo build --locked --release -p ardea-cli -p ardea-bench -p ardea-c \
    --lib --bins --example wordcount --example template";
/// All that tests run.
pub const DEBUG: &str = "cargo build --locked --workspace --all-features --lib --tests --examples";
const HEADER: &str = "sdk/cpp/include/ardea.h";

/// Writes the C header, or only checks that it is up to date.
pub fn header(writes: bool) -> Result<()> {
    let config =
        cbindgen::Config::from_file("sdk/cpp/cbindgen.toml").map_err(anyhow::Error::msg)?;
    let mut text = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src("sdk/cpp/src/lib.rs")
        .generate()?
        .write(&mut text);
    writes.then(|| std::fs::write(HEADER, &text)).transpose()?;
    ensure!(std::fs::read(HEADER)? == text, "`{HEADER}` is out of date; run `cargo xtask header`");
    Ok(())
}

/// The folder of what is built for tests, or else for benchmarks.
pub fn folder(is_release: bool) -> Result<PathBuf> {
    Ok(std::path::absolute(target().join(if is_release { "sdk-release" } else { "sdk" }))?)
}

/// Installs the wheel in a new virtual environment, and builds the C++ programs.
pub fn build(is_release: bool) -> Result<()> {
    let (folder, built) =
        (folder(is_release)?, target().join(if is_release { "release" } else { "debug" }));
    let (built, python, cpp) =
        (std::path::absolute(built)?, folder.join("python"), folder.join("cpp"));
    execute(&mut command(if is_release { RELEASE } else { DEBUG }))?;
    // In one folder, the wheel's build and the tests' would each undo the other's PyO3.
    let wheels = if is_release { target() } else { target().join("wheel") };
    execute(command("python3 -m venv --clear").arg(&python))?;
    execute(command("strip -o").args([folder.join("ardea"), built.join("ardea")]))?;
    let profile = if is_release { "release" } else { "dev" };
    execute(
        Command::new(python.join("bin/pip"))
            .args([
                "install",
                "-q",
                "--disable-pip-version-check",
                "./sdk/python",
                "mypy",
                "numpy",
                "pytest",
            ])
            .env("ARDEA_COMMAND", folder.join("ardea"))
            .env("CARGO_TARGET_DIR", std::path::absolute(wheels)?)
            .env(
                "MATURIN_PEP517_ARGS",
                format!("--profile {profile} --strip --compression-method stored"),
            ),
    )?;
    let library = format!("-DARDEA_LIBRARY={}", built.join("libardea_c.a").display());
    execute(
        command("cmake --fresh --log-level=WARNING -DCMAKE_BUILD_TYPE=Release -S sdk/cpp/tests -B")
            .arg(&cpp)
            .arg(library),
    )?;
    execute(command("cmake --build").arg(&cpp).arg("-j2"))
}
