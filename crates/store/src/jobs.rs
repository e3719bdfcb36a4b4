//! The asker's jobs and the runner's attempts. The records' shape belongs to the scheduler.

use covey_protocol::{AttemptId, JobId};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, Store};

impl Store {
    pub fn save_job(&self, id: JobId, open: bool, record: &impl Serialize) -> Result<()> {
        let record = serde_json::to_string(record)?;
        self.connection().execute(
            "INSERT INTO jobs (id, open, record) VALUES (?1, ?2, ?3)
             ON CONFLICT (id) DO UPDATE SET open = ?2, record = ?3",
            (id.to_string(), open, record),
        )?;
        Ok(())
    }

    /// Up to two of the jobs whose id starts with `prefix`: enough to tell whether it is ambiguous.
    pub fn jobs_starting_with<T: DeserializeOwned>(&self, prefix: &str) -> Result<Vec<T>> {
        // Ids are hexadecimal, so they all sort before 'g'.
        self.records("SELECT record FROM jobs WHERE id >= ?1 AND id < ?1 || 'g' LIMIT 2", [prefix])
    }

    pub fn open_jobs<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records("SELECT record FROM jobs WHERE open ORDER BY position", ())
    }

    /// Newest first.
    pub fn finished_jobs<T: DeserializeOwned>(&self, limit: u32) -> Result<Vec<T>> {
        let query = "SELECT record FROM jobs WHERE NOT open ORDER BY position DESC LIMIT ?1";
        self.records(query, [limit])
    }

    pub fn save_attempt(&self, id: AttemptId, record: &impl Serialize) -> Result<()> {
        let record = serde_json::to_string(record)?;
        self.connection().execute(
            "INSERT INTO held_attempts (id, record) VALUES (?1, ?2)
             ON CONFLICT (id) DO UPDATE SET record = ?2",
            (id.to_string(), record),
        )?;
        Ok(())
    }

    pub fn delete_attempt(&self, id: AttemptId) -> Result<()> {
        self.connection().execute("DELETE FROM held_attempts WHERE id = ?1", [id.to_string()])?;
        Ok(())
    }

    /// In the order in which they were accepted.
    pub fn held_attempts<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        self.records("SELECT record FROM held_attempts ORDER BY position", ())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::tests::fresh;

    #[test]
    fn jobs_keep_their_order_and_are_found_by_prefix() {
        let (_folder, _home, store) = fresh();
        for (byte, name) in [(0xab, "first"), (0xac, "second"), (0x01, "third")] {
            store.save_job(JobId([byte; 16]), true, &name).unwrap();
        }
        store.save_job(JobId([0x01; 16]), false, &"third, done").unwrap();
        store.save_job(JobId([0xab; 16]), false, &"first, done").unwrap();

        assert_eq!(store.open_jobs::<String>().unwrap(), ["second"]);
        assert_eq!(store.finished_jobs::<String>(9).unwrap(), ["third, done", "first, done"]);
        assert_eq!(store.jobs_starting_with::<String>("ac").unwrap(), ["second"]);
        assert_eq!(store.jobs_starting_with::<String>("a").unwrap().len(), 2);
        assert!(store.jobs_starting_with::<String>("%").unwrap().is_empty());
    }
}
