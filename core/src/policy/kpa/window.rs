//! The KPA's sliding average over one-second buckets.

/// Samples are in millionths of a call, so the running total is exact.
#[derive(Default)]
pub(super) struct Window {
    buckets: Vec<u64>,
    total: u64,
    /// The first and last second written since the window was last cleared.
    written: Option<(u64, u64)>,
}

impl Window {
    pub(super) fn new(seconds: usize) -> Self {
        Self { buckets: vec![0; seconds], total: 0, written: None }
    }

    fn width(&self) -> u64 {
        self.buckets.len() as u64
    }

    /// Adds a sample. Seconds must not go backwards.
    pub(super) fn record(&mut self, second: u64, sample: u64) {
        let width = self.width();
        let first = match self.written {
            Some((first, last)) if second - last < width => {
                for reused in last + 1..=second {
                    self.total -= std::mem::take(&mut self.buckets[(reused % width) as usize]);
                }
                first
            }
            _ => {
                self.buckets.fill(0);
                self.total = 0;
                second
            }
        };
        self.buckets[(second % width) as usize] += sample;
        self.total += sample;
        self.written = Some((first, second));
    }

    /// Whether nothing has been written for longer than the window.
    pub(super) fn is_stale(&self, now: u64) -> bool {
        self.written.is_none_or(|(_, last)| now - last > self.width())
    }

    /// The mean, in calls. A window that is not yet full is divided by its age, and the seconds since
    /// the last sample are left out.
    pub(super) fn average(&self, now: u64) -> f64 {
        let width = self.width();
        let Some((first, last)) = self.written.filter(|(_, last)| now - last < width) else {
            return 0.0;
        };
        let expired: u64 = (last + 1..=now).map(|second| self.buckets[(second % width) as usize]).sum();
        let seconds = (last - first + 1).min(width - (now - last));
        ((self.total - expired) as f64 / seconds as f64).round() / 1e6
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn average_at(now: u64, writes: &[(u64, u64)]) -> f64 {
        let mut window = Window::new(6);
        for &(second, calls) in writes {
            window.record(second, calls * 1_000_000);
        }
        window.average(now)
    }

    #[test]
    fn matches_knatives_examples() {
        assert_eq!(average_at(2, &[(1, 10), (2, 20)]), 15.0);
        assert_eq!(average_at(3, &[(1, 6), (3, 6)]), 4.0);
        assert_eq!(average_at(8, &(1..=8).map(|n| (n, n)).collect::<Vec<_>>()), 5.5);
    }

    #[test]
    fn trailing_silence_is_left_out_and_long_silence_clears() {
        let rising: Vec<_> = (1..=6).map(|n| (n, n)).collect();
        assert_eq!(average_at(10, &rising), 5.5);
        assert_eq!(average_at(12, &rising), 0.0);
        assert_eq!(average_at(7, &[(1, 100), (7, 3)]), 3.0);
    }
}
