//! prof under Open MPI, MPICH and Slurm, and above them.

mod folders;
mod launched;
mod slurm;
mod survival;

use std::collections::BTreeMap;
use std::fs;

use crate::support::{Finished, Sandbox};

/// A sandbox with `tests/workloads/ranks.c` built as `./openmpi` or `./mpich`.
fn with_program(mpi: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!(r#"mpicc.{mpi} -O2 -g "$SRC/ranks.c" -o {mpi}"#));
    sandbox
}

/// The host of each rank that ran `work`, and the seconds that it spent there.
fn work_by_rank(sandbox: &Sandbox, result: &str) -> BTreeMap<u64, (String, f64)> {
    let rows = sandbox.report(&format!("hotspots -r {result} --group-by rank,host,function"));
    let in_work = rows.as_array().unwrap().iter().filter(|row| row["function"] == "work");
    let entry = |row: &serde_json::Value| {
        (row["rank"].as_u64().unwrap(), (row["host"].as_str().unwrap().to_owned(), row["total_s"].as_f64().unwrap()))
    };
    in_work.map(entry).collect()
}

/// Rank N of the program works for (N + 1) * `seconds`.
#[track_caller]
fn assert_work(sandbox: &Sandbox, result: &str, seconds: f64, hosts: &[&str]) {
    let found = work_by_rank(sandbox, result);
    assert_eq!(found.values().map(|(host, _)| host).collect::<Vec<_>>(), hosts, "{found:?}");
    for (rank, (_, actual)) in &found {
        assert!((actual / seconds - (rank + 1) as f64).abs() < 0.45, "{found:?}");
    }
}

fn names_in(sandbox: &Sandbox, folder: &str) -> Vec<String> {
    let entries = fs::read_dir(sandbox.path(folder)).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

#[track_caller]
fn assert_times(text: &str, part: &str, times: usize) {
    assert_eq!(text.matches(part).count(), times, "{part:?} in:\n{text}");
}

#[track_caller]
fn assert_one_summary(job: &Finished) {
    assert_times(&job.stderr, "Collecting ", 1);
    assert_times(&job.stderr, "Elapsed Time:", 1);
}

#[test]
fn open_mpi_ranks_give_one_result() {
    let sandbox = with_program("openmpi");
    let job = sandbox.on_one_node("mpirun.openmpi -n 3 prof collect -r 'my job' -- ./openmpi 0.1");
    assert_times(&job.stdout, "of 3 is done", 3);
    assert_one_summary(&job);
    assert!(sandbox.path("my job/profile").is_file());
    assert_work(&sandbox, "'my job'", 0.1, &["login"; 3]);
    assert_eq!(sandbox.finding("incomplete-result"), None);

    let rows = sandbox.report("hotspots --filter rank=1 --filter host=login --group-by rank");
    assert_eq!((rows.as_array().unwrap().len(), &rows[0]["rank"]), (1, &1.into()));
    let copies =
        sandbox.sh("for file in my*/modules/* my*/modules/.[!.]*; do cmp -s \"$file\" openmpi && echo copy; done; :");
    assert_eq!(copies, "copy\n");
}

/// `MPI_Init` talks over the inherited `PMI_FD`.
#[test]
fn mpich_ranks_give_one_result_without_being_told_where() {
    let sandbox = with_program("mpich");
    let job = sandbox.on_one_node("mpirun.mpich -n 2 prof collect -- ./mpich 0.1");
    assert_times(&job.stdout, "of 2 is done", 2);
    assert_one_summary(&job);
    assert_work(&sandbox, "r000hs", 0.1, &["login"; 2]);
    assert!(!sandbox.path("r001hs").exists());
}

#[test]
fn the_launchers_environment_and_descriptors_arrive_untouched() {
    let sandbox = Sandbox::new();
    sandbox.script("show", "env | grep -v ^_= | sort; ls /proc/$$/fd");
    sandbox.script("rank", "./show >bare; prof collect --no-auto-finalize -- ./show >profiled");
    sandbox.on_one_node("mpirun.mpich -n 1 ./rank");
    let read = |name| fs::read_to_string(sandbox.path(name)).unwrap();
    assert!(read("bare").contains("PMI_FD="));
    assert_eq!(read("bare"), read("profiled"));
}

/// With no `RLIMIT_MEMLOCK`, all have only the user's allowance. No other test has this user.
#[test]
fn ranks_share_the_locked_memory_of_an_ordinary_user() {
    let sandbox = Sandbox::new();
    sandbox
        .script("rank", "touch here.$PMI_RANK; until [ $(ls here.* | wc -l) = 8 ]; do sleep 0.2; done; exec ./shares");
    sandbox.on_one_node(
        r#"printf '#include "burn.h"\nvoid work(void) { BURN(0.05); }\nint main(void) { work(); }' |
            gcc -g -I"$SRC" -xc - -o shares
        as_user 64107 prlimit --memlock=0 \
            mpirun.mpich -n 8 ./prof collect --sampler perf --no-auto-finalize -- ./rank"#,
    );
    assert_eq!(work_by_rank(&sandbox, "r000hs").len(), 8);
}

#[test]
fn the_data_limit_covers_the_whole_job() {
    let sandbox = Sandbox::new();
    sandbox.script("busy", "i=0; while [ $i -lt 300000 ]; do i=$((i + 1)); done");
    sandbox.on_one_node("mpirun.mpich -n 4 prof collect --data-limit 0.04 --sampling-interval 0.1 -- ./busy");
    let bytes: u64 = sandbox.sh("cat r000hs/raw/* | wc -c").trim().parse().unwrap();
    assert!(bytes <= 40_000, "{bytes}");
    sandbox.assert_finding("thinned-samples", &["--data-limit"]);
}
