//! The interface for forecasting a node's load, and the history that a forecast reads.

use std::collections::VecDeque;

use crate::Shares;

/// The number of reports that a forecast reads.
pub const WINDOW: usize = 12;
/// How many reports ahead a forecast looks.
pub const HORIZON: usize = 3;

/// The recent loads of one resource minus its current load, oldest first.
pub type Window = [f32; WINDOW];

/// A model that forecasts load. The LSTM implements this trait in the crate that links libtorch.
pub trait LoadForecaster: Send {
    /// Predicts, for each window, how much the load will rise.
    fn predict(&mut self, windows: &[Window]) -> Vec<f32>;
    /// Trains on windows, each paired with the rise that followed it.
    fn learn(&mut self, examples: &[(Window, f32)]);
}

/// The recent changes in a node's load, newest first. Changes from containers that arrive or leave are excluded,
/// because the placer already knows about those.
#[derive(Clone, Default)]
pub(crate) struct Drift(VecDeque<Shares>);

impl Drift {
    pub(crate) fn push(&mut self, change: Shares) {
        if self.0.len() == WINDOW + HORIZON {
            self.0.pop_back();
        }
        self.0.push_front(change);
    }

    /// Returns the window as it was `ago` reports earlier. The load before the first report counts as steady.
    pub(crate) fn window(&self, kind: usize, ago: usize) -> Window {
        let mut window = [0.0; WINDOW];
        for back in 1..WINDOW {
            let change = self.0.get(ago + back - 1).map_or(0.0, |change| change[kind]);
            window[WINDOW - 1 - back] = window[WINDOW - back] - change;
        }
        window
    }

    pub(crate) fn example(&self, kind: usize) -> Option<(Window, f32)> {
        let rise = self.0.iter().take(HORIZON).map(|change| change[kind]).sum();
        (self.0.len() == WINDOW + HORIZON).then(|| (self.window(kind, HORIZON), rise))
    }
}
