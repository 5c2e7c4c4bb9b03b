//! Times one planning pass for 10,000 functions with full histories, against the forecaster's network alone.

use anyhow::{Result, ensure};
use preheat_core::{Demand, Duration, Prices, Settings, SlotDemand, Slots};
use preheat_planner::{Device, ModelChoice, Past, Planner, REMEMBERED_SLOTS};

use crate::{on_one_core, peak_megabytes, timed};

const FUNCTIONS: u64 = 10_000;
const HISTORY: u64 = REMEMBERED_SLOTS;
/// The number of timed passes, which is enough to fill the replay buffers.
const PASSES: u64 = 11;
const SLOTS: Slots = Slots { length: Duration::MINUTE };

pub(crate) fn measure() -> Result<()> {
    let names: Vec<std::sync::Arc<str>> = (0..FUNCTIONS).map(|index| format!("f{index}").into()).collect();
    let models = preheat_ml::load(&ModelChoice { device: Device::Cpu, ..ModelChoice::default() })?;
    let mut planner = Planner::new(SLOTS, Prices::default(), models);
    planner.set_functions(names.iter().map(|name| (name.clone(), Settings { concurrency: 1, ..Settings::default() })));
    let slot = |slot: u64| {
        let active = (0..FUNCTIONS).filter(|index| (slot + index).is_multiple_of(1 + index % 20));
        let demand = |index: u64| {
            let (arrivals, start_time) = (1 + (index % 7).pow(3) as u32, Duration::from_secs(15));
            Demand {
                arrivals,
                finished: arrivals,
                busy: Duration::SECOND * arrivals.into(),
                start_time,
                ..Demand::default()
            }
        };
        let functions = active.map(|index| (names[index as usize].clone(), demand(index))).collect();
        SlotDemand { start: SLOTS.start(slot), covered: Duration::from_secs(42), functions }
    };
    (0..HISTORY).for_each(|index| planner.observe(&slot(index)));

    let inputs = vec![
        Past { closed: &[], open_calls: 1, open_share: 0.7, horizon: 1, minute: None, weeks: None }
            .inputs();
        names.len()
    ];
    let (mut passes, mut networks, mut forecast) = (Vec::new(), Vec::new(), 0);
    for demand in (HISTORY..HISTORY + PASSES).map(slot) {
        let (decided, seconds) = on_one_core(|| {
            timed(|| {
                planner.observe(&demand);
                let decided = planner.plan(planner.next_due()).len();
                planner.learn();
                decided
            })
        })?;
        ensure!(planner.tracked_functions().count() == names.len(), "some functions were not planned for");
        forecast += decided;
        passes.push(seconds * 1000.0);
        networks
            .push(timed(|| planner.models().forecast(&inputs.iter().map(Box::as_ref).collect::<Vec<_>>())).1 * 1000.0);
    }
    passes.sort_by(f64::total_cmp);
    networks.sort_by(f64::total_cmp);
    let (pass, network, slowest) = (passes[passes.len() / 2], networks[passes.len() / 2], passes[passes.len() - 1]);
    println!("\nA planning pass for {FUNCTIONS} functions, learning included, on one core:");
    println!(
        "  median {pass:.0} ms, slowest {slowest:.0} ms; the LSTM alone {network:.0} ms; ratio {:.1}",
        pass / network
    );
    println!("  {} needed a forecast in the mean pass, and the others slept", forecast as u64 / PASSES);
    println!("  peak memory {:.0} MB, libtorch included", peak_megabytes()?);
    Ok(())
}
