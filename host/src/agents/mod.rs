//! The agents that this build of prof carries, and which of them suits a machine.

mod image;

use std::borrow::Cow;
use std::fs;
use std::path::Path;

use anyhow::{Context, Error, Result, anyhow, ensure};

use prof_protocol::Arch;

/// Far above an agent with all its debug information.
const MAX_AGENT_BYTES: u64 = 256 << 20;

/// What `uname -m` prints on the machines of each architecture.
pub const MACHINES: [(Arch, &[&str]); 4] = [
    (Arch::X86_64, &["x86_64"]),
    (Arch::Aarch64, &["aarch64", "arm64"]),
    (Arch::Arm, &["armv7l", "armv8l"]),
    (Arch::X86, &["i686"]),
];

#[derive(Clone)]
pub struct Binary {
    pub arch: Arch,
    pub bytes: Cow<'static, [u8]>,
    /// As `md5sum` prints it.
    pub checksum: Cow<'static, str>,
}

include!(concat!(env!("OUT_DIR"), "/agents.rs"));

/// The architecture of a machine whose `uname -m` prints `machine`.
pub fn arch_of(machine: &str) -> Option<Arch> {
    MACHINES.iter().find(|(_, names)| names.contains(&machine)).map(|&(arch, _)| arch)
}

/// The agent that was built along with prof.
pub fn native() -> &'static Binary {
    &NATIVE
}

/// The agent to push to a target. A prebuilt one comes first: it is smaller, and runs on older kernels.
pub fn embedded(arch: Arch) -> Option<&'static Binary> {
    PREBUILT.iter().chain([&NATIVE]).find(|agent| agent.arch == arch)
}

impl Binary {
    /// The file that `--agent` names.
    pub fn read(path: &Path) -> Result<Binary> {
        let read = || -> Result<Binary> {
            let metadata = fs::metadata(path)?;
            ensure!(metadata.is_file() && metadata.len() <= MAX_AGENT_BYTES, "it is not a file of at most 256 MB");
            let bytes = fs::read(path)?;
            ensure!(image::is_static(&bytes), "it is not a statically linked ELF program");
            let arch = prof_elf::arch(&bytes).context("prof does not support its architecture")?;
            Ok(Binary { arch, checksum: image::checksum(&bytes).into(), bytes: bytes.into() })
        };
        read().map_err(|error| {
            anyhow!("cannot use --agent {}: {error}. `scripts/build-agents` builds agents", path.display())
        })
    }

    pub fn runs_on(&self, machine: Arch) -> bool {
        self.arch == machine || self.arch == machine.narrow()
    }
}

/// Why there is no agent for a target whose `uname -m` prints `machine`, and what to do about it.
pub fn refusal(machine: &str, given: Option<&Binary>) -> Error {
    match (arch_of(machine), given) {
        (None, _) if machine == "k1om" => anyhow!(
            "it is a Knights Corner coprocessor (k1om). Rust cannot compile for that architecture, so prof cannot \
             profile it"
        ),
        (None, _) => anyhow!("its architecture is {machine}, and prof supports only x86_64, aarch64 and armv7"),
        (Some(_), Some(given)) => {
            anyhow!("its architecture is {machine}, but --agent names an agent for {}", given.arch.name())
        }
        (Some(Arch::X86), None) => anyhow!(
            "its architecture is {machine}, for which prof ships no agent. Build one in prof's source folder with \
             `cargo build -p prof-agent --profile agent --target i686-unknown-linux-musl`, and pass it with --agent"
        ),
        (Some(arch), None) => anyhow!(
            "this build of prof has no agent for {machine}. Run `scripts/build-agents {0}` in prof's source folder, \
             then build prof again or pass --agent cross/agents/prof-agent-{0}",
            arch.name()
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_agent_is_named_with_the_command_that_builds_it() {
        let message = refusal("armv8l", None).to_string();
        assert!(message.contains("`scripts/build-agents armv7`") && message.contains("--agent"), "{message}");
    }

    #[test]
    fn embedded_agents_are_what_they_claim() {
        for agent in PREBUILT.iter().chain([&NATIVE]) {
            assert_eq!(prof_elf::arch(&agent.bytes), Some(agent.arch));
        }
    }
}
