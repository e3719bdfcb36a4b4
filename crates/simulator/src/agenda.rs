//! Simulated time, and the events that are still to come.

use std::collections::BTreeMap;

pub struct Agenda<E> {
    now: f64,
    /// By time and then by order of arrival. The bits of positive floats sort as they do.
    events: BTreeMap<(u64, u64), E>,
    added: u64,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        Self { now: 0.0, events: BTreeMap::new(), added: 0 }
    }

    pub fn now(&self) -> f64 {
        self.now
    }

    pub fn add(&mut self, after_s: f64, event: E) {
        self.added += 1;
        self.events.insert(((self.now + after_s).to_bits(), self.added), event);
    }

    /// Moves on to the next event, or to `limit` if none comes before it.
    pub fn next(&mut self, limit: f64) -> Option<E> {
        let next = self.events.first_entry().filter(|next| f64::from_bits(next.key().0) <= limit);
        self.now = next.as_ref().map_or(limit, |next| f64::from_bits(next.key().0));
        next.map(|next| next.remove())
    }
}
