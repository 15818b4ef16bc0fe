//! Jobs on two nodes of a real Slurm.

use super::{assert_times, assert_work, names_in, with_program};
use crate::support::Sandbox;

const PLACES: [&str; 3] = ["node1", "node1", "node2"];

#[test]
fn each_step_of_a_batch_job_gets_its_own_result() {
    let sandbox = with_program("openmpi");
    sandbox.script(
        "batch",
        "set -e
        prof collect -r lone --no-auto-finalize -- true
        srun --mpi=pmix prof collect -r job -- ./openmpi 0.1
        mpirun.openmpi -n 3 prof collect -r job -- ./openmpi 0.1
        mpirun.mpich -n 3 prof collect -r job -- true
        srun -N1 -n2 --mpi=pmi2 prof collect -r job -- true",
    );
    // Submitted as from a step, whose variables it inherits.
    let output = sandbox.on_slurm(
        "SLURM_STEP_ID=5 SLURM_STEP_NUM_TASKS=9 sbatch --wait -N2 -n3 -o output batch || failed=1
        cat output; [ -z ${failed:-} ]",
    );
    assert_times(&output.stdout, "of 3 is done", 6);
    assert_times(&output.stdout, "finalizing is left for later", 3);
    assert_eq!(names_in(&sandbox, "lone/raw"), ["samples.raw"]);
    for (result, streams, is_finalized) in
        [("job", 3, false), ("job.2", 3, false), ("job.3", 3, false), ("job.4", 2, true)]
    {
        assert_eq!(names_in(&sandbox, &format!("{result}/raw")).len(), streams, "{result}");
        assert_eq!(sandbox.path(result).join("profile").exists(), is_finalized, "{result}");
    }
    assert_work(&sandbox, "job", 0.1, &PLACES);
    assert_work(&sandbox, "job.2", 0.1, &PLACES);
}

#[test]
fn the_login_node_controls_a_job_that_its_time_limit_then_kills() {
    let sandbox = with_program("openmpi");
    // The program does not heed the warning, so all its processes get `SIGKILL`.
    sandbox.script("deaf", "trap '' TERM; exec ./openmpi 0.1 never");
    sandbox.script("batch", "srun --mpi=pmix prof collect -r job -- ./deaf");
    let login = sandbox.on_slurm(
        "job=$(sbatch --parsable -N2 -n3 -t 10 -o output batch)
        await '[ -s pid.0 ] && [ -s pid.1 ] && [ -s pid.2 ]'
        prof command pause -r job
        prof command resume -r job >/dev/null
        scontrol update job=$job EndTime=now+1
        await '[ -z \"$(squeue --noheader)\" ]'
        cat output",
    );
    assert_times(&login.stdout, "paused on node1", 2);
    assert_times(&login.stdout, "paused on node2", 1);
    assert!(login.stdout.contains("DUE TO TIME LIMIT"), "{}", login.stdout);
    assert_work(&sandbox, "job", 0.1, &PLACES);
}

#[test]
fn a_requeued_job_gets_a_sibling_folder() {
    let sandbox = Sandbox::new();
    // The first try lacks rank 1, whose place the second must not take.
    sandbox.script(
        "rank",
        r#"[ -n "$SLURM_RESTART_COUNT" ] && exec prof collect -r job -- true
        [ $SLURM_PROCID = 0 ] && exec prof collect -r job -- sh -c 'touch begun; sleep 1000'
        sleep 1000"#,
    );
    sandbox.script("batch", "srun ./rank");
    sandbox.on_slurm(
        "job=$(sbatch --parsable --requeue -N2 -n2 batch)
        await '[ -e begun ]'
        scontrol requeue $job
        await '[ \"$(squeue --noheader --format %t)\" = PD ]'
        sleep 1; scontrol update job=$job StartTime=now
        await '[ -z \"$(squeue --noheader)\" ]'",
    );
    assert_eq!(names_in(&sandbox, "job/raw"), ["rank-00000.raw"]);
    assert_eq!(names_in(&sandbox, "job.2/raw"), ["rank-00000.raw", "rank-00001.raw"]);
}

#[test]
fn hosts_without_a_scheduler_share_a_result_and_a_typed_command_is_no_rank() {
    let sandbox = Sandbox::new();
    // Only the first task gets the terminal. A shell without one ends at once.
    sandbox.script("typed", "[ -t 0 ] || exit 0; prof collect -r typed.result --no-auto-finalize -- true; exit");
    let job = sandbox.on_slurm(
        "mpirun.mpich -launcher ssh -launcher-exec cluster/hop -hosts node1,node2 -n 4 prof collect -- true
        script -qec 'srun -n2 --pty ./typed' /dev/null",
    );
    assert_times(&job.stderr, "prof finalize -r r000hs", 1);
    let summary = sandbox.report("summary -r r000hs");
    assert_eq!((&summary["ranks"], &summary["hosts"]), (&4.into(), &serde_json::json!(["node1", "node2"])));
    assert_eq!(names_in(&sandbox, "typed.result/raw"), ["samples.raw"]);
}
