//! The requests that gateways send to each other, apart from forwarded calls.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::response::{IntoResponse, Response};
use http_body_util::{BodyExt, Limited};
use hyper::Request;
use hyper::client::conn::http1;
use hyper::header::HOST;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::PEER_HEADER;
use crate::config::{Member, Peers};
use crate::error::CallError;
use crate::function::{Command, FunctionStatus};
use crate::state::State;
use crate::upload::Upload;

const TIMEOUT: Duration = Duration::from_secs(2);
const MAX_BYTES: usize = 32 << 20;

/// Gateways of two releases meet in a rolling update, so variants may be added, but never changed or removed.
#[derive(Serialize, Deserialize)]
pub(crate) enum PeerRequest {
    /// Asks which of these functions the peer still owns, and which instances it still has calls on.
    Holding(Vec<Arc<str>>),
    #[serde(rename = "Standings")]
    Statuses,
    Scale(String, u32),
    Command(String, Command),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PeerResponse {
    /// The requested functions that the peer believes it owns.
    pub(crate) owned: Vec<Arc<str>>,
    pub(crate) draining: Vec<(Arc<str>, SocketAddr)>,
    #[serde(rename = "standings")]
    pub(crate) statuses: HashMap<Arc<str>, FunctionStatus>,
}

pub(crate) async fn ask(peers: &Peers, member: &Member, question: &PeerRequest) -> io::Result<PeerResponse> {
    let asking = async {
        let request = Request::post("/").header(HOST, member.address.to_string());
        let request = request.header(PEER_HEADER, peers.sign("", None, 0)).body(serde_json::to_string(question)?);
        let stream = TokioIo::new(TcpStream::connect(member.address).await?);
        let (mut sender, connection) = http1::handshake(stream).await.map_err(io::Error::other)?;
        tokio::spawn(connection);
        let response = sender.send_request(request.map_err(io::Error::other)?).await.map_err(io::Error::other)?;
        let body = Limited::new(response.into_body(), MAX_BYTES).collect().await.map_err(io::Error::other)?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    timeout(TIMEOUT, asking).await?
}

pub(crate) async fn answer(state: &State, body: Upload) -> Response {
    let body = timeout(TIMEOUT, Limited::new(body, MAX_BYTES).collect()).await.ok().and_then(Result::ok);
    let Some(question) = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()) else {
        return CallError::BadUpload.response(false);
    };
    let (routes, mut answer) = (state.routes(), PeerResponse::default());
    match question {
        PeerRequest::Holding(mut names) => {
            names.retain(|name| routes.own(name).is_some());
            (answer.owned, answer.draining) = (names, routes.draining());
        }
        PeerRequest::Statuses => answer.statuses = routes.statuses(),
        PeerRequest::Scale(name, count) => routes.own(&name).into_iter().for_each(|function| function.scale_to(count)),
        PeerRequest::Command(name, command) => {
            routes.own(&name).into_iter().for_each(|function| function.obey_command(command));
        }
    }
    Json(answer).into_response()
}
