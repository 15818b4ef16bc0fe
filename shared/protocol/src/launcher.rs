//! What the launchers of parallel jobs tell a rank through its environment.

use crate::{OsBytes, Rank};

/// The `NAME=VALUE` strings of one process.
#[derive(Clone, Debug, Default)]
pub struct Environment(pub Vec<OsBytes>);

impl Environment {
    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.iter().find_map(|pair| pair.0.strip_prefix(name.as_bytes())?.strip_prefix(b"="))
    }

    fn number(&self, names: &[&str]) -> Option<u32> {
        names.iter().find_map(|name| str::from_utf8(self.get(name)?).ok()?.trim().parse().ok())
    }
}

/// The variables of one launcher. Of several names, the first that is set counts.
#[derive(Debug, PartialEq)]
pub struct Launcher {
    /// A number that tells it from whatever else sets `rank`.
    sign: &'static [&'static str],
    rank: &'static [&'static str],
    size: &'static [&'static str],
    ranks_on_node: &'static [&'static str],
    /// Together, these are the same for all ranks of one launch and differ from any other's.
    identity: &'static [&'static str],
}

const OPEN_MPI: Launcher = Launcher {
    sign: &[],
    rank: &["OMPI_COMM_WORLD_RANK"],
    size: &["OMPI_COMM_WORLD_SIZE"],
    ranks_on_node: &["OMPI_COMM_WORLD_LOCAL_SIZE"],
    identity: &["OMPI_MCA_orte_precondition_transports", "OMPI_MCA_ess_base_jobid", "PMIX_NAMESPACE"],
};

/// Of MPICH, MVAPICH and Intel MPI.
const HYDRA: Launcher = Launcher {
    sign: &["MPI_LOCALNRANKS"],
    rank: &["PMI_RANK", "PMI_ID", "PMIX_RANK"],
    size: &["PMI_SIZE"],
    ranks_on_node: &["MPI_LOCALNRANKS"],
    identity: &["I_MPI_HYDRA_UUID"],
};

/// A batch script has a `SLURM_PROCID` too, but no step.
pub const SLURM: Launcher = Launcher {
    sign: &["SLURM_STEP_ID", "SLURM_STEPID"],
    rank: &["SLURM_PROCID"],
    size: &["SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"],
    ranks_on_node: &[],
    identity: &["SLURM_CLUSTER_NAME", "SLURM_JOB_ID", "SLURM_RESTART_COUNT", "SLURM_STEP_ID", "SLURM_STEPID"],
};

const PMI: Launcher = Launcher {
    sign: &[],
    rank: &["PMI_RANK", "PMIX_RANK"],
    size: &["PMI_SIZE"],
    ranks_on_node: &["PMI_LOCAL_SIZE"],
    identity: &["PMI_JOBID", "PMIX_NAMESPACE", "PALS_APID", "FLUX_JOB_ID"],
};

/// An MPI launcher may run within a Slurm step, and Slurm may set PMI's variables.
const BY_PRECEDENCE: [&Launcher; 4] = [&OPEN_MPI, &HYDRA, &SLURM, &PMI];
/// Slurm numbers its batch, extern and interactive steps from here.
const FIRST_SPECIAL_STEP: u32 = 0xffff_fff0;

impl Launcher {
    /// The launcher that made a rank of `inner`, a descendant of `outer`. What it merely inherited does not count.
    pub fn between(outer: &Environment, inner: &Environment) -> Option<&'static Launcher> {
        BY_PRECEDENCE.into_iter().find(|launcher| {
            let Launcher { sign, rank, size, identity, .. } = launcher;
            // Two launchers may share a variable, so a new identity alone is no new rank.
            let differs = |names: &[&str]| names.iter().any(|name| outer.get(name) != inner.get(name));
            launcher.rank(inner).is_some() && [sign, rank, size, &&identity[..1]].into_iter().any(|it| differs(it))
        })
    }

    pub fn rank(&self, environment: &Environment) -> Option<Rank> {
        let is_signed = environment.number(self.sign).is_some_and(|sign| sign < FIRST_SPECIAL_STEP);
        let index = environment.number(self.rank).filter(|_| self.sign.is_empty() || is_signed)?;
        Some(Rank { index, job_size: environment.number(self.size).filter(|&size| size > index) })
    }

    pub fn ranks_on_node(&self, environment: &Environment) -> Option<u32> {
        let listed = environment.get("SLURM_GTIDS").filter(|_| *self == SLURM);
        let counted = listed.map(|tasks| tasks.split(|&byte| byte == b',').count() as u32);
        counted.or(environment.number(self.ranks_on_node)).filter(|&count| count > 0)
    }

    /// Empty where the environment does not tell this launch from others.
    pub fn identity(&self, environment: &Environment) -> Vec<u8> {
        let pair = |name: &&str| Some([name.as_bytes(), b"=", environment.get(name)?, b"\0"].concat());
        self.identity.iter().filter_map(pair).flatten().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rank_between(outer: &str, added: &str) -> Option<(u32, Option<u32>)> {
        let parse = |text: &str| Environment(text.split_whitespace().map(Into::into).collect());
        let inner = parse(&format!("{added} {outer}"));
        let rank = Launcher::between(&parse(outer), &inner)?.rank(&inner)?;
        Some((rank.index, rank.job_size))
    }

    #[test]
    fn only_a_step_makes_slurm_tasks_ranks() {
        let batch = "SLURM_JOB_ID=7 SLURM_PROCID=0 SLURM_NTASKS=4";
        assert_eq!(rank_between("", batch), None);
        assert_eq!(rank_between(batch, "SLURM_STEP_ID=4294967290"), None);
        assert_eq!(rank_between(batch, "SLURM_STEP_ID=0 SLURM_PROCID=1 SLURM_STEP_NUM_TASKS=2"), Some((1, Some(2))));
    }

    #[test]
    fn inherited_variables_do_not_count() {
        let outer = "OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 PMIX_RANK=5 PMIX_NAMESPACE=a";
        assert_eq!(rank_between(outer, "HOME=/"), None);
        assert_eq!(rank_between(outer, "MPI_LOCALNRANKS=2 PMI_RANK=1 PMI_SIZE=2"), Some((1, Some(2))));
        assert_eq!(rank_between(outer, "PMIX_RANK=3 PMIX_NAMESPACE=b"), Some((3, None)));
    }

    #[test]
    fn nonsense_is_no_rank_and_no_size() {
        assert_eq!(rank_between("", "PMI_RANK=-1 OMPI_COMM_WORLD_RANK= PMIX_RANK=x"), None);
        assert_eq!(rank_between("", "PMI_RANK=4 PMI_SIZE=0"), Some((4, None)));
    }
}
