//! The record of a decision: the very numbers that it was made from, with words for people.

use covey_protocol::{NodeId, Seconds};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Choice, LastResort, Ranking};
use crate::Need;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    /// Every member, best first.
    pub candidates: Vec<Candidate>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Candidate {
    #[schema(value_type = String)]
    pub id: NodeId,
    /// The computer's name.
    pub node: String,
    pub chosen: bool,
    /// A whole sentence. For a computer that was out, it ends with the fix.
    pub reason: String,
    /// The sum of the estimate. Both are absent for a computer that was out.
    pub total_s: Option<f64>,
    pub estimate: Option<Estimate>,
    /// Jobs that the estimate was learned from. With none it is a guess.
    pub samples: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Estimate {
    pub send_s: f64,
    pub wait_s: f64,
    pub load_s: f64,
    pub run_s: f64,
    pub return_s: f64,
}

impl Estimate {
    pub fn total_s(&self) -> f64 {
        self.send_s + self.wait_s + self.load_s + self.run_s + self.return_s
    }
}

impl Placement {
    pub fn chosen(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.chosen)
    }

    /// One line for each computer.
    pub fn reasons(&self) -> String {
        self.candidates.iter().map(|candidate| format!("\n  {}", candidate.reason)).collect()
    }
}

impl Ranking<'_> {
    /// Records that `chosen` got the piece; `leaving` is the computer that it is being moved from.
    pub fn explain(
        &self,
        need: &Need,
        me: NodeId,
        chosen: Option<&Choice>,
        leaving: Option<(NodeId, f64)>,
    ) -> Placement {
        let candidates = self.0.iter().map(|(computer, assessed)| {
            let name = &computer.name;
            let is_chosen = chosen.is_some_and(|chosen| chosen.computer.id == computer.id);
            let left = leaving.filter(|&(id, _)| id == computer.id && !is_chosen);
            let left_at = left.map(|(_, finish_s)| finish_s).filter(|s| s.is_finite());
            let reason = match (assessed, chosen, left_at) {
                (Err(obstacle), ..) => obstacle.describe(name, computer.id == me, need),
                (Ok(_), _, Some(finish_s)) => {
                    format!("{name} had it, and would have needed {} more.", Seconds(finish_s))
                }
                (Ok(choice), ..) if is_chosen => self.why_chosen(choice),
                (Ok(choice), Some(chosen), _) => why_not(choice, chosen),
                (Ok(_), None, _) => format!("{name} could run it."),
            };
            let choice = assessed.as_ref().ok().filter(|_| left_at.is_none());
            Candidate {
                id: computer.id,
                node: name.clone(),
                chosen: is_chosen,
                reason,
                total_s: choice.map(|choice| choice.estimate.total_s()),
                estimate: choice.map(|choice| choice.estimate),
                samples: choice.map_or(0, |choice| choice.model.pace.samples),
            }
        });
        Placement { candidates: candidates.collect() }
    }

    fn why_chosen(&self, chosen: &Choice) -> String {
        let (name, total_s) = (&chosen.computer.name, chosen.estimate.total_s());
        let others = || self.choices().filter(|other| other.computer.id != chosen.computer.id);
        let beaten = others().any(|o| !o.is_last_resort() && o.estimate.total_s() < total_s);
        let total = Seconds(total_s);
        if others().next().is_none() {
            format!("{name} is the only computer that can run it, in about {total}.")
        } else if beaten && chosen.rank_s < total_s {
            format!("{name} has not run this model yet and may be the quickest, so it is tried.")
        } else if beaten && chosen.rank_s > total_s {
            format!("{name} was drawn by lot from a close field, as many jobs arrived at once.")
        } else {
            format!("{name} should finish first, in about {total}.")
        }
    }
}

fn why_not(choice: &Choice, chosen: &Choice) -> String {
    let name = &choice.computer.name;
    match choice.last_resort.filter(|_| choice.last_resort > chosen.last_resort) {
        Some(LastResort::OnBattery) => return format!("{name} is on battery."),
        Some(LastResort::FailedBefore) => return format!("{name} has already failed at it."),
        None => {}
    }
    let (own, best) = (choice.estimate, chosen.estimate);
    let total = Seconds(own.total_s());
    let causes = [
        (own.send_s + own.return_s - best.send_s - best.return_s, "the files must travel"),
        (own.wait_s - best.wait_s, "it has other work first"),
        (own.load_s - best.load_s, "it must load the model"),
        (own.run_s - best.run_s, "it is slower"),
    ];
    match causes.into_iter().max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((_, cause)) if own.total_s() > best.total_s() * 1.02 => {
            format!("{name} would take about {total}, mainly because {cause}.")
        }
        _ => format!("{name} would take about {total}."),
    }
}
