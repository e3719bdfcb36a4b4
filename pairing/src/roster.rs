//! Who belongs to a mesh: a grow-only set of signed records, so merge order never matters.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use covey_protocol::{NodeId, Record, Statement};
use serde::{Deserialize, Serialize};

use crate::identity::{self, Identity};

/// Holds only records whose signature is good and whose signer was at some time admitted.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Roster {
    founder: NodeId,
    records: BTreeSet<Record>,
}

/// The computers that Admits lead to from the founder, each with the Admit that reached it first.
type Reached<'a> = BTreeMap<NodeId, Option<&'a Record>>;

impl Roster {
    /// A mesh of one. The founder's key names the mesh, and gives no extra rights.
    pub fn new(founder: NodeId) -> Self {
        Self { founder, records: BTreeSet::new() }
    }

    pub fn founder(&self) -> NodeId {
        self.founder
    }

    pub fn records(&self) -> Vec<Record> {
        self.records.iter().cloned().collect()
    }

    pub fn members(&self) -> BTreeSet<NodeId> {
        self.vouched_for().into_keys().filter(|&id| self.removals(id).next().is_none()).collect()
    }

    pub fn former_members(&self) -> Vec<NodeId> {
        let members = self.members();
        self.ever_admitted().into_keys().filter(|id| !members.contains(id)).collect()
    }

    pub fn admit(&mut self, signer: &Identity, newcomer: NodeId) {
        self.sign(signer, Statement::Admit(newcomer));
    }

    /// Removes `member` for good. Those it has admitted so far stay; any it admits later do not.
    pub fn remove(&mut self, signer: &Identity, member: NodeId) {
        let survivors = self.admits_by(member).filter(|&(id, _)| self.survives(member, id));
        let survivors = survivors.map(|(id, _)| id).collect();
        self.sign(signer, Statement::Remove { member, survivors });
    }

    /// Adds the genuine records among `records`.
    pub fn merge(&mut self, records: &[Record]) {
        for record in records {
            if !self.records.contains(record) && self.is_genuine(record) {
                self.records.insert(record.clone());
            }
        }
        let admitted: BTreeSet<NodeId> = self.ever_admitted().into_keys().collect();
        self.records.retain(|record| admitted.contains(&record.signer));
    }

    /// The Admits that lead from the founder to `member`.
    pub fn proof(&self, member: NodeId) -> Vec<Record> {
        let reached = self.vouched_for();
        let admit_of = |id: NodeId| reached.get(&id).copied().flatten();
        std::iter::successors(admit_of(member), |admit| admit_of(admit.signer)).cloned().collect()
    }

    /// The roster with `proof` added, if that shows `claimant` to be a member.
    pub fn with_proof(&self, claimant: NodeId, proof: &[Record]) -> Option<Self> {
        let mut roster = self.clone();
        roster.merge(proof);
        roster.members().contains(&claimant).then_some(roster)
    }

    fn ever_admitted(&self) -> Reached<'_> {
        self.reach(|_, _| true)
    }

    /// Members, and removed computers whose surviving Admits still count.
    fn vouched_for(&self) -> Reached<'_> {
        self.reach(|signer, newcomer| self.survives(signer, newcomer))
    }

    fn reach(&self, counts: impl Fn(NodeId, NodeId) -> bool) -> Reached<'_> {
        let mut reached = Reached::from([(self.founder, None)]);
        let mut frontier = VecDeque::from([self.founder]);
        while let Some(signer) = frontier.pop_front() {
            for (newcomer, admit) in self.admits_by(signer) {
                if !reached.contains_key(&newcomer) && counts(signer, newcomer) {
                    reached.insert(newcomer, Some(admit));
                    frontier.push_back(newcomer);
                }
            }
        }
        reached
    }

    /// Every Remove of the signer must spare the Admit; otherwise a later Remove could add a member.
    fn survives(&self, signer: NodeId, newcomer: NodeId) -> bool {
        self.removals(signer).all(|survivors| survivors.contains(&newcomer))
    }

    fn admits_by(&self, signer: NodeId) -> impl Iterator<Item = (NodeId, &Record)> {
        self.records.iter().filter_map(move |record| match record.statement {
            Statement::Admit(newcomer) if record.signer == signer => Some((newcomer, record)),
            _ => None,
        })
    }

    /// The survivors listed by each Remove of `id`.
    fn removals(&self, id: NodeId) -> impl Iterator<Item = &[NodeId]> {
        self.records.iter().filter_map(move |record| match &record.statement {
            Statement::Remove { member, survivors } if *member == id => Some(&survivors[..]),
            _ => None,
        })
    }

    fn sign(&mut self, signer: &Identity, statement: Statement) {
        let signature = signer.sign(&self.signed_bytes(&statement));
        self.records.insert(Record { signer: signer.id(), statement, signature });
    }

    fn is_genuine(&self, record: &Record) -> bool {
        identity::verify(record.signer, &self.signed_bytes(&record.statement), &record.signature)
    }

    /// Names the mesh, so that a record cannot be replayed in another.
    fn signed_bytes(&self, statement: &Statement) -> Vec<u8> {
        postcard::to_stdvec(&("covey roster 1", self.founder, statement))
            .expect("ids and lists always encode")
    }
}
