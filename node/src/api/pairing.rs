//! Showing a code, and joining with one.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use covey_mesh::PairingStatus;
use covey_pairing::Code;
use serde::{Deserialize, Serialize};
use tokio::net::lookup_host;
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::error::{ApiError, ApiResult};
use super::{NodeState, Routes};
use crate::config::DEFAULT_QUIC_PORT;

const LONGEST_LIFETIME_S: u64 = 600;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewPairing {
    /// At most 600, which is the default.
    pub valid_for_s: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Pairing {
    pub code: String,
    pub valid_for_s: u64,
    /// For joining where mDNS does not reach.
    pub addresses: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(tag = "state", rename_all = "snake_case")]
pub enum PairingState {
    Waiting,
    Joined { name: String },
    Ended { error: String },
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Join {
    pub code: String,
    /// A host, with or without a port. The computer is looked for over mDNS when absent.
    pub address: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Joined {
    pub id: String,
    pub name: String,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(start_pairing))
        .routes(routes!(pairing_state, stop_pairing))
        .routes(routes!(join))
}

/// A new code replaces any earlier one.
#[utoipa::path(post, path = "/api/pairings", responses((status = OK, body = Pairing)))]
async fn start_pairing(node: NodeState, Json(new): Json<NewPairing>) -> ApiResult<Json<Pairing>> {
    let valid_for_s = new.valid_for_s.unwrap_or(LONGEST_LIFETIME_S);
    if !(1..=LONGEST_LIFETIME_S).contains(&valid_for_s) {
        let message = format!("A code can be good for 1 to {LONGEST_LIFETIME_S} seconds.");
        return Err(ApiError::bad_request(message));
    }
    let code = node.mesh.invite(Duration::from_secs(valid_for_s)).to_string();
    let addresses = node.mesh.addresses().iter().map(SocketAddr::to_string).collect();
    Ok(Json(Pairing { code, valid_for_s, addresses }))
}

#[utoipa::path(get, path = "/api/pairings/{code}", responses((status = OK, body = PairingState)))]
async fn pairing_state(node: NodeState, Path(code): Path<String>) -> ApiResult<Json<PairingState>> {
    Ok(Json(match node.mesh.pairing_status(parse(&code)?) {
        Some(PairingStatus::Waiting) => PairingState::Waiting,
        Some(PairingStatus::Joined(name)) => PairingState::Joined { name: name.to_string() },
        Some(PairingStatus::Ended(error)) => PairingState::Ended { error },
        None => PairingState::Ended { error: "The code was replaced by a newer one.".to_owned() },
    }))
}

#[utoipa::path(delete, path = "/api/pairings/{code}", responses((status = NO_CONTENT)))]
async fn stop_pairing(node: NodeState, Path(code): Path<String>) -> ApiResult<StatusCode> {
    node.mesh.withdraw(parse(&code)?);
    Ok(StatusCode::NO_CONTENT)
}

#[utoipa::path(post, path = "/api/join", responses((status = OK, body = Joined)))]
async fn join(node: NodeState, Json(join): Json<Join>) -> ApiResult<Json<Joined>> {
    let code = parse(&join.code)?;
    let addresses = match join.address {
        Some(address) => resolve(address.trim()).await?,
        None if node.computer.config().mdns => Vec::new(),
        None => {
            return Err(ApiError::bad_request(
                "mDNS is off on this computer, so give the address that `covey pair` shows: \
                 `covey join CODE --address HOST:PORT`.",
            ));
        }
    };
    let host = node.mesh.join(code, &addresses).await.map_err(ApiError::bad_request)?;
    Ok(Json(Joined { id: host.id.to_string(), name: host.name.to_string() }))
}

fn parse(code: &str) -> ApiResult<Code> {
    code.parse().map_err(ApiError::bad_request)
}

async fn resolve(address: &str) -> ApiResult<Vec<SocketAddr>> {
    let has_port = address.contains(':') && address.parse::<IpAddr>().is_err();
    let found: std::io::Result<Vec<_>> = match has_port {
        true => lookup_host(address).await.map(Iterator::collect),
        false => lookup_host((address, DEFAULT_QUIC_PORT)).await.map(Iterator::collect),
    };
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        ApiError::bad_request(format!("{address:?} could not be found. Give it as HOST:PORT."))
    })
}
