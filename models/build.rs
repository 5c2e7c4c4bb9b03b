//! Lets the program and its tests find libtorch without `LD_LIBRARY_PATH`, and keeps its CUDA half linked.

use std::path::Path;

fn main() {
    println!("cargo:rerun-if-env-changed=LIBTORCH");
    let Ok(libtorch) = std::env::var("LIBTORCH") else { return };
    // First where an archive has it, and then where it was at the build.
    println!("cargo:rustc-link-arg=-Wl,-rpath,$ORIGIN/../libtorch/torch/lib:{libtorch}/lib");
    if Path::new(&libtorch).join("lib/libtorch_cuda.so").exists() {
        // It registers itself when loaded and nothing names it, so the linker would drop it.
        println!("cargo:rustc-link-arg=-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state");
    }
}
