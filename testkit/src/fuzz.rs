//! Seeded fuzzing with mutated copies of valid inputs. `PREHEAT_FUZZ` multiplies the number of cases.

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const EDGE_CASES: &str = "0|-1|1e308|1e-320|NaN|inf|4294967296|18446744073709551616|99999999999999999999999999|\
    9999-12-31|24:00|.|,|;|:|=|\"|'|\\|[|]|{|}|-|+|%|@|/| |\t|\n|\r|\0|\u{feff}|é|–|💥|never|null|[]|{}|\"\"";

/// Feeds mutated samples to `read`, which returns whether it accepted the input and must not panic. Some inputs must be
/// accepted and some rejected. Otherwise the mutations never got past the first check, or never mattered.
pub fn fuzz(samples: &[&str], cases: u64, mut read: impl FnMut(&[u8]) -> bool) {
    let cases = cases * std::env::var("PREHEAT_FUZZ").ok().and_then(|times| times.parse().ok()).unwrap_or(1);
    let (mut random, edge_cases, mut accepted) = (StdRng::seed_from_u64(0), Vec::from_iter(EDGE_CASES.split('|')), 0);
    samples.iter().for_each(|sample| assert!(read(sample.as_bytes()), "{sample}"));
    for sample in samples.iter().cycle().take(cases as usize) {
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let from = random.random_range(0..=bytes.len());
            let word = bytes[from..].iter().take_while(|byte| byte.is_ascii_alphanumeric()).count();
            let until =
                from + [0, word, random.random_range(0..=(bytes.len() - from).min(12))][random.random_range(0..3)];
            let new = match random.random_range(0..6) {
                0 => Vec::new(),
                1 => vec![random.random()],
                2 => bytes[from..until].repeat(random.random_range(2..40)),
                _ => edge_cases.choose(&mut random).map(|text| text.as_bytes().to_vec()).unwrap_or_default(),
            };
            bytes.splice(from..until, new);
        }
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| read(&bytes)));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("on \"{}\"", bytes.escape_ascii())));
    }
    assert!((1..cases).contains(&accepted), "{accepted} of {cases} inputs were accepted");
}
