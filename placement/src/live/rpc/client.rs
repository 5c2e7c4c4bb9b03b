//! One connection, made when it is needed.

use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use hyper::client::conn::http2::{self, SendRequest};
use hyper::http::uri::PathAndQuery;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tonic::body::Body;
use tonic_prost::ProstCodec;

use super::{Credentials, LARGEST_MESSAGE, Role};

const TIMEOUT: Duration = Duration::from_secs(4);

pub(in crate::live) struct Client {
    address: String,
    name: String,
    credentials: Credentials,
    connection: Option<SendRequest<Body>>,
}

impl Client {
    /// For a server that must prove to have this role.
    pub(in crate::live) fn new(address: String, role: Role<'_>, credentials: &Credentials) -> Self {
        Self { address, name: role.name(), credentials: credentials.clone(), connection: None }
    }

    pub(in crate::live) async fn call<Q, A>(&mut self, method: &'static str, asked: Q) -> Result<A>
    where
        Q: prost::Message + 'static,
        A: prost::Message + Default + 'static,
    {
        let calling = async {
            let connection = match self.connection.take().filter(|connection| !connection.is_closed()) {
                Some(connection) => connection,
                None => self.connect().await?,
            };
            let mut sender = connection.clone();
            let service = tower::service_fn(move |request| sender.send_request(request));
            let client = tonic::client::Grpc::with_origin(service, format!("https://{}", self.name).parse()?);
            let mut client = client.max_decoding_message_size(LARGEST_MESSAGE);
            let answer =
                client.unary(tonic::Request::new(asked), PathAndQuery::from_static(method), ProstCodec::default());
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
