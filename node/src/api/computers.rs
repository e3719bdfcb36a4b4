//! Listing, managing and removing members.

use axum::Json;
use axum::extract::Path;
use axum::http::StatusCode;
use covey_protocol::{Control, Kind, NodeId, Request};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::error::{ApiError, ApiResult};
use super::views::ComputerView;
use super::{NodeState, Routes, present};
use crate::node::Node;
use crate::peers;

/// Shorter than this, the start of an id could be taken for a name.
const SHORTEST_ID: usize = 6;

#[derive(Deserialize, ToSchema)]
struct ComputerChange {
    name: Option<String>,
    paused: Option<bool>,
    /// Only for this computer.
    takes: Option<Vec<Kind>>,
}

#[derive(Serialize, ToSchema)]
struct Left {
    /// Whether another member was online to hear of it.
    announced: bool,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_computers))
        .routes(routes!(change_computer, remove_computer))
        .routes(routes!(leave))
}

/// The member with that name, or whose id starts that way.
pub fn find(node: &Node, name: &str) -> ApiResult<(NodeId, ComputerView)> {
    let all = present::computers(node);
    let matches = |computer: &&ComputerView| {
        computer.name.to_lowercase() == name.to_lowercase()
            || name.len() >= SHORTEST_ID && computer.id.starts_with(name)
    };
    let list = |computers: &[&ComputerView], show: fn(&ComputerView) -> String| {
        computers.iter().map(|computer| show(computer)).collect::<Vec<_>>().join(", ")
    };
    match all.iter().filter(matches).collect::<Vec<_>>()[..] {
        [found] => Ok((found.id.parse()?, found.clone())),
        [] => {
            let names = list(&Vec::from_iter(&all), |computer| computer.name.clone());
            Err(ApiError::not_found(format!(
                "No computer is called {name:?}. Choose from {names}."
            )))
        }
        ref several => {
            let ids = list(several, |c| format!("{} ({})", &c.id[..8], c.presence()));
            Err(ApiError::bad_request(format!("Several are called {name:?}. Use an id: {ids}.")))
        }
    }
}

/// This computer first.
#[utoipa::path(get, path = "/api/computers", responses((status = OK, body = [ComputerView])))]
async fn list_computers(node: NodeState) -> Json<Vec<ComputerView>> {
    node.mesh.settled().await;
    Json(present::computers(&node))
}

#[utoipa::path(patch, path = "/api/computers/{name}", responses((status = NO_CONTENT)))]
async fn change_computer(
    node: NodeState,
    Path(name): Path<String>,
    Json(change): Json<ComputerChange>,
) -> ApiResult<StatusCode> {
    node.mesh.settled().await;
    let (id, computer) = find(&node, &name)?;
    if !computer.online {
        return Err(ApiError::bad_request(format!("{} is offline. Wake it first.", computer.name)));
    }
    let new_name = change.name.map(|name| name.parse()).transpose();
    let new_name = new_name.map_err(|e| ApiError::bad_request(format!("Choose another: {e}.")))?;
    if let Some(kinds) = change.takes {
        if !computer.this_computer {
            return Err(ApiError::bad_request(format!("Run `covey takes` on {}.", computer.name)));
        }
        node.computer.set_takes(&node.jobs, kinds)?;
    }
    let pause = change.paused.map(|paused| if paused { Control::Pause } else { Control::Resume });
    for control in new_name.map(Control::Rename).into_iter().chain(pause) {
        if computer.this_computer {
            node.computer.control(&node.jobs, control)?;
        } else {
            peers::ask(&node, id, Request::Control(control)).await?;
        }
    }
    Ok(StatusCode::NO_CONTENT)
}

#[utoipa::path(delete, path = "/api/computers/{name}", responses((status = OK, body = ComputerView)))]
async fn remove_computer(
    node: NodeState,
    Path(name): Path<String>,
) -> ApiResult<Json<ComputerView>> {
    let (id, computer) = find(&node, &name)?;
    if computer.this_computer {
        return Err(ApiError::bad_request("That is this computer. Use `covey leave`."));
    }
    node.mesh.remove(id)?;
    Ok(Json(computer))
}

#[utoipa::path(post, path = "/api/leave", responses((status = OK, body = Left)))]
async fn leave(node: NodeState) -> ApiResult<Json<Left>> {
    node.mesh.settled().await;
    Ok(Json(Left { announced: node.mesh.leave().await? }))
}
