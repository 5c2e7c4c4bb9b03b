//! A real gateway on real sockets, before instances that run inside the test and misbehave on request.
#![allow(clippy::unwrap_used)]

mod proxying;
mod rig;
mod waking;
