//! The replay buffer that both networks learn from, and how often they do.

use rand::RngExt;
use rand_pcg::Pcg64Mcg;

/// With fewer samples than this, a batch would be the same few over and over.
const MIN_SAMPLES: usize = 64;
/// A few functions give few samples, and should still be learnt from now and then.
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
    pub(crate) fn remember(&mut self, samples: Vec<T>) -> bool {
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
        draw(&self.samples, size, random)
    }
}

/// Draws with replacement.
pub(crate) fn draw<'a, T>(samples: &'a [T], size: usize, random: &mut Pcg64Mcg) -> Vec<&'a T> {
    (0..size.min(samples.len())).map(|_| &samples[random.random_range(0..samples.len())]).collect()
}
