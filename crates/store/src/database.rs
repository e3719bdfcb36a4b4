//! Opening and upgrading the database, and its table of single values.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rusqlite::{Connection, Params};
use rusqlite_migration::{M, Migrations};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Home, Result, StoreError, write_private};

/// A released migration is never edited; a change is a new one.
const MIGRATIONS: &[M<'_>] = &[M::up(include_str!("../migrations/1-first.sql"))];

/// A write has reached the disk by the time that its method returns.
#[derive(Clone)]
pub struct Store(Arc<Mutex<Connection>>);

impl Store {
    pub fn open(home: &Home) -> Result<Self> {
        let path = home.database();
        // It holds the node's secret key, and SQLite would create it readable by everyone.
        if !path.exists() {
            write_private(&path, "")?;
        }
        let mut connection = Connection::open(path)?;
        connection.pragma_update(None, "journal_mode", "WAL")?;
        connection.pragma_update(None, "synchronous", "FULL")?;

        let version: u32 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
        if version as usize > MIGRATIONS.len() {
            return Err(StoreError::TooNew);
        }
        Migrations::from_slice(MIGRATIONS).to_latest(&mut connection)?;
        Ok(Self(Arc::new(Mutex::new(connection))))
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        Ok(self.records("SELECT value FROM state WHERE name = ?1", [name])?.pop())
    }

    pub fn set(&self, name: &str, value: &impl Serialize) -> Result<()> {
        let value = serde_json::to_string(value)?;
        self.connection().execute("REPLACE INTO state VALUES (?1, ?2)", (name, value))?;
        Ok(())
    }

    pub(crate) fn connection(&self) -> MutexGuard<'_, Connection> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs a query whose one column is JSON.
    pub(crate) fn records<T: DeserializeOwned>(
        &self,
        query: &str,
        params: impl Params,
    ) -> Result<Vec<T>> {
        let connection = self.connection();
        let mut statement = connection.prepare(query)?;
        let rows = statement.query_map(params, |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub(crate) fn fresh() -> (tempfile::TempDir, Home, Store) {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path()).unwrap();
        let store = Store::open(&home).unwrap();
        (folder, home, store)
    }

    #[test]
    fn values_outlive_the_connection() {
        let (_folder, home, store) = fresh();
        store.set("answer", &41).unwrap();
        store.set("answer", &42).unwrap();
        drop(store);
        let store = Store::open(&home).unwrap();
        assert_eq!(store.get("answer").unwrap(), Some(42));
        assert_eq!(store.get::<u8>("question").unwrap(), None);
    }

    #[test]
    fn a_newer_database_is_left_alone() {
        let (_folder, home, store) = fresh();
        store.connection().pragma_update(None, "user_version", 999).unwrap();
        assert!(matches!(Store::open(&home), Err(StoreError::TooNew)));
    }

    #[cfg(unix)]
    #[test]
    fn only_the_user_can_read_it() {
        use std::os::unix::fs::PermissionsExt;
        let (folder, _home, _store) = fresh();
        for name in ["covey.db", "covey.db-wal"] {
            let mode = folder.path().join(name).metadata().unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600, "{name}");
        }
    }
}
