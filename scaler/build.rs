//! Generates the gRPC code. protox reads the file, so the build needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=keda.proto");
    let descriptors = protox::compile(["keda.proto"], ["."])?;
    Ok(tonic_prost_build::configure().build_client(false).btree_map(".").compile_fds(descriptors)?)
}
