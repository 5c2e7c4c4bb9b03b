//! A Count-Min Sketch, with conservative updates, of what each workload really uses.

use crate::Usage;

const WIDTH: usize = 512;
const DEPTH: usize = 4;

/// An upper bound on the peak usage of any container of each workload, over this generation and the previous one.
#[derive(Clone)]
pub(crate) struct Sketch {
    generations: [Vec<Option<Usage>>; 2],
}

impl Default for Sketch {
    fn default() -> Self {
        Self { generations: [(); 2].map(|()| vec![None; WIDTH * DEPTH]) }
    }
}

impl Sketch {
    pub(crate) fn record(&mut self, workload: u64, usage: Usage) {
        for cell in cells(workload) {
            let cell = &mut self.generations[0][cell];
            *cell = Some(cell.map_or(usage, |known| combine(known, usage, f32::max)));
        }
    }

    /// Returns the upper bound, or `None` if the workload has certainly not been seen.
    pub(crate) fn estimate(&self, workload: u64) -> Option<Usage> {
        let least = |generation: &Vec<Option<Usage>>| {
            let mut rows = cells(workload).map(|cell| generation[cell]);
            rows.try_fold([f32::MAX; 4], |least, row| Some(combine(least, row?, f32::min)))
        };
        self.generations.iter().filter_map(least).reduce(|one, other| combine(one, other, f32::max))
    }

    /// Forgets the older generation.
    pub(crate) fn rotate(&mut self) {
        self.generations.swap(0, 1);
        self.generations[0].fill(None);
    }
}

fn cells(workload: u64) -> impl Iterator<Item = usize> {
    let mixed = (workload ^ (workload >> 31)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let mixed = (mixed ^ (mixed >> 29)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    (0..DEPTH).map(move |row| row * WIDTH + (mixed >> (64 - 12 * (row + 1))) as usize % WIDTH)
}

fn combine(one: Usage, other: Usage, pick: fn(f32, f32) -> f32) -> Usage {
    std::array::from_fn(|kind| pick(one[kind], other[kind]))
}

#[test]
fn the_sketch_never_underestimates_and_is_mostly_exact_with_few_workloads() {
    let usage = |workload: u64| [(workload * 7919 % 1000) as f32; 4];
    for (workloads, least_exact) in [(200, 195), (5000, 0)] {
        let mut sketch = Sketch::default();
        (0..workloads).for_each(|workload| sketch.record(workload, usage(workload)));
        sketch.rotate();
        let estimates = Vec::from_iter((0..workloads).map(|key| (sketch.estimate(key).unwrap()[0], usage(key)[0])));
        assert!(estimates.iter().all(|(estimate, real)| estimate >= real));
        assert!(estimates.iter().filter(|(estimate, real)| estimate == real).count() >= least_exact);
        sketch.rotate();
        assert_eq!(sketch.estimate(1), None);
    }
}
