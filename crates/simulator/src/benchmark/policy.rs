//! Covey's placement, and two simpler rules played by naming a computer for each piece.
//!
//! The rules see the same adverts and use the same runners, so they too get fair queues, warm
//! models and short jobs between steps. Each breaks its ties by the other, and then at random.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use covey_protocol::{JobId, Stage};
use rand::RngExt;

use crate::{Ask, World};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Policy {
    Covey,
    /// 100 points for a GPU, and 20 for the asker's own computer.
    FixedPoints,
    FewestJobs,
}

impl Policy {
    pub const ALL: [Self; 3] = [Self::Covey, Self::FixedPoints, Self::FewestJobs];

    /// The jobs that together do what was asked.
    pub(super) fn submit(self, world: &mut World, asker: usize, ask: &Ask) -> Vec<JobId> {
        if self == Self::Covey {
            return vec![world.ask(asker, ask)];
        }
        let pin = |part| {
            let mut piece = Ask { parts: vec![part], ..ask.clone() };
            let runner = self.choose(world, asker, ask);
            piece.wishes.only_on = Some(world.id(runner));
            world.ask(asker, &piece)
        };
        ask.parts.iter().cloned().map(pin).collect()
    }

    fn choose(self, world: &mut World, asker: usize, ask: &Ask) -> usize {
        let lots: Vec<u32> = world.nodes.iter().map(|_| world.random.random()).collect();
        let rank = |&n: &usize| {
            let points = 100 * u8::from(world.nodes[n].machine.has_gpu) + 20 * u8::from(n == asker);
            let jobs = jobs_on(world, asker, n);
            (if self == Self::FewestJobs { jobs } else { 0 }, Reverse(points), jobs, lots[n])
        };
        let is_able = |&n: &usize| world.nodes[n].machine.able_to_run(&ask.model).count() > 0;
        (0..world.nodes.len()).filter(is_able).min_by_key(rank).expect("some computer can run it")
    }
}

/// Those in the runner's advert, and the asker's own that it does not show yet.
fn jobs_on(world: &World, asker: usize, runner: usize) -> usize {
    let (asker, runner) = (world.asker(asker), world.id(runner));
    let queue = asker.computer(runner).into_iter().flat_map(|computer| computer.queue());
    let listed = queue.filter(|holding| holding.stage != Stage::Finished).map(|h| h.attempt);
    let own = asker.jobs().flat_map(|job| &job.pieces).flat_map(|piece| piece.live());
    let own = own.filter(|attempt| attempt.runner == runner).map(|attempt| attempt.id);
    listed.chain(own).collect::<BTreeSet<_>>().len()
}
