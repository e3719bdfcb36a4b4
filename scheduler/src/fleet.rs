//! An asker's view of the members, itself included.

use std::sync::Arc;

use covey_protocol::{Advert, Holding, ModelAdvert, NodeId};

#[derive(Debug, Clone)]
pub struct Computer {
    pub id: NodeId,
    pub name: String,
    /// Present while it is online.
    pub link: Option<Link>,
    /// The latest that it sent, remembered while it is offline.
    pub advert: Option<Arc<Advert>>,
    /// When that advert arrived.
    pub heard_at: f64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Link {
    /// Differs for every connection. Messages in flight may be lost when it changes.
    pub serial: u64,
    pub round_trip_s: f64,
}

impl Computer {
    pub fn models(&self) -> &[ModelAdvert] {
        self.advert.as_ref().map_or(&[], |advert| &advert.models)
    }

    /// Empty while it is offline, since nothing is then known of its queue.
    pub fn queue(&self) -> &[Holding] {
        self.link.and(self.advert.as_ref()).map_or(&[], |advert| &advert.queue)
    }
}
