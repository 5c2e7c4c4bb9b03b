//! Scripted situations, most of them faults that users of other autoscalers have met.

use preheat_core::*;

use crate::rig::*;

/// This tests only the pool. `make bench` measures how many milliseconds the gateway takes to notice readiness.
#[test]
fn a_waiting_call_is_dispatched_the_instant_its_instance_is_ready() {
    for policy in ["hprl-cas", "keep-alive", "kpa"] {
        let mut rig = Rig::new(Settings { policy: policy.parse().unwrap(), ..one_at_a_time() }, 0.123_457, 0.1);
        rig.call_at(0.3);
        rig.run_until(1.0);
        assert_eq!(rig.served[0].0, rig.start_time, "{policy}");
    }
}

#[test]
fn a_backlog_of_short_calls_starts_few_instances() {
    let mut rig = Rig::new(one_at_a_time(), 10.0, 0.1);
    rig.pool.remember(Measurements { duration: Some(rig.duration), ..Measurements::default() }, None);
    (0..120).for_each(|call| rig.call_at(f64::from(call) / 2.0));
    rig.run_until(61.0);
    assert_eq!(rig.served.len(), 120);
    assert!(rig.starts.len() <= 2, "{} instances started", rig.starts.len());
}

#[test]
fn calls_that_turn_out_slow_get_more_instances() {
    let mut rig = Rig::new(one_at_a_time(), 1.0, 30.0);
    (0..8).for_each(|_| rig.call_at(0.0));
    rig.run_until(10.0);
    assert_eq!(rig.pool.status().running, 8);
}

#[test]
fn a_slow_start_outlives_a_short_idle_period() {
    for policy in ["hprl-cas", "keep-alive", "kpa"] {
        let mut rig = Rig::new(Settings { policy: policy.parse().unwrap(), ..idle(5) }, 30.0, 0.1);
        rig.call_at(0.0);
        rig.run_until(31.0);
        assert_eq!(rig.served, [(Duration::from_secs(30), rig.starts[0].1)], "{policy}");
    }
}

#[test]
fn scaling_down_stops_idle_instances_and_keeps_the_busy_one() {
    let mut rig = Rig::new(one_at_a_time(), 2.0, 100.0);
    rig.send_plan(&[(0.0, 6), (20.0, 1)], 500.0);
    rig.call_at(10.0);
    rig.run_until(200.0);
    assert_eq!(rig.stops.len(), 5);
    assert!(rig.stops.iter().all(|&(at, id)| at == secs(20.0) && id != rig.served[0].1));
}

#[test]
fn failing_starts_back_off_pause_prewarming_and_recover() {
    let mut rig = Rig::new(one_at_a_time(), 0.05, 0.1);
    rig.broken = true;
    rig.send_plan(&[(0.0, 3)], 1000.0);
    rig.run_until(100.0);
    assert_eq!(rig.starts.len(), 4, "three together, one more try, then no more pre-warming");

    (0..600).for_each(|call| rig.call_at(100.0 + f64::from(call) / 10.0));
    rig.run_until(160.0);
    let failure = StartFailure::Ended(Exit::Code(3));
    assert_eq!(rig.refused.len(), 600);
    assert!(rig.refused.iter().all(|(_, why)| matches!(why, Refusal::CannotStart { failure: f, .. } if *f == failure)));
    assert!(rig.starts.len() <= 16, "{} starts in a minute", rig.starts.len());
    assert_eq!(rig.pool.status().failure, Some(failure));

    rig.broken = false;
    rig.call_at(171.0);
    rig.run_until(172.0);
    assert_eq!((rig.served.len(), rig.pool.status().instances.ready, rig.pool.status().failure), (1, 3, None));
}

#[test]
fn a_hung_start_fails_at_the_start_deadline_not_the_queue_deadline() {
    let settings =
        Settings { queue_timeout: Duration::SECOND, start_timeout: Duration::from_secs(20), ..one_at_a_time() };
    let mut rig = Rig::new(settings, 1e6, 0.1);
    rig.call_at(0.0);
    rig.run_until(100.0);
    let failure = StartFailure::Deadline(Duration::from_secs(20));
    assert_eq!(rig.refused, [(secs(20.0), Refusal::CannotStart { failure, retry_in: Duration::from_millis(100) })]);
    assert_eq!(rig.pool.warm(), 0);
}

#[test]
fn the_queue_is_bounded_in_size_and_time() {
    let settings = Settings { max: 1, queue: 2, queue_timeout: Duration::from_secs(5), ..one_at_a_time() };
    let mut rig = Rig::new(settings, 1.0, 100.0);
    (0..3).for_each(|_| rig.call_at(0.0));
    rig.run_until(50.0);
    assert_eq!(rig.refused, [(secs(0.0), Refusal::QueueFull), (secs(6.0), Refusal::QueueDeadline)]);
}

#[test]
fn above_a_plan_an_instance_lingers_for_its_start_time_and_without_one_for_idle() {
    for (planned, stops_at) in [(true, 41.0), (false, 621.0)] {
        let mut rig = Rig::new(one_at_a_time(), 20.0, 1.0);
        if planned {
            rig.send_plan(&[(0.0, 0)], 1000.0);
        }
        rig.call_at(0.0);
        rig.run_until(900.0);
        assert_eq!(rig.stops[0].0, secs(stops_at));
    }
}

#[test]
fn an_expired_plan_keeps_its_last_count_for_an_idle_period() {
    let mut rig = Rig::new(idle(60), 1.0, 1.0);
    rig.send_plan(&[(0.0, 3)], 300.0);
    rig.run_until(359.0);
    assert_eq!((rig.pool.warm(), rig.pool.status().reason), (3, Reason::PlanExpired));
    rig.run_until(360.0);
    assert_eq!(rig.pool.warm(), 0);
}

#[test]
fn a_pool_that_grew_beyond_its_plan_holds_that_size() {
    let mut rig = Rig::new(one_at_a_time(), 2.0, 5.0);
    rig.pool.remember(
        Measurements { duration: Some(rig.duration), start_time: Some(rig.start_time), ..Measurements::default() },
        None,
    );
    rig.send_plan(&[(0.0, 0)], 1000.0);
    (0..4).for_each(|_| rig.call_at(0.0));
    rig.run_until(299.0);
    assert_eq!((rig.pool.warm(), rig.pool.status().reason), (4, Reason::Surprise));
    rig.run_until(303.0);
    assert_eq!(rig.pool.warm(), 0);
}

#[test]
fn calls_take_the_most_recently_freed_instance_so_that_the_others_retire() {
    let mut rig = Rig::new(Settings { policy: PolicySpec::KEEP_ALIVE, ..idle(10) }, 1.0, 0.5);
    (0..3).for_each(|_| rig.call_at(0.0));
    (2..20).for_each(|second| rig.call_at(second.into()));
    assert_eq!((rig.starts.len(), rig.pool.warm()), (3, 1));
}

#[test]
fn a_redeploy_replaces_every_instance_and_refuses_no_call() {
    for max in [2, 5] {
        let mut rig = Rig::new(Settings { min: 2, max, ..one_at_a_time() }, 3.0, 0.2);
        (0..40).for_each(|call| rig.call_at(f64::from(call) / 4.0));
        let old: Vec<_> = rig.starts.iter().map(|start| start.1).collect();
        rig.pool.redeploy(rig.now);
        (40..160).for_each(|call| rig.call_at(f64::from(call) / 4.0));
        rig.run_until(45.0);
        assert_eq!((rig.served.len(), rig.refused.len()), (160, 0));
        assert!(old.iter().all(|id| rig.stops.iter().any(|stop| stop.1 == *id)), "max {max}");
    }
}

#[test]
fn the_kpa_wakes_at_once_and_sleeps_a_window_after_the_last_call() {
    for (delay, expected) in [(0, 60.0..=66.0), (300, 358.0..=366.0)] {
        let policy = format!("kpa:delay={delay}s").parse().unwrap();
        let mut rig = Rig::new(Settings { policy, ..one_at_a_time() }, 15.0, 0.1);
        (0..30).for_each(|call| rig.call_at(0.5 + f64::from(call) * 20.0));
        rig.run_until(2000.0);
        assert_eq!(rig.starts[0].0, secs(0.5));
        let after_last_call = (rig.stops.last().unwrap().0 - secs(580.5)).as_secs_f64();
        assert!(expected.contains(&after_last_call), "{after_last_call} s with a delay of {delay} s");
        assert_eq!(rig.pool.wake_at(), Time::NEVER);
    }
}

#[test]
fn demand_and_usage_are_cut_at_slot_boundaries() {
    let mut rig = Rig::new(idle(30), 15.0, 20.0);
    rig.call_at(40.0);
    rig.run_until(500.0);
    let seconds = Duration::from_secs;
    let first = Demand { arrivals: 1, peak: 1, late: 1, cold_starts: 1, running: 1, warm: 1, ..Demand::default() };
    let expected = [
        (secs(0.0), Demand { busy: seconds(5), start_time: seconds(15), ..first }),
        (secs(60.0), Demand { finished: 1, busy: seconds(15), ..Demand::default() }),
    ];
    assert_eq!(rig.pool.take_demand(rig.now).collect::<Vec<_>>(), expected);
    assert_eq!(rig.pool.usage(rig.now), InstanceTime { busy: seconds(20), idle: seconds(45), parked: seconds(0) });
}

#[test]
fn an_instance_goes_once_the_calls_that_its_plan_expected_have_come_and_stays_if_more_do() {
    for (calls, stops_at) in [(&[][..], 120.0), (&[70.0], 120.0), (&[70.0, 80.0], 81.0), (&[70.0, 80.0, 80.5], 120.0)] {
        let mut rig = Rig::new(one_at_a_time(), 15.0, 1.0);
        let step = |from, warm, until_calls| Step { from: secs(from), warm, until_calls, ..Step::default() };
        let steps = vec![step(45.0, 1, None), step(60.0, 1, Some(2)), step(120.0, 0, None)];
        rig.pool.follow(rig.now, Plan { steps, expires: secs(500.0), outlook: None });
        calls.iter().for_each(|&at| rig.call_at(at));
        rig.run_until(400.0);
        assert_eq!(rig.stops[0].0, secs(stops_at), "{calls:?}");
    }
}

#[test]
fn under_a_plan_a_short_queue_is_waited_out_but_a_growing_one_is_not() {
    for (gap, starts) in [(1.0, 1..=1), (0.9, 2..=3)] {
        let mut rig = Rig::new(one_at_a_time(), 15.0, 0.95);
        rig.send_plan(&[(0.0, 1)], 1000.0);
        (20..200).for_each(|call| rig.call_at(call.into()));
        rig.call_at(199.1);
        (1..100).for_each(|call| rig.call_at(199.1 + f64::from(call) * gap));
        assert!(starts.contains(&rig.starts.len()), "{} starts for a call every {gap} s", rig.starts.len());
    }
}

#[test]
fn a_call_that_the_scaler_has_not_seen_keeps_its_instance_until_the_next_step() {
    for (called_at, stops_at) in [(10.0, 41.0), (50.0, 120.0)] {
        let mut rig = Rig::new(one_at_a_time(), 15.0, 1.0);
        let unseen = Step { from: secs(0.0), if_called_since: Some(secs(42.0)), ..Step::default() };
        let steps = vec![unseen, Step { from: secs(120.0), ..Step::default() }];
        rig.pool.follow(rig.now, Plan { steps, expires: secs(500.0), outlook: None });
        rig.call_at(called_at);
        rig.run_until(400.0);
        assert_eq!((rig.starts.len(), rig.stops[0].0), (1, secs(stops_at)));
    }
}
