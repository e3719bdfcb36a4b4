//! The life of one code on the computer that shows it.

use std::time::SystemTime;

use crate::Code;

/// Guesses that one code allows, on either side.
pub const MAX_ATTEMPTS: u32 = 3;

/// Times are wall-clock times, because a monotonic clock stops while a laptop sleeps.
#[derive(Debug, Clone)]
pub struct Invitation {
    code: Code,
    expires_at: SystemTime,
    started: u32,
    failed: u32,
    used: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum InvitationState {
    Open,
    Used,
    Expired,
    /// Every attempt was spent on a wrong code.
    Exhausted,
}

impl Invitation {
    pub fn new(code: Code, expires_at: SystemTime) -> Self {
        Self { code, expires_at, started: 0, failed: 0, used: false }
    }

    pub fn code(&self) -> Code {
        self.code
    }

    pub fn state(&self, now: SystemTime) -> InvitationState {
        if self.used {
            InvitationState::Used
        } else if self.failed >= MAX_ATTEMPTS {
            InvitationState::Exhausted
        } else if now >= self.expires_at {
            InvitationState::Expired
        } else {
            InvitationState::Open
        }
    }

    /// Charges an attempt before it is made, so that hanging up or running many at once buys no
    /// extra guess.
    pub fn start_attempt(&mut self, now: SystemTime) -> Option<Code> {
        let allowed = self.state(now) == InvitationState::Open && self.started < MAX_ATTEMPTS;
        allowed.then(|| {
            self.started += 1;
            self.code
        })
    }

    /// Ends an attempt, and says whether it is the one that pairs.
    pub fn finish_attempt(&mut self, knew_code: bool, now: SystemTime) -> bool {
        let pairs = knew_code && self.state(now) == InvitationState::Open;
        self.used |= pairs;
        self.failed += u32::from(!knew_code);
        pairs
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const START: SystemTime = SystemTime::UNIX_EPOCH;
    const LIFETIME: Duration = Duration::from_secs(600);

    fn invitation() -> Invitation {
        Invitation::new(Code::generate(), START + LIFETIME)
    }

    #[test]
    fn a_code_pairs_once_even_when_two_know_it() {
        let mut invitation = invitation();
        assert!(invitation.start_attempt(START).is_some());
        assert!(invitation.start_attempt(START).is_some());
        assert!(invitation.finish_attempt(true, START));
        assert!(!invitation.finish_attempt(true, START));
        assert_eq!(invitation.start_attempt(START), None);
    }

    #[test]
    fn unfinished_attempts_count() {
        let mut invitation = invitation();
        let granted = (0..10).filter_map(|_| invitation.start_attempt(START)).count();
        assert_eq!(granted, 3);
        assert_eq!(invitation.state(START), InvitationState::Open);
        for _ in 0..granted {
            invitation.finish_attempt(false, START);
        }
        assert_eq!(invitation.state(START), InvitationState::Exhausted);
    }

    #[test]
    fn a_code_expires_even_during_an_attempt() {
        let mut invitation = invitation();
        assert!(invitation.start_attempt(START).is_some());
        assert!(!invitation.finish_attempt(true, START + LIFETIME));
        assert_eq!(invitation.start_attempt(START + LIFETIME), None);
        assert_eq!(invitation.state(START + LIFETIME), InvitationState::Expired);
    }
}
