//! Makes every HTTP request, and records each one that leaves the user's own network.

mod client;
mod error;
mod network;
mod request;

pub use client::{Departure, Outbound, Response};
pub use error::OutboundError;
pub use network::Place;
pub use request::{Body, Request, Upload};
pub use reqwest::{StatusCode, Url};
