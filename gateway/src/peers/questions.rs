//! What gateways ask each other, besides calls.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use http_body_util::{BodyExt, Limited};
use hyper::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Member, PASS_HEADER, Peers};
use crate::failure::{Failure, text};
use crate::http1::Connection;
use crate::message::{Headers, Request, Response};
use crate::proxy::{Reply, Upload};
use crate::server::Inbound;
use crate::{Shared, Standing};

const TIMEOUT: Duration = Duration::from_secs(2);
const LARGEST: usize = 32 << 20;

/// Gateways of two releases meet in a rolling update, so these can only be added to.
#[derive(Serialize, Deserialize)]
pub(crate) enum Question {
    /// Which of these functions' instances may it still send calls to?
    Holding(Vec<Arc<str>>),
    Standings,
    Scale(String, u32),
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    /// Those that it takes for its own.
    pub(crate) owned: Vec<Arc<str>>,
    pub(crate) draining: Vec<(Arc<str>, SocketAddr)>,
    pub(crate) standings: HashMap<Arc<str>, Standing>,
}

pub(crate) async fn ask(peers: &Peers, member: &Member, question: &Question) -> io::Result<Answer> {
    let asking = async {
        let body = Upload::whole(serde_json::to_vec(question)?.into());
        let mut request = Request::new(Method::POST, "/".into(), Headers::default(), body);
        request.headers.add("host", member.address.to_string());
        request.headers.add(PASS_HEADER, peers.sign("", None, 0));
        let connection = Connection::new(TcpStream::connect(member.address).await?);
        let response = connection.send(&mut request, &false.into()).await.map_err(io::Error::other)?;
        let body = Limited::new(response.body, LARGEST).collect().await.map_err(io::Error::other)?;
        Ok(serde_json::from_slice(&body.to_bytes())?)
    };
    timeout(TIMEOUT, asking).await?
}

pub(crate) async fn answer(shared: Arc<Shared>, body: Inbound) -> Response<Reply> {
    let body = timeout(TIMEOUT, Limited::new(body, LARGEST).collect()).await.ok().and_then(Result::ok);
    let Some(question) = body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()) else {
        return Failure::BadUpload.response(None, false);
    };
    let (routes, mut answer) = (shared.routes(), Answer::default());
    match question {
        Question::Holding(mut names) => {
            names.retain(|name| routes.own(name).is_some());
            (answer.owned, answer.draining) = (names, routes.draining());
        }
        Question::Standings => answer.standings = routes.standings(),
        Question::Scale(name, count) => routes.own(&name).into_iter().for_each(|function| function.scale_to(count)),
    }
    text(StatusCode::OK, serde_json::json!(answer).to_string())
}
