//! Notices that this computer has slept, or that its clock was set.

/// Ticks come at least once a second, so a longer silence means that this node was not running.
const LONGEST_TICK_S: f64 = 2.5;

#[derive(Debug)]
pub struct Clock {
    last: f64,
}

impl Clock {
    pub fn new(now: f64) -> Self {
        Self { last: now }
    }

    /// How far the clock has jumped since the last event, if it has.
    pub fn advance(&mut self, now: f64) -> Option<f64> {
        let step = now - std::mem::replace(&mut self.last, now);
        (!(0.0..LONGEST_TICK_S).contains(&step)).then_some(step)
    }
}
