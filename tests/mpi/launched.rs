//! The launcher as prof's workload.

use super::{assert_work, with_program};
use crate::support::Sandbox;

#[test]
fn local_ranks_are_labelled() {
    for mpi in ["openmpi", "mpich"] {
        let sandbox = with_program(mpi);
        sandbox.on_one_node(&format!("prof collect -- mpirun.{mpi} -n 2 ./{mpi} 0.1"));
        assert_work(&sandbox, "r000hs", 0.1, &["login"; 2]);
        assert_eq!(sandbox.finding("work-elsewhere"), None);
        assert_eq!(sandbox.summary()["ranks"], 2);
    }
}

#[test]
fn work_out_of_sight_opens_the_summary_with_a_command_that_sees_it() {
    let sandbox = Sandbox::new();
    // As ssh does, this hands the command to a process that prof did not start.
    sandbox.script("by-ssh", r#"shift 2; exec srun -w node2 sh -c "$*""#);
    sandbox.on_slurm(
        r#"collect() { result=$1; shift; prof collect -r $result --no-auto-finalize "$@"; }
        collect step -a hpc-performance -- srun -J test --mpi=pmi2 -N2 -n 2 true 'a b'
        collect version -- srun --version
        collect queue -- sbatch --wrap true
        collect some -- mpirun.mpich -launcher ssh -launcher-exec ./by-ssh -hosts login,node2 -n 2 sleep 1
        COLUMNS=60 prof report -r some | grep '^ *mpirun.mpich -launcher' >corrected
        sh corrected"#,
    );
    let opening = |result: &str| {
        let first = sandbox.report(&format!("summary -r {result}"))["findings"][0].clone();
        (first["id"] == "work-elsewhere").then(|| first["message"].as_str().unwrap().to_owned())
    };
    for (result, part) in [
        ("step", "\n  srun -J test --mpi=pmi2 -N2 -n 2 prof collect -a hpc-performance -- true 'a b'\n"),
        ("queue", "srun prof collect -- PROGRAM"),
        ("some", "only 1 of 2"),
    ] {
        assert!(opening(result).is_some_and(|message| message.contains(part)), "{result}: {:?}", opening(result));
    }
    assert_eq!(opening("version"), None);
    assert!(!sandbox.report("summary -r step")["findings"].to_string().contains("short-run"));
    assert_eq!(sandbox.report("summary -r r000hs")["hosts"], serde_json::json!(["login", "node2"]));
}
