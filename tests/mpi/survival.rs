//! Whatever ends the sampling, the job does its work.

use super::{assert_one_summary, assert_times, assert_work, with_program, work_by_rank};
use crate::support::{Finished, Sandbox};

/// Runs `meanwhile` once both ranks have done their `work`, and then lets them finish. The job must end with rank 1's
/// exit code. `$agent` and `$prof` are rank 1's.
#[track_caller]
fn job_with(options: &str, meanwhile: &str) -> (Sandbox, Finished) {
    let sandbox = with_program("mpich");
    let job = sandbox.on_one_node(&format!(
        "mpirun.mpich -n 2 prof collect -r job {options} -- ./mpich 0.1 go 7 & job=$!
        await '[ -s pid.0 ] && [ -s pid.1 ]'
        agent=$(parent $(cat pid.1)); prof=$(parent $agent)
        {meanwhile}
        touch go; wait $job || echo code $?"
    ));
    assert_times(&job.stdout, "of 2 is done", 2);
    assert_times(&job.stdout, "code 7", 1);
    (sandbox, job)
}

#[test]
fn the_duration_ends_only_the_sampling() {
    let (sandbox, job) = job_with("--duration 0.05", "await 'prof command status -r job | grep -q ^job:.finished'");
    assert_eq!(sandbox.summary()["stop_reason"], "duration");
    job.says("Elapsed Time:");
}

#[test]
fn stop_ends_only_the_sampling_and_signals_still_arrive() {
    let (sandbox, job) = job_with(
        "",
        "prof command stop -r job; kill -USR1 $prof
        await '[ -e got.1 ]'",
    );
    assert_one_summary(&job);
    assert_times(&job.stdout, ": finished", 2);
    assert_times(&job.stdout, "rank 1 of 2 is done, after 1 signals", 1);
    assert_eq!(sandbox.summary()["stop_reason"], "stopped");
    assert_work(&sandbox, "job", 0.1, &["login"; 2]);
}

/// Open MPI passes `SIGALRM` on, to each rank's process group.
#[test]
fn prof_outlives_a_signal_from_the_launcher() {
    let (sandbox, job) = job_with("", "kill -ALRM -$prof; await '[ -e got.1 ]'");
    assert_times(&job.stdout, "rank 1 of 2 is done, after 1 signals", 1);
    assert_eq!(sandbox.summary()["stop_reason"], "workload-exited");
}

#[test]
fn a_killed_agent_costs_only_the_rest_of_its_samples() {
    let (sandbox, job) = job_with("", "prof command status -r job; kill -KILL $agent; prof command status -r job");
    job.says("rank 1: error:");
    assert_one_summary(&job);
    sandbox.assert_finding("incomplete-result", &["Rank 1: the data breaks off"]);
    assert_work(&sandbox, "job", 0.1, &["login"; 2]);
}

#[test]
fn a_full_quota_on_one_rank_aborts_none() {
    let (sandbox, job) = job_with("", "prof command status -r job; prlimit --pid $prof --fsize=1");
    job.says("rank 1: error: cannot write to job");
    sandbox.assert_finding("incomplete-result", &["Rank 1: the data breaks off"]);
    assert_work(&sandbox, "job", 0.1, &["login"; 2]);
}

#[test]
fn a_rank_that_cannot_write_at_all_runs_without_prof() {
    let sandbox = with_program("mpich");
    sandbox.script("check", r#"[ "$GIVEN $LD_LIBRARY_PATH" = "yes /lib" ] && exec ./mpich 0.1"#);
    let job = sandbox.on_one_node(
        "mkdir full; mount -t tmpfs -o size=4k none full; head -c 4096 /dev/zero >full/ballast
        mpirun.mpich -n 1 prof collect -r job -- ./mpich 0.1 : \
            -n 1 prof collect -r full/job --env GIVEN=yes --library-path /lib -- check
        ls full",
    );
    assert_times(&job.stdout, "of 2 is done", 2);
    assert_times(&job.stdout, "job", 0);
    job.says("No space left").says("This rank runs without prof").says("Rank 1 of 2 left no data");
    assert_eq!(work_by_rank(&sandbox, "job").len(), 1);
}

/// The program has the child that its script started, and no other.
#[test]
fn a_rank_that_cannot_be_sampled_runs_without_prof() {
    let sandbox = with_program("mpich");
    sandbox.script("check", r#"pgrep -P $$ >children; [ "$(cat children)" = $1 ] && kill $1 && exec ./mpich 0.1"#);
    sandbox.script("rank", "sleep 100 >/dev/null 2>&1 & exec prof collect -r job --event no-such-event -- ./check $!");
    let job = sandbox.on_one_node("mpirun.mpich -n 1 prof collect -r job -- ./mpich 0.1 : -n 1 ./rank");
    assert_times(&job.stdout, "of 2 is done", 2);
    job.says("no such event").says("This rank runs without prof").says("Rank 1 of 2 left no data");
}

#[test]
fn a_rank_without_prof_finds_its_program_and_folder_as_with_it() {
    let sandbox = Sandbox::new();
    sandbox.sh("mkdir home/work bin; cp /usr/bin/printenv bin/show");
    let line = "mpirun.mpich -n 1 prof collect --env PATH=$PWD/bin --app-working-dir=~/work --library-path=~/lib";
    let with = sandbox.on_one_node(&format!("{line} -- show PWD LD_LIBRARY_PATH"));
    let without = sandbox.on_one_node(&format!("{line} --event no-such-event -- show PWD LD_LIBRARY_PATH"));
    assert!(with.stdout.contains("home/work\n") && with.stdout.contains("home/lib\n"), "{}", with.stdout);
    assert_eq!(without.says("This rank runs without prof").stdout, with.stdout);
}

/// Open MPI ends the other ranks, which wait for this one in `MPI_Finalize`.
#[test]
fn a_job_whose_rank_is_killed_ends_and_finalizes() {
    let sandbox = with_program("openmpi");
    let job = sandbox.on_one_node(
        "mpirun.openmpi -n 2 prof collect -r job -- ./openmpi 0.1 never & job=$!
        await '[ -s pid.0 ] && [ -s pid.1 ]'
        prof command status -r job
        kill -KILL -$(parent $(parent $(cat pid.1)))
        wait $job || echo failed
        prof command status -r job",
    );
    assert_times(&job.stdout, "failed\njob: cut off", 1);
    sandbox.assert_finding("incomplete-result", &["1: the data breaks off"]);
    assert_work(&sandbox, "job", 0.1, &["login"; 2]);
}
