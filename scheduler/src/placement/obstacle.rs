//! What keeps a computer from running a job, and how its owner can fix that.

use covey_protocol::{Bytes, Holding, ModelAdvert, Stage, Standing};

use crate::{Computer, Need, Wishes};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Obstacle<'a> {
    NotNamed,
    NeverSeen,
    KindRefused,
    TooSmall { memory_bytes: u64 },
    NotInstalled,
    DifferentFiles,
    Outside,
    DiskFull,
    Offline,
    Paused,
    GpuInUse,
    Trouble(&'a str),
    ShortOfMemory { free_bytes: u64 },
}

/// The engines of `computer` that could start the job. Lasting obstacles are found first.
pub fn usable_models<'a>(
    computer: &'a Computer,
    need: &Need,
    wishes: Wishes,
) -> Result<Vec<&'a ModelAdvert>, Obstacle<'a>> {
    if wishes.only_on.is_some_and(|named| named != computer.id) {
        return Err(Obstacle::NotNamed);
    }
    let advert = computer.advert.as_deref().ok_or(Obstacle::NeverSeen)?;
    if !advert.takes.contains(&need.kind) {
        return Err(Obstacle::KindRefused);
    }
    let memory_bytes = advert.hardware.memory_bytes;
    let too_small = Obstacle::TooSmall { memory_bytes };
    let missing = if need.memory_bytes > memory_bytes { too_small } else { Obstacle::NotInstalled };

    let mut models: Vec<&ModelAdvert> = advert.models.iter().collect();
    let mut keep = |obstacle, test: &dyn Fn(&ModelAdvert) -> bool| {
        models.retain(|model| test(model));
        models.first().copied().ok_or(obstacle)
    };
    keep(missing, &|model| model.info.id == need.model && model.info.kind == need.kind)?;
    keep(Obstacle::DifferentFiles, &|model| {
        model.info.digest.is_empty() || need.digest.is_empty() || model.info.digest == need.digest
    })?;
    keep(Obstacle::Outside, &|model| !model.engine.outside || need.may_go_outside)?;
    let first = keep(too_small, &|model| model.info.memory_bytes <= memory_bytes)?;

    match advert.standing {
        _ if computer.link.is_none() => return Err(Obstacle::Offline),
        Standing::Paused => return Err(Obstacle::Paused),
        Standing::GpuInUse => return Err(Obstacle::GpuInUse),
        Standing::DiskFull => return Err(Obstacle::DiskFull),
        Standing::Ready => {}
    }
    let trouble = Obstacle::Trouble(first.trouble.as_deref().unwrap_or_default());
    keep(trouble, &|model| model.trouble.is_none())?;

    // Loaded models can be unloaded to make room.
    let loaded = advert.models.iter().filter(|model| model.loaded);
    let free_bytes = loaded
        .fold(advert.free_memory_bytes, |sum, model| sum.saturating_add(model.info.memory_bytes));
    keep(Obstacle::ShortOfMemory { free_bytes }, &|model| model.info.memory_bytes <= free_bytes)?;
    Ok(models)
}

/// Whether `model` could run while the running job keeps its own memory.
pub fn fits_beside(model: &ModelAdvert, free_bytes: u64, queue: &[Holding]) -> bool {
    let running = |holding: &Holding| matches!(holding.stage, Stage::Running { .. });
    let in_use = queue.iter().any(|holding| running(holding) && holding.model == model.info.id);
    model.loaded && !in_use || model.info.memory_bytes <= free_bytes
}

impl Obstacle<'_> {
    /// Whether it is likely to go away by itself.
    pub fn passes(&self, even_offline: bool) -> bool {
        match self {
            Self::Offline => even_offline,
            Self::Paused | Self::GpuInUse | Self::Trouble(_) | Self::ShortOfMemory { .. } => true,
            _ => false,
        }
    }

    pub fn describe(&self, name: &str, is_here: bool, need: &Need) -> String {
        let Need { model, kind, .. } = need;
        let there = if is_here { "here" } else { "there" };
        let needed = Bytes(need.memory_bytes);
        let install = match need.in_catalog {
            true => format!("`covey models pull {model}`"),
            false => format!("`covey models add PATH --id {model}`"),
        };
        match *self {
            Self::NotNamed => format!("{name} is not the computer that was asked for."),
            Self::NeverSeen => format!("{name} is offline. Run `covey up` there."),
            Self::KindRefused => {
                format!("{name} does not take {kind} jobs. Run `covey takes all` {there}.")
            }
            Self::TooSmall { memory_bytes } => format!(
                "{name} has {} of memory and {model} needs {needed}. Choose a smaller model with \
                 --model.",
                Bytes(memory_bytes)
            ),
            Self::NotInstalled => format!("{name} does not have {model}. Run {install} {there}."),
            Self::DifferentFiles => format!(
                "{name} has different files under the name {model}. Run `covey models remove \
                 {model}` and then {install} {there}."
            ),
            Self::Outside => format!(
                "{name} has {model} only on a server outside your network, which is used only for \
                 a model that you name and have nowhere else."
            ),
            Self::DiskFull => format!("{name}'s disk is full. Free some space {there}."),
            Self::Offline => format!("{name} is offline. Wake it, or run `covey up` there."),
            Self::Paused => format!("{name} is paused. Run `covey resume` {there}."),
            Self::GpuInUse => {
                format!("{name} is standing back while another program uses its GPU.")
            }
            Self::Trouble(trouble) => format!("{name} cannot run {model} just now: {trouble}"),
            Self::ShortOfMemory { free_bytes } => format!(
                "{name} has {} free and {model} needs {needed}. Close other programs {there}.",
                Bytes(free_bytes)
            ),
        }
    }
}
