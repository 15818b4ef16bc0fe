//! Builds the static agent for this machine, for `src/agents.rs` to embed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"));
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["agent", "shared"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let target = variable("TARGET");
    let profile = if variable("PROFILE") == "release" { "agent" } else { "agent-dev" };
    // The outer cargo holds the lock of its own folder. This one lies beside `OUT_DIR`'s parent,
    // so that `cargo check`, `clippy` and `build` share it.
    let build_dir = PathBuf::from(variable("OUT_DIR")).join("../../prof-agent");
    let status = Command::new(variable("CARGO"))
        .current_dir(&workspace)
        .args(["build", "--package", "prof-agent", "--target", &target, "--profile", profile, "--target-dir"])
        .arg(&build_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cannot run cargo");
    assert!(status.success(), "the agent did not build");
    let agent = build_dir.join(&target).join(profile).join("prof-agent");
    println!("cargo::rustc-env=PROF_NATIVE_AGENT={}", agent.display());
}
