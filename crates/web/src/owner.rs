//! The owner's requests about runs.

use std::sync::Arc;

use axum::{
    Json, Router,
    body::Body,
    extract::{Path, Query, State},
    http::HeaderMap,
    routing::{get, post, put},
};
use serde::Deserialize;
use starling_api::{Status, Tail};
use starling_node::Node;

use crate::{
    Shared,
    auth::{Owner, RunOwner, idempotency_key},
    error::{BODY_BYTES_MAX, Result, json_body},
    streams,
};

/// Copied files travel as lists of numbers, at up to four bytes for one.
const SECRETS_BYTES_MAX: usize = 80 << 20;

pub fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/runs", get(async |_: Owner, State(node): Shared| Json(node.runs().await)))
        .route("/runs/{run}", get(status).post(create).delete(remove))
        .route("/runs/{run}/pack/{tip}", put(import))
        .route("/runs/{run}/secrets", post(secrets))
        .route("/runs/{run}/settings", get(settings))
        .route("/runs/{run}/doctor", post(doctor))
        .route("/runs/{run}/control", post(control))
        .route("/runs/{run}/guests", post(invite))
        .route("/runs/{run}/feed", get(feed))
        .route("/runs/{run}/logs/{worker}", get(logs))
}

#[derive(Deserialize)]
struct From {
    from: Option<u64>,
}

#[derive(Deserialize)]
struct Packed {
    index_bytes: u64,
}

async fn status(_: RunOwner, State(node): Shared, Path(run): Path<String>) -> Result<Json<Status>> {
    Ok(Json(node.status(&run).await?))
}

async fn settings(_: Owner, State(node): Shared, Path(run): Path<String>) -> Result<Json<serde_json::Value>> {
    Ok(Json(node.settings(&run).await?))
}

async fn doctor(
    _: Owner,
    State(node): Shared,
    Path(run): Path<String>,
    body: Body,
) -> Result<Json<Vec<starling_api::Finding>>> {
    Ok(Json(node.doctor(&run, json_body(body, BODY_BYTES_MAX).await?).await?))
}

async fn import(
    _: Owner,
    State(node): Shared,
    Path((run, tip)): Path<(String, String)>,
    Query(Packed { index_bytes }): Query<Packed>,
    body: Body,
) -> Result<Json<()>> {
    Ok(Json(node.import(&run, &tip, index_bytes, streams::reader(body)).await?))
}

async fn secrets(_: Owner, State(node): Shared, Path(run): Path<String>, body: Body) -> Result<Json<()>> {
    Ok(Json(node.keep_secrets(&run, json_body(body, SECRETS_BYTES_MAX).await?).await?))
}

async fn create(
    _: Owner,
    State(node): Shared,
    Path(run): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<()>> {
    Ok(Json(node.create(&run, json_body(body, BODY_BYTES_MAX).await?, idempotency_key(&headers)).await?))
}

async fn remove(_: Owner, State(node): Shared, Path(run): Path<String>, headers: HeaderMap) -> Result<Json<()>> {
    Ok(Json(node.remove(&run, idempotency_key(&headers)).await?))
}

async fn control(
    _: RunOwner,
    State(node): Shared,
    Path(run): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<()>> {
    Ok(Json(node.control(&run, json_body(body, BODY_BYTES_MAX).await?, idempotency_key(&headers)).await?))
}

async fn invite(
    _: Owner,
    State(node): Shared,
    Path(run): Path<String>,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<String>> {
    let name: String = json_body(body, BODY_BYTES_MAX).await?;
    Ok(Json(node.invite(&run, &name, idempotency_key(&headers)).await?))
}

async fn feed(
    _: Owner,
    State(node): Shared,
    Path(run): Path<String>,
    Query(From { from }): Query<From>,
) -> Result<Json<Tail>> {
    Ok(Json(node.feed(&run, from).await?))
}

async fn logs(
    _: RunOwner,
    State(node): Shared,
    Path((run, worker)): Path<(String, String)>,
    Query(From { from }): Query<From>,
) -> Result<Json<Tail>> {
    Ok(Json(node.transcript(&run, &worker, from.unwrap_or(0)).await?))
}
