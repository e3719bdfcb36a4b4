//! The web app, embedded at build time. It holds no data, so anyone may load it.

use axum::http::{Uri, header};
use axum::response::{IntoResponse, Response};
use include_dir::{Dir, include_dir};

use super::error::{ApiError, ApiResult};

static FILES: Dir = include_dir!("$OUT_DIR/web/dist");

pub async fn serve(uri: Uri) -> ApiResult<Response> {
    let path = match uri.path().trim_start_matches('/') {
        "" => "index.html",
        path => path,
    };
    let missing = "There is nothing at this address. /api/openapi.json lists what there is.";
    let file = FILES.get_file(path).ok_or(ApiError::not_found(missing))?;
    // Assets are named by their content.
    let cache =
        if path.starts_with("assets/") { "max-age=31536000, immutable" } else { "no-cache" };
    let kind = mime_guess::from_path(path).first_raw().unwrap_or("application/octet-stream");
    let headers = [(header::CONTENT_TYPE, kind), (header::CACHE_CONTROL, cache)];
    Ok((headers, file.contents()).into_response())
}
