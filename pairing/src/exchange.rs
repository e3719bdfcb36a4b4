//! Proves that both ends of one connection know the code, without revealing it.
//!
//! SPAKE2 yields a key for a wrong code too, so each side then sends a tag made with its key.

use covey_protocol::NodeId;
use spake2::{Ed25519Group, Password, Spake2};

use crate::{Code, Side};

/// The connection that an exchange is bound to, so that it cannot be relayed to another.
#[derive(Debug, Clone, Copy)]
pub struct Session {
    pub host: NodeId,
    pub joiner: NodeId,
    /// Keying material exported from the TLS session.
    pub binding: [u8; 32],
}

pub struct Exchange {
    side: Side,
    binding: [u8; 32],
    spake: Spake2<Ed25519Group>,
}

pub struct Confirmation {
    mine: blake3::Hash,
    theirs: blake3::Hash,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the other side does not know the code")]
pub struct ExchangeError;

impl Exchange {
    /// Returns the share to send to the other side.
    pub fn start(side: Side, code: Code, session: Session) -> (Self, Vec<u8>) {
        let password = Password::new(code.to_string());
        let joiner = spake2::Identity::new(&session.joiner.0);
        let host = spake2::Identity::new(&session.host.0);
        let (spake, share) = match side {
            Side::Joiner => Spake2::start_a(&password, &joiner, &host),
            Side::Host => Spake2::start_b(&password, &joiner, &host),
        };
        (Self { side, binding: session.binding, spake }, share)
    }

    pub fn finish(self, their_share: &[u8]) -> Result<Confirmation, ExchangeError> {
        let secret = self.spake.finish(their_share).map_err(|_| ExchangeError)?;
        let tag = |side| {
            let context = match side {
                Side::Host => "covey pairing 1: host's confirmation",
                Side::Joiner => "covey pairing 1: joiner's confirmation",
            };
            blake3::keyed_hash(&blake3::derive_key(context, &secret), &self.binding)
        };
        Ok(Confirmation { mine: tag(self.side), theirs: tag(self.side.other()) })
    }
}

impl Confirmation {
    pub fn tag(&self) -> [u8; 32] {
        self.mine.into()
    }

    /// Compares in constant time.
    pub fn check(&self, their_tag: [u8; 32]) -> Result<(), ExchangeError> {
        (self.theirs == their_tag).then_some(()).ok_or(ExchangeError)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SESSION: Session =
        Session { host: NodeId([1; 32]), joiner: NodeId([2; 32]), binding: [3; 32] };

    fn exchange(joiners_code: &str, joiners_session: Session) -> (Confirmation, Confirmation) {
        let (host, to_joiner) = Exchange::start(Side::Host, "1234-5678".parse().unwrap(), SESSION);
        let (joiner, to_host) =
            Exchange::start(Side::Joiner, joiners_code.parse().unwrap(), joiners_session);
        (host.finish(&to_host).unwrap(), joiner.finish(&to_joiner).unwrap())
    }

    #[test]
    fn the_same_code_is_confirmed_both_ways() {
        let (host, joiner) = exchange("1234-5678", SESSION);
        assert_eq!(host.check(joiner.tag()), Ok(()));
        assert_eq!(joiner.check(host.tag()), Ok(()));
    }

    #[test]
    fn a_wrong_code_or_a_relay_is_refused_both_ways() {
        let other_connection = Session { binding: [9; 32], ..SESSION };
        let other_host = Session { host: NodeId([9; 32]), ..SESSION };
        for (code, session) in
            [("1234-5679", SESSION), ("1234-5678", other_connection), ("1234-5678", other_host)]
        {
            let (host, joiner) = exchange(code, session);
            assert_eq!(host.check(joiner.tag()), Err(ExchangeError));
            assert_eq!(joiner.check(host.tag()), Err(ExchangeError));
        }
    }

    #[test]
    fn an_echoed_tag_is_refused() {
        let (_, joiner) = exchange("1234-5678", SESSION);
        assert_eq!(joiner.check(joiner.tag()), Err(ExchangeError));
    }

    #[test]
    fn a_malformed_share_is_an_error() {
        for share in [&[][..], &[0x41; 7], &[0xff; 33]] {
            let (host, _) = Exchange::start(Side::Host, Code::generate(), SESSION);
            assert!(host.finish(share).is_err());
        }
    }
}
