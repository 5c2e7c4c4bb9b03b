//! The replay buffer that both networks learn from. It also decides when a training step is due.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

/// With fewer samples than this, a batch would repeat the same few samples.
const MIN_SAMPLES: usize = 64;
/// A small installation produces few samples, so a step is also due after this many rounds.
const MAX_ROUNDS_BETWEEN_STEPS: usize = 8;

/// Keeps the latest samples, up to a fixed number.
pub(crate) struct ReplayBuffer<T> {
    samples: Vec<T>,
    capacity: usize,
    next: usize,
    samples_per_step: usize,
    fresh_samples: usize,
    rounds: usize,
}

impl<T> ReplayBuffer<T> {
    pub(crate) fn new(capacity: usize, samples_per_step: usize) -> Self {
        Self { samples: Vec::new(), capacity, next: 0, samples_per_step, fresh_samples: 0, rounds: 0 }
    }

    /// Adds one round of samples, and returns whether a training step is due.
    pub(crate) fn push(&mut self, samples: Vec<T>) -> bool {
        self.fresh_samples += samples.len();
        self.rounds += 1;
        for sample in samples {
            match self.samples.get_mut(self.next) {
                Some(oldest) => *oldest = sample,
                None => self.samples.push(sample),
            }
            self.next = (self.next + 1) % self.capacity;
        }
        let is_due = self.fresh_samples >= self.samples_per_step || self.rounds >= MAX_ROUNDS_BETWEEN_STEPS;
        let is_due = is_due && self.samples.len() >= MIN_SAMPLES;
        if is_due {
            (self.fresh_samples, self.rounds) = (0, 0);
        }
        is_due
    }

    pub(crate) fn clear(&mut self) {
        *self = Self::new(self.capacity, self.samples_per_step);
    }

    pub(crate) fn batch(&self, size: usize, random: &mut Pcg64Mcg) -> Vec<&T> {
        sample_batch(&self.samples, size, random)
    }
}

/// Draws a random batch, with replacement.
pub(crate) fn sample_batch<'a, T>(samples: &'a [T], size: usize, random: &mut Pcg64Mcg) -> Vec<&'a T> {
    (0..size.min(samples.len())).map(|_| &samples[random.random_range(0..samples.len())]).collect()
}
