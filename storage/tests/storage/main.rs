//! One suite, run against SQLite and against a real Postgres server.
#![allow(clippy::unwrap_used)]

mod durable;
mod fixture;
mod gaps;
mod recording;
mod tables;

use fixture::Fixture;

macro_rules! on_both_databases {
    ($($module:ident::$test:ident),* $(,)?) => {
        mod sqlite {
            $(#[tokio::test]
            async fn $test() {
                crate::$module::$test(crate::Fixture::sqlite()).await;
            })*
        }
        mod postgres {
            $(#[tokio::test]
            #[ignore = "starts a Postgres server: make test-all"]
            async fn $test() {
                crate::$module::$test(crate::Fixture::postgres()).await;
            })*
        }
    };
}

on_both_databases![
    durable::an_async_call_is_leased_retried_dead_lettered_and_revived,
    durable::deployments_and_secrets_are_replaced_and_removed,
    durable::an_earlier_schema_is_migrated_without_losing_data,
    gaps::a_gateway_that_stops_reporting_is_a_gap_only_for_its_own_functions,
    gaps::demand_is_read_from_a_database_without_the_gap_tables,
    tables::calls_are_stored_as_given_and_only_once,
    tables::demand_is_replaced_within_a_run_and_summed_over_runs,
    tables::a_slot_that_gateways_share_is_a_gap_until_all_have_written,
    tables::functions_keep_their_status_until_they_are_removed,
    tables::plans_are_replaced_and_decisions_kept,
    tables::a_model_set_aside_gives_way_to_the_one_before,
    tables::the_scaler_and_the_gateway_keep_each_others_notices,
    tables::wakes_are_stored_once_and_demand_is_summed_by_period,
    tables::retention_bounds_every_table,
    tables::a_newer_database_is_refused_untouched,
    recording::every_call_gets_a_row_up_to_the_rate,
    recording::beyond_the_rate_rows_are_a_fair_sample_and_the_rest_is_counted,
    recording::the_recorder_catches_up_after_an_outage,
    recording::a_long_outage_drops_the_oldest_slots_and_keeps_memory_bounded,
];
