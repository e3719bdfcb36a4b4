//! What really became of each job, and the rules that every step must keep.

use std::collections::BTreeMap;

use covey_protocol::{AttemptId, Holding, Instruction, JobId, Report, Stage, Work};
use covey_scheduler::{End, Job, Part, Piece};

use crate::Flaw;
use crate::node::{Disk, Node};

#[derive(Default)]
pub struct Ledger(BTreeMap<JobId, Record>);

/// Times here are true ones, whatever the computers' clocks say.
#[derive(Debug)]
pub struct Record {
    pub asker: usize,
    pub asked_at: f64,
    /// From asking until its end was saved.
    pub took_s: Option<f64>,
    /// When and on which computer an engine started on it.
    pub starts: Vec<(f64, usize)>,
    pub flaw: Option<Flaw>,
    pub cancel_asked: bool,
    /// A job is accepted once it has been saved.
    pub saved: Option<Job>,
}

impl Record {
    pub fn job(&self) -> &Job {
        self.saved.as_ref().expect("the job was saved first")
    }

    /// The computer that gave each piece's result.
    pub fn runners(&self) -> Vec<&str> {
        let winners = self.job().pieces.iter().filter_map(|piece| piece.winner());
        winners.map(|winner| winner.runner_name()).collect()
    }
}

impl Ledger {
    pub fn open(&mut self, asked_at: f64, asker: usize, id: JobId, flaw: Option<Flaw>) {
        let (took_s, starts, saved) = (None, Vec::new(), None);
        self.0.insert(
            id,
            Record { asker, asked_at, took_s, starts, flaw, cancel_asked: false, saved },
        );
    }

    pub fn records(&self) -> impl Iterator<Item = &Record> {
        self.0.values()
    }

    pub fn record(&self, id: JobId) -> &Record {
        &self.0[&id]
    }

    pub fn record_mut(&mut self, id: JobId) -> &mut Record {
        self.0.get_mut(&id).expect("the job was asked for")
    }

    pub fn part(&self, attempt: AttemptId) -> &Part {
        let job = self.record(attempt.job).job();
        &job.order.parts[job.piece_of(attempt).expect("the attempt was saved first")]
    }

    pub fn save(&mut self, now: f64, job: &Job) {
        let record = self.record_mut(job.id());
        assert!(record.took_s.is_none(), "a job finished twice");
        for (before, piece) in record.saved.iter().flat_map(|saved| &saved.pieces).zip(&job.pieces)
        {
            let result = |piece: &Piece| piece.result.clone().map(|r| r.map(|done| done.notes));
            assert!(before.result.is_none() || result(before) == result(piece), "a result changed");
            assert!(before.attempts.len() <= piece.attempts.len(), "an attempt was forgotten");
        }
        for piece in &job.pieces {
            let done = piece.attempts.iter().filter(|a| matches!(a.ended, Some((_, End::Done))));
            let made_by = piece.result.iter().flatten().flat_map(|outcome| outcome.notes.clone());
            assert!(done.map(|a| a.id.to_string()).eq(made_by), "a result is not its one winner's");
            assert!(piece.result.is_none() || piece.live().count() == 0, "work outlived its piece");
        }
        assert_eq!(job.ended_at.is_some(), job.pieces.iter().all(|piece| piece.result.is_some()));
        record.took_s = job.ended_at.map(|_| now - record.asked_at);
        record.saved = Some(job.clone());
    }

    pub fn start(&mut self, now: f64, runner: usize, attempt: AttemptId, work: &Work) {
        assert_eq!(work.task, self.part(attempt).task, "the task changed on its way");
        let record = self.record_mut(attempt.job);
        let need = &record.job().order.need;
        let unseen = work.digest.is_empty() || need.digest.is_empty();
        assert!(work.model == need.model && (unseen || work.digest == need.digest), "wrong model");
        record.starts.push((now, runner));
    }

    pub fn check_instruction(&self, attempt: AttemptId, instruction: &Instruction) {
        let saved = self.record(attempt.job).job().attempts().find(|saved| saved.id == attempt);
        let saved = saved.expect("an attempt was sent before it was saved");
        let early = *instruction == Instruction::Release && saved.ended.is_none();
        assert!(!early, "an attempt was released before its end was saved");
    }
}

impl Disk {
    pub fn check_report(&self, attempt: AttemptId, report: &Report) {
        let saved = self.held.iter().find(|held| held.id == attempt);
        let saved = saved.and_then(|held| held.result.clone());
        let saved = saved.map(|result| result.map_or_else(Report::Failed, Report::Done));
        let is_result = matches!(report, Report::Done(_) | Report::Failed(_));
        assert!(!is_result || saved.as_ref() == Some(report), "a result was sent but not saved");
    }

    /// To list an attempt is to acknowledge it.
    pub fn check_queue(&self, queue: &[Holding]) {
        let listed =
            queue.iter().map(|holding| (holding.attempt, holding.stage == Stage::Finished));
        let saved = self.held.iter().map(|held| (held.id, held.result.is_some()));
        assert_eq!(BTreeMap::from_iter(listed), BTreeMap::from_iter(saved), "listed is not saved");
    }
}

impl Node {
    pub fn check_nothing_is_lost(&self) {
        let in_hand = self.process.iter().flat_map(|process| process.asker.jobs());
        assert!(in_hand.map(Job::id).eq(self.disk.jobs.keys().copied()), "a job was lost");
    }
}
