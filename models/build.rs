//! Lets the binary and its tests find libtorch without `LD_LIBRARY_PATH`, and keeps libtorch's CUDA library linked.

use std::path::Path;

fn main() {
    println!("cargo:rerun-if-env-changed=LIBTORCH");
    let Ok(libtorch) = std::env::var("LIBTORCH") else { return };
    // Search the release archive's libtorch folder first, and then the folder that was used for the build.
    println!("cargo:rustc-link-arg=-Wl,-rpath,$ORIGIN/../libtorch/torch/lib:{libtorch}/lib");
    if Path::new(&libtorch).join("lib/libtorch_cuda.so").exists() {
        // The CUDA library registers itself when loaded and no symbol refers to it, so the linker would drop it.
        println!("cargo:rustc-link-arg=-Wl,--push-state,--no-as-needed,-ltorch_cuda,--pop-state");
    }
}
