//! When a pool parks, resumes and stops its instances.

use preheat_core::*;

use crate::fleet::{Did::*, *};
use crate::rig::secs;

fn parking(policy: &str) -> Fleet {
    let (idle, parked_idle, policy) = (Duration::MINUTE, Duration::MINUTE * 10, policy.parse().unwrap());
    Fleet::new(None, [Settings { park: preheat_core::Park::Freeze(true), idle, parked_idle, policy, ..model(400) }])
}

#[test]
fn without_a_plan_an_instance_parks_after_idle_and_stops_parked_idle_later() {
    for (policy, parks, stops) in
        [("hprl-cas", 65.0, 665.3), ("keep-alive", 65.0, 665.3), ("keep-alive:idle=3m,park=10s", 15.0, 185.3)]
    {
        let mut fleet = parking(policy);
        fleet.call(0, 0.0, 1.0);
        for (at, expected) in
            [(parks - 0.1, (1, 0)), (parks + 0.1, (0, 1)), (stops - 0.1, (0, 1)), (stops + 0.1, (0, 0))]
        {
            fleet.run_until(at);
            assert_eq!(fleet.counts(), [expected], "{policy} at {at}");
        }
        assert_eq!(fleet.pools[0].usage(fleet.now).parked, secs(stops) - secs(parks + 0.3));
    }
}

#[test]
fn a_timer_with_its_own_stop_parks_only_before_that() {
    for policy in ["keep-alive:idle=1m", "keep-alive:idle=1m,park=1m"] {
        let mut fleet = parking(policy);
        fleet.call(0, 0.0, 1.0);
        fleet.run_until(66.0);
        assert_eq!(fleet.log, [(0, Start), (0, Stop)], "{policy}");
    }
}

#[test]
fn a_call_resumes_a_parked_instance_even_one_that_is_still_parking() {
    for (at, wait) in [(100.0, RESUME), (65.1, RESUME * 2)] {
        let mut fleet = parking("hprl-cas");
        fleet.call(0, 0.0, 1.0);
        fleet.call(0, at, 1.0);
        fleet.run_until(at + 5.0);
        assert_eq!(fleet.log, [(0, Start), (0, Park), (0, Resume)]);
        assert_eq!(fleet.served[1], (0, wait, Duration::ZERO));
        assert_eq!(fleet.pools[0].priced_memory(), Memory { mb: 400, parked_share: 0.25 });
    }
}

#[test]
fn an_instance_that_does_not_resume_is_replaced_and_its_caller_is_served() {
    let mut fleet = parking("hprl-cas");
    fleet.resumes_fail = true;
    fleet.call(0, 0.0, 1.0);
    fleet.call(0, 100.0, 1.0);
    fleet.run_until(110.0);
    assert_eq!(fleet.log[2..], [(0, Resume), (0, Stop), (0, Start)]);
    assert!(fleet.served.len() == 2 && fleet.pools[0].status().parking_failure.unwrap().contains("resumed: broken"));
}

#[test]
fn a_plan_starts_instances_to_be_parked_and_its_expiry_does_not_stop_them() {
    let mut fleet = Fleet::new(
        None,
        [Settings { park: preheat_core::Park::Freeze(true), max: 5, idle: Duration::MINUTE, ..model(400) }],
    );
    fleet.plan(0, 1, 2, 0.5);
    fleet.run_until(20.0);
    assert_eq!((fleet.counts(), fleet.count(Start)), (vec![(1, 2)], 3));
    fleet.plan(0, 2, 0, 0.5);
    fleet.run_until(30.0);
    assert_eq!((fleet.counts(), fleet.count(Start)), (vec![(2, 0)], 3));
    fleet.plan(0, 0, 1, 0.5);
    fleet.run_until(30.0 + 3600.0 + 59.0);
    assert_eq!(fleet.counts(), [(0, 1)]);
}

#[test]
fn a_new_version_stops_the_parked_instances_of_the_old_one() {
    let mut fleet = parking("hprl-cas");
    fleet.call(0, 0.0, 1.0);
    fleet.run_until(100.0);
    fleet.pools[0].redeploy(fleet.now);
    fleet.call(0, 101.0, 1.0);
    fleet.run_until(110.0);
    assert_eq!(fleet.log[2..], [(0, Stop), (0, Start)]);
}
