//! Builds the static agent for this machine, and lists it and the prebuilt ones for `src/agents`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

#[path = "src/agents/image.rs"]
mod image;

/// As `scripts/build-agents` names them.
const PREBUILT: [&str; 3] = ["x86_64", "aarch64", "armv7"];

fn main() {
    let workspace = PathBuf::from(variable("CARGO_MANIFEST_DIR")).join("..");
    for input in ["agent", "shared", "cross/agents", "Cargo.toml", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={}", workspace.join(input).display());
    }
    let out = PathBuf::from(variable("OUT_DIR"));
    let native = embed(&build_native(&workspace, &out), "Arch::NATIVE");

    let (mut prebuilt, mut stale) = (Vec::new(), Vec::new());
    for arch in PREBUILT {
        let agent = workspace.join(format!("cross/agents/prof-agent-{arch}"));
        if !agent.exists() {
            continue;
        }
        if is_current(&agent.with_extension("sources"), &workspace) {
            let variant = if arch == "armv7" { "Arm".to_owned() } else { arch[..1].to_uppercase() + &arch[1..] };
            prebuilt.push(embed(&agent, &format!("Arch::{variant}")));
        } else {
            stale.push(arch);
        }
    }
    if !stale.is_empty() {
        let stale = stale.join(" ");
        println!("cargo::warning=agents built from other sources are left out; run `scripts/build-agents {stale}`");
    }
    let code = format!("static NATIVE: Binary = {native};\nstatic PREBUILT: &[Binary] = &[{}];", prebuilt.join(","));
    fs::write(out.join("agents.rs"), code).expect("cannot write into OUT_DIR");
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|_| panic!("cargo did not set {name}"))
}

fn build_native(workspace: &Path, out: &Path) -> PathBuf {
    let target = variable("TARGET");
    let profile = if variable("PROFILE") == "release" { "agent" } else { "agent-dev" };
    // The outer cargo holds the lock of its own folder. This one lies above `OUT_DIR`,
    // so that `cargo check`, `clippy` and `build` share it.
    let build_dir = out.join("../../prof-agent");
    let status = Command::new(variable("CARGO"))
        .current_dir(workspace)
        .args(["build", "--locked", "--package", "prof-agent", "--target", &target, "--profile", profile])
        .envs([("CARGO_TARGET_DIR", &build_dir), ("CARGO_BUILD_BUILD_DIR", &build_dir)])
        // The outer cargo sets this variable too, and it overrides `RUSTFLAGS`.
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cannot run cargo");
    assert!(status.success(), "the agent did not build. If the linker lacks -lc, install the static C library");
    build_dir.join(&target).join(profile).join("prof-agent")
}

/// `sources` is `md5sum`'s list of the files that an agent was built from.
fn is_current(sources: &Path, workspace: &Path) -> bool {
    let unchanged =
        |(sum, path): (&str, &str)| fs::read(workspace.join(path)).is_ok_and(|now| image::checksum(&now) == sum);
    fs::read_to_string(sources)
        .is_ok_and(|list| !list.is_empty() && list.lines().all(|line| line.split_once("  ").is_some_and(unchanged)))
}

/// The Rust expression for an `agents::Binary`.
fn embed(agent: &Path, arch: &str) -> String {
    let bytes = fs::read(agent).unwrap_or_else(|error| panic!("cannot read {}: {error}", agent.display()));
    assert!(image::is_static(&bytes), "{} is not a statically linked ELF program", agent.display());
    let checksum = image::checksum(&bytes);
    format!(
        "Binary {{ arch: {arch}, bytes: Cow::Borrowed(include_bytes!({agent:?})), checksum: Cow::Borrowed({checksum:?}) }}"
    )
}
