//! A Kafka broker that is its own controller.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use rustix::process::Signal;

use crate::process::{output, run};
use crate::server::{PASSWORD, Server, Service};

const VERSION: &str = "4.4.0";

/// One broker, which makes no topic by itself.
pub struct Kafka {
    /// `HOST:PORT`.
    pub address: String,
    /// The same for TLS with SCRAM-SHA-256, as the user `ardea`.
    pub secure_address: String,
    /// Its process.
    pub server: Server,
    jars: PathBuf,
}

impl Kafka {
    /// Has Maven fetch it, unless that has been done.
    pub fn fetch() -> Result<PathBuf> {
        ardea_maven::jars("kafka", VERSION, include_str!("kafka.xml"))
    }

    /// Starts it, and waits until it serves.
    pub fn start() -> Result<Self> {
        let (server, jars) = (Server::new()?, Self::fetch()?);
        let [address, secure_address, controller] =
            [0, 1, 2].map(|it| format!("127.0.0.1:{}", server.ports.get(it)));
        let settings = format!(
            "process.roles=broker,controller node.id=1 log.dirs=data controller.quorum.voters=1@{controller} \
             listeners=PLAINTEXT://{address},SASL_SSL://{secure_address},CONTROLLER://{controller} \
             controller.listener.names=CONTROLLER \
             listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT \
             ssl.keystore.type=PEM ssl.keystore.location=server.pem sasl.enabled.mechanisms=SCRAM-SHA-256 \
             auto.create.topics.enable=false group.initial.rebalance.delay.ms=0 broker.session.timeout.ms=4000 \
             broker.heartbeat.interval.ms=500 log.cleaner.backoff.ms=200 log.cleaner.dedupe.buffer.size=4194304 \
             offsets.topic.replication.factor=1 offsets.topic.num.partitions=1 transaction.state.log.min.isr=1 \
             transaction.state.log.replication.factor=1 transaction.state.log.num.partitions=1 \
             transaction.abort.timed.out.transaction.cleanup.interval.ms=500"
        );
        let login = "listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;";
        fs::write(
            server.path("server.properties"),
            format!("{}\n{login}\n", settings.replace(' ', "\n")),
        )?;
        let mut this = Self { address, secure_address, server, jars };
        let format = format!(
            "format -c server.properties -t AAAAAAAAAAAAAAAAAAAAAg -S SCRAM-SHA-256=[name=ardea,password={PASSWORD}]"
        );
        run(this.java("kafka.tools.StorageTool").args(format.split(' ')))?;
        this.revive().map(|()| this)
    }

    /// A class of its jars.
    pub fn java(&self, class: &str) -> Command {
        let mut java = Command::new("java");
        java.args(["-Xmx1g", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-cp"])
            .arg(self.jars.join("*"));
        java.arg(class).current_dir(&self.server.folder);
        java
    }

    /// One of Kafka's tools, such as `TopicCommand`, which is told of this broker.
    pub fn tool(&self, name: &str, words: &str) -> Command {
        let mut tool = self.java(&format!("org.apache.kafka.tools.{name}"));
        tool.args(["--bootstrap-server", &self.address]).args(words.split(' '));
        tool
    }

    /// Makes a topic.
    pub fn create(&self, topic: &str, partitions: u32) -> Result<()> {
        output(
            &mut self.tool(
                "TopicCommand",
                &format!("--create --topic {topic} --partitions {partitions}"),
            ),
        )
        .map(drop)
    }
}

impl Service for Kafka {
    fn crash(&mut self) {
        self.server.end(Signal::KILL);
    }

    fn revive(&mut self) -> Result<()> {
        let (mut broker, address) = (self.java("kafka.Kafka"), self.address.clone());
        self.server.start(broker.arg("server.properties"), || serves(&address))
    }
}

/// Whether a broker answers a request for its versions, which it does only once it has started.
fn serves(address: &str) -> bool {
    use std::io::{Read, Write};
    let ask = || {
        let mut socket = std::net::TcpStream::connect(address)?;
        socket.set_read_timeout(Some(std::time::Duration::from_secs(1)))?;
        socket.write_all(&[0, 0, 0, 10, 0, 18, 0, 0, 0, 0, 0, 1, 0, 0])?;
        socket.read_exact(&mut [0; 4])
    };
    ask().is_ok()
}
