//! The catalog of models, and the store of those that this computer has.

mod add;
mod catalog;
mod checksum;
mod download;
mod error;
mod family;
mod hub;
mod id;
mod pull;
mod record;
#[cfg(test)]
mod stand_in;
mod store;

pub use catalog::{CatalogEntry, catalog, recommended};
pub use error::ModelError;
pub use pull::PullProgress;
pub use store::{Installed, ModelStore};
