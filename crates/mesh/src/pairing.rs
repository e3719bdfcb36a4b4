//! Carries the code exchange over a connection, and admits the newcomer.

use std::collections::BTreeSet;
use std::io;
use std::net::SocketAddr;
use std::time::{Duration, SystemTime};

use covey_pairing::{
    Admission, Code, Exchange, Identity, Invitation, InvitationState, MAX_ATTEMPTS, Roster,
    Session, Side,
};
use covey_protocol::{ComputerName, Contact, Directory, Introduction, NodeId, Purpose};
use quinn::Connection;
use tokio::time::{Instant, sleep, timeout};

use crate::link::{self, GREETING_TIME};
use crate::membership::Membership;
use crate::state::Shared;
use crate::transport::{self, Close};
use crate::{Stream, frame};

/// mDNS answers within a second or two; the longer wait is for a network where nobody has.
const SEARCH_TIME: Duration = Duration::from_secs(3);
const SILENT_SEARCH_TIME: Duration = Duration::from_secs(8);

/// The code that this computer is showing.
pub struct Hosting {
    pub invitation: Invitation,
    pub result: Option<Result<ComputerName, JoinError>>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum PairingStatus {
    Waiting,
    Joined(ComputerName),
    /// Why nobody joined, and what to do.
    Ended(String),
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum JoinError {
    #[error(
        "That code is wrong, used or expired. Run `covey pair` on the other computer for a new one."
    )]
    Refused,
    #[error(
        "No other computer running Covey was found on this network. Run `covey pair` on the other \
         one, and give the address that it shows: `covey join CODE --address HOST:PORT`."
    )]
    NobodyNearby,
    #[error(
        "The other computer did not answer. Check that `covey up` is running there, with the same \
         version, and that no firewall blocks its UDP port."
    )]
    Unreachable,
    #[error("That address is this computer. Run `covey join` on the other one.")]
    ThisComputer,
    #[error(
        "Both computers already have other peers. Run `covey leave` on one of them, then pair \
         again."
    )]
    SeparateMeshes,
    #[error("Pairing was cut short ({0}). Run `covey pair` again.")]
    Interrupted(String),
}

impl From<io::Error> for JoinError {
    fn from(error: io::Error) -> Self {
        Self::Interrupted(error.to_string())
    }
}

impl Hosting {
    pub fn status(&self) -> PairingStatus {
        let ended = |why: &str| PairingStatus::Ended(format!("{why} Run `covey pair` again."));
        match (&self.result, self.invitation.state(SystemTime::now())) {
            (Some(Ok(name)), _) => PairingStatus::Joined(name.clone()),
            (Some(Err(error)), _) => PairingStatus::Ended(error.to_string()),
            (None, InvitationState::Open | InvitationState::Used) => PairingStatus::Waiting,
            (None, InvitationState::Expired) => ended("The code has expired."),
            (None, InvitationState::Exhausted) => ended("A wrong code was tried three times."),
        }
    }
}

/// Answers a joiner's `share`. Without the code, it gets one SPAKE2 share at the most.
pub async fn host(
    shared: &Shared,
    connection: &Connection,
    joiner: NodeId,
    mut stream: Stream,
    share: &[u8],
) {
    let start = |hosting: &mut Hosting| hosting.invitation.start_attempt(SystemTime::now());
    let Some(code) = shared.state().hosting.as_mut().and_then(start) else { return };
    let with_hosting = |update: &dyn Fn(&mut Hosting) -> bool| {
        let hosting = &mut shared.state().hosting;
        hosting.as_mut().filter(|hosting| hosting.invitation.code() == code).is_some_and(update)
    };

    let confirm = async {
        let session = session(connection, shared.identity().id(), joiner);
        let (exchange, own_share) = Exchange::start(Side::Host, code, session);
        let confirmation = exchange.finish(share).ok()?;
        frame::write(&mut stream, &own_share).await.ok()?;
        confirmation.check(frame::read_from_stranger(&mut stream).await.ok()?).ok()?;
        Some(confirmation.tag())
    };
    let tag = timeout(GREETING_TIME, confirm).await.ok().flatten();
    let pairs = with_hosting(&|h| h.invitation.finish_attempt(tag.is_some(), SystemTime::now()));
    let Some(tag) = tag.filter(|_| pairs) else { return };

    let admit = async {
        frame::write(&mut stream, &tag).await?;
        admit(shared, connection, &mut stream, Side::Host, joiner).await
    };
    let result = in_time(admit).await.map(|contact| contact.name);
    with_hosting(&|hosting| hosting.result.replace(result.clone()).is_none());
    // Closing first could drop the last frame.
    timeout(GREETING_TIME, connection.closed()).await.ok();
}

pub async fn join_at(
    shared: &Shared,
    code: Code,
    addresses: &[SocketAddr],
) -> Result<Contact, JoinError> {
    join(shared, code, addresses, &mut 0).await
}

/// Tries each node that mDNS reports. Only those that show a code cost a guess.
pub async fn join_nearby(shared: &Shared, code: Code) -> Result<Contact, JoinError> {
    let started = Instant::now();
    let mut tried = BTreeSet::from([shared.identity().id()]);
    let (mut guesses, mut error) = (0, JoinError::NobodyNearby);
    while guesses < MAX_ATTEMPTS {
        let next = shared.state().nearby.values().find(|(id, _)| !tried.contains(id)).cloned();
        let Some((id, addresses)) = next else {
            let limit = if error == JoinError::Refused { SEARCH_TIME } else { SILENT_SEARCH_TIME };
            if started.elapsed() > limit {
                break;
            }
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        tried.insert(id);
        match join(shared, code, &addresses, &mut guesses).await {
            Err(JoinError::Refused) => error = JoinError::Refused,
            Err(JoinError::Unreachable) if error != JoinError::Refused => {
                error = JoinError::Unreachable;
            }
            Err(JoinError::Unreachable | JoinError::ThisComputer) => {}
            result => return result,
        }
    }
    Err(error)
}

async fn join(
    shared: &Shared,
    code: Code,
    addresses: &[SocketAddr],
    guesses: &mut u32,
) -> Result<Contact, JoinError> {
    let identity = shared.identity();
    let connection = transport::connect(&shared.endpoint, &identity, addresses, None).await;
    let connection = connection.ok_or(JoinError::Unreachable)?;
    let host = transport::remote_id(&connection).ok_or(JoinError::Unreachable)?;
    if host == identity.id() {
        return Err(JoinError::ThisComputer);
    }

    let confirm = async {
        let session = session(&connection, host, identity.id());
        let (exchange, share) = Exchange::start(Side::Joiner, code, session);
        let mut stream = link::say_hello(&connection, Purpose::Pair { share }).await.ok()?;
        let their_share: Vec<u8> = frame::read_from_stranger(&mut stream).await.ok()?;
        let confirmation = exchange.finish(&their_share).ok()?;
        // This tag lets a false host test one guess at the code.
        *guesses += 1;
        frame::write(&mut stream, &confirmation.tag()).await.ok()?;
        confirmation.check(frame::read_from_stranger(&mut stream).await.ok()?).ok()?;
        Some(stream)
    };
    let stream = timeout(GREETING_TIME, confirm).await.ok().flatten();
    let mut stream = stream.ok_or(JoinError::Refused)?;
    let result = in_time(admit(shared, &connection, &mut stream, Side::Joiner, host)).await;
    Close::Finished.apply(&connection);
    result
}

/// Runs on both sides once each knows that the other has the code. Returns the other computer.
async fn admit(
    shared: &Shared,
    connection: &Connection,
    stream: &mut Stream,
    side: Side,
    other: NodeId,
) -> Result<Contact, JoinError> {
    let spare = Identity::generate();
    let ours = introduce(shared, &spare);
    frame::write(stream, &ours).await?;
    let mut theirs: Introduction = frame::read(stream).await?;
    theirs.contact.id = other;
    let admission = match side {
        Side::Host => Admission::decide(&ours, &theirs),
        Side::Joiner => Admission::decide(&theirs, &ours),
    };

    let mut contact = theirs.contact;
    let seen_at = transport::remote_address(connection);
    let change = |change: &dyn Fn(&mut Membership)| {
        shared.change_membership(change).map_err(io::Error::other)
    };
    match admission {
        Admission::Admit { newcomer, id } if newcomer == side => {
            let directory: Directory = frame::read(stream).await?;
            let identity = if id == spare.id() { spare } else { shared.identity() };
            let mut joined = Membership {
                roster: Roster::new(directory.founder),
                ..Membership::alone(identity)
            };
            joined.merge(directory, other, seen_at);
            if !joined.roster.members().contains(&id) {
                return Err(JoinError::Interrupted("this computer was not admitted".to_owned()));
            }
            change(&|membership| membership.clone_from(&joined))?;
        }
        Admission::Admit { id, .. } => {
            contact.id = id;
            change(&|membership| {
                membership.roster.admit(&membership.identity, id);
                membership.meet(contact.clone(), seen_at);
            })?;
            frame::write(stream, &shared.directory()).await?;
        }
        Admission::AlreadyMembers => change(&|ours| ours.meet(contact.clone(), seen_at))?,
        Admission::SeparateMeshes => {}
    }

    // The host speaks last, so the joiner returns only when both have saved.
    if side == Side::Host {
        frame::read::<()>(stream).await?;
    }
    frame::write(stream, &()).await?;
    if side == Side::Joiner {
        frame::read::<()>(stream).await?;
    }
    (admission != Admission::SeparateMeshes).then_some(contact).ok_or(JoinError::SeparateMeshes)
}

fn introduce(shared: &Shared, spare: &Identity) -> Introduction {
    let contact = shared.own_contact();
    let membership = &shared.state().membership;
    Introduction {
        contact,
        spare_id: spare.id(),
        founder: membership.roster.founder(),
        alone: membership.contacts.is_empty(),
        former_members: membership.roster.former_members(),
    }
}

fn session(connection: &Connection, host: NodeId, joiner: NodeId) -> Session {
    let mut binding = [0; 32];
    connection
        .export_keying_material(&mut binding, b"EXPERIMENTAL covey pairing", b"")
        .expect("TLS exports 32 bytes once the handshake is over");
    Session { host, joiner, binding }
}

async fn in_time<T>(step: impl Future<Output = Result<T, JoinError>>) -> Result<T, JoinError> {
    timeout(GREETING_TIME, step).await.map_err(io::Error::from)?
}
