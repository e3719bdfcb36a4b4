//! Makes and records every HTTP request that leaves the user's computers.

mod client;
mod error;

pub use client::{Departure, Outbound, Request, Response};
pub use error::OutboundError;
pub use reqwest::{StatusCode, Url};
