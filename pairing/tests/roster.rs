//! Seeded histories in which any computer, member or not, admits, removes and gossips at will.

use std::collections::BTreeSet;

use covey_pairing::{Identity, Roster};
use covey_protocol::{NodeId, Record, Statement};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const COMPUTERS: usize = 6;

#[derive(Debug, Clone, Copy)]
enum Step {
    Admit,
    Remove,
    Tell,
}

type History = Vec<(Step, usize, usize)>;

fn key(n: usize) -> Identity {
    Identity::from_secret([n as u8; 32])
}

fn id(n: usize) -> NodeId {
    key(n).id()
}

fn ids<const N: usize>(numbers: [usize; N]) -> BTreeSet<NodeId> {
    numbers.map(id).into()
}

fn histories() -> impl Strategy<Value = History> {
    let step = prop_oneof![4 => Just(Step::Admit), 1 => Just(Step::Remove), 2 => Just(Step::Tell)];
    prop::collection::vec((step, 0..COMPUTERS, 0..COMPUTERS), 0..30)
}

/// Each computer's own roster after `history`.
fn play(history: &History) -> Vec<Roster> {
    let mut rosters = vec![Roster::new(id(0)); COMPUTERS];
    for &(step, actor, subject) in history {
        match step {
            Step::Admit => rosters[actor].admit(&key(actor), id(subject)),
            Step::Remove => rosters[actor].remove(&key(actor), id(subject)),
            Step::Tell => {}
        }
        if !matches!(step, Step::Remove) {
            let records = rosters[actor].records();
            rosters[subject].merge(&records);
        }
    }
    // Records signed by a computer that nobody admitted are dropped by the next merge.
    rosters.iter_mut().for_each(|roster| roster.merge(&[]));
    rosters
}

fn merged<'a>(rosters: impl IntoIterator<Item = &'a Roster>) -> Roster {
    let mut all = Roster::new(id(0));
    rosters.into_iter().for_each(|roster| all.merge(&roster.records()));
    all
}

fn removed(record: &Record) -> Option<NodeId> {
    match record.statement {
        Statement::Remove { member, .. } => Some(member),
        Statement::Admit(_) => None,
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(7332),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn merge_order_and_repetition_never_matter(
        history in histories(),
        order in Just((0..COMPUTERS).collect::<Vec<_>>()).prop_shuffle(),
    ) {
        let rosters = play(&history);
        let shuffled = order.iter().chain(&order).map(|&n| &rosters[n]);
        prop_assert_eq!(merged(&rosters), merged(shuffled));
    }

    #[test]
    fn a_remove_never_adds_a_member(history in histories()) {
        let records = merged(&play(&history)).records();
        let (removes, admits): (Vec<_>, Vec<_>) =
            records.into_iter().partition(|record| removed(record).is_some());
        let mut roster = Roster::new(id(0));
        roster.merge(&admits);
        for remove in removes {
            let before = roster.members();
            roster.merge(&[remove]);
            prop_assert!(roster.members().is_subset(&before));
        }
    }

    #[test]
    fn a_removed_key_never_returns(history in histories()) {
        let rosters = play(&history);
        let mut all = merged(&rosters);
        for gone in rosters.iter().flat_map(Roster::records).filter_map(|r| removed(&r)) {
            (0..COMPUTERS).for_each(|sponsor| all.admit(&key(sponsor), gone));
            prop_assert!(!all.members().contains(&gone));
        }
    }

    #[test]
    fn removing_one_member_removes_no_other(history in histories(), n in 0..COMPUTERS) {
        let mut roster = merged(&play(&history));
        let mut expected = roster.members();
        expected.remove(&id(n));
        roster.remove(&key(0), id(n));
        prop_assert_eq!(roster.members(), expected);
    }

    #[test]
    fn every_member_can_prove_it_and_nobody_else_can(history in histories()) {
        let rosters = play(&history);
        let all = merged(&rosters);
        for (n, own) in rosters.iter().enumerate() {
            if all.members().contains(&id(n)) {
                prop_assert!(own.with_proof(id(n), &all.proof(id(n))).is_some());
            } else {
                prop_assert_eq!(all.with_proof(id(n), &own.records()), None);
            }
        }
    }

    #[test]
    fn an_altered_record_changes_nothing(history in histories(), byte in 0..64usize) {
        let mut records = merged(&play(&history)).records();
        records.iter_mut().for_each(|record| record.signature[byte] ^= 1);
        let mut roster = Roster::new(id(0));
        roster.merge(&records);
        prop_assert_eq!(roster, Roster::new(id(0)));
    }
}

#[test]
fn a_removed_computer_cannot_admit_an_accomplice() {
    let mut roster = Roster::new(id(0));
    roster.admit(&key(0), id(1));
    roster.admit(&key(1), id(2));
    let mut stolen = roster.clone();
    roster.remove(&key(0), id(1));

    stolen.admit(&key(1), id(3));
    stolen.remove(&key(1), id(1));
    assert_eq!(roster.with_proof(id(3), &stolen.records()), None);
    roster.merge(&stolen.records());
    assert_eq!(roster.members(), ids([0, 2]));
}

#[test]
fn the_mesh_outlives_its_founder() {
    let mut roster = Roster::new(id(0));
    roster.admit(&key(0), id(1));
    roster.remove(&key(0), id(0));
    roster.admit(&key(1), id(2));
    assert_eq!(roster.members(), ids([1, 2]));
    assert_eq!(roster.former_members(), [id(0)]);
}

#[test]
fn records_from_another_mesh_do_not_count() {
    let mut elsewhere = Roster::new(id(5));
    elsewhere.admit(&key(0), id(1));
    let mut roster = Roster::new(id(0));
    roster.merge(&elsewhere.records());
    assert_eq!(roster.members(), ids([0]));
}
