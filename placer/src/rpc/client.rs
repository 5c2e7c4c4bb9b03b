//! A gRPC client with a single connection, which it opens on demand.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper::{Request, Response, Uri};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tower::util::BoxService;

use super::proto::agent_client::AgentClient;
use super::proto::aggregator_client::AggregatorClient;
use super::{Credentials, MAX_MESSAGE, Measured, Nothing, Offer, Role, Synced};

const TIMEOUT: Duration = Duration::from_secs(4);

type Channel = BoxService<Request<Body>, Response<Incoming>, hyper::Error>;

pub(crate) struct Client {
    address: String,
    name: String,
    credentials: Credentials,
    connection: Option<SendRequest<Body>>,
}

impl Client {
    /// Creates a client for a server whose certificate must be for `role`.
    pub(crate) fn new(address: String, role: Role<'_>, credentials: &Credentials) -> Self {
        Self { address, name: role.name(), credentials: credentials.clone(), connection: None }
    }

    pub(crate) async fn sync(&mut self, offer: Offer) -> Result<Synced> {
        self.call(|channel, origin| async {
            AggregatorClient::with_origin(channel, origin).max_decoding_message_size(MAX_MESSAGE).sync(offer).await
        })
        .await
    }

    pub(crate) async fn measure(&mut self) -> Result<Measured> {
        self.call(|channel, origin| async {
            AgentClient::with_origin(channel, origin).max_decoding_message_size(MAX_MESSAGE).measure(Nothing {}).await
        })
        .await
    }

    /// The connection is kept only if the call succeeds.
    async fn call<T, F>(&mut self, method: impl FnOnce(Channel, Uri) -> F) -> Result<T>
    where
        F: Future<Output = tonic::Result<tonic::Response<T>>>,
    {
        let calling = async {
            let connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let mut sender = connection.clone();
            let channel = BoxService::new(tower::service_fn(move |request| sender.send_request(request)));
            let answer = method(channel, format!("https://{}", self.name).parse()?);
            let answer = answer.await.map_err(|status| anyhow!("{}", status.message()))?;
            self.connection = Some(connection);
            anyhow::Ok(answer.into_inner())
        };
        let answer = tokio::time::timeout(TIMEOUT, calling).await.unwrap_or(Err(anyhow!("no answer in {TIMEOUT:?}")));
        answer.with_context(|| self.address.clone())
    }

    async fn connect(&self) -> Result<SendRequest<Body>> {
        let stream = TcpStream::connect(&self.address).await?;
        stream.set_nodelay(true)?;
        let connector = TlsConnector::from(std::sync::Arc::new(self.credentials.client()?));
        let stream = connector.connect(self.name.clone().try_into()?, stream).await?;
        let (sender, connection) = http2::handshake(TokioExecutor::new(), TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(sender)
    }
}
