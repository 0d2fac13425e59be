//! An HTTP service that counts each user's visits in sharded Redis, and follows its topology file.
//!
//! ```sh
//! cargo run --features native --example visits -- topology.json 127.0.0.1:3000
//! curl -X POST http://127.0.0.1:3000/visits/user1
//! curl http://127.0.0.1:3000/visits/user1
//! ```

use axum::extract::{Path, State};
use axum::http::StatusCode;
use shardwise::native::redis::{AsyncCommands, RedisResult};
use shardwise::native::{Client, Error};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let file = std::env::args().nth(1).unwrap_or_else(|| "topology.json".to_owned());
    let address = std::env::args().nth(2).unwrap_or_else(|| "127.0.0.1:3000".to_owned());
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();

    let client = Client::from_file(&file)?;
    let _watch = client.watch_file(&file);
    let routes = axum::Router::new().route("/visits/{id}", axum::routing::get(show).post(count)).with_state(client);
    let listener = tokio::net::TcpListener::bind(address).await?;
    println!("http://{}", listener.local_addr()?);
    Ok(axum::serve(listener, routes).await?)
}

async fn count(State(client): State<Client>, Path(id): Path<String>) -> (StatusCode, String) {
    respond(client.write(&id).label("count").incr(format!("visits:{id}"), 1).await)
}

async fn show(State(client): State<Client>, Path(id): Path<String>) -> (StatusCode, String) {
    respond(client.read(&id).label("show").get(format!("visits:{id}")).await)
}

/// Errors name internal servers, so they go to the log and not to the caller.
fn respond(visits: RedisResult<Option<u64>>) -> (StatusCode, String) {
    match visits.map_err(Error::from).inspect_err(|error| tracing::error!(%error)) {
        Ok(visits) => (StatusCode::OK, format!("{}\n", visits.unwrap_or(0))),
        Err(Error::Unavailable(_)) => (StatusCode::SERVICE_UNAVAILABLE, "nothing was done; try again\n".to_owned()),
        Err(Error::OutcomeUnknown(_)) => (StatusCode::GATEWAY_TIMEOUT, "a visit may have been counted\n".to_owned()),
        Err(_) => (StatusCode::INTERNAL_SERVER_ERROR, "see the log\n".to_owned()),
    }
}
