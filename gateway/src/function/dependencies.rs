//! Starts a function's dependencies before it, and keeps them until it has stopped.
//!
//! No function's lock is taken while another's is held, since a reload may turn a dependency round.

use std::sync::Arc;
use std::time::Duration as StdDuration;

use preheat_backends::{Observer, Resize};
use preheat_core::{Duration, Exit, InstanceId, Time, WakeState};
use tokio::time::sleep;

use super::{Function, Inner};

const CHECK_INTERVAL: StdDuration = StdDuration::from_millis(10);

/// Keeps a dependency up, until it is dropped.
pub(super) struct Hold {
    dependency: Arc<Function>,
    dependant: Arc<str>,
}

impl Hold {
    fn new(dependency: &Arc<Function>, dependant: &Arc<str>) -> Self {
        dependency.update(|state, now| {
            state.dependants.push(dependant.clone());
            state.pool.set_needed(now, true);
        });
        Self { dependency: dependency.clone(), dependant: dependant.clone() }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.dependency.update(|state, now| {
            let position = state.dependants.iter().position(|name| *name == self.dependant);
            position.map(|position| state.dependants.remove(position));
            if state.dependants.is_empty() {
                state.pool.set_needed(now, false);
            }
        });
    }
}

impl Inner {
    #[inline]
    pub(super) fn has_wrong_holds(&self) -> bool {
        !self.dependencies.is_empty() && self.holds_dependencies != self.pool.has_instances()
    }
}

impl Function {
    /// Sets the functions that `depends_on` names.
    pub(crate) fn set_dependencies(&self, dependencies: Vec<Arc<Self>>) {
        let state = &mut *self.state.lock();
        if !dependencies.is_empty() || !state.dependencies.is_empty() {
            state.dependencies = dependencies;
            self.wake();
        }
    }

    pub(crate) fn holds_dependencies(&self) -> bool {
        self.state.lock().holds_dependencies
    }

    /// Closes a function that has been removed. If its dependants were `removed` too, they are stopped first.
    pub(crate) fn close_after_dependants(self: &Arc<Self>, is_removed: impl Fn(&str) -> bool) {
        let dependants = self.state.lock().dependants.clone();
        if dependants.is_empty() || !dependants.iter().all(|name| is_removed(name)) {
            return self.close();
        }
        let function = self.clone();
        tokio::spawn(async move {
            while function.has_dependants() {
                sleep(CHECK_INTERVAL).await;
            }
            function.close();
        });
    }

    pub(crate) fn has_dependants(&self) -> bool {
        !self.state.lock().dependants.is_empty()
    }

    /// A pool forgets its dependants when its owner stops it. This makes it keep an instance for them again.
    pub(super) fn renew_need(self: &Arc<Self>) {
        self.update(|state, now| {
            if !state.dependants.is_empty() {
                state.pool.set_needed(now, true);
            }
        });
    }

    /// Holds every dependency while the function has an instance, and none otherwise.
    pub(super) fn update_holds(&self, holds: &mut Vec<Hold>) {
        let wanted = match &*self.state.lock() {
            state if state.pool.has_instances() => state.dependencies.clone(),
            _ => Vec::new(),
        };
        holds.retain(|hold| wanted.iter().any(|dependency| Arc::ptr_eq(dependency, &hold.dependency)));
        for dependency in &wanted {
            if !holds.iter().any(|hold| Arc::ptr_eq(dependency, &hold.dependency)) {
                holds.push(Hold::new(dependency, &self.name));
            }
        }
        let state = &mut *self.state.lock();
        state.holds_dependencies = !holds.is_empty();
        if state.has_wrong_holds() {
            self.wake();
        }
    }

    /// Takes the starts that must wait for dependencies out of a resize, and the stops of those that are still waiting.
    pub(super) fn defer_starts(self: &Arc<Self>, state: &mut Inner, resize: &mut Resize) {
        if !state.pool.settings().depends_on.is_empty() {
            for id in resize.start.drain(..) {
                state.deferred.insert(id);
                tokio::spawn(self.clone().launch_after_dependencies(id));
            }
        }
        resize.victims.retain(|id| !state.deferred.remove(id));
    }

    async fn launch_after_dependencies(self: Arc<Self>, id: InstanceId) {
        let (began, dependencies) = (self.context.clock.now(), self.state.lock().dependencies.clone());
        dependencies.iter().for_each(Self::renew_need);
        let outcome = loop {
            let (dependencies, count) = match &*self.state.lock() {
                state if !state.deferred.contains(&id) => break Err(Exit::Code(0)),
                state => (state.dependencies.clone(), state.pool.settings().depends_on.len()),
            };
            let states = dependencies.iter().map(|dependency| dependency.readiness_for(&self.name, began));
            match states.collect::<Result<Vec<_>, _>>() {
                Err(cause) => break Err(Exit::Other(cause)),
                Ok(times) if times.iter().flatten().count() >= count => break Ok(times.into_iter().flatten().max()),
                Ok(_) => sleep(CHECK_INTERVAL).await,
            }
        };
        let launched = self.update(|state, now| {
            let is_wanted = state.deferred.remove(&id);
            let chain = outcome.and_then(|chain| if is_wanted { Ok(chain) } else { Err(Exit::Code(0)) })?;
            state.pool.dependencies_ready(now, id, chain.unwrap_or_default());
            let (reason, stop_timeout) = (state.pool.reason(), state.pool.settings().stop_timeout);
            self.resize(state, Resize { start: vec![id], victims: Vec::new(), reason, stop_timeout });
            Ok(())
        });
        if let Err(exit) = launched {
            self.gone(id, exit);
        }
    }

    /// Returns how long this dependency takes to wake once it is ready and held, and `None` until then. The error says
    /// how it has failed to start since `began`.
    fn readiness_for(&self, dependant: &Arc<str>, began: Time) -> Result<Option<Duration>, String> {
        let Inner { pool, dependants, .. } = &*self.state.lock();
        if pool.wake_state() == WakeState::Awake && dependants.contains(dependant) {
            return Ok(Some(
                pool.status().measured.start_time.filter(|_| pool.settings().min == 0).unwrap_or_default(),
            ));
        }
        match pool.last_conclusive_failure() {
            Some((at, failure)) if at >= began => Err(format!("its dependency {}: {failure}", self.name)),
            _ => Ok(None),
        }
    }
}
