//! Ranks agree on a folder, and jobs never share one.

use super::{assert_one_summary, assert_times, names_in};
use crate::support::Sandbox;

/// Each result, with the words that its ranks' commands had.
fn tenants(sandbox: &Sandbox, results: &[&str]) -> Vec<String> {
    let tenant = |result: &&str| {
        let bytes = names_in(sandbox, &format!("{result}/raw")).into_iter().map(|name| {
            let bytes = std::fs::read(sandbox.path(result).join("raw").join(name)).unwrap();
            let mut notes = prof_protocol::raw::Decoder::new(&bytes).next_batch().unwrap().unwrap().notes;
            let prof_protocol::Note::Start(start) = notes.remove(0) else { panic!("no start in {result}") };
            let prof_protocol::Scope::Launched { arguments, .. } = start.scope else { panic!("nothing launched") };
            arguments[0].to_string()
        });
        bytes.collect()
    };
    results.iter().map(tenant).collect()
}

#[test]
fn jobs_that_start_together_get_a_folder_each() {
    let sandbox = Sandbox::new();
    sandbox.on_one_node(
        "for folder in r@@@ out/; do
            for job in a b; do mpirun.mpich -n 4 prof collect --no-auto-finalize -r $folder -- true $job & done
            mpirun.openmpi -n 4 prof collect --no-auto-finalize -r $folder -- true c
            wait
        done",
    );
    for results in [["r000", "r001", "r002"], ["out", "out.2", "out.3"]] {
        let mut found = tenants(&sandbox, &results);
        found.sort();
        assert_eq!(found, ["aaaa", "bbbb", "cccc"]);
    }
}

#[test]
fn a_second_job_does_not_fill_the_gap_in_the_first() {
    let sandbox = Sandbox::new();
    sandbox.write("out/thesis.tex", "years of work");
    let jobs = sandbox.on_one_node(
        "mpirun.mpich -n 1 true : -n 2 prof collect -r out -- true a
        mpirun.mpich -n 3 prof collect -r out --no-auto-finalize -- true b 2>second",
    );
    assert_eq!(names_in(&sandbox, "out"), ["thesis.tex"]);
    assert_eq!(tenants(&sandbox, &["out.2", "out.3"]), ["aa", "bbb"]);
    jobs.says("into out.2").says("Rank 0 of 3 left no data");
}

#[test]
fn two_collections_in_one_launch_stay_apart() {
    let sandbox = Sandbox::new();
    sandbox.script("rank", "for run in a b; do prof collect --no-auto-finalize -- true $run; done");
    sandbox.on_one_node("mpirun.openmpi -n 3 ./rank");
    assert_eq!(tenants(&sandbox, &["r000hs", "r001hs"]), ["aaa", "bbb"]);
}

#[test]
fn a_rank_that_begins_after_the_others_have_ended_joins_them() {
    let sandbox = Sandbox::new();
    sandbox.script(
        "rank",
        "[ $PMI_RANK = 0 ] || until [ -e done.0 ]; do sleep 0.1; done
        prof collect -- true a 2>said.$PMI_RANK; touch done.$PMI_RANK",
    );
    let said = sandbox.on_one_node("mpirun.mpich -n 2 ./rank; cat said.1").stdout;
    assert_eq!(tenants(&sandbox, &["r000hs"]), ["aa"]);
    assert_times(&said, "2, on login", 1);
}

/// The outer launcher's variables are still set, and take precedence where nothing else is known.
#[test]
fn the_innermost_launcher_counts() {
    let sandbox = Sandbox::new();
    sandbox
        .script("rank", "until [ -e r000hs/raw/rank-00001.raw -a -e r000hs/raw/rank-00000.raw ]; do sleep 0.1; done");
    let job = sandbox.on_one_node("mpirun.openmpi -n 1 mpirun.mpich -n 2 prof collect -- ./rank a");
    assert_one_summary(&job);
    assert_eq!(tenants(&sandbox, &["r000hs"]), ["aa"]);
}

#[test]
fn a_missing_program_fails_as_it_would_without_prof() {
    let sandbox = Sandbox::new();
    let job = sandbox.on_one_node("mpirun.mpich -n 1 prof collect -- ./absent || echo code $?");
    assert_times(&job.stdout, "code 127", 1);
    job.says("rank 0: error:");
    assert!(!sandbox.path("r000hs").exists());
}
