//! What an ApplicationMaster wants, and how much of it the ResourceManager has been told.
//!
//! Each wanted container has an id of its own, so a grant is matched by that and never by its size,
//! which schedulers round. A row that is sent replaces the ResourceManager's.

use std::collections::{BTreeMap, BTreeSet};

use crate::{ContainerId, Request, RequestId, proto};

#[derive(Default)]
pub struct Book {
    last_id: i64,
    wanted: BTreeMap<RequestId, Request>,
    /// The requests whose rows are to be sent, with 1 or 0 as their count.
    unsent: BTreeMap<RequestId, (Request, u32)>,
    /// The containers that have been given back and aren't known to be over, and whether that was sent.
    released: BTreeMap<ContainerId, bool>,
    pub avoided: BTreeSet<String>,
    blacklist: BTreeSet<String>,
    pub nodes: usize,
}

impl Book {
    pub fn request(&mut self, request: Request) -> RequestId {
        self.last_id += 1;
        self.wanted.insert(RequestId(self.last_id), request.clone());
        self.unsent.insert(RequestId(self.last_id), (request, 1));
        RequestId(self.last_id)
    }

    /// Ends a request that was granted or withdrawn, and says whether it still stood.
    pub fn close(&mut self, id: RequestId) -> bool {
        self.wanted.remove(&id).map(|it| self.unsent.insert(id, (it, 0))).is_some()
    }

    /// The same for one that was refused, of which even a row with no count would be refused again.
    pub fn withdraw(&mut self, id: RequestId) -> bool {
        self.unsent.remove(&id);
        self.wanted.remove(&id).is_some()
    }

    pub fn release(&mut self, id: ContainerId) {
        self.released.entry(id).or_default();
    }

    pub fn completed(&mut self, id: ContainerId) {
        self.released.remove(&id);
    }

    pub fn is_waiting(&self) -> bool {
        !self.wanted.is_empty()
    }

    /// Makes the next message say everything again, for a ResourceManager that has forgotten.
    pub fn repeat(&mut self) {
        self.unsent.extend(self.wanted.iter().map(|(id, it)| (*id, (it.clone(), 1))));
        self.released.values_mut().for_each(|is_sent| *is_sent = false);
        self.blacklist.clear();
    }

    /// Takes what is yet to be said.
    pub fn message(&mut self, response: i32) -> proto::AllocateRequest {
        let rows = |(id, (Request { size, place }, count)): (RequestId, (Request, u32))| {
            // A host counts only with a row for its rack, and is the only choice if neither that nor `*` is relaxed.
            let named =
                place.clone().into_iter().flat_map(|(host, rack)| [(host, true), (rack, false)]);
            named.chain([("*".to_owned(), place.is_none())]).map(move |(place, relaxed)| {
                proto::Ask {
                    priority: proto::Priority { priority: 1 },
                    place,
                    size: size.into(),
                    count,
                    relaxed,
                    request: id.0,
                }
            })
        };
        let unsent = self
            .released
            .iter_mut()
            .filter_map(|(id, is_sent)| (!std::mem::replace(is_sent, true)).then_some(*id));
        let releases = unsent.map(Into::into).collect();
        let blacklist =
            if self.avoided.len() < self.nodes { self.avoided.clone() } else { BTreeSet::new() };
        let old = std::mem::replace(&mut self.blacklist, blacklist);
        proto::AllocateRequest {
            asks: std::mem::take(&mut self.unsent).into_iter().flat_map(rows).collect(),
            releases,
            blacklist: proto::Blacklist {
                additions: self.blacklist.difference(&old).cloned().collect(),
                removals: old.difference(&self.blacklist).cloned().collect(),
            },
            response,
        }
    }
}
