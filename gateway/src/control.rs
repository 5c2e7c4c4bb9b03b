//! Changes and inspects what a running gateway serves.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::{Stream, StreamExt};
use parking_lot::Mutex;
use preheat_core::{PoolStatus, Time};

use crate::function::Function;
use crate::routes::{Route, Routes};
use crate::{Definition, Line, Rules, Shared};

/// A handle to a gateway, cheap to clone.
#[derive(Clone)]
pub struct Control {
    shared: Arc<Shared>,
    applying: Arc<Mutex<()>>,
}

/// How a function stands.
#[derive(Clone, Debug, PartialEq)]
pub struct Standing {
    /// Its pool.
    pub pool: PoolStatus,
    /// Its calls that have ended since the gateway started.
    pub calls: u64,
}

impl Control {
    pub(crate) fn new(shared: Arc<Shared>) -> Self {
        Self { shared, applying: Arc::default() }
    }

    /// Makes these the functions that exist, without failing a call to any that stays. One with a backend of
    /// another version is rolled over to it. Unless they are complete, other names get a 503 and not a 404.
    pub fn apply(&self, definitions: Vec<Definition>, rules: Rules, is_complete: bool) {
        let _one_at_a_time = self.applying.lock();
        if self.shared.draining.is_cancelled() {
            return;
        }
        let before = self.shared.routes();
        let mut removed: HashMap<_, _> = before.functions().map(|function| (&*function.name, function)).collect();
        let route = |definition: Definition| {
            let function = match removed.remove(&*definition.name) {
                Some(function) => function.redefine(&definition),
                None => Function::start(&definition, self.shared.clone()),
            };
            let Definition { name, settings, front, .. } = definition;
            Arc::new(Route { function, settings, front, prefix: format!("/function/{name}") })
        };
        let all = definitions.into_iter().map(route).collect();
        let leaving = before.leaving.iter().filter(|function| !function.is_over()).chain(removed.values().copied());
        *self.shared.routes.write() = Arc::new(Routes::new(all, leaving.cloned().collect(), rules, is_complete));
        removed.into_values().for_each(Function::close);
        self.shared.redefined.notify_one();
    }

    /// How a function stands, if it exists.
    pub fn standing(&self, name: &str) -> Option<Standing> {
        let snapshot = self.function(name)?.snapshot();
        Some(Standing { calls: snapshot.counts.ended(), pool: snapshot.status })
    }

    /// Has a function go to this size, and keep it for its `idle` period. Returns whether it exists.
    pub fn scale(&self, name: &str, count: u32) -> bool {
        self.function(name).inspect(|function| function.scale_to(count)).is_some()
    }

    /// The last `tail` lines that a function has printed since then, and with `follow` those still to come.
    pub fn logs(&self, name: &str, since: Time, tail: usize, follow: bool) -> Option<impl Stream<Item = Line> + use<>> {
        let lines = self.function(name)?.log.clone().read(since, tail, follow);
        Some(lines.take_until(self.shared.draining.clone().cancelled_owned()))
    }

    fn function(&self, name: &str) -> Option<Arc<Function>> {
        self.shared.routes().named(name).map(|route| route.function.clone())
    }
}
