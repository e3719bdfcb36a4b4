//! What a runner tells the mesh about its models and its queue.

use covey_protocol::{Holding, ModelAdvert, Stage, Work};

use super::{Entry, Held, Installed, Runner};

impl Runner {
    pub fn models(&self, now: f64) -> Vec<ModelAdvert> {
        self.conditions.models.iter().map(|model| self.advertise(now, model)).collect()
    }

    /// The last reading, corrected for models loaded and unloaded since, so that it agrees with
    /// [`Self::models`].
    pub fn free_memory_bytes(&self) -> u64 {
        self.conditions.free_memory_bytes
    }

    /// In the order in which each engine will finish them.
    pub fn queue(&self, now: f64) -> Vec<Holding> {
        let passage = self.passage(now);
        let mut order: Vec<usize> = (0..self.entries.len()).collect();
        order.sort_by_key(|n| match &passage {
            Some(passage) if passage.short.contains(n) => 1,
            Some(passage) if passage.long == *n => 2,
            _ if self.entries[*n].run.is_some() => 0,
            _ => 3,
        });

        let mut warm: Vec<&str> = self.workers.iter().map(|w| w.digest.as_str()).collect();
        let holding = |n: usize| {
            let Entry { held: Held { id, asker, work, result }, turn_s, run } = &self.entries[n];
            let (stage, remaining_s) = match (run, result) {
                (Some(run), _) => {
                    let gap = passage.as_ref().filter(|p| p.long == n).and_then(|p| p.gap);
                    (Stage::Running { progress: run.progress.clone(), gap }, run.remaining_s(now))
                }
                (None, Some(_)) => (Stage::Finished, 0.0),
                (None, None) => {
                    let is_warm = warm.contains(&work.digest.as_str());
                    warm.extend((!is_warm).then_some(work.digest.as_str()));
                    (Stage::Queued, self.cost_s(work, is_warm))
                }
            };
            let (engine, model) = (work.engine.clone(), work.model.clone());
            let turn_s = turn_s - self.turn_s;
            Holding { attempt: *id, asker: *asker, engine, model, stage, remaining_s, turn_s }
        };
        order.into_iter().map(holding).collect()
    }

    pub(super) fn advertise(&self, now: f64, model: &Installed) -> ModelAdvert {
        ModelAdvert {
            info: model.info.clone(),
            engine: model.engine.clone(),
            loaded: self.workers.iter().any(|worker| worker.digest == model.info.digest),
            pace: self.history.pace(model, self.conditions.gflops),
            trouble: self.trouble(now, model).cloned(),
        }
    }

    pub(super) fn trouble<'a>(&'a self, now: f64, model: &'a Installed) -> Option<&'a String> {
        let rest = self.resting.iter().find(|((engine, id), rest)| {
            *engine == model.engine.name && *id == model.info.id && now < rest.until
        });
        model.trouble.as_ref().or(rest.map(|(_, rest)| &rest.cause))
    }

    pub(super) fn cost_s(&self, work: &Work, warm: bool) -> f64 {
        self.conditions.model(work).map_or(0.0, |model| {
            let pace = self.history.pace(model, self.conditions.gflops);
            pace.run_s(work.task.units()) + if warm { 0.0 } else { pace.load_s }
        })
    }
}
