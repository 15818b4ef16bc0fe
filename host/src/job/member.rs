//! Whether a launcher started prof, and as which rank of which job.
//!
//! Variables leak into nested steps and submitted jobs. So the launcher that counts is the one whose
//! variables are the first to change, going up through prof's ancestors.

use std::fs::{self, File};
use std::iter;
use std::os::unix::process::parent_id;

use prof_protocol::launcher::{Environment, Launcher, SLURM};
use prof_protocol::{Collect, OsBytes, Rank};
use twox_hash::XxHash3_128;

const MAX_ANCESTORS: usize = 64;

#[derive(Debug)]
pub struct Member {
    pub rank: Rank,
    pub(super) ranks_on_node: Option<u32>,
    /// What the launch's ranks have in common. It is a hash, since a result holds no environment values.
    pub(super) key: String,
    /// Whether no other launch has this key.
    pub(super) key_is_unique: bool,
}

impl Member {
    pub fn detect() -> Option<Member> {
        let own = Environment(strings("self", "environ")?);
        let likeliest = Launcher::between(&Environment::default(), &own)?;
        let (launcher, parent) = match innermost(&own) {
            Found::Launcher(launcher, parent) => (launcher, Some(parent)),
            Found::Hidden => (likeliest, None),
            Found::Shell => return None,
        };
        let (rank, ranks_on_node) = (launcher.rank(&own)?, launcher.ranks_on_node(&own));
        let mut identity = launcher.identity(&own);
        identity.extend(parent.and_then(|pid| hydra_identity(pid, ranks_on_node == rank.job_size)).unwrap_or_default());
        let key_is_unique = !identity.is_empty();
        identity.extend(rank.job_size.unwrap_or(0).to_le_bytes());
        Some(Member { rank, ranks_on_node, key: format!("{:032x}", XxHash3_128::oneshot(&identity)), key_is_unique })
    }

    /// Gives this rank its share of what the job may use.
    pub fn take_share(&self, collect: &mut Collect) {
        let cpus = || rustix::thread::sched_getaffinity(None).map_or(1, |cpus| cpus.count());
        collect.rank = Some(self.rank);
        collect.ranks_on_node = self.ranks_on_node.unwrap_or_else(|| self.size().unwrap_or(u32::MAX).min(cpus()));
        collect.data_limit = collect.data_limit.map(|limit| (limit / u64::from(self.size().unwrap_or(1))).max(1));
    }

    /// At least this many ranks were started.
    pub(super) fn size(&self) -> Option<u32> {
        self.rank.job_size.or(self.ranks_on_node)
    }
}

enum Found {
    /// With its process that started this rank.
    Launcher(&'static Launcher, u32),
    /// A batch script or an interactive session.
    Shell,
    /// As in a container.
    Hidden,
}

fn innermost(own: &Environment) -> Found {
    for pid in iter::successors(Some(parent_id()), |&pid| parent_of(pid)).take(MAX_ANCESTORS) {
        // Such as `slurmstepd: [42.0]` or `slurmstepd: [42.batch]`. Its environment is for root alone.
        let title = strings(pid, "cmdline").unwrap_or_default().first().map(OsBytes::to_string).unwrap_or_default();
        if let Some(step) = title.strip_prefix("slurmstepd: ") {
            let is_script = ["batch", "interactive", "extern"].iter().any(|name| step.contains(name));
            let is_typed = pid != parent_id() && own.get("SLURM_PTY_PORT").is_some() && File::open("/dev/tty").is_ok();
            return if is_script || is_typed { Found::Shell } else { Found::Launcher(&SLURM, pid) };
        }
        // A container's starter may be unreadable, with the launcher right above it.
        let outer = strings(pid, "environ").map(Environment);
        if let Some(launcher) = outer.and_then(|outer| Launcher::between(&outer, own)) {
            return Found::Launcher(launcher, pid);
        }
    }
    Found::Hidden
}

/// MPICH's launcher names the job only on its proxy's command line. A site may fix that port, so the
/// proxy itself counts too where all ranks share it.
fn hydra_identity(proxy: u32, has_all_ranks: bool) -> Option<Vec<u8>> {
    let words = strings(proxy, "cmdline")?;
    let option = |name: &str| words.iter().skip_while(|word| word.0 != name.as_bytes()).nth(1);
    let shared_proxy = has_all_ranks.then_some(proxy);
    Some(format!("{} {:?} {shared_proxy:?}", option("--control-port")?, option("--pgid")).into_bytes())
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status).lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

fn strings(process: impl std::fmt::Display, file: &str) -> Option<Vec<OsBytes>> {
    let bytes = fs::read(format!("/proc/{process}/{file}")).ok()?;
    Some(bytes.split(|&byte| byte == 0).map(|text| OsBytes(text.to_vec())).collect())
}
