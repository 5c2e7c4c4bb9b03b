//! Tests of `preheat place simulate`.

use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

use crate::replay::{policies, replay, trace_in};
use crate::running::*;

const SHORT: &str = "--json --jobs 1500 --episodes 3 --seed 1";

fn simulate(arguments: &str) -> Output {
    Command::new(PREHEAT).args(["place", "simulate"]).args(arguments.split_whitespace()).output().unwrap()
}

fn figure(result: &Value, name: &str) -> f64 {
    result[name].as_f64().unwrap()
}

/// Returns each policy's main results, without the timings.
fn outcome(output: &Output) -> Vec<[f64; 4]> {
    let figures =
        |result: &Value| ["sla_share", "energy_kwh", "migrations", "imbalance"].map(|name| figure(result, name));
    policies(output).iter().map(figures).collect()
}

fn assert_it_beats_both_of_kubernetes_rules(arguments: &str) {
    let results =
        policies(&simulate(&format!("--json --policy f-q-lito --policy spread --policy binpack {arguments}")));
    let [ours, spread, binpack] =
        [0, 1, 2].map(|place| (figure(&results[place], "energy_kwh"), 1.0 - figure(&results[place], "sla_share")));
    assert!(!arguments.is_empty() || figure(&results[0], "migrations") <= 130.0, "{}", results[0]);
    assert!(ours.0 <= 0.82 * spread.0 && ours.1 <= spread.1, "{ours:?} {spread:?}");
    assert!(ours.1 <= 0.5 * binpack.1 && ours.0 <= binpack.0, "{ours:?} {binpack:?}");
}

#[test]
fn on_the_papers_cluster_f_q_lito_uses_less_energy_than_spread_and_misses_less_than_binpack() {
    assert_it_beats_both_of_kubernetes_rules("");
}

#[test]
fn a_seed_fixes_the_result_and_no_policy_breaks_a_limit_in_any_scenario() {
    assert_eq!(outcome(&simulate(SHORT)), outcome(&simulate(SHORT)));
    assert_ne!(outcome(&simulate(SHORT)), outcome(&simulate(&SHORT.replace("seed 1", "seed 2"))));
    for scenario in ["--scenario failure", "--scenario burst", "--scenario spoofing", "--nodes 1", "--load 2"] {
        let results = policies(&simulate(&format!("{SHORT} {scenario}")));
        assert_eq!(results.len(), 8);
        for result in &results {
            assert_eq!(["violations", "blocked_share"].map(|name| figure(result, name)), [0.0, 1.0], "{result}");
            assert!(
                figure(result, "sla_share") <= figure(result, "completed_share")
                    && figure(result, "decision_p95_ms") > 0.0
            );
            assert_eq!(figure(result, "recovery_seconds") > 0.0, scenario.ends_with("failure"));
        }
    }
    let unchecked = &policies(&simulate(&format!("{SHORT} --policy f-q-lito:images=off")))[0];
    assert!(figure(unchecked, "violations") > 0.0 && figure(unchecked, "blocked_share") < 1.0);
}

#[test]
fn each_component_of_the_policy_changes_its_decisions() {
    let settings = [
        "",
        "energy=0",
        "learned=0",
        "sketch=off",
        "lstm=on",
        "moves_per_minute=0",
        "drain_below=0",
        "averaging=plain",
    ];
    let all = settings.map(|setting| format!(" --policy f-q-lito:lstm=off,{setting}")).concat();
    let results = outcome(&simulate(&format!("{SHORT} {all} --policy q-lito:lstm=off")));
    assert!(results[1..].iter().all(|result| *result != results[0]), "{results:?}");
}

#[test]
fn federation_learns_sooner_than_nodes_alone_and_the_page_shows_it() {
    let site = Site::new(SQLITE, "");
    let page = site.path("page.html");
    let arguments = "--json --jobs 1000 --seeds 2 --episodes 12 --convergence --policy f-q-lito --policy q-lito";
    let results = policies(&simulate(&format!("{arguments} --report {}", page.display())));
    let rewards = |result: &Value| Vec::from_iter(result["rewards"].as_array().unwrap().iter().flat_map(Value::as_f64));
    let goal = rewards(&results[1]).into_iter().fold(f64::MIN, f64::max);
    let [together, alone] =
        [0, 1].map(|place| rewards(&results[place]).iter().take_while(|reward| **reward < goal).count());
    assert!(together > 0 && 2 * together <= alone, "{results:?}");
    let page = site.read("page.html");
    assert!(page.matches("<svg").count() == 2 && !page.contains("NaN") && results[1]["energy_p_value"].is_f64());
}

#[test]
fn a_jobs_placement_is_explained_and_errors_name_their_cause() {
    let explanation = text(&simulate("--jobs 600 --episodes 2 --explain 500").stdout);
    assert!(explanation.contains("Shapley values") && explanation.contains("Ruled out"), "{explanation}");
    for (arguments, cause) in [
        ("--policy spreed", "expected f-q-lito"),
        ("--policy f-q-lito:energy=NaN", "`energy`: expected 0 to 100"),
        ("--policy spread:energy=1", "has no settings"),
        ("--nodes 0", "--nodes"),
        ("--load NaN", "--load is a share"),
        ("--trace /no/such", "cannot read /no/such"),
        ("--trace examples", "holds no tasks"),
        ("--jobs 5 --explain 5", "only 5 jobs"),
    ] {
        let output = simulate(arguments);
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{output:?}");
    }
}

#[test]
fn the_simulator_places_the_instances_of_a_function_replay() {
    let site = Site::new(SQLITE, "");
    let folder = site.path("export").display().to_string();
    policies(&replay(PREHEAT, &trace_in(&site), &format!("--json --policy keep-alive:idle=1m --export {folder}")));
    let output = simulate(&format!("--json --seed 0 --nodes 10 --window 1d --policy spread --trace {folder}"));
    let jobs = serde_json::from_slice::<Value>(&output.stdout).unwrap()["jobs"].as_u64().unwrap();
    assert_eq!(jobs as usize, site.read("export/instances.csv").lines().count() - 1);
}

#[test]
fn in_a_joint_replay_the_plans_keep_the_nodes_that_timers_will_need() {
    let site = Site::new(SQLITE, "");
    let row = |cell: fn(u32) -> u32| Vec::from_iter((1..=240).map(|minute| cell(minute).to_string())).join(",");
    let timers =
        String::from_iter((0..12).map(|name| format!("f{name},{}\n", row(|minute| (minute % 10 == 0).into()))));
    std::fs::write(site.path("timers.csv"), format!("HashFunction,{}\n{timers}", row(|minute| minute))).unwrap();
    let [with, without] = ["on", "off"].map(|plans| {
        let cluster = format!("--nodes 4 --node-memory-mb 1024 --empty-time 1m --placer f-q-lito:plans={plans}");
        let arguments = format!("--json --policy forecast --score-from 3h {cluster}");
        policies(&replay(PREHEAT, &site.path("timers.csv"), &arguments)).remove(0)
    });
    assert!(figure(&with, "boots") == 0.0 && figure(&without, "boots") > 0.0, "{with} {without}");
    // Without plans, the scaler learns that a start includes a boot and a pull. It pays for the 20 s of each pull.
    let more = |key| figure(&without, key) - figure(&with, key);
    assert!(figure(&with, "pulls") < figure(&without, "pulls") / 2.0, "{with} {without}");
    assert!(more("idle_usd") >= more("pulls") * 20.0 * 0.25 * 0.00000418, "{with} {without}");
    assert_eq!(figure(&with, "late_calls"), 0.0);
    let refused = replay(PREHEAT, &site.path("timers.csv"), "--policy kpa --nodes 4 --node-memory-mb 100");
    assert!(text(&refused.stderr).contains("f0 needs 256 MB, which is more than a node has"), "{refused:?}");
}

#[test]
fn cluster_traces_give_one_result_however_they_were_saved() {
    let rows = |row: fn(u32) -> String| (1..=60).map(row).collect::<String>();
    let alibaba = [
        (
            "machine_meta.csv",
            "machine_id,time_stamp,failure_domain_1,failure_domain_2,cpu_num,mem_size,status",
            rows(|n| format!("m_{n},0,2,17,8,100,USING\n")),
        ),
        (
            "batch_task.csv",
            "task_name,instance_num,job_name,task_type,status,start_time,end_time,plan_cpu,plan_mem",
            rows(|n| format!("M1,3,j_{},1,Terminated,{},{},50,0.25\n", n % 7, 9 * n, 9 * n + 80)),
        ),
    ];
    let google = [
        (
            "machine_events/part-0.csv",
            "time,machine ID,event type,platform ID,CPUs,Memory",
            rows(|n| format!("0,{n},0,x,0.5,0.25\n")),
        ),
        (
            "task_events/part-0.csv",
            "",
            rows(|n| {
                [(1, 0), (4, 90)]
                    .map(|(event, later)| {
                        format!("{}000000,,{},{n},5,{event},u,1,2,0.125,0.05,0.1,0\n", 9 * n + later, n % 7)
                    })
                    .concat()
            }),
        ),
    ];
    for files in [alibaba, google] {
        let run = |save: fn(&str, &str) -> String| {
            let site = Site::new(SQLITE, "");
            for (name, header, rows) in &files {
                std::fs::create_dir_all(site.path(name).parent().unwrap()).unwrap();
                std::fs::write(site.path(name), save(header, rows)).unwrap();
            }
            simulate(&format!("--json --seed 0 --nodes 5 --policy binpack --trace {}", site.path("").display()))
        };
        let clean = outcome(&run(|_, rows| rows.into()));
        let savers: [fn(&str, &str) -> String; 4] = [
            |header, rows| format!("My trace\n\n{}\n{rows}\n\n", header.to_uppercase()),
            |_, rows| format!("\u{feff}{}", rows.replace('\n', "\r\n")),
            |_, rows| rows.replace(',', ";").replace('.', ","),
            |_, rows| rows.lines().rev().map(|line| format!("{line}\n")).collect(),
        ];
        savers.into_iter().for_each(|save| assert_eq!(outcome(&run(save)), clean));
        let damaged = run(|_, rows| format!("{rows}1,2,3\n"));
        assert!(text(&damaged.stderr).contains("columns"), "{damaged:?}");
    }
}

#[test]
#[ignore = "needs the samples: make test-traces"]
fn real_traces_of_a_cluster_are_placed_with_less_energy_and_fewer_misses() {
    let traces = std::env::var("PREHEAT_TRACES").unwrap();
    assert_it_beats_both_of_kubernetes_rules(&format!("--trace {}", Path::new(&traces).join("google-2011").display()));
}
