//! The replay buffer that both networks learn from. It also decides when a training step is due.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

const CAPACITY: usize = 50_000;
const BATCH: usize = 256;
const SAMPLES_PER_STEP: usize = 4 * BATCH;
/// With fewer samples than this, a batch would repeat the same few samples.
const MIN_SAMPLES: usize = 64;
/// A small installation produces few samples, so a step is also due after this many rounds.
const MAX_ROUNDS_BETWEEN_STEPS: usize = 8;

/// Keeps the latest samples, up to a fixed number.
pub(crate) struct ReplayBuffer<T> {
    samples: Vec<T>,
    next: usize,
    fresh_samples: usize,
    rounds: usize,
}

impl<T> ReplayBuffer<T> {
    pub(crate) fn new() -> Self {
        Self { samples: Vec::new(), next: 0, fresh_samples: 0, rounds: 0 }
    }

    /// Adds one round of samples, and returns whether a training step is due.
    pub(crate) fn push_and_check_due(&mut self, samples: Vec<T>) -> bool {
        self.fresh_samples += samples.len();
        self.rounds += 1;
        for sample in samples {
            match self.samples.get_mut(self.next) {
                Some(oldest) => *oldest = sample,
                None => self.samples.push(sample),
            }
            self.next = (self.next + 1) % CAPACITY;
        }
        let is_due = self.fresh_samples >= SAMPLES_PER_STEP || self.rounds >= MAX_ROUNDS_BETWEEN_STEPS;
        let is_due = is_due && self.samples.len() >= MIN_SAMPLES;
        if is_due {
            (self.fresh_samples, self.rounds) = (0, 0);
        }
        is_due
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new();
    }

    pub(crate) fn batch(&self, random: &mut Pcg64Mcg) -> Vec<&T> {
        sample_batch(&self.samples, BATCH, random)
    }
}

/// Draws a random batch, with replacement.
pub(crate) fn sample_batch<'a, T>(samples: &'a [T], size: usize, random: &mut Pcg64Mcg) -> Vec<&'a T> {
    (0..size.min(samples.len())).map(|_| &samples[random.random_range(0..samples.len())]).collect()
}
