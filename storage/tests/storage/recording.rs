use preheat_core::Time;
use preheat_storage::{Recorder, RecordingConfig};

use crate::fixture::*;

const ROWS: &str = "SELECT COUNT(*) FROM invocations";
const UNRECORDED: &str = "SELECT CAST(COALESCE(SUM(calls), 0) AS BIGINT) FROM unrecorded_calls";

fn recorder(db: &Fixture, limits: RecordingConfig) -> Recorder {
    Recorder::new(db.store.clone(), SLOTS, limits)
}

fn offer(recorder: &Recorder, seconds: u32, per_second: u32) {
    for index in 0..seconds * per_second {
        recorder.record_call(call("f", f64::from(index) / f64::from(per_second)));
    }
}

pub(crate) async fn every_call_gets_a_row_up_to_the_rate(db: Fixture) {
    let recorder = recorder(&db, RecordingConfig::default());
    offer(&recorder, 2, 10_000);
    recorder.flush(at(1.999)).await.unwrap();
    assert_eq!((db.number(ROWS).await, db.number(UNRECORDED).await), (20_000, 0));
}

pub(crate) async fn beyond_the_rate_rows_are_a_fair_sample_and_the_rest_is_counted(db: Fixture) {
    let recorder = recorder(&db, RecordingConfig { rows_per_second: 500, ..RecordingConfig::default() });
    offer(&recorder, 2, 10_000);
    recorder.flush(at(2.0)).await.unwrap();
    assert_eq!((db.number(ROWS).await, db.number(UNRECORDED).await), (1000, 19_000));
    assert_eq!(recorder.health().sampled_out, 19_000);
    let in_second_halves = db.number("SELECT COUNT(*) FROM invocations WHERE arrived_us % 1000000 >= 500000").await;
    assert!((400..600).contains(&in_second_halves), "{in_second_halves} of 1000");
}

pub(crate) async fn the_recorder_catches_up_after_an_outage(mut db: Fixture) {
    let recorder = recorder(&db, RecordingConfig::default());
    recorder.record_demand([slot(0, 1)]);
    recorder.flush(at(0.0)).await.unwrap();

    db.begin_outage().await;
    offer(&recorder, 3, 100);
    recorder.record_demand([slot(0, 2), slot(1, 3)]);
    assert!(!recorder.write(at(5.0)).await.unwrap_err().is_permanent());
    assert!(!recorder.health().is_writing);
    recorder.record_demand([slot(1, 4), slot(2, 5)]);

    db.end_outage().await;
    recorder.flush(at(6.0)).await.unwrap();
    assert_eq!(db.store.demand(SLOTS, Time::ZERO, 10).await.unwrap(), [slot(0, 2), slot(1, 4), slot(2, 5)]);
    assert_eq!(db.number(ROWS).await, 300);
    assert!(recorder.health().is_writing);
}

pub(crate) async fn a_long_outage_drops_the_oldest_slots_and_keeps_memory_bounded(db: Fixture) {
    let recorder =
        recorder(&db, RecordingConfig { buffered_rows: 150, buffered_demand: 6, ..RecordingConfig::default() });
    offer(&recorder, 10, 100);
    recorder.record_demand((0..10).map(|index| slot(index, 1)));
    let health = recorder.health();
    assert_eq!((health.buffered_demand, health.dropped_slots, health.overflowed), (6, 7, 850));

    recorder.flush(at(10.0)).await.unwrap();
    assert_eq!(db.store.demand(SLOTS, Time::ZERO, 10).await.unwrap(), [slot(7, 1), slot(8, 1), slot(9, 1)]);
    assert_eq!((db.number(ROWS).await, db.number(UNRECORDED).await), (150, 850));
}
