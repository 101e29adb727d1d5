//! `cargo xtask with`: a command beside real services.

use std::ffi::OsString;
use std::process::{Command, ExitCode};
use std::sync::Arc;

use anyhow::{Context, Result};
use ardea_services::{Hadoop, Kafka, MariaDb, Postgres, Redis, S3, ZooKeeper};
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Service {
    /// Sets KAFKA_BROKERS
    Kafka,
    /// Sets POSTGRES_URL
    Postgres,
    /// MariaDB; sets MYSQL_URL
    Mysql,
    /// Sets REDIS_URL
    Redis,
    /// Sets ZOOKEEPER_SERVERS
    Zookeeper,
    /// Sets the AWS_* variables and S3_BUCKET
    S3,
    /// HDFS and YARN; sets HADOOP_CONF_DIR
    Yarn,
    /// The same with Kerberos; also sets KRB5_CONFIG and KRB5CCNAME
    KerberizedYarn,
    /// One node, in namespaces with no link to the outside; sets KUBECONFIG. It needs root and cgroup v1
    Kubernetes,
}

#[derive(clap::Args)]
pub struct Options {
    #[arg(required = true)]
    services: Vec<Service>,
    /// Make a Kafka topic, with two partitions
    #[arg(long = "topic", value_name = "NAME")]
    topics: Vec<String>,
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub fn run(
    Options { services, topics, command: words }: &Options,
    directory: &std::path::Path,
) -> Result<ExitCode> {
    if services.contains(&Service::Kubernetes) {
        enter_kubernetes(directory)?;
    }
    // Ctrl-C reaches the command by itself, and the services are then stopped as usual.
    signal_hook::flag::register(signal_hook::consts::SIGINT, Arc::default())?;
    let kafka = services.contains(&Service::Kafka).then(Kafka::start).transpose()?;
    for topic in topics {
        kafka.as_ref().context("a `--topic` needs `kafka`")?.create(topic, 2)?;
    }
    let postgres = services.contains(&Service::Postgres).then(Postgres::start).transpose()?;
    let mysql = services.contains(&Service::Mysql).then(MariaDb::start).transpose()?;
    let redis = services.contains(&Service::Redis).then(Redis::start).transpose()?;
    let zookeeper = services.contains(&Service::Zookeeper).then(ZooKeeper::start).transpose()?;
    let s3 = services.contains(&Service::S3).then(S3::start).transpose()?;
    let kerberos = services.contains(&Service::KerberizedYarn);
    let hadoop = (kerberos || services.contains(&Service::Yarn))
        .then(|| Hadoop::start(ardea_services::Options { kerberos, high_availability: false }))
        .transpose()?;
    let mut command = Command::new(&words[0]);
    command
        .args(&words[1..])
        .current_dir(directory)
        .envs(s3.iter().flat_map(S3::variables))
        .envs(hadoop.iter().flat_map(Hadoop::variables))
        .envs(kafka.iter().map(|it| ("KAFKA_BROKERS", &it.address)))
        .envs(postgres.iter().map(|it| ("POSTGRES_URL", &it.url)))
        .envs(mysql.iter().map(|it| ("MYSQL_URL", &it.url)))
        .envs(redis.iter().map(|it| ("REDIS_URL", &it.url)))
        .envs(zookeeper.iter().map(|it| ("ZOOKEEPER_SERVERS", &it.address)));
    let status = command.status().with_context(|| format!("can't start {}", words[0].display()))?;
    Ok(ExitCode::from(status.code().unwrap_or(1) as u8))
}

/// Starts this program again in the namespaces of a new cluster, unless it is in them. The cluster's image has
/// the `ardea` that `ARDEA` names, or else a release build.
pub fn enter_kubernetes(directory: &std::path::Path) -> Result<()> {
    if std::env::var_os("NODE_IP").is_some() {
        return Ok(());
    }
    let mut command = Command::new(std::path::absolute("xtask/kubernetes/run")?);
    if std::env::var_os("ARDEA").is_none() {
        crate::execute(&mut crate::command(crate::sdk::RELEASE))?;
        command.env("ARDEA", std::path::absolute(crate::target().join("release/ardea"))?);
    }
    command.arg(std::env::current_exe()?).args(std::env::args_os().skip(1)).current_dir(directory);
    Err(std::os::unix::process::CommandExt::exec(&mut command).into())
}
