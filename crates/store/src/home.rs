//! The layout of the data folder, and the lock that gives it to one node.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use covey_protocol::{AttemptId, JobId};

use crate::{Result, StoreError};

#[derive(Debug, Clone)]
pub struct Home(PathBuf);

/// Held for as long as a node runs. The system releases it however the process ends.
#[derive(Debug)]
pub struct NodeLock {
    _file: File,
    address_file: PathBuf,
}

impl Home {
    pub fn new(root: &Path) -> Result<Self> {
        std::path::absolute(root).map(Self).map_err(StoreError::at(root))
    }

    pub fn root(&self) -> &Path {
        &self.0
    }

    pub fn config(&self) -> PathBuf {
        self.0.join("config.toml")
    }

    pub fn database(&self) -> PathBuf {
        self.0.join("covey.db")
    }

    pub fn owner_key(&self) -> PathBuf {
        self.0.join("owner.key")
    }

    /// Attached servers. It holds their keys, so it is kept out of the database.
    pub fn engines(&self) -> PathBuf {
        self.0.join("engines.json")
    }

    pub fn log(&self) -> PathBuf {
        self.0.join("node.log")
    }

    pub fn models(&self) -> PathBuf {
        self.0.join("models")
    }

    /// The inputs and results of a job asked on this computer.
    pub fn job(&self, id: JobId) -> PathBuf {
        self.0.join("jobs").join(id.to_string())
    }

    /// Where the command that asked for a job wants its results.
    pub fn delivery(&self, id: JobId) -> PathBuf {
        self.job(id).with_extension("delivery")
    }

    /// The files of attempts that this computer runs, until their askers release them.
    pub fn held(&self) -> PathBuf {
        self.0.join("held")
    }

    pub fn attempt(&self, id: AttemptId) -> PathBuf {
        self.held().join(id.to_string())
    }

    /// Files on their way in. Emptied when a node starts.
    pub fn incoming(&self) -> PathBuf {
        self.0.join("incoming")
    }

    /// Makes the folder. Those inside are private too, in case it existed with looser rights.
    pub fn create(&self) -> Result<()> {
        let mut builder = fs::DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        for folder in [self.0.join("jobs"), self.held(), self.incoming()] {
            builder.recursive(true).create(&folder).map_err(StoreError::at(&folder))?;
        }
        Ok(())
    }

    /// Claims the folder for a node, and clears what the last one left half done.
    pub fn lock(&self) -> Result<NodeLock> {
        self.create()?;
        let path = self.lock_file();
        let file = File::create(&path).map_err(StoreError::at(&path))?;
        // `is_locked` holds the lock for an instant, which must not pass for a running node.
        let mut tries_left = 10;
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(error)) => return Err(StoreError::at(path)(error)),
                Err(TryLockError::WouldBlock) if tries_left > 0 => tries_left -= 1,
                Err(TryLockError::WouldBlock) => {
                    return Err(StoreError::AlreadyRunning(self.0.clone()));
                }
            }
            std::thread::sleep(Duration::from_millis(20));
        }
        fs::remove_file(self.address_file()).ok();
        for leftover in fs::read_dir(self.incoming()).into_iter().flatten().flatten() {
            if leftover.file_name().to_string_lossy().starts_with(".tmp") {
                fs::remove_dir_all(leftover.path()).ok();
            }
        }
        Ok(NodeLock { _file: file, address_file: self.address_file() })
    }

    pub fn is_locked(&self) -> bool {
        File::open(self.lock_file())
            .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// Where the running node serves HTTP. A dead node's port may be another program's by now,
    /// so the address counts only while the lock is held.
    pub fn node_address(&self) -> Option<SocketAddr> {
        self.is_locked().then(|| fs::read_to_string(self.address_file()).ok()?.parse().ok())?
    }

    fn lock_file(&self) -> PathBuf {
        self.0.join("node.lock")
    }

    fn address_file(&self) -> PathBuf {
        self.0.join("node.address")
    }
}

impl NodeLock {
    /// Tells commands that the node is ready, and where.
    pub fn publish(&self, http: SocketAddr) -> Result<()> {
        write_private(&self.address_file, &http.to_string())
    }
}

impl Drop for NodeLock {
    fn drop(&mut self) {
        fs::remove_file(&self.address_file).ok();
    }
}

/// Replaces `path` in one step with a file that only this user can read.
pub fn write_private(path: &Path, text: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(path.with_file_name(""))?;
        file.write_all(text.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)?;
        Ok(())
    };
    write().map_err(StoreError::at(path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_node_holds_a_folder_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let home = Home::new(folder.path()).unwrap();
        let address = "127.0.0.1:7331".parse().unwrap();

        let lock = home.lock().unwrap();
        lock.publish(address).unwrap();
        assert_eq!(home.node_address(), Some(address));
        assert!(matches!(home.lock(), Err(StoreError::AlreadyRunning(_))));

        drop(lock);
        write_private(&home.address_file(), "127.0.0.1:7331").unwrap();
        assert_eq!(home.node_address(), None, "a killed node's address is not believed");
        assert!(home.lock().is_ok());
    }
}
