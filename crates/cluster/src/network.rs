//! A stream manager's connections to the others: one for each pair, made again whenever it breaks.
//!
//! Whichever end knows the other's address calls. The newest connection replaces the one before,
//! unless it comes from a generation that has been replaced. Each stage has its own connections.

use std::collections::BTreeMap;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, mpsc};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use ardea_linux::process::wake_politely;
use ardea_master::{Identity, Peer};
use ardea_runtime::stream_manager::{Input, Network};
use ardea_transport::{Board, Bridge, Reason, Shared};
use tokio::io::{AsyncBufRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use crate::connection::{Connection, Tls, receive, send, within};

/// The longest that a tuple waits in an open batch.
const DOZE: Duration = Duration::from_millis(2);
/// What a stream manager's sockets may read at once, together.
const BUFFERS: usize = 1 << 20;

/// Where a peer is, and its connection if it has called.
type Contact = (Peer, Option<Connection>);

pub struct Peers {
    pub own: Peer,
    pub tls: Tls,
    pub listener: Option<std::net::TcpListener>,
    pub runtime: Handle,
    pub stream_manager: mpsc::Sender<Input>,
    /// By stage and container. A link ends when it is taken out.
    pub contacts: Arc<Mutex<Contacts>>,
    /// The board of each stage.
    pub boards: BTreeMap<u64, Arc<Shared<Board>>>,
}

/// What all links share.
struct Common {
    stage: u64,
    own: Peer,
    tls: Tls,
    board: Shared<Board>,
    /// The links that have yet to hear from their peer.
    unheard: AtomicUsize,
    stream_manager: mpsc::Sender<Input>,
}

struct Link {
    bridge: Mutex<Bridge>,
    has_output: Notify,
    heard: std::sync::Once,
    common: Arc<Common>,
}

impl Network for Peers {
    fn start(&mut self, stage: u64, bridges: BTreeMap<usize, Bridge>, board: Shared<Board>) {
        wake_politely();
        self.runtime.spawn(async { wake_politely() });
        self.tls.buffer = (BUFFERS / bridges.len()).clamp(4 << 10, 128 << 10);
        let (own, tls, unheard) = (self.own.clone(), self.tls.clone(), bridges.len().into());
        let held =
            Arc::downgrade(self.boards.entry(stage).or_insert_with(|| Arc::new(board.clone())));
        let common = Arc::new(Common {
            stage,
            own,
            tls,
            board,
            unheard,
            stream_manager: self.stream_manager.clone(),
        });
        let mut links = Vec::new();
        for (container, bridge) in bridges {
            let link = Link {
                bridge: bridge.into(),
                has_output: Notify::new(),
                heard: std::sync::Once::new(),
                common: common.clone(),
            };
            let (link, (sender, receiver)) = (Arc::new(link), unbounded_channel());
            self.runtime.spawn(link.clone().tend(receiver));
            links.push(link);
            lock(&self.contacts).insert((stage, container), sender);
        }
        std::thread::spawn(move || watch_rings(&links, &common.board, || held.strong_count() == 0));
        let Some(listener) = self.listener.take() else { return };
        let (contacts, own) = (self.contacts.clone(), self.own.identity);
        let accept = move |mut connection: Connection| {
            let contacts = contacts.clone();
            async move {
                let (peer, callee, stage): (Peer, Identity, u64) = receive(&mut connection).await?;
                let link = lock(&contacts)
                    .get(&(stage, peer.identity.container))
                    .filter(|_| callee == own)
                    .cloned();
                link.and_then(|it| it.send((peer, Some(connection))).ok()).context("a wrong number")
            }
        };
        self.runtime.spawn(self.tls.clone().serve(listener, accept));
    }

    fn stop(&mut self, stage: u64) {
        lock(&self.contacts).retain(|it, _| it.0 != stage);
        self.boards.remove(&stage).map(Arc::unwrap_or_clone).inspect(|it| it.doorbell.force());
    }

    fn meet(&mut self, peers: &[Peer]) {
        let contacts = lock(&self.contacts);
        for (stage, peer) in
            self.boards.keys().flat_map(|stage| peers.iter().map(move |it| (*stage, it)))
        {
            contacts
                .get(&(stage, peer.identity.container))
                .inspect(|it| drop(it.send((peer.clone(), None))));
        }
    }
}

type Contacts = BTreeMap<(u64, usize), UnboundedSender<Contact>>;

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect("no panic under this lock")
}

/// Sleeps on the bridges' doorbell, and moves what the rings have to the links.
fn watch_rings(links: &[Arc<Link>], board: &Board, is_over: impl Fn() -> bool) {
    let (mut is_open, mut looked_at) = (false, Instant::now());
    while !is_over() {
        let (dozing, eager) = (std::mem::take(&mut is_open), looked_at.elapsed() >= DOZE);
        looked_at = if eager { Instant::now() } else { looked_at };
        let wanted = Reason::BATCH | Reason::CREDIT;
        board.doorbell.wait(
            if dozing { wanted } else { wanted | Reason::OPENED },
            dozing.then_some(DOZE),
            || {
                for link in links {
                    let mut bridge = link.bridge();
                    is_open |= bridge.is_open();
                    if bridge.poll(eager) {
                        link.has_output.notify_one();
                    }
                }
                is_open && !dozing || is_over()
            },
        );
    }
}

impl Link {
    fn bridge(&self) -> MutexGuard<'_, Bridge> {
        lock(&self.bridge)
    }

    /// Keeps a connection to the newest generation of one container.
    async fn tend(self: Arc<Self>, mut contacts: UnboundedReceiver<Contact>) -> Option<()> {
        let ((mut peer, mut accepted), mut bridged) = (contacts.recv().await?, None);
        loop {
            let generation = peer.identity.generation;
            let newer = async {
                loop {
                    let (peer, call) = contacts.recv().await?;
                    if peer.identity.generation > generation
                        || peer.identity.generation == generation && call.is_some()
                    {
                        return Some((peer, call));
                    }
                }
            };
            let contact = tokio::select! {
                contact = newer => contact?,
                never = self.stay_connected(&peer, accepted.take(), &mut bridged) => never,
            };
            self.bridge().disconnect();
            (peer, accepted) = contact;
        }
    }

    async fn stay_connected(
        &self,
        peer: &Peer,
        mut accepted: Option<Connection>,
        bridged: &mut Option<Identity>,
    ) -> ! {
        let Common { stage, own, tls, board, .. } = &*self.common;
        // If both ends called at once, each would drop its own call for the other's.
        let pause = Duration::from_millis(if own.identity.container < peer.identity.container {
            50
        } else {
            500
        });
        let mut failures = 0;
        loop {
            let attempt = async {
                let connection = match accepted.take() {
                    Some(mut connection) => {
                        send(&mut connection, &true).await.map(|()| connection)?
                    }
                    None => {
                        let mut connection = tls.connect(&peer.address).await?;
                        send(&mut connection, &(own, peer.identity, stage)).await?;
                        within(Duration::from_secs(20), receive::<bool>(&mut connection))
                            .await
                            .map(|_| connection)?
                    }
                };
                self.bridge()
                    .connect(bridged.replace(peer.identity).is_some_and(|it| it != peer.identity));
                board.doorbell.force();
                failures = 0;
                self.carry(connection).await
            };
            let error = attempt.await.expect_err("it ends only when it fails");
            self.bridge().disconnect();
            if failures == 2 {
                crate::log(format!(
                    "no connection to container {}: {error:#}",
                    peer.identity.container
                ));
            }
            failures += 1;
            tokio::time::sleep(pause * failures.min(8)).await;
        }
    }

    /// Sends and receives at once. Neither ever waits for the other, or for an instance.
    async fn carry(&self, mut connection: Connection) -> Result<()> {
        let (mut buffer, mut written, mut has_output) =
            (Vec::new(), 0, Box::pin(self.has_output.notified()));
        std::future::poll_fn(|context| {
            let mut connection = Pin::new(&mut connection);
            while let std::task::Poll::Ready(bytes) = connection.as_mut().poll_fill_buf(context)? {
                let len = self.take(bytes)?;
                connection.as_mut().consume(len);
            }
            while has_output.as_mut().poll(context).is_ready() {
                has_output.set(self.has_output.notified());
            }
            loop {
                if written == buffer.len() {
                    let mut bridge = self.bridge();
                    bridge.poll(false);
                    bridge.take_output(&mut buffer);
                    written = 0;
                }
                if buffer.is_empty() {
                    std::task::ready!(connection.poll_flush(context))?;
                    return std::task::Poll::Pending;
                }
                written +=
                    std::task::ready!(connection.as_mut().poll_write(context, &buffer[written..]))?;
            }
        })
        .await
    }

    fn take(&self, bytes: &[u8]) -> Result<usize> {
        ensure!(!bytes.is_empty(), "the connection was closed");
        self.bridge().receive(bytes)?;
        self.heard.call_once(|| {
            if self.common.unheard.fetch_sub(1, Relaxed) == 1 {
                let _ = self.common.stream_manager.send(Input::Linked(self.common.stage));
            }
        });
        Ok(bytes.len())
    }
}
