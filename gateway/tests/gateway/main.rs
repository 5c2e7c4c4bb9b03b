//! Tests of a real gateway on real sockets, in front of instances that run inside the test and misbehave on request.
#![allow(clippy::unwrap_used)]

mod async_calls;
mod changes;
mod framing;
mod grpc;
mod guards;
mod load;
mod peers;
mod proxying;
mod rig;
mod routes;
mod stacks;
mod streams;
mod tls;
mod visitors;
mod waking;
mod websockets;
