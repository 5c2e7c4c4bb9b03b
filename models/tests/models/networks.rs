//! Checks that the networks affect decisions, learn online, and can be saved and restored.

use preheat_bench::{Figures, Replay, ReplayModel};
use preheat_core::{Demand, Duration, PolicySpec, Prices, Settings, SlotDemand, Slots};
use preheat_planner::{
    Corrector, Device, Example, Forecaster, Inputs, Level, ModelChoice, Models, Past, Planner, State, Transition,
};
use preheat_traces::{Function, Trace};
use rand::{RngExt, SeedableRng};
use rand_pcg::Pcg64Mcg;
use safetensors::SafeTensors;

const MINUTES: u32 = 360;

fn on(device: Device) -> anyhow::Result<Box<dyn Models>> {
    preheat_ml::load(&ModelChoice { device, ..ModelChoice::default() })
}

pub(crate) fn shipped() -> Box<dyn Models> {
    on(Device::Cpu).unwrap()
}

/// Generates timers, rare callers and busy callers. From minute `changes_at`, the traffic and the active functions
/// change.
fn trace(changes_at: u32) -> Trace {
    let function = |index: u32| {
        let mut random = Pcg64Mcg::seed_from_u64(index.into());
        let calls = (0..MINUTES).map(|minute| match if minute < changes_at { index } else { index + 1 } % 4 {
            0 => (minute, u32::from(minute % (index + 3) == 0)),
            1 => (minute, u32::from(random.random_bool(0.05))),
            2 => (minute, random.random_range(0..index * 10)),
            _ => (minute, 0),
        });
        Function {
            name: format!("f{index:02}").into(),
            calls: calls.filter(|call| call.1 > 0).collect(),
            ..Function::default()
        }
    };
    Trace {
        functions: (0..24).map(function).filter(|function| !function.calls.is_empty()).collect(),
        minutes: MINUTES,
        ..Trace::default()
    }
}

/// Returns the replay's totals, and each instance's start and stop as a time in microseconds and a description.
fn replay(trace: &Trace, policy: PolicySpec, models: Box<dyn Models>) -> (Figures, Vec<(u64, String)>) {
    let (folder, model) = (tempfile::tempdir().unwrap(), ReplayModel::default());
    let replay = Replay { export: Some(folder.path()), ..Replay::new(trace, &model) };
    let figures = replay.run(policy, Some(models)).unwrap().total;
    let mut events = Vec::new();
    for row in std::fs::read_to_string(folder.path().join("instances.csv")).unwrap().lines().skip(1) {
        let cells: Vec<_> = row.split(',').collect();
        for (column, event) in [(3, "start"), (5, "stop")] {
            events.push((cells[column].replace('.', "").parse().unwrap(), format!("{event} {}", cells[1])));
        }
    }
    events.sort();
    (figures, events)
}

#[test]
fn changing_the_later_part_of_a_trace_changes_no_earlier_decision() {
    const CHANGE: u32 = 240;
    let original = replay(&trace(MINUTES), PolicySpec::HPRL_CAS, shipped());
    assert!(original.0.fallback_share.unwrap() < 0.5, "plans must be in force for this to show anything");
    let split = |events: &[(u64, String)]| {
        events.iter().cloned().partition::<Vec<_>, _>(|event| event.0 < u64::from(CHANGE) * 60_000_000)
    };
    let (before, after) = split(&original.1);
    assert!(before.len() > 500);
    for changed in [trace(CHANGE), trace(MINUTES).cut(0, CHANGE)] {
        let (changed_before, changed_after) = split(&replay(&changed, PolicySpec::HPRL_CAS, shipped()).1);
        assert_eq!(changed_before, before);
        assert_ne!(changed_after, after);
    }
}

/// The shipped networks with the LSTM's input sequence zeroed, so that the forecaster sees only the features.
struct WithoutSequence(Box<dyn Models>);

fn without_sequence(inputs: &Inputs) -> Inputs {
    Inputs { sequence: [0.0; _], ..inputs.clone() }
}

impl Forecaster for WithoutSequence {
    fn forecast(&mut self, inputs: &[&Inputs]) -> Vec<preheat_planner::Forecast> {
        let inputs: Vec<_> = inputs.iter().map(|inputs| without_sequence(inputs)).collect();
        self.0.forecast(&inputs.iter().collect::<Vec<_>>())
    }
    fn learn(&mut self, examples: Vec<Example>) {
        Forecaster::learn(&mut *self.0, examples);
    }
}

impl Corrector for WithoutSequence {
    fn correct(&mut self, states: &[&State]) -> Vec<usize> {
        self.0.correct(states)
    }
    fn learn(&mut self, transitions: Vec<Transition>) {
        Corrector::learn(&mut *self.0, transitions);
    }
}

impl Models for WithoutSequence {
    fn trained_slot_length(&self) -> Duration {
        self.0.trained_slot_length()
    }
    fn checkpoint(&self) -> anyhow::Result<Vec<u8>> {
        self.0.checkpoint()
    }
    fn restore(&mut self, checkpoint: &[u8]) -> anyhow::Result<()> {
        self.0.restore(checkpoint)
    }
}

#[test]
fn the_lstm_and_the_dqn_each_change_decisions() {
    let trace = trace(MINUTES);
    let (full, full_events) = replay(&trace, PolicySpec::HPRL_CAS, shipped());
    assert_eq!(replay(&trace, PolicySpec::HPRL_CAS, shipped()).1, full_events, "any difference below is not chance");

    let (without_dqn, without_dqn_events) = replay(&trace, PolicySpec::FORECAST, shipped());
    assert!(full.corrected_share > Some(0.0) && without_dqn.corrected_share == Some(0.0));
    assert_ne!(without_dqn_events, full_events);
    assert_ne!(replay(&trace, PolicySpec::FORECAST, Box::new(WithoutSequence(shipped()))).1, without_dqn_events);
}

#[test]
fn any_period_of_10_to_20_slots_is_learnt_within_five_calls() {
    let slots = Slots { length: Duration::SECOND };
    for period in 10..=20 {
        let mut planner = Planner::new(slots, Prices::default(), shipped());
        planner.set_functions([(
            "f".into(),
            Settings { concurrency: 1, idle: Duration::from_secs(3), ..Settings::default() },
        )]);
        let call =
            Demand { arrivals: 1, finished: 1, peak: 1, start_time: Duration::from_millis(1600), ..Demand::default() };
        let mut planned = vec![None; 240];
        for slot in 0..180 {
            let functions = if slot % period == 0 { vec![("f".into(), call)] } else { Vec::new() };
            planner.observe(&SlotDemand {
                start: slots.start(slot),
                covered: slots.length / 2,
                functions: functions.clone(),
            });
            for advice in planner.plan(slots.start(slot) + Duration::from_millis(750)) {
                let [from, until] = [advice.slot_start, advice.until].map(|time| time.index(slots.length) as usize);
                planned[from..until].fill(advice.plan.map(|_| advice.decision.warm));
            }
            planner.learn();
            planner.observe(&SlotDemand { start: slots.start(slot), covered: slots.length, functions });
        }
        for round in planned[5 * period as usize..180].chunks_exact(period as usize) {
            let asleep = round.iter().filter(|warm| **warm == Some(0)).count();
            assert!(round[0] == Some(1) && asleep >= period as usize / 2, "period {period}: {round:?}");
        }
    }
}

#[test]
fn the_forecaster_learns_online() {
    let closed = vec![Level::of(0); 100];
    let inputs =
        Past { closed: &closed, open_calls: 0, open_share: 0.7, horizon: 1, minute: None, weeks: None }.inputs();
    let mut models = shipped();
    assert!(models.forecast(&[&inputs])[0].chance < 0.1);
    for _ in 0..600 {
        Forecaster::learn(&mut *models, vec![Example::new(inputs.compact(), Level::of(1)).unwrap(); 1024]);
    }
    assert!(models.forecast(&[&inputs])[0].chance > 0.5);
}

#[test]
fn the_dqn_learns_online_from_rewards_and_from_what_follows_them() {
    let state = |kind: usize| State {
        features: std::array::from_fn(|index| f32::from(index % 3 == kind)),
        expected: [-2.0, -1.0, 0.0, -1.0, -2.0],
        allowed: [true; _],
    };
    let (start, good, poor) = (state(0), state(1), state(2));
    // One more instance earns nothing by itself. It only leads to the state where rewards are.
    let next = [&poor, &poor, &poor, &good, &poor].map(State::clone);
    let to_poor = || [(); 5].map(|()| poor.clone());
    let transitions = [
        Transition { state: start.clone(), rewards: start.expected, next },
        Transition { state: good.clone(), rewards: good.expected.map(|reward| reward + 5.0), next: to_poor() },
        Transition { state: poor.clone(), rewards: poor.expected, next: to_poor() },
    ];
    let mut models = shipped();
    assert_eq!(models.correct(&[&start]), [2]);
    for _ in 0..2000 {
        Corrector::learn(&mut *models, transitions.iter().cycle().take(1026).cloned().collect());
    }
    assert_eq!(models.correct(&[&start, &poor]), [3, 2]);
}

#[test]
fn a_checkpoint_restores_exactly_and_a_damaged_one_changes_nothing() {
    let mut planner = Planner::new(Slots { length: Duration::MINUTE }, Prices::default(), shipped());
    let models = planner.models();
    let inputs = Past { closed: &[], open_calls: 1, open_share: 0.5, horizon: 1, minute: None, weeks: None }.inputs();
    Forecaster::learn(models, vec![Example::new(inputs.compact(), Level::of(9)).unwrap(); 1024]);
    let learnt = models.checkpoint().unwrap();
    assert!(SafeTensors::deserialize(&learnt).is_ok());

    let mut restarted = shipped();
    let fresh = restarted.checkpoint().unwrap();
    let mut flipped = learnt.clone();
    flipped[learnt.len() - 4] ^= 1;
    let at = learnt.windows(11).position(|window| window == br#"\"format\":"#).unwrap();
    let mut newer = learnt.clone();
    newer[at + 11] = b'9';
    for (damaged, cause) in
        [(&flipped[..], "checksum"), (&learnt[..9000], "not a whole"), (&[], "not a whole"), (&newer, "format 9")]
    {
        assert!(restarted.restore(damaged).unwrap_err().to_string().contains(cause), "{cause}");
        assert!(restarted.checkpoint().unwrap() == fresh);
    }
    assert_ne!(restarted.forecast(&[&inputs]), models.forecast(&[&inputs]));
    restarted.restore(&learnt).unwrap();
    assert_eq!(restarted.forecast(&[&inputs]), models.forecast(&[&inputs]));
}

#[test]
fn cuda_is_taken_or_refused_but_never_quietly_replaced() {
    assert_eq!(on(Device::Cuda).is_ok(), tch::Cuda::is_available());
    assert!(on(Device::Auto).is_ok());
}

#[test]
#[ignore = "needs a GPU and the CUDA libtorch: make test-gpu"]
fn on_a_gpu_the_replay_agrees_with_the_cpu() {
    let trace = trace(MINUTES);
    let [cpu, gpu] =
        [Device::Cpu, Device::Cuda].map(|device| replay(&trace, PolicySpec::HPRL_CAS, on(device).unwrap()).0);
    assert!((gpu.cost_usd / cpu.cost_usd - 1.0).abs() < 0.02, "{cpu:?} against {gpu:?}");
}

#[test]
fn a_checkpoint_is_restored_only_over_the_weights_that_it_was_learnt_from() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, shipped().checkpoint().unwrap()).unwrap();
    let own =
        || preheat_ml::load(&ModelChoice { weights: Some(file.path().into()), ..ModelChoice::default() }).unwrap();
    assert!(own().restore(&own().checkpoint().unwrap()).is_ok());
    assert!(
        own().restore(&shipped().checkpoint().unwrap()).unwrap_err().to_string().contains("different starting weights")
    );
    assert!(shipped().restore(&own().checkpoint().unwrap()).is_err());
}

#[test]
fn weights_of_format_1_give_the_forecasts_that_they_gave_in_release_0_1_0() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/kept/0.1.0/model.safetensors");
    let mut models = preheat_ml::load(&ModelChoice { weights: Some(path.into()), ..ModelChoice::default() }).unwrap();
    for (period, then) in [
        (1, [0.9995388, 2.069369, 4.9094844, 7.9962206, 12.169169]),
        (7, [0.028498113, 1.905731, 4.816216, 10.163165, 30.799158]),
        (60, [0.9980562, 2.2594018, 4.305085, 6.850773, 9.980053]),
        (1440, [0.0006455243, 1.0, 4.288619, 25.164434, 688.8636]),
    ] {
        let closed = Vec::from_iter((1..3000).map(|slot| Level::of(u32::from(slot % period < 2) * (1 + slot % 11))));
        let past = Past { closed: &closed, open_calls: 0, open_share: 0.7, horizon: 1, minute: Some(0), weeks: None };
        let mut inputs = past.inputs();
        // The features that format 1 did not have must make no difference.
        inputs.features[126..].fill(1.0);
        let forecast = models.forecast(&[&inputs])[0];
        let now = [forecast.chance].into_iter().chain(forecast.calls);
        assert!(now.zip(then).all(|(now, then)| (now / then - 1.0_f32).abs() < 1e-4), "{period}: {forecast:?}");
        assert_eq!(forecast.later, None);
    }
    let old_checkpoint = std::fs::read(path).unwrap();
    assert!(shipped().supersedes(&old_checkpoint) && !shipped().supersedes(&shipped().checkpoint().unwrap()));
}
