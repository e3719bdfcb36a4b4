//! Who joins whose mesh. People show the code on whichever computer is nearer, so either side
//! may be the newcomer. Both reach the same answer from the two introductions.

use covey_protocol::{Introduction, NodeId};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// Shows the code.
    Host,
    /// Types the code.
    Joiner,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Admission {
    /// The other side admits `newcomer` under `id`.
    Admit { newcomer: Side, id: NodeId },
    /// They are in one mesh already, and only need each other's addresses.
    AlreadyMembers,
    /// Each has peers of its own, whom joining would silently abandon.
    SeparateMeshes,
}

impl Side {
    pub fn other(self) -> Self {
        match self {
            Self::Host => Self::Joiner,
            Self::Joiner => Self::Host,
        }
    }
}

impl Admission {
    pub fn decide(host: &Introduction, joiner: &Introduction) -> Self {
        let same_mesh = host.founder == joiner.founder;
        let orders = [(Side::Joiner, joiner, host), (Side::Host, host, joiner)];
        for (side, newcomer, sponsor) in orders {
            let was_removed = sponsor.former_members.contains(&newcomer.contact.id);
            let may_move = if same_mesh { was_removed } else { newcomer.alone };
            if may_move {
                let id = if was_removed { newcomer.spare_id } else { newcomer.contact.id };
                return Self::Admit { newcomer: side, id };
            }
        }
        if same_mesh { Self::AlreadyMembers } else { Self::SeparateMeshes }
    }
}

#[cfg(test)]
mod tests {
    use covey_protocol::Contact;

    use super::*;

    fn id(n: u8) -> NodeId {
        NodeId([n; 32])
    }

    fn computer(n: u8, founder: u8, alone: bool, former: &[u8]) -> Introduction {
        Introduction {
            contact: Contact { id: id(n), name: "any".parse().unwrap(), addresses: Vec::new() },
            spare_id: id(100 + n),
            founder: id(founder),
            alone,
            former_members: former.iter().copied().map(id).collect(),
        }
    }

    #[test]
    fn the_computer_without_peers_is_the_newcomer() {
        let (lone, other_lone) = (computer(1, 1, true, &[]), computer(2, 2, true, &[]));
        let member = computer(3, 3, false, &[]);
        let admit = |newcomer, n| Admission::Admit { newcomer, id: id(n) };
        assert_eq!(Admission::decide(&lone, &other_lone), admit(Side::Joiner, 2));
        assert_eq!(Admission::decide(&member, &lone), admit(Side::Joiner, 1));
        assert_eq!(Admission::decide(&lone, &member), admit(Side::Host, 1));
    }

    #[test]
    fn a_removed_computer_returns_under_a_new_key() {
        let (member, removed) = (computer(1, 1, true, &[2]), computer(2, 1, false, &[]));
        let admit = |newcomer| Admission::Admit { newcomer, id: id(102) };
        assert_eq!(Admission::decide(&member, &removed), admit(Side::Joiner));
        assert_eq!(Admission::decide(&removed, &member), admit(Side::Host));
    }

    #[test]
    fn computers_with_peers_stay_where_they_are() {
        let host = computer(1, 1, false, &[]);
        let (fellow, outsider) = (computer(2, 1, false, &[]), computer(3, 3, false, &[]));
        assert_eq!(Admission::decide(&host, &fellow), Admission::AlreadyMembers);
        assert_eq!(Admission::decide(&host, &outsider), Admission::SeparateMeshes);
    }
}
