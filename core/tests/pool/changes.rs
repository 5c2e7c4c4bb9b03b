//! Restarts, new versions, new settings and load targets.

use preheat_core::*;

use crate::rig::*;

#[test]
fn adopted_instances_count_toward_min_and_are_held_for_an_idle_period() {
    for policy in ["hprl-cas", "kpa"] {
        let settings = Settings { min: 2, policy: policy.parse().unwrap(), ..idle(600) };
        let mut rig = Rig::new(one_at_a_time(), 5.0, 0.1);
        let (pool, ids) = Pool::resume(Time::ZERO, settings, Slots { length: Duration::MINUTE }, &[true; 7]);
        rig.pool = pool;
        ids.iter().for_each(|id| rig.pool.instance_ready(Time::ZERO, *id));
        rig.send_plan(&[(0.0, 0)], 2000.0);
        rig.run_until(599.0);
        assert_eq!((rig.starts.len(), rig.pool.warm(), rig.pool.status().measured.start_time), (0, 7, None));
        rig.run_until(700.0);
        assert_eq!(rig.pool.warm(), 2, "{policy}");
    }
}

#[test]
fn a_redeploy_keeps_old_instances_for_as_long_as_no_new_one_is_ready() {
    for is_broken in [false, true] {
        let mut rig = Rig::new(idle(600), 5.0, 0.1);
        rig.call_at(0.0);
        rig.run_until(10.0);
        rig.broken = is_broken;
        rig.pool.redeploy(rig.now);
        (11..1000).for_each(|second| rig.call_at(second.into()));
        rig.run_until(1000.0);
        assert_eq!((rig.served.len(), rig.served[1..].iter().map(|call| call.0).max()), (990, Some(Duration::ZERO)));
        assert_eq!(rig.served.last().unwrap().1 == rig.starts[0].1, is_broken);
    }
}

#[test]
fn a_changed_concurrency_applies_to_the_instances_that_run() {
    let mut rig = Rig::new(Settings { max: 1, ..idle(600) }, 1.0, 10.0);
    (0..6).for_each(|_| rig.call_at(0.0));
    rig.run_until(2.0);
    let mut running_after = |concurrency, until| {
        rig.pool.reconfigure(rig.now, Settings { concurrency, max: 1, ..idle(600) });
        rig.run_until(until);
        rig.pool.status().running
    };
    assert_eq!([running_after(3, 3.0), running_after(1, 11.5), running_after(1, 13.0)], [3, 2, 1]);
}

#[test]
fn a_requested_size_is_reached_at_once_without_interrupting_calls() {
    let mut rig = Rig::new(idle(60), 1.0, 10.0);
    rig.pool.scale_to(rig.now, 5);
    rig.call_at(2.0);
    assert_eq!(rig.pool.status().instances.ready, 5);
    rig.pool.scale_to(rig.now, 0);
    rig.run_until(13.0);
    assert_eq!((rig.stops.len(), rig.served.len()), (4, 1));
}

#[test]
fn a_load_target_sizes_a_pool_with_no_limit_both_ways() {
    let by_rate = Settings { concurrency: 0, target_rps: Some(30.0), ..idle(20) };
    let by_calls = Settings { concurrency: 0, target_concurrency: Some(15.0), ..idle(20) };
    for settings in [by_rate, by_calls] {
        let mut rig = Rig::new(settings, 0.1, 0.5);
        (0..12_000).for_each(|call| rig.call_at(f64::from(call) / 100.0));
        assert_eq!(rig.pool.warm(), 4);
        // This load would keep all four instances busy if the calls were still spread over them.
        (0..2400).for_each(|call| rig.call_at(120.0 + f64::from(call) / 20.0));
        assert_eq!(rig.pool.warm(), 1);
        rig.run_until(270.0);
        assert_eq!(rig.pool.warm(), 0);
    }
}

#[test]
fn min_awake_holds_from_a_call_until_the_pool_sleeps() {
    let mut rig = Rig::new(Settings { min_awake: 3, ..idle(60) }, 1.0, 0.1);
    rig.run_until(10.0);
    assert_eq!(rig.pool.warm(), 0);
    (1..20).for_each(|call| rig.call_at(f64::from(call) * 30.0));
    assert_eq!((rig.pool.warm(), rig.starts.len()), (3, 3));
    rig.run_until(640.0);
    assert_eq!(rig.pool.warm(), 0);
}

#[test]
fn a_redeploy_does_not_wait_for_a_hung_start() {
    let mut rig = Rig::new(Settings { max: 1, ..idle(600) }, 3600.0, 0.1);
    rig.call_at(0.0);
    rig.run_until(10.0);
    rig.start_time = Duration::SECOND;
    rig.pool.redeploy(rig.now);
    rig.run_until(12.0);
    assert_eq!(rig.served.len(), 1);
}
