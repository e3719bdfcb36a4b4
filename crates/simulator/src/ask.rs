//! The jobs that simulated people ask for.

use covey_protocol::{FileName, ImageTask, JobId, ModelInfo, Task, TranscribeTask};
use covey_scheduler::{Input, Need, Order, Part, Wishes};

#[derive(Debug, Clone)]
pub struct Ask {
    pub model: ModelInfo,
    pub parts: Vec<Part>,
    pub wishes: Wishes,
    pub flaw: Option<Flaw>,
}

/// What is wrong with a job, wherever it runs.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Flaw {
    BadInput,
    CrashesWorkers,
}

/// A 512x512 picture without guidance: `steps + 3` units of work.
pub fn picture(steps: u32) -> Part {
    let task = ImageTask {
        prompt: "a covey of partridges".to_owned(),
        negative_prompt: String::new(),
        width: 512,
        height: 512,
        steps,
        guidance: 1.0,
        strength: 1.0,
        seed: 0,
        count: 1,
    };
    Part { task: Task::Image(task), input: None }
}

/// A recording at 128 kbit/s: `duration_s` units of work.
pub fn recording(duration_s: f64) -> Part {
    let bytes = (duration_s * 16e3) as u64;
    let input = Input { file: FileName::input(), label: "talk.mp3".to_owned(), bytes };
    let task = Task::Transcribe(TranscribeTask { language: None, duration_s });
    Part { task, input: Some(input) }
}

/// The size of what an engine makes.
pub(crate) fn output_bytes(task: &Task) -> u64 {
    match task {
        Task::Image(task) => u64::from(task.width * task.height) * 2,
        _ => (task.units() * 25.0) as u64,
    }
}

impl Ask {
    /// `count` of `part`, each with a seed of its own.
    pub fn new(model: &ModelInfo, part: Part, count: usize) -> Self {
        let mut parts = vec![part; count];
        for (seed, part) in (0..).zip(&mut parts) {
            if let Task::Image(task) = &mut part.task {
                task.seed = seed;
            }
        }
        Self { model: model.clone(), parts, wishes: Wishes::default(), flaw: None }
    }

    pub(crate) fn order(&self, id: JobId) -> Order {
        let need = Need {
            kind: self.model.kind,
            model: self.model.id.clone(),
            digest: self.model.digest.clone(),
            memory_bytes: self.model.memory_bytes,
            in_catalog: true,
            may_go_outside: false,
        };
        let (wishes, parts) = (self.wishes, self.parts.clone());
        Order { id, title: id.short(), need, wishes, parts, notes: Vec::new() }
    }
}
