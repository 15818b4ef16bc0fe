//! Real launchers on machines of a test's own. `cluster.sh` says what a script finds there.

use std::process::Command;

use super::{Finished, Run, Sandbox, workloads};

impl Sandbox {
    /// Runs a script that must succeed, with `prof`, `mpirun.openmpi` and `mpirun.mpich` at hand.
    #[track_caller]
    pub fn on_one_node(&self, script: &str) -> Finished {
        self.cluster("one-node", script).succeeds()
    }

    /// As [`Self::on_one_node`], on the login node of a Slurm cluster with two more.
    #[track_caller]
    pub fn on_slurm(&self, script: &str) -> Finished {
        self.cluster("slurm", script).succeeds()
    }

    fn cluster(&self, kind: &str, script: &str) -> Command {
        // The deadline only keeps a broken test from hanging.
        let mut command = self.command("timeout");
        command.args(["--signal=KILL", "100", "unshare", "--net", "--mount", "--uts", "--pid", "--ipc"]);
        command.args(["--mount-proc", "--kill-child", "sh"]).arg(workloads().with_file_name("support/cluster.sh"));
        command.args([kind, script]);
        command
    }
}
