//! Passes a backend's reports about a function's instances to its pool.

use std::net::SocketAddr;
use std::sync::Arc;

use preheat_backends::{Handle, Observer, Purpose, Survivor};
use preheat_core::{Exit, InstanceId, WakeCause};

use super::{Function, LogLine, readiness};
use crate::config::Protocol;
use crate::instance::Instance;

impl Function {
    fn add_instance(&self, id: InstanceId, address: SocketAddr) -> Arc<Instance> {
        let mut state = self.state.lock();
        let http = state.outdated.get(&id).map_or(&state.http, |(_, http)| http).clone();
        let instance = Arc::new(Instance::new(address, http, &self.context.remote_connections));
        state.instances.insert(id, instance.clone());
        instance
    }
}

impl Observer for Function {
    fn purpose(&self) -> Purpose {
        let state = self.state.lock();
        Purpose {
            takes_calls: state.http.protocol != Protocol::Tcp,
            is_dependency: state.pool.settings().is_dependency,
        }
    }

    fn kept(self: Arc<Self>, because: Option<String>) {
        self.update(|state, now| {
            state.pool.set_kept(now, because.is_some());
            state.wakefulness.kept_because = because;
        });
    }

    fn launched(&self, id: InstanceId, handle: Arc<dyn Handle>) {
        self.state.lock().handles.insert(id, handle);
    }

    fn found_frozen(self: Arc<Self>, id: InstanceId, address: SocketAddr) {
        tracing::info!("{}#{id} is parked", self.name);
        self.add_instance(id, address);
        self.update(|state, now| state.pool.instance_parked(now, id, None));
    }

    fn ready(self: Arc<Self>, id: InstanceId, address: SocketAddr) {
        let instance = self.add_instance(id, address);
        self.renew_need();
        readiness::announce(self, id, instance);
    }

    fn printed(&self, id: InstanceId, text: String) {
        tracing::info!("{}#{id} | {text}", self.name);
        self.log.push(LogLine { time: self.context.clock.now(), instance: id.number(), text });
    }

    fn replace(self: Arc<Self>, id: InstanceId) {
        self.update(|state, now| {
            if let Some(successor) = state.pool.replace(now, id) {
                tracing::info!("{}#{id} is being replaced by #{successor}", self.name);
                state.current.push(successor);
                state.backend.adopt(successor, Survivor { name: String::new(), is_current: true }, self.clone());
            }
        });
    }

    fn gone(self: Arc<Self>, id: InstanceId, exit: Exit) {
        self.update(|state, now| {
            state.instances.remove(&id).inspect(|instance| instance.retire());
            state.handles.remove(&id);
            state.wakefulness.kept_because = None;
            if state.outdated.remove(&id).is_some() {
                // With `max = 1`, a restart or a new version can start its instance only now.
                state.wakefulness.blame(|| WakeCause::Command);
            }
            state.current.retain(|other| *other != id);
            match (state.pool.instance_gone(now, id, exit.clone()), exit) {
                (_, Exit::NotStopped(cause)) => tracing::error!("{}#{id} could not be stopped: {cause}", self.name),
                (false, Exit::StoppedByOwner) => tracing::info!("{}#{id} was stopped by someone else", self.name),
                (_, Exit::LeftRunning) => {
                    tracing::info!("{}#{id} is left running, because others use it or have started it", self.name);
                }
                (true, _) => tracing::info!("{}#{id} has stopped", self.name),
                (false, exit) => tracing::warn!("{}#{id} ended by itself: {exit}", self.name),
            }
        });
    }
}
