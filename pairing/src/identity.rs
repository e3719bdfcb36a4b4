//! A node's key.

use covey_protocol::NodeId;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::{Deserialize, Serialize};

/// An Ed25519 secret key. It has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Identity(#[serde(with = "hex")] [u8; 32]);

impl Identity {
    pub fn generate() -> Self {
        Self(rand::random())
    }

    pub fn from_secret(secret: [u8; 32]) -> Self {
        Self(secret)
    }

    pub fn secret(&self) -> [u8; 32] {
        self.0
    }

    pub fn id(&self) -> NodeId {
        NodeId(SigningKey::from_bytes(&self.0).verifying_key().to_bytes())
    }

    pub(crate) fn sign(&self, message: &[u8]) -> [u8; 64] {
        SigningKey::from_bytes(&self.0).sign(message).to_bytes()
    }
}

pub(crate) fn verify(signer: NodeId, message: &[u8], signature: &[u8; 64]) -> bool {
    VerifyingKey::from_bytes(&signer.0)
        .and_then(|key| key.verify_strict(message, &Signature::from_bytes(signature)))
        .is_ok()
}
