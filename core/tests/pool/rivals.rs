//! The HPA, the histogram and the threshold policies, on a whole pool.

use preheat_core::*;

use crate::rig::*;

fn rig_with_policy(policy: &str, duration: f64) -> Rig {
    Rig::new(Settings { policy: policy.parse().unwrap(), ..one_at_a_time() }, 15.0, duration)
}

/// Sends evenly spaced calls.
fn send_calls(rig: &mut Rig, per_second: f64, seconds: std::ops::Range<u32>) {
    let calls = (seconds.len() as f64 * per_second) as u32;
    (0..calls).for_each(|call| rig.call_at(f64::from(seconds.start) + f64::from(call) / per_second));
}

#[test]
fn the_hpa_starts_with_one_steers_to_its_target_and_returns_to_one_after_five_minutes() {
    let mut rig = rig_with_policy("hpa:target=50%", 1.0);
    rig.run_until(100.0);
    assert_eq!((rig.starts.len(), rig.starts[0].0, rig.pool.wake_at()), (1, Time::ZERO, Time::NEVER));
    send_calls(&mut rig, 4.0, 100..1500);
    assert_eq!(rig.pool.warm(), 8);
    rig.run_until(1780.0);
    assert_eq!(rig.pool.warm(), 8);
    rig.run_until(1830.0);
    assert_eq!((rig.pool.warm(), rig.pool.wake_at()), (1, Time::NEVER));
}

#[test]
fn the_histogram_unloads_a_timer_and_has_it_ready_from_27_to_34_minutes() {
    let mut rig = rig_with_policy("histogram", 1.0);
    (0..6).for_each(|call| rig.call_at(f64::from(call) * 1830.0));
    rig.run_until(20_000.0);
    let idle_from = 5.0 * 1830.0 + 1.0;
    assert!(rig.served[1..].iter().all(|call| call.0 == Duration::ZERO));
    assert_eq!(rig.stops[rig.stops.len() - 2].0, secs(idle_from));
    assert_eq!(rig.starts.last().unwrap().0, secs(idle_from + 27.0 * 60.0 - 15.0));
    assert_eq!(rig.stops.last().unwrap().0, secs(idle_from + 34.1 * 60.0));
}

#[test]
fn hpaqt_raises_its_threshold_while_the_objective_holds_and_lowers_it_while_bursts_break_it() {
    let threshold_after = |burst: u32| {
        let mut rig = rig_with_policy("hpaqt:p95=1500ms", 1.0);
        for second in (0..43_200).step_by(4) {
            (0..burst).for_each(|_| rig.call_at(second.into()));
            send_calls(&mut rig, f64::from(8 - burst) / 4.0, second..second + 4);
        }
        rig.pool.status().q_table.unwrap().rows[0].percent
    };
    let (even, bursty) = (threshold_after(0), threshold_after(6));
    assert!(even >= 70 && bursty <= 35, "{even}% and {bursty}%");
}

#[test]
fn the_threshold_policies_wake_grow_and_sleep() {
    for policy in ["hpaqt", "hpaqt:efficiency=0.5", "augmented-q-threshold", "q-threshold"] {
        let mut rig = rig_with_policy(policy, 1.0);
        send_calls(&mut rig, 3.0, 5..1200);
        assert_eq!(rig.starts[0].0, secs(5.0));
        assert!((4..=10).contains(&rig.pool.warm()), "{policy} has {}", rig.pool.warm());
        rig.run_until(1850.0);
        assert_eq!((rig.pool.warm(), rig.pool.wake_at()), (0, Time::NEVER), "{policy}");
    }
}

#[test]
fn a_q_table_is_restored_only_if_it_is_valid_and_for_the_same_objective() {
    let mut rig = rig_with_policy("hpaqt:p95=2s", 1.0);
    send_calls(&mut rig, 1.0, 0..600);
    let learnt = rig.pool.status().q_table.unwrap();
    let mut damaged = learnt.clone();
    damaged.rows[0].percent = 100;
    for (policy, table, is_taken) in
        [("hpaqt:p95=2s", &learnt, true), ("hpaqt:p95=3s", &learnt, false), ("hpaqt:p95=2s", &damaged, false)]
    {
        let mut restarted = rig_with_policy(policy, 1.0);
        restarted.pool.remember(Measurements::default(), Some(table.clone()));
        assert_eq!(restarted.pool.status().q_table.as_ref() == Some(table), is_taken, "{policy}");
    }
}

#[test]
fn instances_that_become_ready_at_a_sync_count_for_the_whole_next_period() {
    let warm_after_three_minutes = |start_time: f64| {
        let policy = "hpa:target=50%".parse().unwrap();
        let mut rig = Rig::new(Settings { policy, max: 1000, queue: u32::MAX, ..one_at_a_time() }, start_time, 1.0);
        send_calls(&mut rig, 100.0, 20..200);
        rig.pool.warm()
    };
    assert_eq!(warm_after_three_minutes(15.0), warm_after_three_minutes(14.999));
}

#[test]
fn hpaqt_wakes_to_one_instance_and_needs_only_one_without_a_concurrency_limit() {
    for concurrency in [0, 1] {
        let settings = Settings { policy: "hpaqt".parse().unwrap(), concurrency, ..idle(60) };
        let mut rig = Rig::new(settings, 1.0, 1.0);
        send_calls(&mut rig, 8.0, 0..400);
        rig.run_until(520.0);
        let starts = rig.starts.len();
        assert!(rig.pool.warm() == 0 && (concurrency == 1 || starts == 1));
        rig.call_at(520.0);
        rig.run_until(900.0);
        assert_eq!(rig.starts.len(), starts + 1);
    }
}

#[test]
fn the_histogram_sheds_extra_instances_of_a_function_that_is_never_idle() {
    let mut rig = rig_with_policy("histogram", 1.0);
    send_calls(&mut rig, 2.0, 0..1200);
    assert_eq!((rig.starts.len(), rig.pool.warm()), (20, 2));
}

#[test]
fn keda_wakes_at_a_poll_holds_for_the_hpas_window_and_sleeps_after_its_cooldown() {
    let mut rig = rig_with_policy("keda:delay=2m", 1.0);
    rig.call_at(100.0);
    send_calls(&mut rig, 4.0, 200..900);
    assert_eq!((rig.starts[0].0, rig.pool.warm()), (secs(120.0), 5));
    rig.run_until(1010.0);
    assert_eq!(rig.pool.warm(), 5);
    rig.run_until(1240.0);
    assert_eq!(rig.pool.warm(), 1);
    // The trigger stays active for a minute after the last call, and the cooldown counts from its last poll.
    rig.run_until(1300.0);
    assert_eq!((rig.pool.warm(), rig.stops.last().unwrap().0, rig.pool.wake_at()), (0, secs(1290.0), Time::NEVER));
}

#[test]
fn a_floor_wakes_keda_at_once_but_its_other_instances_wait_for_the_hpa() {
    let mut rig = rig_with_policy("keda+floor:cooldown=0s,delay=0s", 1.0);
    rig.send_plan(&[(0.0, 0), (100.0, 3), (200.0, 0)], 1000.0);
    rig.run_until(400.0);
    assert_eq!(Vec::from_iter(rig.starts.iter().map(|start| start.0)), [100.0, 105.0, 105.0].map(secs));
    assert_eq!((rig.pool.warm(), rig.stops.last().unwrap().0), (0, secs(210.0)));
}

#[test]
fn openfaas_keeps_one_instance_unless_it_scales_to_zero() {
    for (policy, left) in [("openfaas", 1), ("openfaas:zero=15m", 0)] {
        let mut rig = rig_with_policy(policy, 1.0);
        rig.call_at(100.0);
        rig.run_until(1000.0);
        assert_eq!(rig.pool.warm(), 1);
        rig.run_until(1100.0);
        assert_eq!((rig.starts.len(), rig.pool.warm()), (1, left), "{policy}");
    }
}
