//! Containers that are kept from one task to the next, as Apache REEF keeps its evaluators.
//!
//! The container's process calls [`serve`], and the master gives it tasks through [`Evaluators`].
//! It proves itself with a secret from its token file. Tasks and results travel as plain text.

use std::collections::HashMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};

use crate::{Container, ContainerId, Driver, Launch};

const ADDRESS: &str = "EVALUATOR_MASTER";
const SECRET: &str = "evaluator";
const GREETING: Duration = Duration::from_secs(10);

type Secret = [u8; 16];

/// A container that waits for a task.
pub struct Idle {
    /// Which one.
    pub container: ContainerId,
    /// The result of its last task, if it has had one.
    pub result: Option<String>,
    socket: Arc<TcpStream>,
}

impl Idle {
    /// Gives it a task. If it has died meanwhile, the driver tells of its completion.
    pub fn assign(self, task: &str) {
        let _ = send(&self.socket, task);
    }
}

fn send(mut socket: &TcpStream, text: &str) -> Result<()> {
    Ok(socket.write_all((serde_json::to_string(text)? + "\n").as_bytes())?)
}

fn receive(socket: &TcpStream) -> impl Iterator<Item = String> {
    BufReader::new(socket).lines().map_while(|line| serde_json::from_str(&line.ok()?).ok())
}

/// The master's end.
pub struct Evaluators {
    address: String,
    expected: Arc<Mutex<HashMap<Secret, ContainerId>>>,
}

impl Evaluators {
    /// Listens on this node's address.
    pub fn new(tell: impl Fn(Idle) + Clone + Send + 'static) -> Result<Self> {
        let listener = TcpListener::bind((env::var("NM_HOST")?, 0))?;
        let this = Self { address: listener.local_addr()?.to_string(), expected: Arc::default() };
        let expected = this.expected.clone();
        let attend = move |mut socket: TcpStream| {
            let mut secret = Secret::default();
            socket
                .set_read_timeout(Some(GREETING))
                .and_then(|()| socket.read_exact(&mut secret))
                .ok()?;
            let container = expected.lock().ok()?.remove(&secret)?;
            let socket = socket.set_read_timeout(None).map(|()| Arc::new(socket)).ok()?;
            let results = [None].into_iter().chain(receive(&socket).map(Some));
            results.for_each(|result| tell(Idle { container, result, socket: socket.clone() }));
            Some(())
        };
        thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let attend = attend.clone();
                thread::spawn(move || attend(socket));
            }
        });
        Ok(this)
    }

    /// Starts a process that calls [`serve`].
    pub fn launch(&self, driver: &Driver, container: &Container, mut launch: Launch) {
        let secret = uuid::Uuid::new_v4().into_bytes();
        self.expected.lock().expect("no panic under the lock").insert(secret, container.id);
        launch.environment.insert(ADDRESS.to_owned(), self.address.clone());
        launch.credentials.add_secret_key(SECRET, secret.into());
        driver.launch(container, &launch);
    }
}

/// Does each task that the master sends, until that has gone.
pub fn serve(mut work: impl FnMut(&str) -> String) -> Result<()> {
    let (mut socket, credentials) =
        (TcpStream::connect(env::var(ADDRESS)?)?, crate::own_credentials()?);
    socket.write_all(credentials.secret_key(SECRET).context("it has no secret")?)?;
    receive(&socket).try_for_each(|task| send(&socket, &work(&task)))
}
