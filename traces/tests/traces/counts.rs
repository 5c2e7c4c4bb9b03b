//! Logs whose rows are counts of calls.

use preheat_core::Duration;
use preheat_traces::Function;

use crate::read_with;

fn counted(text: &str, arguments: &str) -> Result<Function, String> {
    Ok(read_with(&[("log", text)], "log", arguments)?.functions.remove(0))
}

fn calls_by_minute(text: &str, arguments: &str) -> Vec<u32> {
    counted(text, arguments).unwrap().calls.iter().map(|call| call.1).collect()
}

#[test]
fn a_rows_calls_are_spread_over_the_interval_that_the_rows_show() {
    for (minutes, starts) in [
        (60, &[0, 60, 120][..]),
        // Hours without calls are left out.
        (60, &[0, 120, 300]),
        (5, &[5, 10, 20]),
        (45, &[0, 45, 90]),
        (1440, &[0, 1440, 2880]),
        (1, &[0, 60, 61]),
    ] {
        let rows = String::from_iter(starts.iter().map(|start| format!("{},{}\n", start * 60, minutes * 10)));
        assert_eq!(calls_by_minute(&format!("time,calls\n{rows}"), ""), vec![10; 3 * minutes], "{starts:?}");
    }
}

#[test]
fn hourly_rows_that_are_stamped_a_little_late_are_still_hourly() {
    let rows = String::from_iter((0..24).map(|hour| format!("{},600\n", hour * 3600 + hour * 17 % 50)));
    let calls = calls_by_minute(&format!("time,request_count\n{rows}"), "");
    assert!(calls.iter().sum::<u32>() == 24 * 600 && calls.iter().all(|calls| *calls <= 20), "{calls:?}");
}

#[test]
fn a_date_without_a_time_is_accepted_for_a_count_but_not_for_a_single_call() {
    for (first, second) in [("2024-03-01", "2024-03-02"), ("01.03.2024", "02.03.2024"), ("20240301", "20240302")] {
        let rows = format!("date,hits\n{first},1440\n{second},1440\n");
        assert_eq!(calls_by_minute(&rows, "--count-column hits"), [1; 2880], "{first}");
    }
    assert!(counted("date\n2024-03-01\n", "").unwrap_err().contains("expected a time"));
}

#[test]
fn a_day_on_which_the_clocks_change_is_still_a_day() {
    let rows = "time,calls\n2024-03-30T00:00+01:00,1440\n2024-03-31T00:00+01:00,1440\n2024-04-01T00:00+02:00,1440\n";
    assert_eq!(calls_by_minute(rows, "").iter().max(), Some(&2));
}

#[test]
fn a_start_and_an_end_are_the_rows_interval_and_not_the_duration_of_its_calls() {
    let function = counted("start,end,calls\n0,3600,120\n", "").unwrap();
    assert_eq!((function.calls.len(), function.calls[59], function.durations.len()), (60, (59, 2), 0));
}

#[test]
fn an_interval_that_the_rows_do_not_show_is_asked_for() {
    assert!(counted("time,calls\n0,120\n", "").unwrap_err().contains("pass --count-interval"));
    assert_eq!(calls_by_minute("time,calls\n0,120\n", "--count-interval 1h"), [2; 60]);
}

#[test]
fn a_few_calls_an_hour_do_not_become_a_timer_and_their_duration_is_the_mean_of_all() {
    let rows = String::from_iter((0..24).map(|hour| format!("{},6,{}\n", hour * 3600, 100 + 200 * (hour % 2))));
    let function = counted(&format!("time,calls,duration_ms\n{rows}"), "").unwrap();
    let mut distances = Vec::from_iter(function.calls.windows(2).map(|pair| pair[1].0 - pair[0].0));
    distances.sort_unstable();
    distances.dedup();
    assert!(function.calls.len() == 144 && distances.len() > 10, "{distances:?}");
    assert_eq!(function.durations[0].1.average, Duration::from_millis(200));
}
