//! When a new version counts as bad, and what the pool does then.

use preheat_core::*;

use crate::rig::*;

/// A pool that has served a call, and is given a new version at 10 s. A start takes 5 s.
fn redeployed(max: u32, is_broken: bool) -> Rig {
    let mut rig = Rig::new(Settings { max, ..idle(600) }, 5.0, 0.1);
    rig.call_at(0.0);
    rig.run_until(10.0);
    rig.broken = is_broken;
    assert!(rig.pool.redeploy(rig.now));
    rig
}

fn crash_newest(rig: &mut Rig, at: f64) {
    rig.run_until(at);
    rig.pool.instance_gone(rig.now, rig.starts.last().unwrap().1, Exit::Code(9));
}

#[test]
fn at_max_one_the_last_good_version_serves_one_start_after_the_failure() {
    let mut rig = redeployed(1, true);
    rig.call_at(11.0);
    rig.run_until(14.0);
    rig.broken = false;
    rig.run_until(30.0);
    let (wait, instance) = rig.served[1];
    assert_eq!((wait, rig.refused.len()), (Duration::from_secs(9), 0));
    assert!(rig.pool.is_of_earlier_version(instance));
    assert_eq!(rig.pool.status().rollback, Some(StartFailure::Ended(Exit::Code(3))));
}

#[test]
fn an_old_instance_is_kept_until_the_new_version_has_answered_so_that_a_rollback_needs_no_start() {
    let mut rig = redeployed(2, false);
    crash_newest(&mut rig, 18.0);
    rig.call_at(18.0);
    crash_newest(&mut rig, 24.0);
    rig.call_at(24.0);
    rig.run_until(26.0);
    assert_eq!((&rig.served[1..], rig.starts.len()), (&[(Duration::ZERO, rig.starts[0].1); 2][..], 3));
    assert!(rig.pool.status().rollback.is_some());
}

#[test]
fn a_version_that_has_proved_itself_is_not_rolled_back_for_a_crash() {
    let mut rig = redeployed(2, false);
    rig.call_at(16.0);
    crash_newest(&mut rig, 30.0);
    rig.call_at(31.0);
    rig.run_until(40.0);
    assert!(rig.pool.status().rollback.is_none() && !rig.pool.is_of_earlier_version(rig.served[2].1));
}

#[test]
fn a_version_that_did_not_start_is_tried_again_and_takes_over_once_it_does() {
    let mut rig = redeployed(2, true);
    rig.run_until(40.0);
    assert!(rig.pool.status().rollback.is_some());
    rig.broken = false;
    (41..90).for_each(|second| rig.call_at(second.into()));
    rig.run_until(90.0);
    assert!(rig.served[1..].iter().all(|(wait, _)| *wait == Duration::ZERO));
    assert!(rig.pool.status().rollback.is_none() && rig.stops.iter().any(|(_, id)| *id == rig.starts[0].1));
}

#[test]
fn a_bad_version_never_becomes_the_one_to_roll_back_to() {
    let mut rig = redeployed(2, true);
    rig.run_until(20.0);
    assert!(!rig.pool.redeploy(rig.now));
}

#[test]
fn a_version_that_answers_none_of_its_first_calls_is_rolled_back() {
    let mut rig = redeployed(2, false);
    rig.run_until(15.5);
    for _ in 0..3 {
        assert!(rig.pool.status().rollback.is_none());
        let Admission::Dispatched(lease) = rig.pool.arrive(rig.now, || ()) else { panic!("no instance is free") };
        rig.pool.fail(rig.now, lease);
    }
    assert_eq!(rig.pool.status().rollback, Some(StartFailure::NoAnswer));
}
