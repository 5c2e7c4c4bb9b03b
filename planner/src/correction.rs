//! The DQN's state, its corrections to the baseline, and the reward of each correction.

use crate::HORIZONS;
use crate::queueing::QueueingModel;

/// The DQN moves the baseline by up to this many instances either way.
pub const MAX_CORRECTION: i32 = 2;
/// The number of corrections that the DQN chooses from. Action 0 is the lowest correction.
pub const ACTIONS: usize = 2 * MAX_CORRECTION as usize + 1;
/// The share of decisions that the DQN learns from. Pricing every action of one takes several simulations.
pub const LEARNT_SHARE: f64 = 0.125;
/// The number of features in the DQN's state.
pub const STATE_SIZE: usize = SITUATION_SIZE + 4 + ACTIONS + OUTLOOK_SIZE;
pub(crate) const SITUATION_SIZE: usize = 15;
pub(crate) const OUTLOOK_SIZE: usize = HORIZONS.len() + 3;
/// Rewards are clamped to this size, so that one burst cannot dominate a training batch.
const WORST_REWARD: f64 = -300.0;
const UTILISATION: f64 = 0.7;

/// The DQN. It works on whole batches, so that one pass serves every function.
pub trait Corrector: Send {
    /// Returns the action to take in each state, as an index below [`ACTIONS`].
    fn correct(&mut self, states: &[&State]) -> Vec<usize>;

    /// Learns from decisions whose slots have closed.
    fn learn(&mut self, transitions: Vec<Transition>);
}

/// The state of a function at the moment when its count for a slot is chosen.
#[derive(Clone, Debug, PartialEq)]
pub struct State {
    /// The actual and predicted load, the warm instances, the running and queued calls, the forecast error and the
    /// prices.
    pub features: [f32; STATE_SIZE],
    /// Each action's expected reward under the forecast. The DQN learns how far the real reward differs from it.
    pub expected: [f32; ACTIONS],
    /// Whether each action keeps the count within `min` and `max`.
    pub allowed: [bool; ACTIONS],
}

/// One decision with the result of every action, not only the one taken.
///
/// A reward is the saving in idle and SLA cost against the count that the forecast finds best, in units of one
/// idle instance for one slot. The cost of execution is the same for every action, so it cancels.
#[derive(Clone, Debug)]
pub struct Transition {
    /// The state that the decision was made in.
    pub state: State,
    /// The reward that each action would have earned.
    pub rewards: [f32; ACTIONS],
    /// The state that each action would have led to.
    pub next: [State; ACTIONS],
}

/// The instance counts that a function can have in one slot, priced by the forecast.
pub(crate) struct Choice {
    pub(crate) model: QueueingModel,
    pub(crate) min: u32,
    /// Whether a correction may switch between no instance and some. That choice depends only on the chance of a call,
    /// which the forecaster estimates far better, so only the DQN that has no forecast makes it.
    pub(crate) may_switch: bool,
    /// The expected cost of each count, indexed by count.
    pub(crate) costs: Vec<f64>,
    /// The number of instances that the gateway has now.
    pub(crate) live: u32,
    /// The part of the state that no earlier action changes.
    pub(crate) situation: [f32; SITUATION_SIZE],
    /// The chances of later calls, and how uneven the calls are. They come last in the state, since model format 1 did
    /// not have them.
    pub(crate) outlook: [f32; OUTLOOK_SIZE],
}

/// The candidate counts around one baseline.
#[derive(Clone, Copy)]
pub(crate) struct Options {
    /// The count chosen for the previous slot.
    pub(crate) previous: u32,
    pub(crate) baseline: u32,
    /// The best count if starts were free and there were no `min`. Rewards are measured from this count, because no
    /// action changes it.
    pub(crate) reference: u32,
    pub(crate) counts: [u32; ACTIONS],
}

impl Choice {
    /// Finds the baseline and its corrections. The baseline is the count at which one more instance would cost more
    /// than the late calls that it prevents.
    pub(crate) fn options(&self, previous: u32) -> Options {
        let most = self.costs.len() as u32 - 1;
        let cheapest = |least: u32, previous: u32| {
            let total = |count: u32| self.costs[count as usize] + self.model.start_cost(previous, count);
            (least..=most).min_by(|&a, &b| total(a).total_cmp(&total(b))).unwrap_or(most)
        };
        let baseline = cheapest(self.min, previous);
        let (fewest, most) = match baseline {
            _ if self.may_switch => (self.min, most),
            0 => (0, 0),
            _ => (self.min.max(1), most),
        };
        let corrected = |action: usize| baseline.saturating_add_signed(correction(action)).clamp(fewest, most);
        Options { previous, baseline, reference: cheapest(0, u32::MAX), counts: std::array::from_fn(corrected) }
    }

    /// The paper's baseline, which is enough instances for the mean forecast. This version uses the KPA's utilisation.
    pub(crate) fn count_for_mean(&self, expected_calls: f64) -> u32 {
        let at_once = self.model.load(expected_calls.round()) / UTILISATION + self.model.carried_over;
        self.model.instances_for(at_once).clamp(self.min, self.costs.len() as u32 - 1)
    }

    pub(crate) fn state(&self, options: &Options) -> State {
        let expected = options.rewards(&self.model, |count| self.costs[count as usize]);
        let from_baseline = |count: u32| (count as f32 - options.baseline as f32).clamp(-4.0, 4.0) / 2.0;
        let pool = [
            (options.baseline as f32).ln_1p(),
            f32::from(options.baseline == 0),
            from_baseline(options.previous),
            from_baseline(self.live),
        ];
        let mut features = [0.0; STATE_SIZE];
        let values = self.situation.into_iter().chain(pool).chain(expected.map(|reward| reward.asinh() / 2.0));
        features.iter_mut().zip(values.chain(self.outlook)).for_each(|(feature, value)| *feature = value);
        let allowed =
            |action: usize| options.baseline.checked_add_signed(correction(action)) == Some(options.counts[action]);
        State { features, expected, allowed: std::array::from_fn(allowed) }
    }
}

impl Options {
    /// The largest count that has to be priced.
    pub(crate) fn most(&self) -> u32 {
        self.reference.max(self.counts[ACTIONS - 1])
    }

    /// The reward of each action, given the cost of each count. Each count is priced only once, since that may take a
    /// simulation. Actions that a limit cuts short have the same count, and are next to each other.
    pub(crate) fn rewards(&self, model: &QueueingModel, cost: impl Fn(u32) -> f64) -> [f32; ACTIONS] {
        let reference = cost(self.reference);
        let mut priced = (self.reference, reference);
        self.counts.map(|count| {
            if count != priced.0 {
                priced = (count, if count == self.reference { reference } else { cost(count) });
            }
            let saving = reference - priced.1 - model.start_cost(self.previous, count);
            (saving / model.unit()).clamp(WORST_REWARD, -WORST_REWARD) as f32
        })
    }
}

fn correction(action: usize) -> i32 {
    action as i32 - MAX_CORRECTION
}
