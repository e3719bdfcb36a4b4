//! How computers come to trust each other: the code exchange and the signed roster. No I/O.
//!
//! The threat model is in `docs/security.md`.

mod admission;
mod code;
mod exchange;
mod identity;
mod invitation;
mod roster;

pub use admission::{Admission, Side};
pub use code::{Code, InvalidCode};
pub use exchange::{Confirmation, Exchange, ExchangeError, Session};
pub use identity::Identity;
pub use invitation::{Invitation, InvitationState, MAX_ATTEMPTS};
pub use roster::Roster;
