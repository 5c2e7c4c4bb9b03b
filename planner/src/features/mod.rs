//! The forecaster's input: the recent slots as a sequence, and the longer history as features.
//!
//! Counts are logarithms relative to the function's recent active slots, so one model serves every
//! function. Stored weights depend on the meaning and the order of the features. So a new feature goes at the end, with
//! a new model format, and older weights are converted by giving it no weight.

mod compact;
mod rhythm;
mod weeks;

use std::ops::Range;

pub use self::compact::CompactInputs;
pub use self::weeks::{FleetFeatures, Weeks};
use crate::Level;
use crate::history::KEPT_SLOTS;

/// The ranges of slots, counted from the forecast slot, for which the chance of the next call is forecast.
pub const HORIZONS: [Range<i64>; 5] = [1..2, 2..4, 4..8, 8..16, 16..32];
/// The number of slots that the forecast slot and the [`HORIZONS`] cover together.
pub const HORIZON_SLOTS: i64 = HORIZONS[HORIZONS.len() - 1].end;
/// The number of steps in the LSTM's sequence.
pub const SEQUENCE_STEPS: usize = 8;
/// Eight slots per step cover the same window as one slot per step, for a sixth of the work.
const SLOTS_PER_STEP: usize = 8;
/// The number of values in each step of the sequence.
pub const SEQUENCE_WIDTH: usize = SLOTS_PER_STEP * 2;
/// The number of features that describe the longer history. The first 126 are those of model format 1.
pub const FEATURES: usize = 252;

const LAGS: [usize; 19] = [5, 10, 12, 15, 20, 30, 45, 59, 60, 61, 120, 180, 240, 360, 720, 1439, 1440, 1441, 2880];
const WINDOWS: [usize; 5] = [5, 15, 60, 240, 1440];
const COMMON_PERIODS: [usize; 7] = [2, 3, 5, 10, 15, 30, 60];

/// Everything that is known about a function when one of its slots is forecast.
pub struct Past<'a> {
    /// The closed slots, oldest first. The open slot follows the last.
    pub closed: &'a [Level],
    /// The calls in the open slot so far.
    pub open_calls: u32,
    /// The share of the open slot that has been watched.
    pub open_share: f32,
    /// The number of slots from the open slot to the forecast slot. It is at least 1.
    pub horizon: usize,
    /// The forecast slot's minute of the hour, or `None` if slots are not minutes.
    pub minute: Option<u32>,
    /// The last four weeks, if they are known.
    pub weeks: Option<Weeks<'a>>,
}

/// One row of the forecaster's input.
#[derive(Clone, Debug, PartialEq)]
pub struct Inputs {
    /// The latest closed slots, oldest first, as [`SEQUENCE_STEPS`] steps.
    pub sequence: [f32; SEQUENCE_STEPS * SEQUENCE_WIDTH],
    /// The features that describe the longer history.
    pub features: [f32; FEATURES],
    /// The logarithm of the reference count. All other counts, and the forecast, are relative to it.
    pub scale: f32,
}

impl Past<'_> {
    /// Builds the forecaster's input.
    pub fn inputs(&self) -> Box<Inputs> {
        let closed = &self.closed[self.closed.len().saturating_sub(KEPT_SLOTS)..];
        let view = View::new(Past { closed, weeks: None, ..*self });
        let mut inputs = Box::new(Inputs { sequence: [0.0; _], features: [0.0; _], scale: view.scale });
        for (cell, &level) in inputs.sequence.rchunks_exact_mut(2).zip(closed.iter().rev()) {
            cell.copy_from_slice(&view.describe(level));
        }

        let mut row = Row { cells: &mut inputs.features, filled: 0 };
        view.present(&mut row);
        for back in 1..=6 {
            row.put(view.describe(view.at(self.horizon + back)));
        }
        for lag in LAGS {
            row.put(view.describe(view.at(lag)));
        }
        view.windows(&mut row);
        for period in COMMON_PERIODS {
            row.put(view.phase(period, 0));
        }
        let period = rhythm::describe(&view, &mut row);
        row.put(calendar(self.minute));
        if let Some(weeks) = &self.weeks {
            weeks.describe(self.horizon, self.open_calls > 0, period, &mut row);
            assert_eq!(row.filled, FEATURES);
        }
        inputs
    }

    /// The active closed slots, latest first, each with the number of slots from it to the open one.
    fn active(&self) -> impl Iterator<Item = (usize, Level)> {
        // Most slots are idle, and a whole chunk of them can be tested at once.
        const CHUNK: usize = 32;
        let has_call = |chunk: &[Level]| chunk.iter().fold(false, |has_call, level| has_call | level.is_active());
        let chunks = self.closed.rchunks(CHUNK).enumerate().filter(move |(_, chunk)| has_call(chunk));
        let slots = chunks.flat_map(|(index, chunk)| (index * CHUNK + 1..).zip(chunk.iter().rev().copied()));
        slots.filter(|(_, level)| level.is_active())
    }
}

struct Row<'a> {
    cells: &'a mut [f32],
    filled: usize,
}

impl Row<'_> {
    fn put<const N: usize>(&mut self, values: [f32; N]) {
        self.cells[self.filled..self.filled + N].copy_from_slice(&values);
        self.filled += N;
    }
}

/// The past as seen from the forecast slot.
struct View<'a> {
    past: Past<'a>,
    /// The open slot, scaled up to a whole slot. Until it has a call, it counts as unknown and not as idle.
    open: Level,
    scale: f32,
    spread: f32,
}

impl<'a> View<'a> {
    fn new(past: Past<'a>) -> Self {
        let open = match past.open_calls {
            0 => Level::GAP,
            calls => Level::of(1 + ((calls - 1) as f32 / past.open_share.clamp(0.1, 1.0)) as u32),
        };
        let (mut count, mut sum, mut squares) = (0.0, 0.0, 0.0);
        for log_calls in past.active().filter_map(|(_, level)| level.log_calls()).take(8) {
            count += 1.0;
            sum += log_calls;
            squares += log_calls * log_calls;
        }
        let scale = if count > 0.0 { sum / count } else { open.log_calls().unwrap_or(0.0) };
        let spread = (squares / f32::max(count, 1.0) - scale * scale).max(0.0).sqrt();
        Self { past, open, scale, spread }
    }

    /// The slot that lies `lag` slots before the forecast slot.
    fn at(&self, lag: usize) -> Level {
        match lag.checked_sub(self.past.horizon) {
            None => Level::GAP,
            Some(0) => self.open,
            Some(back) => self.past.closed.len().checked_sub(back).map_or(Level::GAP, |index| self.past.closed[index]),
        }
    }

    /// The lag of the oldest slot.
    fn reach(&self) -> usize {
        self.past.horizon + self.past.closed.len()
    }

    fn relative(&self, log_calls: f32) -> f32 {
        (log_calls - self.scale).clamp(-5.0, 5.0)
    }

    /// Encodes a slot as its activity (1 for active, −1 for idle, 0 for unknown) and its relative count.
    fn describe(&self, level: Level) -> [f32; 2] {
        match level.log_calls() {
            Some(log_calls) => [1.0, self.relative(log_calls)],
            None => [-f32::from(level.is_known()), 0.0],
        }
    }

    fn present(&self, row: &mut Row<'_>) {
        let Past { open_calls, open_share, horizon, closed, .. } = self.past;
        row.put(self.describe(self.open));
        row.put([open_share, if open_calls == 0 { open_share } else { 0.0 }, squash(open_calls as usize)]);
        row.put([f32::from(horizon == 1), (horizon as f32).ln(), squash(closed.len())]);
        row.put([self.scale / 4.0, (-self.scale).exp(), self.spread]);
    }

    /// Writes four features per window: the share of active slots, its logit, and their mean and largest count.
    fn windows(&self, row: &mut Row<'_>) {
        let closed = self.past.closed;
        let (mut known, mut active, mut steps, mut most) = (0_u32, 0_u32, 0_u32, 0_u16);
        let mut counted_from = closed.len();
        for window in WINDOWS {
            let from = closed.len().saturating_sub(window);
            for level in &closed[from..counted_from] {
                known = known.wrapping_add(level.is_known().into());
                active = active.wrapping_add(level.is_active().into());
                steps = steps.wrapping_add(level.steps().into());
                most = most.max(level.steps());
            }
            counted_from = from;
            let relative = |steps: f32| if active > 0 { self.relative(steps / Level::STEPS_PER_UNIT) } else { 0.0 };
            let odds = (active as f32 + 0.5) / ((known - active) as f32 + 0.5);
            row.put([
                active as f32 / known.max(1) as f32,
                odds.ln() / 4.0,
                relative(steps as f32 / active as f32),
                relative(most.into()),
            ]);
        }
    }

    /// Describes the slots that lie whole periods before the forecast slot, moved by `shift`. Returns the share that
    /// are active, which is shrunk while few are known, and their mean relative count.
    fn phase(&self, period: usize, shift: isize) -> [f32; 2] {
        let (mut known, mut active, mut sum) = (0.0, 0.0, 0.0);
        for repeat in 1..=12 {
            let level = self.at((period * repeat).saturating_add_signed(shift));
            known += f32::from(level.is_known());
            if let Some(log_calls) = level.log_calls() {
                active += 1.0;
                sum += self.relative(log_calls);
            }
        }
        [active / (known + 0.5), sum / f32::max(active, 1.0)]
    }
}

/// Maps a count of up to a few thousand to about 0–2.
fn squash(count: usize) -> f32 {
    (count as f32).ln_1p() / 4.0
}

fn calendar(minute: Option<u32>) -> [f32; 6] {
    let Some(minute) = minute else { return [0.0; 6] };
    let every = |minutes: u32| f32::from(minute.is_multiple_of(minutes));
    [1.0, every(5), every(15), every(30), every(60), f32::from(minute % 15 == 1)]
}

#[cfg(test)]
mod tests {
    use super::*;

    fn inputs(closed: &[Level]) -> Box<Inputs> {
        Past { closed, open_calls: 0, open_share: 0.7, horizon: 1, minute: None, weeks: None }.inputs()
    }

    #[test]
    fn any_history_gives_finite_inputs() {
        for level in [Level::GAP, Level::of(0), Level::of(1), Level::of(u32::MAX)] {
            for length in [0, 1, 70, 5000] {
                let inputs = inputs(&vec![level; length]);
                assert!(inputs.features.iter().chain(&inputs.sequence).all(|x| x.abs() < 10.0), "{level:?} × {length}");
            }
        }
    }

    #[test]
    fn a_gap_does_not_look_like_zero_demand() {
        let after = |last| inputs(&[vec![Level::of(5); 100], vec![last; 30]].concat());
        let (gap, idle) = (after(Level::GAP), after(Level::of(0)));
        assert_eq!((gap.sequence[126], idle.sequence[126]), (0.0, -1.0));
        assert_ne!(gap.features, idle.features);
    }
}
