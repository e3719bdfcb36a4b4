//! The record of what left this computer.

use serde::Deserialize;

use crate::{Result, Store};

#[derive(Debug, Clone, PartialEq, Deserialize)]
pub struct Departure {
    /// Seconds since 1970.
    pub at: i64,
    pub url: String,
    pub purpose: String,
}

impl Store {
    pub fn record_departure(&self, url: &str, purpose: &str) -> Result<()> {
        let statement = "INSERT INTO departures (url, purpose) VALUES (?1, ?2)";
        self.connection().execute(statement, (url, purpose))?;
        Ok(())
    }

    /// Newest first.
    pub fn departures(&self, limit: u32) -> Result<Vec<Departure>> {
        self.records(
            "SELECT json_object('at', at, 'url', url, 'purpose', purpose) FROM departures
             ORDER BY rowid DESC LIMIT ?1",
            [limit],
        )
    }
}
