//! Keys for apps, and signing browsers in and out.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::{Extension, Json};
use covey_store::Role;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use utoipa_axum::routes;

use super::access::{Caller, new_key};
use super::error::{ApiError, ApiResult};
use super::{NodeState, Routes};

const SCOPES: [&str; 3] = ["models", "knowledge", "assistant"];

#[derive(Serialize, Deserialize, ToSchema)]
pub struct NewKey {
    pub name: String,
    /// `models` when empty.
    #[serde(default)]
    pub scopes: Vec<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct MadeKey {
    pub key: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct KeyView {
    pub name: String,
    /// `owner` for a signed-in browser.
    pub scopes: Vec<String>,
    pub created_at: i64,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    /// Good once, for two minutes.
    pub url: String,
}

#[derive(Deserialize, ToSchema)]
struct SignIn {
    code: String,
}

#[derive(Serialize, ToSchema)]
struct Session {
    token: String,
}

pub fn routes() -> Routes {
    Routes::new()
        .routes(routes!(list_keys, create_key))
        .routes(routes!(revoke_key))
        .routes(routes!(create_sign_in_link))
        .routes(routes!(sign_out))
}

/// The one route of the API that needs no key.
pub fn sign_in_route() -> Routes {
    Routes::new().routes(routes!(sign_in))
}

#[utoipa::path(get, path = "/api/keys", responses((status = OK, body = [KeyView])))]
async fn list_keys(node: NodeState) -> ApiResult<Json<Vec<KeyView>>> {
    let views = node.store.keys()?.into_iter().map(|key| KeyView {
        name: key.name,
        scopes: match key.role {
            Role::Browser => vec!["owner".to_owned()],
            Role::App { scopes } => scopes,
        },
        created_at: key.created_at,
    });
    Ok(Json(views.collect()))
}

#[utoipa::path(post, path = "/api/keys", responses((status = OK, body = MadeKey)))]
async fn create_key(node: NodeState, Json(new): Json<NewKey>) -> ApiResult<Json<MadeKey>> {
    let NewKey { name, mut scopes } = new;
    if let Some(unknown) = scopes.iter().find(|scope| !SCOPES.contains(&scope.as_str())) {
        let known = SCOPES.join(", ");
        return Err(ApiError::bad_request(format!(
            "{unknown:?} is not a scope. Choose from {known}."
        )));
    }
    if !name.contains(char::is_alphanumeric) || node.store.keys()?.iter().any(|k| k.name == name) {
        return Err(ApiError::bad_request("Give the key a name that `covey keys` does not list."));
    }
    // The other scopes add to this one.
    scopes.push(SCOPES[0].to_owned());
    let scopes = SCOPES.map(String::from).into_iter().filter(|s| scopes.contains(s)).collect();
    let key = new_key();
    node.store.add_key(&key, &name, &Role::App { scopes })?;
    Ok(Json(MadeKey { key }))
}

#[utoipa::path(delete, path = "/api/keys/{name}", responses((status = NO_CONTENT)))]
async fn revoke_key(node: NodeState, Path(name): Path<String>) -> ApiResult<StatusCode> {
    let missing = || ApiError::not_found(format!("No key is called {name:?}. See `covey keys`."));
    node.store.revoke_keys(&name)?.then_some(StatusCode::NO_CONTENT).ok_or_else(missing)
}

#[utoipa::path(post, path = "/api/sign-in-links", responses((status = OK, body = SignInLink)))]
async fn create_sign_in_link(node: NodeState) -> Json<SignInLink> {
    // A fragment is never sent to a server, so it reaches no log.
    let (address, code) = (crate::client::reachable(node.http), node.access.new_sign_in_code());
    Json(SignInLink { url: format!("http://{address}/#code={code}") })
}

#[utoipa::path(post, path = "/api/sessions", responses((status = OK, body = Session)))]
async fn sign_in(node: NodeState, Json(sign_in): Json<SignIn>) -> ApiResult<Json<Session>> {
    if !node.access.redeem(&sign_in.code) {
        let message = "That link is used or expired. Run `covey open` for a new one.";
        return Err(ApiError::new(StatusCode::UNAUTHORIZED, message));
    }
    let (token, name) = (new_key(), format!("browser-{:08x}", rand::random::<u32>()));
    node.store.add_key(&token, &name, &Role::Browser)?;
    Ok(Json(Session { token }))
}

#[utoipa::path(delete, path = "/api/sessions/current", responses((status = NO_CONTENT)))]
async fn sign_out(node: NodeState, Extension(caller): Extension<Caller>) -> ApiResult<StatusCode> {
    if let Caller::Browser(name) = caller {
        node.store.revoke_keys(&name)?;
    }
    Ok(StatusCode::NO_CONTENT)
}
