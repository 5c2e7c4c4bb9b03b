//! Requests and responses as the gateway holds them. hyper's and axum's become these at the edge.

mod headers;

use hyper::{Method, StatusCode, Version};

pub(crate) use self::headers::{Headers, is_among};

#[derive(Clone)]
pub(crate) struct Request<B> {
    pub(crate) method: Method,
    /// The path and the query, as they were sent.
    pub(crate) target: String,
    pub(crate) version: Version,
    pub(crate) headers: Headers,
    pub(crate) body: B,
}

pub(crate) struct Response<B> {
    pub(crate) status: StatusCode,
    /// Where it is not the usual one.
    pub(crate) reason: Option<Box<str>>,
    pub(crate) headers: Headers,
    pub(crate) body: B,
}

impl<B> Request<B> {
    pub(crate) fn new(method: Method, target: String, headers: Headers, body: B) -> Self {
        Self { method, target, version: Version::HTTP_11, headers, body }
    }

    pub(crate) fn path(&self) -> &str {
        self.target.split_once('?').map_or(&self.target, |(path, _)| path)
    }

    pub(crate) fn map<C>(self, change: impl FnOnce(B) -> C) -> Request<C> {
        let Self { method, target, version, headers, body } = self;
        Request { method, target, version, headers, body: change(body) }
    }

    /// HTTP/2, and an absolute target in HTTP/1.1, carry the host apart from the headers.
    pub(crate) fn aim_at(&mut self, uri: &hyper::Uri) {
        uri.authority().into_iter().for_each(|host| self.headers.set("host", host.as_str()));
        self.target = uri.path_and_query().map(ToString::to_string).unwrap_or_default();
    }

    pub(crate) fn into_hyper(self, uri: hyper::Uri) -> hyper::Request<B> {
        let mut request = hyper::Request::new(self.body);
        (*request.method_mut(), *request.uri_mut(), *request.version_mut()) = (self.method, uri, self.version);
        *request.headers_mut() = self.headers.to_map();
        request
    }
}

impl<B> Response<B> {
    pub(crate) fn map<C>(self, change: impl FnOnce(B) -> C) -> Response<C> {
        let Self { status, reason, headers, body } = self;
        Response { status, reason, headers, body: change(body) }
    }

    pub(crate) fn into_hyper(self) -> hyper::Response<B> {
        let mut response = hyper::Response::new(self.body);
        (*response.status_mut(), *response.headers_mut()) = (self.status, self.headers.to_map());
        response
    }
}

impl<B> From<hyper::Request<B>> for Request<B> {
    fn from(request: hyper::Request<B>) -> Self {
        let (head, body) = request.into_parts();
        let mut request =
            Self { version: head.version, ..Self::new(head.method, String::new(), (&head.headers).into(), body) };
        request.aim_at(&head.uri);
        request
    }
}

impl<B> From<hyper::Response<B>> for Response<B> {
    fn from(response: hyper::Response<B>) -> Self {
        let (head, body) = response.into_parts();
        Self { status: head.status, reason: None, headers: (&head.headers).into(), body }
    }
}
