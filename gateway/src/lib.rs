//! Serves calls and drives the pools. By itself it is a complete scale-to-zero proxy, and the scaler only advises it.
//!
//! A call passes through five modules, once each and in this order:
//!
//! 1. `server` accepts the connection and lets hyper speak HTTP on it.
//! 2. `router` finds the function that the request is for, with the help of `models` for a path under `/v1/`.
//! 3. `admission` checks the path, the token and the rate limit.
//! 4. `proxy` waits until the function's pool gives the call an instance, and streams the bodies.
//! 5. `instance` sends the request over a connection to that instance.
//!
//! A module imports only from those that are declared after it.

mod gateway;

mod background;
mod control;
mod server;

mod router;

mod models;

mod admission;
mod async_calls;
mod endpoints;

mod metrics;
mod proxy;

mod peers;

mod state;

mod routes;

mod function;

mod instance;

mod access_log;
mod error;
mod upload;

mod headers;

mod client;

mod clock;
mod config;

pub use config::{
    AsyncConfig, CallbackHost, CertificateFiles, Definition, GatewayConfig, HostName, HttpConfig, Limits, Member,
    NAMESPACE, Peers, Protocol, RateLimit, RemoteTarget, RequestPath, Retry, TokenHash, WaitingPage, WarmUp,
    without_namespace,
};
pub use control::Control;
pub use function::{Command, FunctionStatus, LogLine};
pub use gateway::{Gateway, Setup};
