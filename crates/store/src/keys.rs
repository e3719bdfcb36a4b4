//! Revocable keys for HTTP callers. They are long and random, so a plain hash protects them.

use serde::{Deserialize, Serialize};

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// A browser that the owner signed in.
    Browser,
    App {
        scopes: Vec<String>,
    },
}

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct KeyRecord {
    pub name: String,
    pub role: Role,
    /// Seconds since 1970.
    pub created_at: i64,
}

const SELECT: &str =
    "SELECT json_object('name', name, 'role', json(role), 'created_at', created_at) FROM keys";

impl Store {
    pub fn add_key(&self, key: &str, name: &str, role: &Role) -> Result<()> {
        let row = (hash(key), name, serde_json::to_string(role)?);
        self.connection()
            .execute("INSERT INTO keys (hash, name, role) VALUES (?1, ?2, ?3)", row)?;
        Ok(())
    }

    pub fn find_key(&self, key: &str) -> Result<Option<KeyRecord>> {
        Ok(self.records(&format!("{SELECT} WHERE hash = ?1"), [hash(key)])?.pop())
    }

    pub fn keys(&self) -> Result<Vec<KeyRecord>> {
        self.records(&format!("{SELECT} ORDER BY rowid"), ())
    }

    /// Revokes every key of that name, and says whether there was one.
    pub fn revoke_keys(&self, name: &str) -> Result<bool> {
        Ok(self.connection().execute("DELETE FROM keys WHERE name = ?1", [name])? > 0)
    }
}

fn hash(key: &str) -> [u8; 32] {
    blake3::hash(key.as_bytes()).into()
}
