//! `cargo xtask test`.

use std::fs::{self, File};
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use ardea_services::{Hadoop, Kafka, output};
use clap::ValueEnum;

use crate::{command, execute, execute_into, sdk, succeeds, target};

/// Runs the tests whose names have the words that follow, and spares the examples in the docs a build.
const TESTS: &str = "cargo test --locked --workspace --all-features --tests --";
const CPP: &str = "examples/cpp/wordcount.cpp sdk/cpp/tests/parts.cpp";
const SCRIPTS: &str = "xtask/kubernetes/apiserver xtask/kubernetes/cgroups xtask/kubernetes/cluster xtask/kubernetes/containerd \
    xtask/kubernetes/credentials xtask/kubernetes/fetch xtask/kubernetes/image xtask/kubernetes/isolate xtask/kubernetes/run";
const HPP: &str = "sdk/cpp/include/ardea.hpp sdk/cpp/include/ardea/components.hpp sdk/cpp/include/ardea/values.hpp";

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Suite {
    /// rustfmt, clippy and rustdoc
    Lint,
    /// The Rust tests that need no service, and the examples in the docs
    Rust,
    /// Those that start a ZooKeeper
    Zookeeper,
    /// Those that start an S3 server
    S3,
    /// Those that start a Kafka broker
    Kafka,
    /// Those that start PostgreSQL, MariaDB or Redis
    Databases,
    /// Those that run jars for Storm, and the lint of their host
    Storm,
    /// Python and C++: their linters, their own tests, and topologies that mix them with Rust
    Languages,
    /// The dashboard in Chromium, and beside Prometheus, Carbon and Kerberos
    Dashboard,
    /// Those that start Kubernetes, which needs root and cgroup v1
    Kubernetes,
    /// Those that start HDFS, YARN and Kerberos
    Yarn,
    /// A short `cargo xtask chaos`, which needs root
    Soak,
    /// Those that cut a network or fill a disk, in namespaces of their own
    Namespaces,
    /// Those that kill a process at a chosen system call
    Strace,
    /// shellcheck
    Shell,
    /// The licences and the sources of the libraries
    Packages,
    /// Builds and lints the benchmark's peers
    Peers,
}

impl Suite {
    /// A command that works if it can run, and what to install if that doesn't.
    fn needs(self) -> Option<(&'static str, &'static str)> {
        match self {
            Self::Lint | Self::Rust => None,
            Self::Strace => Some(("strace true", "strace, and allow it to trace other processes")),
            Self::Shell => Some(("which shellcheck", "shellcheck")),
            Self::Languages => Some((
                "which python3 ruff cmake c++ clang-tidy-22 clang-format-22",
                "Python 3.15, ruff, CMake 4.4, GCC 16, clang-tidy-22 and clang-format-22",
            )),
            Self::Dashboard => Some((
                "which npm chromium prometheus carbon-cache krb5kdc python3 cmake",
                "Node.js 26, Python 3.15, CMake 4.4, and Debian's chromium, prometheus, graphite-carbon and krb5-kdc",
            )),
            Self::Kubernetes => Some((
                "xtask/kubernetes/cgroups check",
                "a kernel with cgroup v1, and run it as root",
            )),
            Self::Packages => Some(("cargo deny --version", "cargo-deny")),
            Self::Soak => Some((
                "unshare --net --mount which mvn pg_createcluster ip",
                "Maven, Java 25, PostgreSQL and iproute2, and run it as root",
            )),
            Self::Zookeeper => Some(("dpkg --status zookeeper", "Debian's zookeeper")),
            Self::S3 => Some((
                "weed version",
                "SeaweedFS (conda-forge has `seaweedfs`), with `weed` on the path",
            )),
            Self::Kafka => Some((
                "which mvn pg_createcluster mariadb redis-server",
                "Maven 3.10, Java 25 and the databases",
            )),
            Self::Databases => Some((
                "dpkg --status postgresql mariadb-server redis-server",
                "Debian's postgresql, mariadb-server and redis-server",
            )),
            Self::Yarn => Some((
                "which mvn python3 cmake krb5kdc kadmin.local kinit",
                "Maven, Java 25, Python 3.15, CMake 4.4, and Debian's krb5-kdc, krb5-admin-server and krb5-user",
            )),
            Self::Namespaces => Some((
                "unshare --map-root-user --net ip link",
                "iproute2, and allow user namespaces",
            )),
            Self::Storm => {
                Some(("which mvn javac python node", "Maven 3.10, Java 25, Python and Node.js"))
            }
            Self::Peers => Some(("mvn --version", "Maven 3.10 and Java 25")),
        }
    }

    fn commands(self) -> &'static [&'static str] {
        match self {
            Self::Lint => &[
                "cargo fmt --all --check",
                "cargo clippy --locked --workspace --all-features --all-targets -- -D warnings",
                "cargo doc --locked --no-deps -p ardea -p ardea-yarn",
            ],
            Self::Rust => &[
                "cargo test --locked --workspace --all-features --no-fail-fast -- --skip zookeeper --skip on_s3 --skip on_kafka --skip on_postgres --skip on_mysql --skip on_redis --skip on_jvm --skip with_sdks --skip with_monitors --skip on_kubernetes --skip on_yarn --skip in_a_soak --skip under_strace --skip in_namespaces",
            ],
            Self::Zookeeper => &["TESTS zookeeper --skip on_jvm"],
            Self::S3 => &["TESTS on_s3"],
            Self::Kafka => &["TESTS on_kafka"],
            Self::Databases => &["TESTS on_postgres on_mysql on_redis"],
            Self::Storm => &["mvn -B -q -f sdk/java compile checkstyle:check", "TESTS on_jvm"],
            Self::Yarn => &["TESTS on_yarn"],
            Self::Namespaces => &["TESTS in_namespaces"],
            Self::Strace => &["TESTS under_strace"],
            Self::Shell => &["shellcheck .ci/run crates/cli/templates/test.sh SCRIPTS"],
            Self::Soak => &["cargo xtask chaos --faults 12"],
            Self::Packages => &[
                "cargo deny --locked --workspace --all-features check --hide-inclusion-graph licenses sources",
            ],
            Self::Dashboard => &[
                "npm ci --silent --prefix crates/dashboard",
                "npm run --silent --prefix crates/dashboard lint",
                "npm test --prefix crates/dashboard",
                "TESTS with_monitors",
            ],
            Self::Kubernetes => &[
                "xtask/kubernetes/run cargo test --frozen --workspace --all-features --test commands on_kubernetes",
            ],
            Self::Languages => &[
                "ruff check --no-cache",
                "ruff format --no-cache --check --exclude *.md",
                "mypy --strict --cache-dir=/dev/null sdk/python/python examples/python",
                "clang-format-22 --dry-run -Werror CPP HPP",
                "clang-tidy-22 --quiet CPP -- -std=c++23 -Isdk/cpp/include",
                "pytest -q -p no:cacheprovider sdk/python/tests",
                "TESTS with_sdks",
            ],
            Self::Peers => &[
                "cargo fmt --manifest-path bench/timely/Cargo.toml --check",
                "cargo clippy --locked --manifest-path bench/timely/Cargo.toml -- -D warnings",
                "cargo fmt --manifest-path bench/renoir/Cargo.toml --check",
                "cargo clippy --locked --manifest-path bench/renoir/Cargo.toml -- -D warnings",
                "mvn -B -q -f bench/jvm compile checkstyle:check",
            ],
        }
    }

    /// Whether it mostly waits for servers. Those suites run beside the others.
    fn waits(self) -> bool {
        matches!(self, Self::Kafka | Self::Kubernetes | Self::Yarn | Self::Soak)
    }

    /// Whether it runs tests that are built with the workspace.
    fn needs_build(self) -> bool {
        !matches!(self, Self::Lint | Self::Shell | Self::Packages | Self::Peers)
    }

    /// Its output is printed whole at its end, so that it doesn't mix with another's. An error repeats its panics.
    fn run(self) -> Result<()> {
        let (started, path) = (Instant::now(), target().join(format!("{self:?}.log")));
        eprintln!("the suite {self:?} writes to {}", path.display());
        let ran = self.run_into(&File::create(&path)?);
        let log = String::from_utf8_lossy_owned(fs::read(path)?);
        eprintln!("{log}the suite {self:?} took {} s", started.elapsed().as_secs());
        let panics = log.match_indices("panicked at").flat_map(|(at, _)| log[at..].lines().take(6));
        let panics = String::from_iter(panics.take(30).map(|it| format!("\n    {it:.600}")));
        ran.map_err(|error| anyhow!("{error:#}{panics}"))
    }

    fn run_into(self, log: &File) -> Result<()> {
        let python = sdk::folder(false)?.join("python/bin");
        for words in self.commands() {
            let words = words.replace("CPP", CPP).replace("HPP", HPP).replace("SCRIPTS", SCRIPTS);
            let mut command = command(&words.replace("TESTS", TESTS));
            if words.starts_with("clang-tidy") {
                command.arg(format!("--gcc-install-dir={}", gcc_folder()?));
            }
            if self == Self::Languages {
                let path = std::env::var_os("PATH").unwrap_or_default();
                let all = [python.clone()].into_iter().chain(std::env::split_paths(&path));
                command.env("PATH", std::env::join_paths(all)?);
            }
            if matches!(self, Self::Dashboard | Self::Kubernetes) {
                command.env("ARDEA", std::path::absolute(target().join("debug/ardea"))?);
                command.env("ARDEA_PYTHON", python.join("python"));
            }
            command.env("CARGO_TARGET_DIR", target()).env("RUSTDOCFLAGS", "-D warnings");
            execute_into(&mut command, log)?;
        }
        Ok(())
    }
}

/// Where clang finds the standard library of the compiler that is in use.
fn gcc_folder() -> Result<String> {
    let library = output(&mut command("c++ -print-libgcc-file-name"))?;
    Ok(library.trim_end().trim_end_matches("libgcc.a").to_owned())
}

pub fn run(chosen: &[Suite]) -> Result<()> {
    let mut suites = if chosen.is_empty() { Suite::value_variants() } else { chosen }.to_vec();
    let mut skipped = Vec::new();
    suites.retain(|suite| {
        let missing = suite.needs().filter(|(probe, _)| !succeeds(probe));
        skipped.extend(missing.map(|it| format!("skipped the suite {suite:?}: install {}", it.1)));
        missing.is_none()
    });
    if suites.iter().any(|it| matches!(it, Suite::Languages | Suite::Dashboard | Suite::Yarn)) {
        sdk::header(false).and_then(|()| sdk::build(false))?;
    } else if suites.iter().any(|it| it.needs_build()) {
        execute(&mut command(sdk::DEBUG))?;
    }
    let lane = |waits: bool| {
        let own = suites.iter().filter(|it| it.waits() == waits);
        Vec::from_iter(own.filter_map(|it| Some(format!("{it:?}: {:#}", it.run().err()?))))
    };
    let failures = std::thread::scope(|scope| {
        let other = scope.spawn(|| lane(true));
        [lane(false), other.join().expect("a lane that doesn't panic")].concat()
    });
    skipped.iter().for_each(|line| eprintln!("{line}"));
    ensure!(failures.is_empty(), "suites have failed\n{}", failures.join("\n"));
    let in_ci = std::env::var("CI").is_ok_and(|value| value == "true");
    ensure!(skipped.is_empty() || !in_ci, "no suite may be skipped when CI=true");
    Ok(())
}

/// Runs the soak in namespaces of its own, which have no way out.
pub fn chaos(faults: u64, seed: u64) -> Result<()> {
    let test = "cargo test --frozen --workspace --all-features --test commands";
    Hadoop::fetch().and_then(|_| Kafka::fetch())?;
    execute(&mut command(sdk::DEBUG))?;
    let mut soak = command(&format!("unshare --net --mount {test} -- --nocapture in_a_soak"));
    execute(soak.env("ARDEA_FAULTS", faults.to_string()).env("ARDEA_SEED", seed.to_string()))
}
