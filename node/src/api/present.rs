//! Turns the node's own records into the API's views.

use std::collections::{BTreeMap, BTreeSet};

use covey_protocol::{Advert, Kind, Progress, Stage, Task};
use covey_scheduler::{Attempt, End, Job, JobState, Piece};

use super::views::{
    AdvertView, AttemptState, AttemptView, ComputerView, InstalledView, JobView, ModelView,
    PieceView, QueuedView, Status,
};
use crate::node::Node;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Detail {
    /// For other members: nothing that the user wrote, said or got back.
    Anonymous,
    /// Without results, which can be long.
    Summary,
    Full,
}

pub fn status(node: &Node) -> Status {
    let Advert { name, version, .. } = node.jobs.advert();
    Status {
        id: node.mesh.id().to_string(),
        name: name.to_string(),
        http: node.http.to_string(),
        listen: node.mesh.listen_address().to_string(),
        version,
    }
}

/// This computer first.
pub fn computers(node: &Node) -> Vec<ComputerView> {
    let own = node.jobs.advert();
    let this_computer = ComputerView {
        id: node.mesh.id().to_string(),
        name: own.name.to_string(),
        this_computer: true,
        online: true,
        refuses_us: false,
        address: None,
        round_trip_s: None,
        advert: Some(advert(own, true)),
    };
    let peers = node.mesh.peers().into_iter().map(|peer| ComputerView {
        id: peer.id.to_string(),
        name: peer.name.to_string(),
        this_computer: false,
        online: peer.link.is_some(),
        refuses_us: peer.refuses_us,
        address: peer.link.map(|link| link.address.to_string()),
        round_trip_s: peer.link.map(|link| link.round_trip_s),
        advert: peer.advert.map(|theirs| advert(theirs, peer.link.is_some())),
    });
    [this_computer].into_iter().chain(peers).collect()
}

pub fn models(node: &Node) -> Vec<ModelView> {
    let view = |id: &str, kind, memory_bytes| ModelView {
        id: id.to_owned(),
        kind,
        installed_on: Vec::new(),
        files_differ: false,
        memory_bytes,
        download_bytes: None,
        licence: None,
    };
    let mut models = BTreeMap::<(Kind, String), (ModelView, BTreeSet<String>)>::new();
    for entry in covey_models::catalog() {
        let listed = ModelView {
            download_bytes: Some(entry.download_bytes),
            licence: Some(entry.licence.clone()),
            ..view(&entry.id, entry.kind, entry.memory_bytes)
        };
        models.insert((entry.kind, entry.id.clone()), (listed, BTreeSet::new()));
    }
    let peers = node.mesh.peers().into_iter().filter_map(|peer| Some((peer.name, peer.advert?)));
    let own = node.jobs.advert();
    for (name, advert) in [(own.name.clone(), own)].into_iter().chain(peers) {
        let mut seen = BTreeSet::new();
        for info in advert.models.into_iter().map(|model| model.info) {
            let key = (info.kind, info.id.clone());
            let unlisted = || (view(&info.id, info.kind, info.memory_bytes), BTreeSet::new());
            let (model, digests) = models.entry(key.clone()).or_insert_with(unlisted);
            model.installed_on.extend(seen.insert(key).then(|| name.to_string()));
            digests.extend(Some(info.digest).filter(|digest| !digest.is_empty()));
            model.files_differ = digests.len() > 1;
        }
    }
    models.into_values().map(|(model, _)| model).collect()
}

pub fn jobs(node: &Node, jobs: &[Job], detail: Detail) -> Vec<JobView> {
    let computers = computers(node);
    jobs.iter()
        .map(|job| JobPresenter { node, computers: &computers, job, detail }.view())
        .collect()
}

pub fn job(node: &Node, job: &Job, detail: Detail) -> JobView {
    JobPresenter { node, computers: &computers(node), job, detail }.view()
}

/// Moves another computer's times onto this one's clock, for display.
pub fn shift_clock(job: &mut JobView, seconds: f64) {
    job.asked_at += seconds;
    for attempt in job.pieces.iter_mut().flat_map(|piece| &mut piece.attempts) {
        let times =
            [Some(&mut attempt.offered_at), attempt.started_at.as_mut(), attempt.ended_at.as_mut()];
        times.into_iter().flatten().for_each(|time| *time += seconds);
    }
}

fn advert(mut advert: Advert, online: bool) -> AdvertView {
    advert.queue.retain(|holding| online && holding.stage != Stage::Finished);
    let backlog_s = covey_scheduler::backlog_s(&advert);
    let models = advert.models.into_iter().map(|model| InstalledView {
        id: model.info.id,
        kind: model.info.kind,
        engine: model.engine.name,
        outside: model.engine.outside,
        loaded: model.loaded && online,
        trouble: model.trouble,
        samples: model.pace.samples,
    });
    let queue = advert.queue.into_iter().map(|holding| QueuedView {
        job: holding.attempt.job.to_string(),
        asker_id: holding.asker.to_string(),
        model: holding.model,
        remaining_s: holding.remaining_s,
        progress: match holding.stage {
            Stage::Running { progress, .. } => Some(progress),
            Stage::Queued | Stage::Finished => None,
        },
    });
    AdvertView {
        version: advert.version,
        hardware: advert.hardware,
        free_memory_bytes: advert.free_memory_bytes,
        on_battery: advert.on_battery,
        standing: advert.standing,
        takes: advert.takes,
        models: models.collect(),
        queue: queue.collect(),
        backlog_s,
    }
}

struct JobPresenter<'a> {
    node: &'a Node,
    computers: &'a [ComputerView],
    job: &'a Job,
    detail: Detail,
}

impl JobPresenter<'_> {
    fn view(&self) -> JobView {
        let Self { job, .. } = self;
        let pieces: Vec<PieceView> = (0..job.pieces.len()).map(|n| self.piece(n)).collect();
        let texts: Vec<&str> = pieces.iter().filter_map(|piece| piece.text.as_deref()).collect();
        let outcomes = || {
            let results = job.pieces.iter().map(|piece| piece.result.as_ref());
            results.enumerate().filter_map(|(n, result)| Some((n, result?.as_ref().ok()?)))
        };
        let outputs =
            outcomes().filter(|_| self.detail == Detail::Full).flat_map(|(n, outcome)| {
                let path = move |name| covey_jobs::output_path(&self.node.home, job.id(), n, name);
                outcome.files.iter().map(move |name| path(name).display().to_string())
            });
        let notes = outcomes().flat_map(|(n, outcome)| {
            let named = job.pieces.len() > 1 && job.order.need.kind == Kind::Transcribe;
            let prefix = if named { format!("{}: ", job.label(n)) } else { String::new() };
            outcome.notes.iter().map(move |note| format!("{prefix}{note}"))
        });
        let notes = distinct(job.order.notes.iter().cloned().chain(notes));
        let obstacle = job.pieces.iter().find_map(|piece| piece.obstacle.as_ref());
        let placement = job.pieces[0].placement();
        let (open, state) = (job.ended_at.is_none(), job.state());

        JobView {
            id: job.id().to_string(),
            kind: job.order.need.kind,
            model: job.order.need.model.clone(),
            state,
            ran_on: distinct(
                job.pieces.iter().filter_map(|p| Some(p.winner()?.runner_name().into())),
            ),
            text: (!texts.is_empty()).then(|| texts.join("\n\n")),
            outputs: outputs.collect(),
            predicted_s: job.predicted_s,
            actual_s: job.ended_at.map(|ended_at| (ended_at - job.asked_at).max(0.0)),
            error: job.error().filter(|_| state == JobState::Failed).map(|e| self.private_error(e)),
            title: self.private(job.order.title.clone()),
            asker_id: self.computers[0].id.clone(),
            asked_by: self.computers[0].name.clone(),
            asked_at: job.asked_at,
            progress: open.then(|| self.progress()),
            waiting: obstacle
                .filter(|_| open)
                .map(|obstacle| obstacle.reasons().replace("\n  ", "\n").trim().to_owned()),
            notes: self.private(notes).unwrap_or_default(),
            candidates: placement.map(|placement| placement.candidates.clone()).unwrap_or_default(),
            pieces,
        }
    }

    fn progress(&self) -> Progress {
        let Self { job, .. } = self;
        let live = || job.pieces.iter().flat_map(Piece::live);
        let running = live().find_map(|attempt| attempt.progress.as_ref());
        let done = job.pieces.iter().filter(|piece| piece.result.is_some()).count();
        let stage = match running {
            _ if job.pieces.len() > 1 => format!("{done} of {} done", job.pieces.len()),
            Some(progress) => progress.stage.clone(),
            None if live().any(|attempt| attempt.sending) => "sending".to_owned(),
            None => "waiting".to_owned(),
        };
        Progress { stage, fraction: job.fraction() as f32 }
    }

    fn piece(&self, n: usize) -> PieceView {
        let (piece, task) = (&self.job.pieces[n], &self.job.order.parts[n].task);
        let outcome = piece.result.as_ref().and_then(|result| result.as_ref().ok());
        let shown = outcome.filter(|_| self.detail == Detail::Full);
        let transcript = shown.and_then(|outcome| outcome.transcript.as_ref());
        let files = shown.into_iter().flat_map(|outcome| &outcome.files);
        PieceView {
            label: self.private(self.job.label(n)).unwrap_or_else(|| format!("number {}", n + 1)),
            state: match piece.result {
                Some(Ok(_)) => JobState::Done,
                Some(Err(_)) if self.job.cancelled => JobState::Cancelled,
                Some(Err(_)) => JobState::Failed,
                None if piece.live().any(|attempt| attempt.progress.is_some()) => JobState::Running,
                None => JobState::Queued,
            },
            attempts: piece.attempts.iter().map(|attempt| self.attempt(attempt)).collect(),
            seed: if let Task::Image(image) = task { self.private(image.seed) } else { None },
            text: transcript.map(|transcript| transcript.text()),
            language: transcript.map(|transcript| transcript.language.clone()),
            segments: transcript.map(|transcript| transcript.segments.clone()).unwrap_or_default(),
            files: files.map(|name| name.as_str().to_owned()).collect(),
        }
    }

    fn attempt(&self, attempt: &Attempt) -> AttemptView {
        let (node_id, node) = (attempt.runner.to_string(), attempt.runner_name().to_owned());
        let online = self.computers.iter().any(|c| c.id == node_id && c.online);
        let said = |state, sentence: &str| (state, Some(sentence.to_owned()));
        let (state, detail) = match attempt.ended.as_ref().map(|(_, end)| end) {
            None if !online => said(AttemptState::Silent, "Its computer is offline."),
            None if attempt.progress.is_some() => (AttemptState::Running, None),
            None if attempt.sending => (AttemptState::Sending, None),
            None => (AttemptState::Queued, None),
            Some(End::Done) => (AttemptState::Done, None),
            Some(End::Cancelled) => (AttemptState::Cancelled, None),
            Some(End::Failed(failure)) => {
                (AttemptState::Failed, Some(self.private_error(failure.message.clone())))
            }
            Some(End::Declined { .. }) => {
                said(AttemptState::Declined, "Other work got there first.")
            }
            Some(End::Overtaken) => said(AttemptState::Moved, "Another computer was quicker."),
            Some(End::Lost) => said(AttemptState::Lost, "Its computer no longer had it."),
        };
        AttemptView {
            number: attempt.id.number,
            node_id,
            node,
            engine: attempt.engine.clone(),
            state,
            detail,
            offered_at: attempt.offered_at,
            started_at: attempt.started_at,
            ended_at: attempt.ended.as_ref().map(|&(at, _)| at),
            candidates: attempt.placement.candidates.clone(),
        }
    }

    fn private<T>(&self, value: T) -> Option<T> {
        (self.detail > Detail::Anonymous).then_some(value)
    }

    /// An error can quote a prompt or name a file.
    fn private_error(&self, error: String) -> String {
        self.private(error).unwrap_or_else(|| format!("See {} for why.", self.computers[0].name))
    }
}

fn distinct(items: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    items.filter(|item| seen.insert(item.clone())).collect()
}
