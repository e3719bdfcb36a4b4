//! The OpenAI-compatible routes under `/v1`.

use axum::Json;
use serde_json::{Value, json};

use super::{NodeState, present};

pub async fn models(node: NodeState) -> Json<Value> {
    let installed = present::models(&node).into_iter().filter(|m| !m.installed_on.is_empty());
    let describe = |id| json!({ "id": id, "object": "model", "created": 0, "owned_by": "covey" });
    let data: Vec<Value> = installed.map(|model| describe(model.id)).collect();
    Json(json!({ "object": "list", "data": data }))
}
