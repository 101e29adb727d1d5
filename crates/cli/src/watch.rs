//! `ardea ui`, `ardea token` and `ardea tail`.

use std::io::{self, Write};
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::{Context, Result};
use ardea_cluster::{Client, Namespace};
use ardea_dashboard::{Claims, Key};
use ardea_master::{Question, Sample};
use ardea_plan::{Place, Problems};

use crate::{Named, Target, manage, print, quietly, say};

const HOUR: Duration = Duration::from_secs(3600);

#[derive(clap::Args)]
pub struct Ui {
    /// Show this cluster, or only a role or an environment of it
    #[arg(long, value_name = "CLUSTER[/ROLE[/ENV]]", default_value = "local")]
    cluster: Vec<String>,
    /// Listen here. Off loopback, it takes credentials only over TLS
    #[arg(long, default_value_t = Ipv4Addr::LOCALHOST.into())]
    address: IpAddr,
    /// Listen on this port, or with 0 on any
    #[arg(long, default_value_t = 4100)]
    port: u16,
}

impl Ui {
    pub fn run(self) -> Result<()> {
        let chosen =
            self.cluster.iter().map(|it| Ok((Namespace::find(it)?, it.split('/').count())));
        let chosen = chosen.collect::<Result<_, Problems>>()?;
        let listener = ardea_cluster::listen_at((self.address, self.port).into())
            .context("choose another `--port`")?;
        let (scheme, address) = match self.address {
            it if it.is_unspecified() => (
                "https",
                format!(
                    "{}:{}",
                    ardea_linux::process::host_name(),
                    listener.0.local_addr()?.port()
                ),
            ),
            it => (if it.is_loopback() { "http" } else { "https" }, listener.1),
        };
        let (serve, token) = (
            ardea_dashboard::track(listener.0, chosen)?,
            Key::of_tracker()?.sign(&Claims::lasting(12 * HOUR, true)),
        );
        print(format!("{scheme}://{address}/?token={token}"))?;
        say(
            "that link is an operator's, for 12 hours; `ardea token` makes others. Ctrl-C ends the tracker",
        );
        serve()
    }
}

#[derive(clap::Args)]
pub struct Token {
    /// The topology whose own dashboard it is for, if not for the tracker
    name: Option<String>,
    #[command(flatten)]
    target: Target,
    /// Let it activate, deactivate, rescale and kill
    #[arg(long)]
    operator: bool,
    /// Limit it to the topologies of this role
    #[arg(long)]
    role: Option<String>,
    /// How long it works
    #[arg(long = "for", value_name = "TIME", default_value = "12h")]
    time: humantime::Duration,
}

impl Token {
    pub fn run(self) -> Result<()> {
        let key = match &self.name {
            Some(name) => {
                let mut client = Client::find(&self.target.namespace()?, name)?;
                if client.status()?.status.has_ended() {
                    let mistake = "it has ended, and its own dashboard with it; see it with `ardea ui`, or start it again with `ardea submit`";
                    return Err(Problems::from(Place::named(name).problem(mistake)).into());
                }
                Key::new(&client.secret()?)
            }
            None => Key::of_tracker()?,
        };
        print(key.sign(&Claims { role: self.role, ..Claims::lasting(*self.time, self.operator) }))
    }
}

/// The URL of a run's dashboard, with a viewer's token for an hour.
pub fn link(client: &mut Client) -> Option<String> {
    let url = client.dashboard().ok()??;
    Some(format!(
        "{url}?token={}",
        Key::new(&client.secret().ok()?).sign(&Claims::lasting(HOUR, false))
    ))
}

pub fn tail(topology: &Named, component: &str, mut left: usize) -> Result<()> {
    let (mut client, mut seen) = (topology.client()?, None);
    loop {
        let samples = match client
            .ask::<Vec<Sample>>(Question::Tuples(component.to_owned()), manage::PATIENCE)
        {
            Err(_) if seen.is_some() && client.status()?.status.has_ended() => return Ok(()),
            samples => samples?,
        };
        // Those of the first answer were taken for someone else, some time ago.
        let new = Vec::from_iter(
            samples.iter().filter(|it| seen.is_some_and(|seen| it.number > seen)).take(left),
        );
        let written = new.iter().try_for_each(|it| writeln!(io::stdout(), "{}", it.record));
        (left, seen) = (left - new.len(), samples.last().map(|it| it.number).or(seen).or(Some(0)));
        if left == 0 || written.is_err() {
            return quietly(written);
        }
        std::thread::sleep(Duration::from_millis(300));
    }
}
