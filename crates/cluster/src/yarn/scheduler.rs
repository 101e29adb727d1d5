//! Between the master's state machine and the driver of an ApplicationMaster.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ardea_master::{Event, Exit, Grant, Identity, Request};
use ardea_plan::Resources;
use ardea_runtime::{Input, Scheduler};
use ardea_yarn::{Container, Credentials, Driver, Event as News, RequestId};

use super::{Shipment, explain, size_of};
use crate::package::Package;

#[derive(Default)]
struct Books {
    /// Each with the container of the plan that it is for, and its size.
    requests: HashMap<RequestId, (usize, Resources)>,
    /// By the text of their ids.
    held: BTreeMap<String, Container>,
}

/// What has been asked for and granted. It hears the driver, and tells the master.
#[derive(Clone)]
pub struct Ledger {
    books: Arc<Mutex<Books>>,
    master: Sender<Input>,
}

impl Ledger {
    pub fn new(master: Sender<Input>) -> Self {
        Self { books: Arc::default(), master }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().expect("no panic under the lock")
    }

    pub fn hear(&self, news: News) {
        let (mut books, tell) = (self.books(), |event| drop(self.master.send(Input::Event(event))));
        match news {
            News::Allocated(request, granted) => {
                let (id, host) = (granted.id.to_string(), granted.host.clone());
                books.held.insert(id.clone(), granted);
                // YARN's own figures are rounded, and may not count cores. A grant that fits nothing is given back.
                let nothing = (0, Resources { millicores: 0, memory: 0, disk: 0 });
                let (container, size) = books.requests.remove(&request).unwrap_or(nothing);
                tell(Event::Granted(Grant { id, container, host, size }));
            }
            News::Survived(container) => {
                drop(books.held.insert(container.id.to_string(), container))
            }
            News::Completed(id, exit) => {
                books.held.remove(&id.to_string());
                let exit = match exit.status {
                    ardea_yarn::Exit::PREEMPTED => Exit::Preempted,
                    _ if exit.is_own_fault() => Exit::Failed(explain(&exit.to_string())),
                    _ => Exit::HostLost(exit.diagnostics),
                };
                tell(Event::Exited(id.to_string(), exit));
            }
            News::Preempted(id) => {
                tell(Event::Leaving(id.to_string(), "YARN wants its room".to_owned()))
            }
            News::Decommissioning(host) => {
                for (id, _) in books.held.iter().filter(|it| it.1.host == host) {
                    tell(Event::Leaving(id.clone(), format!("{host} is being decommissioned")));
                }
            }
            News::Rejected(requests, cause) => {
                let refused = requests.iter().filter_map(|it| books.requests.remove(it));
                refused.for_each(|it| tell(Event::Refused(it.0, cause.clone())));
            }
            News::WrittenOff(cause) => {
                crate::log(format!("leaving, since YARN has written this attempt off: {cause}"));
                std::process::exit(0);
            }
        }
    }
}

pub struct Allocator {
    pub driver: Driver,
    pub ledger: Ledger,
    pub shipment: Shipment,
    pub credentials: Arc<Mutex<Credentials>>,
    /// The master's.
    pub address: String,
}

impl Scheduler for Allocator {
    fn request(&mut self, Request { container, size, host, avoid }: Request) {
        self.cancel(container);
        self.driver.avoid(avoid.into_iter().collect());
        let rack = |host: &String| {
            self.shipment.racks.get(host).map_or("/default-rack", |it| it).to_owned()
        };
        let request = ardea_yarn::Request {
            size: size_of(size),
            place: host.map(|it| (it.clone(), rack(&it))),
        };
        // The lock is taken first, so that the grant can't come before this entry.
        let mut books = self.ledger.books();
        books.requests.insert(self.driver.request(request), (container, size));
    }

    fn cancel(&mut self, container: usize) {
        let mut books = self.ledger.books();
        books
            .requests
            .extract_if(|_, it| it.0 == container)
            .for_each(|it| self.driver.cancel(it.0));
    }

    fn launch(
        &mut self,
        grant: &str,
        Identity { container, generation }: Identity,
        revision: &str,
    ) {
        if revision != self.shipment.revision {
            match Package::read_revision(self.shipment.folder.as_ref(), revision) {
                Ok(package) => self.shipment = package.shipment,
                Err(error) => {
                    let exit = Event::Exited(grant.to_owned(), Exit::Failed(format!("{error:#}")));
                    return drop(self.ledger.master.send(Input::Event(exit)));
                }
            }
        }
        let credentials = self.credentials.lock().expect("no panic under the lock").clone();
        let arguments =
            ["yarn-container", &container.to_string(), &generation.to_string(), &self.address];
        if let Some(granted) = self.ledger.books().held.get(grant) {
            crate::log(format!("launching container {container} as {grant}, on {}", granted.host));
            self.driver.launch(granted, &self.shipment.launch(&arguments, credentials));
        }
    }

    fn release(&mut self, grant: &str) {
        self.ledger.books().held.remove(grant).inspect(|it| self.driver.release(it.id));
    }

    fn grants(&mut self) -> Vec<String> {
        self.ledger.books().held.keys().cloned().collect()
    }

    /// A node must first copy the executables. If that fails, YARN says so at once.
    fn launch_time(&self) -> Duration {
        Duration::from_secs(90)
    }

    fn is_elastic(&self) -> bool {
        false
    }
}
