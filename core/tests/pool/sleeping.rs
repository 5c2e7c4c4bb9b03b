//! What does and does not keep a pool awake: ignored calls, quiet streams, dependants and commands.

use preheat_core::*;

use crate::rig::*;

fn web_app() -> Rig {
    Rig::new(Settings { concurrency: 0, ..idle(60) }, 1.0, 1.0)
}

fn stop_times(rig: &Rig) -> Vec<Time> {
    rig.stops.iter().map(|stop| stop.0).collect()
}

#[test]
fn ignored_calls_are_no_demand_and_do_not_put_off_a_stop() {
    let mut rig = web_app();
    assert!(rig.pool.admit_ignored(rig.now).is_none() && rig.pool.poll_action().is_none());
    rig.call_at(0.0);
    for second in 2..62 {
        rig.run_until(second.into());
        let lease = rig.pool.admit_ignored(rig.now).unwrap();
        rig.run_until(f64::from(second) + 0.5);
        rig.pool.finish_ignored(rig.now, lease);
    }
    assert_eq!(rig.pool.state_changes_at(), Some(secs(62.0)));
    rig.run_until(100.0);
    assert_eq!(stop_times(&rig), [secs(62.0)]);
    let demand = Vec::from_iter(rig.pool.take_demand(rig.now).map(|(_, demand)| (demand.arrivals, demand.busy)));
    assert_eq!(demand, [(1, Duration::SECOND)]);
}

#[test]
fn an_instance_that_is_never_without_an_ignored_call_is_drained() {
    let mut rig = web_app();
    rig.call_at(0.0);
    rig.run_until(2.0);
    let mut lease = rig.pool.admit_ignored(rig.now);
    while let Some(running) = lease {
        rig.run_until((rig.now - Time::ZERO).as_secs_f64() + 1.0);
        lease = rig.pool.admit_ignored(rig.now);
        assert!(rig.stops.is_empty() && rig.now < secs(100.0));
        rig.pool.finish_ignored(rig.now, running);
    }
    rig.run_until(100.0);
    assert_eq!(stop_times(&rig), [secs(67.0)]);
}

#[test]
fn a_quiet_stream_counts_as_unused_from_its_last_message() {
    let mut rig = web_app();
    rig.call_at(0.0);
    rig.run_until(2.0);
    let Admission::Dispatched(stream) = rig.pool.arrive(rig.now, || ()) else { panic!("the instance is ready") };
    let instance = stream.instance;
    rig.run_until(50.0);
    rig.pool.finish_quiet(rig.now, stream, secs(10.0));
    rig.run_until(69.0);
    let stream = rig.pool.reactivate(rig.now, instance).unwrap();
    rig.run_until(200.0);
    rig.pool.finish_quiet(rig.now, stream, secs(140.0));
    rig.run_until(300.0);
    assert_eq!(stop_times(&rig), [secs(200.0)]);
    assert!(rig.pool.reactivate(rig.now, instance).is_none());
}

#[test]
fn a_dependency_lasts_until_just_after_its_dependants_unless_it_has_calls_of_its_own() {
    for (has_call, stop) in [(false, 205.0), (true, 251.0)] {
        let mut rig = web_app();
        rig.pool.set_needed(rig.now, true);
        rig.run_until(190.0);
        if has_call {
            rig.call_at(190.0);
        }
        rig.run_until(200.0);
        rig.pool.set_needed(rig.now, false);
        rig.run_until(400.0);
        assert_eq!((rig.starts.len(), stop_times(&rig)), (1, vec![secs(stop)]));
    }
}

#[test]
fn a_start_counts_the_whole_chain_even_if_the_dependencies_were_up() {
    let mut rig = web_app();
    rig.call_at(0.0);
    rig.run_until(0.0);
    rig.pool.dependencies_ready(rig.now, rig.starts[0].1, Duration::from_secs(7));
    rig.run_until(5.0);
    assert_eq!(rig.pool.take_demand(rig.now).next().unwrap().1.start_time, Duration::from_secs(8));
}

#[test]
fn a_pool_that_was_put_to_sleep_ignores_its_plan_until_it_is_called() {
    let mut rig = web_app();
    rig.send_plan(&[(0.0, 1)], 1000.0);
    rig.run_until(10.0);
    rig.pool.sleep(rig.now);
    rig.run_until(50.0);
    assert_eq!((rig.pool.wake_state(), stop_times(&rig)), (WakeState::Asleep, vec![secs(10.0)]));
    rig.call_at(50.0);
    rig.run_until(500.0);
    assert_eq!((rig.pool.wake_state(), rig.served.len(), rig.starts.len()), (WakeState::Awake, 1, 2));
}

#[test]
fn under_a_memory_limit_a_sleeping_dependency_keeps_its_room() {
    let settings = Settings { memory_mb: Some(300), memory_limit_mb: Some(500), is_dependency: true, ..idle(60) };
    let mut rig = Rig::new(settings.clone(), 1.0, 1.0);
    assert_eq!(rig.pool.memory_use(rig.now).held_mb, 300);
    rig.pool.set_needed(rig.now, true);
    assert!(rig.pool.obey(rig.now, MemoryOrder::Grant(0)));
    assert_eq!((rig.pool.warm(), rig.pool.held_mb()), (1, 300));
    let app = Settings { is_dependency: false, ..settings.clone() };
    assert_eq!(check_fit(500, [("db", &settings), ("app", &app)].into_iter()).unwrap_err().0, "app");
}
