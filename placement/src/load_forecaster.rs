//! Where a node's load is heading.

use std::collections::VecDeque;

use crate::Shares;

/// The reports that a forecast reads.
pub const WINDOW: usize = 12;
/// It is of the load so many reports on.
pub const HORIZON: usize = 3;

/// The recent load of one resource less its present load, the oldest first.
pub type Window = [f32; WINDOW];

/// The LSTM, which lives where libtorch does.
pub trait LoadForecaster: Send {
    /// By how much each load will rise.
    fn foresee(&mut self, windows: &[Window]) -> Vec<f32>;
    /// Takes windows with the rise that followed them.
    fn learn(&mut self, examples: &[(Window, f32)]);
}

/// How a node's load has changed, apart from containers coming and going: the placer knows of those itself.
#[derive(Clone, Default)]
pub(crate) struct Drift(VecDeque<Shares>);

impl Drift {
    pub(crate) fn push(&mut self, change: Shares) {
        if self.0.len() == WINDOW + HORIZON {
            self.0.pop_back();
        }
        self.0.push_front(change);
    }

    /// As it was so many reports ago. Before the first report the load counts as steady.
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
