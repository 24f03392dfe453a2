//! Generates the protocol's code with protox, so that building needs no `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=tokenswarm");
    let files = protox::compile(["tokenswarm/v1/fleet.proto"], ["."])?;
    tonic_prost_build::configure()
        .btree_map(".")
        .skip_debug([".tokenswarm.v1.Secret"])
        .build_transport(false)
        .compile_fds(files)?;
    Ok(())
}
