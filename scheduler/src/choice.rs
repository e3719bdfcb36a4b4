//! Which model a job gets, and which files that name stands for.

use std::cmp::Reverse;

use covey_protocol::{AttemptId, JobId, Kind, ModelAdvert, ModelInfo, Task};

use crate::placement::Question;
use crate::{Asker, Need, Part, Piece, Wishes};

impl Asker {
    /// The model called `named`, or else the best that will finish in reasonable time.
    /// `parts` gives the work that a model's own defaults would lead to.
    pub fn choose_model(
        &self,
        now: f64,
        kind: Kind,
        named: Option<&str>,
        wishes: Wishes,
        parts: impl Fn(&ModelInfo) -> Vec<Part>,
    ) -> Option<(Need, ModelInfo)> {
        let computers = || self.fleet.values();
        let mut models: Vec<&ModelAdvert> = computers()
            .flat_map(|computer| computer.models())
            .filter(|model| model.info.kind == kind && named.is_none_or(|id| id == model.info.id))
            .collect();
        let may_go_outside = named.is_some() && models.iter().all(|model| model.engine.outside);
        models.retain(|model| may_go_outside || !model.engine.outside);
        // A model's own files say more about it than an attached server that stands in for it.
        let has_files = |id: &str| models.iter().any(|m| m.info.id == id && m.engine.is_built_in());
        let mut distinct: Vec<&ModelInfo> = (models.iter())
            .filter(|model| model.engine.is_built_in() || !has_files(&model.info.id))
            .map(|model| &model.info)
            .collect();
        distinct.sort_by_key(|info| (&info.id, &info.digest));
        distinct.dedup_by_key(|info| (&info.id, &info.digest));

        let plan = self.plan(now);
        let options = distinct.into_iter().map(|info| {
            let need = Need {
                kind,
                model: info.id.clone(),
                digest: info.digest.clone(),
                memory_bytes: info.memory_bytes,
                in_catalog: false,
                may_go_outside,
            };
            let parts = parts(info);
            let attempt = AttemptId { job: JobId([0; 16]), number: 0 };
            let piece = &Piece::default();
            let ranking =
                plan.rank(Question { need: &need, wishes, part: &parts[0], piece, attempt });
            // The queue is left out: a busy moment should not change the quality of the result.
            let run_s = ranking.choices().map(|c| c.estimate.run_s).min_by(f64::total_cmp);
            let preference = match run_s {
                Some(run_s) if run_s <= patience_s(&parts[0].task) => (0, info.quality, run_s),
                Some(run_s) => (1, 0, run_s),
                None if ranking.worth_waiting(true) => (2, info.quality, 0.0),
                None => (3, info.quality, 0.0),
            };
            let (tier, quality, run_s) = preference;
            ((tier, Reverse(quality), (run_s * 1e3) as u64), need, info)
        });
        options.min_by_key(|(preference, ..)| *preference).map(|(_, need, i)| (need, i.clone()))
    }
}

/// How long people will wait for a better result.
fn patience_s(task: &Task) -> f64 {
    match task {
        Task::Transcribe(task) => (task.duration_s / 2.0).max(20.0),
        Task::Image(_) => 120.0,
        Task::Speak(_) => task.units().max(10.0),
    }
}
