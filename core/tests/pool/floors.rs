//! Schedules, and the warm budget.

use preheat_core::*;

use crate::rig::*;

const OFFICE: &str = "Mon-Fri 06:00-22:00 Europe/Berlin min=2";

fn at(text: &str) -> Time {
    text.parse().unwrap()
}

fn seconds(text: &str) -> f64 {
    (at(text) - Time::ZERO).as_secs_f64()
}

#[test]
fn a_scheduled_floor_is_ready_on_time_with_or_without_a_measured_start_time() {
    let measured = Measurements { start_time: Some(Duration::from_secs(40)), ..Measurements::default() };
    for remembered in [Measurements::default(), measured] {
        let settings = Settings { schedule: Some(OFFICE.parse().unwrap()), ..idle(60) };
        let mut rig = Rig::new(one_at_a_time(), 40.0, 0.1);
        rig.now = at("2026-01-05T05:50:00+01:00");
        rig.pool = Pool::new(rig.now, settings, Slots { length: Duration::MINUTE });
        rig.pool.remember(remembered, None);
        for (time, ready) in [("05:58:00", 0), ("06:00:00", 2), ("21:59:59", 2), ("22:00:01", 0)] {
            rig.run_until(seconds(&format!("2026-01-05T{time}+01:00")));
            assert_eq!((rig.pool.status().instances.ready, rig.pool.warm()), (ready, ready), "{time}");
        }
        assert_eq!(rig.starts.len(), 2);
    }
}

#[test]
fn a_window_closes_on_friday_night_and_follows_both_clock_changes() {
    for (schedule, now, floor, changes) in [
        (OFFICE, "2026-03-27T20:00:00Z", 2, "2026-03-27T21:00:00Z"),
        (OFFICE, "2026-03-27T21:00:00Z", 0, "2026-03-30T04:00:00Z"),
        (OFFICE, "2026-10-23T20:00:00Z", 0, "2026-10-26T05:00:00Z"),
        // 02:30 does not exist on 29 March, and occurs twice on 25 October.
        ("Sun 02:30-05:00 europe/berlin min=1", "2026-03-29T00:00:00Z", 0, "2026-03-29T01:30:00Z"),
        ("Sun 02:30-03:00 Europe/Berlin min=1", "2026-03-29T01:30:00Z", 1, "2026-03-29T02:00:00Z"),
        ("Sun 02:30-05:00 Europe/Berlin min=1", "2026-10-25T00:30:00Z", 1, "2026-10-25T04:00:00Z"),
        ("Friday, Sat 22:00-02:00 UTC MIN=3; 00:00-24:00 UTC min=1", "2026-01-11T01:00:00Z", 3, "2026-01-11T02:00:00Z"),
        ("Fri-Mon 09:00-10:00 Asia/Tokyo min=1", "2026-01-06T00:00:00Z", 0, "2026-01-09T00:00:00Z"),
    ] {
        assert_eq!(schedule.parse::<Schedule>().unwrap().floor(at(now), Duration::ZERO), (floor, at(changes)), "{now}");
    }
}

#[test]
fn empty_and_invalid_windows_are_refused() {
    for (right, wrong, cause) in [
        ("22:00", "06:00", "is empty"),
        ("22:00", "24:01", "hours such as"),
        ("Berlin", "Berln", "a time zone"),
        ("Fri", "Fry", "days such as"),
        (" min=2", "", "a window such as"),
    ] {
        assert!(OFFICE.replace(right, wrong).parse::<Schedule>().unwrap_err().contains(cause), "{wrong}");
    }
    let too_high = Settings { max: 1, schedule: OFFICE.parse().ok(), ..one_at_a_time() };
    assert_eq!(too_high.check().unwrap_err().0, "schedule");
}

#[test]
fn eviction_goes_by_priority_then_plan_then_idle_time_and_skips_floors_and_busy_instances() {
    // Each pool is (priority, min, planned instances, call time, call duration). They are listed in order of eviction.
    let pools =
        [(-1, 0, 1, 9.0, 0.1), (0, 0, 0, 2.0, 0.1), (0, 0, 0, 3.0, 0.1), (0, 0, 1, 1.0, 0.1), (1, 0, 0, 0.0, 0.1)];
    let protected = [(-9, 1, 0, 0.0, 0.1), (-9, 0, 0, 0.0, 99.0)];
    let mut rigs =
        Vec::from_iter(pools.into_iter().chain(protected).map(|(priority, min, planned, called, duration)| {
            let mut rig = Rig::new(Settings { priority, min, ..idle(600) }, 1.0, duration);
            if planned > 0 {
                rig.send_plan(&[(0.0, planned)], 600.0);
            }
            rig.call_at(called);
            rig.run_until(20.0);
            rig
        }));
    for evicted in 1..=7 {
        let candidates = Vec::from_iter(
            rigs.iter_mut().zip(0..).filter_map(|(rig, index)| Some((rig.pool.eviction_candidate()?, index))),
        );
        evict_excess(1, candidates.into_iter(), |index| rigs[index].pool.evict(secs(20.0)));
        rigs.iter_mut().for_each(|rig| rig.run_until(20.0));
        let expected = Vec::from_iter((0..7).map(|index| u32::from(index >= evicted.min(5))));
        assert_eq!(Vec::from_iter(rigs.iter().map(|rig| rig.pool.warm())), expected);
    }
    rigs[0].call_at(21.0);
    rigs[0].run_until(23.0);
    assert_eq!(rigs[0].served.len(), 2, "a call still gets an instance after an eviction");
}

#[test]
fn a_call_after_an_eviction_brings_back_one_instance_and_not_the_whole_plan() {
    let mut rig = Rig::new(idle(600), 1.0, 0.1);
    rig.send_plan(&[(0.0, 5)], 600.0);
    rig.run_until(10.0);
    while rig.pool.evict(rig.now).is_some() {}
    rig.call_at(11.0);
    rig.run_until(59.0);
    assert_eq!((rig.served.len(), rig.starts.len(), rig.pool.warm(), rig.pool.reason()), (1, 6, 1, Reason::Budget));
    rig.run_until(61.0);
    assert_eq!(rig.pool.warm(), 5, "the plan applies again in the next slot");
}
