//! The replay buffer that both networks learn from. It also decides when a training step is due.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

const BATCH: usize = 256;
/// A training step waits for as many new samples as all samples so far divided by this, within the range below. So a
/// small installation learns from its first hour on, but does not go over the same few samples again and again.
const STEP_INTERVAL_DIVISOR: usize = 256;
const NEW_SAMPLES_PER_STEP: (usize, usize) = (64, 8 * BATCH);

/// Keeps the latest samples, up to a fixed number.
pub(crate) struct ReplayBuffer<T> {
    samples: Vec<T>,
    capacity: usize,
    /// The number of samples that have ever been added.
    seen: usize,
    fresh_samples: usize,
}

impl<T> ReplayBuffer<T> {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { samples: Vec::new(), capacity, seen: 0, fresh_samples: 0 }
    }

    /// Adds one round of samples, and returns whether a training step is due.
    pub(crate) fn push_and_check_due(&mut self, samples: Vec<T>) -> bool {
        self.fresh_samples += samples.len();
        for sample in samples {
            match self.samples.get_mut(self.seen % self.capacity) {
                Some(oldest) => *oldest = sample,
                None => self.samples.push(sample),
            }
            self.seen += 1;
        }
        let (fewest, most) = NEW_SAMPLES_PER_STEP;
        let is_due = self.fresh_samples >= (self.seen / STEP_INTERVAL_DIVISOR).clamp(fewest, most);
        if is_due {
            self.fresh_samples = 0;
        }
        is_due
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.capacity);
    }

    pub(crate) fn batch(&self, random: &mut Pcg64Mcg) -> Vec<&T> {
        sample_batch(&self.samples, BATCH, random)
    }
}

/// Draws a random batch, with replacement.
pub(crate) fn sample_batch<'a, T>(samples: &'a [T], size: usize, random: &mut Pcg64Mcg) -> Vec<&'a T> {
    (0..size.min(samples.len())).map(|_| &samples[random.random_range(0..samples.len())]).collect()
}
