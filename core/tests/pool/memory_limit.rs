//! How pools share a memory limit. The fleet itself checks that no start or resume passes it, and that no call is cut.

use preheat_core::*;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::fleet::{Did::*, *};

#[test]
fn without_plans_the_least_recently_used_goes_and_the_start_waits_until_it_has() {
    let mut fleet = Fleet::new(Some(1000), [model(400), model(400), model(400)]);
    [(0, 0.0), (1, 10.0), (0, 20.0), (2, 30.0)].into_iter().for_each(|(pool, at)| fleet.call(pool, at, 1.0));
    fleet.run_until(40.0);
    assert_eq!(fleet.log[2..], [(1, Stop), (2, Start)]);
    assert_eq!(fleet.served[3].1, START + Duration::from_millis(500));
}

#[test]
fn with_plans_the_least_likely_goes_and_a_far_likelier_one_is_loaded_ahead() {
    let mut fleet = Fleet::new(Some(1000), [model(400), model(400), model(400)]);
    [(0, 0.0), (1, 10.0)].into_iter().for_each(|(pool, at)| fleet.call(pool, at, 1.0));
    fleet.run_until(20.0);
    [(0, 0.3), (1, 0.1), (2, 0.11)].into_iter().for_each(|(pool, chance)| fleet.plan(pool, 1, 0, chance));
    fleet.run_until(60.0);
    assert_eq!(fleet.counts(), [(1, 0), (1, 0), (0, 0)]);
    fleet.plan(2, 1, 0, 0.8);
    fleet.run_until(600.0);
    assert_eq!(fleet.log[2..], [(1, Stop), (2, Start)]);
}

#[test]
fn only_as_many_are_evicted_as_needed_and_min_and_priority_come_last() {
    let (pinned, important) = (Settings { min: 1, ..model(300) }, Settings { priority: 1, ..model(300) });
    let mut fleet = Fleet::new(Some(1000), [pinned, important, model(100), model(300), model(300)]);
    (1..5).for_each(|pool| fleet.call(pool, 10.0 * pool as f64, 1.0));
    fleet.run_until(60.0);
    assert_eq!(fleet.log[4..], [(3, Stop), (4, Start)]);
}

#[test]
fn a_victim_is_parked_if_that_makes_enough_room() {
    for (limit_mb, expected) in [(500, vec![(0, Park), (1, Start)]), (450, vec![(0, Park), (0, Stop), (1, Start)])] {
        let parking = || Settings { park: preheat_core::Park::Freeze(true), ..model(400) };
        let mut fleet = Fleet::new(Some(limit_mb), [parking(), parking()]);
        [(0, 0.0), (1, 10.0)].into_iter().for_each(|(pool, at)| fleet.call(pool, at, 1.0));
        fleet.run_until(20.0);
        assert_eq!(fleet.log[1..], expected, "{limit_mb}");
    }
}

#[test]
fn a_steady_stream_of_calls_to_one_function_starves_no_other() {
    let mut fleet = Fleet::new(Some(500), [model(400), model(400)]);
    for second in 0..100 {
        fleet.call(0, second.into(), 3.0);
        if second == 20 {
            fleet.call(1, 20.5, 1.0);
        }
    }
    fleet.run_until(200.0);
    assert_eq!((fleet.served.len(), fleet.count(Start)), (101, 3));
    assert!(fleet.served.iter().all(|(_, wait, _)| *wait < START * 4));
}

#[test]
fn calls_that_wait_for_the_same_function_share_one_start() {
    let mut fleet = Fleet::new(Some(500), [(); 2].map(|()| Settings { concurrency: 1, ..model(400) }));
    (0..12).for_each(|call| fleet.call(call % 2, call as f64 / 10.0, 3.0));
    fleet.run_until(100.0);
    assert_eq!((fleet.served.len(), fleet.count(Start)), (12, 2));
}

#[test]
fn an_endless_call_is_not_cut_and_its_function_serves_again_once_the_other_has_given_up() {
    let mut fleet = Fleet::new(Some(500), [model(400), model(400)]);
    [(0, 0.0, 1000.0), (1, 10.0, 1.0), (0, 100.0, 1.0)]
        .into_iter()
        .for_each(|(pool, at, seconds)| fleet.call(pool, at, seconds));
    fleet.run_until(200.0);
    assert_eq!(
        (&fleet.refused[..], fleet.served.len(), &fleet.log[..]),
        (&[Refusal::NoMemory][..], 1, &[(0, Start)][..])
    );
}

#[test]
fn an_endless_call_does_not_hide_room_that_another_function_could_make() {
    let mut fleet = Fleet::new(Some(800), [model(400), model(400), model(400)]);
    fleet.call(0, 0.0, 1000.0);
    for second in 1..60 {
        fleet.call(1, second.into(), 3.0);
        if second == 20 {
            fleet.call(2, 20.5, 1.0);
        }
    }
    assert!(fleet.served.iter().any(|served| served.0 == 2));
}

#[test]
fn a_new_version_replaces_a_busy_old_one_where_only_one_fits() {
    let mut fleet = Fleet::new(Some(500), [Settings { max: 2, ..model(400) }]);
    for second in 0..60 {
        fleet.call(0, second.into(), 3.0);
        if second == 20 {
            fleet.pools[0].redeploy(fleet.now);
        }
    }
    fleet.run_until(100.0);
    assert_eq!((&fleet.log[..], fleet.served.len()), (&[(0, Start), (0, Stop), (0, Start)][..], 60));
}

#[test]
fn a_call_that_fits_does_not_wait_behind_one_that_waits_for_an_endless_call() {
    let mut fleet = Fleet::new(Some(1000), [model(600), model(600), model(300)]);
    [(0, 0.0, 1000.0), (1, 10.0, 1.0), (2, 30.0, 1.0)]
        .into_iter()
        .for_each(|(pool, at, seconds)| fleet.call(pool, at, seconds));
    fleet.run_until(40.0);
    assert_eq!(fleet.served, [(2, START, START)]);
}

#[test]
fn an_instance_that_once_grew_too_large_does_not_lock_its_function_out() {
    let mut fleet = Fleet::new(Some(1000), [Settings { min: 1, ..model(400) }, model(500)]);
    fleet.pools[1].remember(Measurements { memory_mb: Some(650), ..Measurements::default() }, None);
    fleet.call(1, 10.0, 1.0);
    fleet.run_until(20.0);
    assert_eq!((fleet.served.len(), fleet.counts()), (1, vec![(1, 0), (1, 0)]));
}

#[test]
fn an_old_version_keeps_its_size_when_a_smaller_one_is_deployed() {
    let mut fleet = Fleet::new(Some(1000), [Settings { max: 2, ..model(800) }]);
    fleet.call(0, 0.0, 1.0);
    fleet.run_until(10.0);
    let smaller = Settings { memory_mb: Some(300), ..fleet.pools[0].settings().clone() };
    fleet.pools[0].redeploy(fleet.now);
    fleet.pools[0].reconfigure(fleet.now, smaller);
    fleet.run_until(20.0);
    assert_eq!(fleet.log, [(0, Start), (0, Stop), (0, Start)]);
}

#[derive(Clone, Debug)]
enum Event {
    Call(f64),
    Plan(u32, u32, f32),
    Redeploy,
    ScaleTo(u32),
    BreakResumes(bool),
}

fn function() -> impl Strategy<Value = Settings> {
    let policy = prop::sample::select(vec!["hprl-cas", "hprl-cas", "keep-alive", "kpa"]);
    (1..=10_u32, 0..3_u32, 1..4_u32, any::<bool>(), policy, -1..2).prop_map(
        |(size, concurrency, max, parks, policy, priority)| {
            let (park, policy, idle) =
                (preheat_core::Park::Freeze(parks), policy.parse().unwrap(), Duration::from_secs(20));
            let (start_timeout, drain_timeout) = (Duration::MINUTE * 10, Duration::MINUTE);
            Settings {
                concurrency,
                max,
                park,
                policy,
                priority,
                idle,
                start_timeout,
                drain_timeout,
                queue_timeout: start_timeout,
                ..model(size * 100)
            }
        },
    )
}

fn event() -> impl Strategy<Value = (f64, usize, Event)> {
    let event = prop_oneof![
        20 => (0.01..8.0).prop_map(Event::Call),
        6 => (0..3_u32, 0..3_u32, 0.0..1.0_f32).prop_map(|(warm, parked, chance)| Event::Plan(warm, parked, chance)),
        1 => Just(Event::Redeploy),
        1 => (0..3_u32).prop_map(Event::ScaleTo),
        1 => any::<bool>().prop_map(Event::BreakResumes),
    ];
    (prop_oneof![4 => 0.0..2.0, 1 => 0.0..40.0], 0..60_usize, event)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_limit_holds_every_call_is_served_and_the_pools_come_to_rest(
        functions in prop::collection::vec(function(), 1..6),
        events in prop::collection::vec(event(), 0..80)
    ) {
        let (mut fleet, mut at, mut calls) = (Fleet::new(Some(1000), functions), 0.0, 0);
        for (pause, pool, event) in events {
            let pool = pool % fleet.pools.len();
            at += pause;
            fleet.run_until(at);
            match event {
                Event::Call(seconds) => {
                    fleet.call(pool, at, seconds);
                    calls += 1;
                }
                Event::Plan(warm, parked, chance) => fleet.plan(pool, warm, parked, chance),
                Event::Redeploy => drop(fleet.pools[pool].redeploy(fleet.now)),
                Event::ScaleTo(count) => fleet.pools[pool].scale_to(fleet.now, count),
                Event::BreakResumes(fail) => fleet.resumes_fail = fail,
            }
        }
        fleet.resumes_fail = false;
        fleet.run_until(at + 900.0);
        prop_assert_eq!((fleet.served.len(), &fleet.refused[..]), (calls, &[][..]));
        let before = fleet.log.len();
        fleet.run_until(at + 1200.0);
        prop_assert!(fleet.log.len() - before < 10, "the pools keep evicting each other: {:?}", &fleet.log[before..][..10]);
    }
}
