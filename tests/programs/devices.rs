//! Tests of the choice of a device when CUDA lists a GPU that cannot be used.

use std::process::Command;

use crate::replay::trace_in;
use crate::running::*;

/// A library that makes libtorch report one GPU. Computing on that GPU fails, as it does on one that
/// libtorch has no kernels for.
const SHIM: &str = "
    _Bool is_available(void) __asm__(\"_ZN5torch4cuda12is_availableEv\");
    _Bool is_available(void) { return 1; }
    long device_count(void) __asm__(\"_ZN5torch4cuda12device_countEv\");
    long device_count(void) { return 1; }";

#[test]
fn a_gpu_that_libtorch_cannot_compute_on_gives_way_to_the_cpu_unless_it_was_asked_for() {
    let site = Site::new(SQLITE, "[functions.f]");
    std::fs::write(site.path("shim.c"), SHIM).unwrap();
    let mut compiler = Command::new("cc");
    assert!(
        compiler
            .args(["-shared", "-fPIC", "-o", "shim.so", "shim.c"])
            .current_dir(site.path(""))
            .status()
            .unwrap()
            .success()
    );
    trace_in(&site);
    let rows = String::from_iter((0..2500).map(|function| format!("f{function},1,1,1,1\n")));
    std::fs::write(site.path("wide.csv"), format!("HashFunction,1,2,3,4\n{rows}")).unwrap();
    let run = |arguments: &str| {
        let mut command = Command::new(PREHEAT);
        command.env("LD_PRELOAD", site.path("shim.so")).env("CUDA_VISIBLE_DEVICES", "").current_dir(site.path(""));
        let output = command.args(arguments.split(' ')).output().unwrap();
        (output.status.success(), text(&[output.stdout, output.stderr].concat()))
    };
    for (arguments, succeeds, expected) in [
        ("replay trace.csv@1h --policy hprl-cas", true, "device: cpu\n"),
        ("replay wide.csv --policy hprl-cas", true, "device: cpu, as libtorch cannot compute on the GPU: "),
        ("replay trace.csv@1h --policy hprl-cas --device cuda", false, "set to cuda, but libtorch cannot compute"),
        ("devices", false, "--without-gpu times the CPU"),
        ("doctor", true, "libtorch cannot compute on the GPU"),
    ] {
        let (succeeded, said) = run(arguments);
        assert!(succeeded == succeeds && said.contains(expected) && !said.contains("panicked"), "{arguments}: {said}");
    }
}
