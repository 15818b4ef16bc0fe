//! `-a hpc-performance`.

use prof_protocol::{Analysis, Counter, Processor, Quantity, Rank};
use serde_json::Value;

use crate::support::recording::{MS, Recording};
use crate::support::{Run, Sandbox};

const FLAGS: &str = r#"-O2 -g -mavx -fno-tree-vectorize -fno-tree-slp-vectorize -fno-optimize-sibling-calls \
    -fopenmp "$SRC/matmul.c" -o matmul"#;

#[track_caller]
fn assert_near(actual: &Value, expected: f64, margin: f64) {
    assert!(actual.as_f64().is_some_and(|it| (it - expected).abs() <= margin), "{actual} is not {expected} ± {margin}");
}

#[track_caller]
fn row<'a>(rows: &'a Value, key: &str, part: &str) -> &'a Value {
    let found = rows.as_array().unwrap().iter().find(|row| row[key].as_str().unwrap().contains(part));
    found.unwrap_or_else(|| panic!("{part} is not in {rows}"))
}

/// What `matmul` plants in each process that has two threads.
#[track_caller]
fn assert_threads_and_kernels_are_diagnosed(sandbox: &Sandbox) -> Value {
    let summary = sandbox.summary();
    let (openmp, vectors) = (&summary["hpc"]["openmp"], &summary["hpc"]["vectorization"]);
    assert_eq!(openmp["threads"], 2);
    assert_near(&openmp["serial_s"], 0.3, 0.05);
    assert_near(&row(&openmp["regions"], "name", "multiply_unevenly")["imbalance_s"], 0.1, 0.03);
    assert_near(&row(&openmp["regions"], "name", "multiply_evenly")["imbalance_s"], 0.0, 0.03);
    assert_near(&row(&vectors["functions"], "function", "scalar_kernel")["scalar"], 1.0, 0.0);
    assert_near(&row(&vectors["functions"], "function", "vector_kernel")["packed_256"], 1.0, 0.0);
    sandbox.assert_finding("serial-time", &["prepare"]);
    sandbox.assert_finding("openmp-imbalance", &["multiply_unevenly"]);
    sandbox.assert_finding("scalar-loops", &["scalar_kernel"]);
    assert!(!sandbox.finding("scalar-loops").unwrap().contains("vector_kernel"));
    summary
}

#[test]
fn a_hybrid_matrix_multiply_is_diagnosed_from_the_summary() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("mpicc.openmpi -DWITH_MPI {FLAGS}"));
    let mpirun = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none --mca btl self,vader \
                  --mca oob_tcp_if_include lo -n 2";
    let prof = r#""$PROF" collect -a hpc-performance --"#;
    for command in [format!("{mpirun} {prof}"), format!("{prof} {mpirun}")] {
        sandbox.sh(&format!("OMP_NUM_THREADS=2 TMPDIR=$PWD {command} ./matmul"));
        let mpi = &assert_threads_and_kernels_are_diagnosed(&sandbox)["hpc"]["mpi"];
        assert_near(&mpi["ranks"][0]["work_s"], 1.1, 0.1);
        assert_near(&mpi["ranks"][1]["work_s"], 1.9, 0.1);
        assert!(mpi["ranks"][0]["mpi_s"].as_f64() > Some(0.0));
        sandbox.assert_finding("mpi-imbalance", &["rank 1 works", "is in multiply_evenly"]);
    }
}

#[test]
fn spinning_is_not_work_in_either_runtime() {
    for compiler in ["gcc", "clang"] {
        let sandbox = Sandbox::new();
        sandbox.sh(&format!("{compiler} {FLAGS}"));
        let environment = "--env OMP_NUM_THREADS=2 --env OMP_WAIT_POLICY=active";
        sandbox.prof(&format!("collect -a hpc-performance {environment} -- ./matmul")).succeeds();
        let summary = assert_threads_and_kernels_are_diagnosed(&sandbox);
        let cores = &summary["hpc"]["utilization"];
        assert_near(&cores["work_s"], 1.1, 0.1);
        assert_near(&cores["effective_logical_cores"], 1.1 / sandbox.figure("elapsed_s"), 0.15);
        assert!(cores["openmp_runtime_s"].as_f64() > Some(0.0));
        let mix = summary["fp_mix"].as_object().unwrap();
        assert_near(&mix.values().map(|share| share.as_f64().unwrap()).sum::<f64>().into(), 1.0, 1e-9);
        assert_near(&mix["scalar"], 0.5, 0.15);
    }
}

#[test]
fn a_run_of_228_threads_loses_no_sample() {
    let sandbox = Sandbox::new();
    sandbox.sh(&format!("gcc {FLAGS}"));
    sandbox.prof("collect -a hpc-performance --env OMP_NUM_THREADS=228 -- ./matmul even").succeeds();
    let summary = sandbox.summary();
    assert_eq!((&summary["lost_samples"], &summary["threads"]), (&0.into(), &228.into()));
    assert!(summary["samples"].as_u64() >= Some(228 * 4), "{summary}");
    assert_eq!(sandbox.finding("openmp-imbalance"), None);
}

/// Clang gives both bodies one name. As one region, they would be balanced.
#[test]
fn regions_of_two_files_stay_apart_and_threads_on_one_cpu_are_told() {
    let sandbox = Sandbox::new();
    for (name, thread) in [("left", 0), ("right", 1)] {
        let region = format!("#pragma omp parallel num_threads(2)\nif (omp_get_thread_num() == {thread}) BURN(0.15);");
        sandbox
            .write(format!("{name}.c"), format!("#include <omp.h>\n#include <burn.h>\nvoid {name}() {{\n{region}\n}}"));
    }
    sandbox.write("main.c", "void left(), right(); int main() { left(); right(); }");
    for (debug, place) in [("-g", "[left.c] in left"), ("", "] in left")] {
        sandbox.sh(&format!(
            r#"clang -O2 {debug} -fno-optimize-sibling-calls -fopenmp -I"$SRC" main.c left.c right.c -o two
            taskset -c 0 "$PROF" collect -a hpc-performance -- ./two"#
        ));
        let regions = &sandbox.summary()["hpc"]["openmp"]["regions"];
        assert_near(&row(regions, "name", place)["imbalance_s"], 0.075, 0.02);
        sandbox.assert_finding("openmp-imbalance", &["1 of them did no work there"]);
        sandbox.assert_finding("oversubscription", &["2 OpenMP threads take turns on the 1 of", "--cpus-per-task"]);
    }
}

#[test]
fn a_fortran_job_is_diagnosed_for_an_ordinary_user() {
    let sandbox = Sandbox::new();
    sandbox.on_one_node(
        r#"mpif90.mpich -O3 -g -fopenmp "$SRC/heat.f90" -o heat
        export OMP_NUM_THREADS=2 OMP_WAIT_POLICY=passive
        as_user 64108 mpirun.mpich -n 2 ./prof collect -a hpc-performance -- ./heat"#,
    );
    let hpc = &sandbox.summary()["hpc"];
    row(&hpc["mpi"]["top_calls"], "function", "MPI_Barrier");
    assert_near(&row(&hpc["vectorization"]["functions"], "function", "smooth")["packed_128"], 1.0, 0.2);
    sandbox.assert_finding("mpi-imbalance", &["rank 0 works", "is in kernels::smooth"]);
    sandbox.assert_finding("serial-time", &["kernels::seed"]);
    sandbox.assert_finding("scalar-loops", &["kernels::sweep"]);
    assert!(!sandbox.finding("scalar-loops").unwrap().contains("random"), "the user does not compile libgfortran");
}

#[test]
fn a_workload_that_dies_at_once_shows_that_and_no_zeros() {
    let sandbox = Sandbox::new();
    for (analysis, key) in [("hpc-performance", "hpc"), ("threading", "threading")] {
        let text = sandbox.prof(&format!("collect -a {analysis} -- false")).exits(1).stderr;
        assert!(text.contains("[workload-failed]") && text.contains("not available (the workload failed"), "{text}");
        let summary = sandbox.summary();
        assert!(summary[key].is_null() && summary["fp_mix"].is_null());
    }
}

fn recording(processor: Processor) -> Recording {
    let mut recording = Recording::new();
    recording.start.analysis = Analysis::HpcPerformance;
    recording.totals.readings.processor = Some(processor);
    recording
}

#[test]
fn each_architectures_arithmetic_is_told_by_its_width() {
    let x86 = [
        ("mulsd %xmm0,%xmm1; movapd %xmm1,%xmm2; pminsd %xmm0,%xmm1", "scalar"),
        ("fmulp", "scalar"),
        ("addps %xmm0,%xmm1; cvtsd2ss %xmm0,%xmm1", "packed_128"),
        ("vfmadd231pd %ymm0,%ymm1,%ymm2; vpaddd %zmm0,%zmm1,%zmm2", "packed_256"),
        ("vfnmadd213ps (%rax),%zmm1,%zmm2{%k1}", "packed_512"),
    ];
    let aarch64 = [
        ("fmadd d0,d1,d2,d3; add v0.4s,v1.4s,v2.4s", "scalar"),
        ("fmla v0.2d,v1.2d,v2.2d; fmov d0,d1", "packed_128"),
        ("fmla z0.d,p0/m,z1.d,z2.d", "packed_256"),
    ];
    let arm = [("vmla.f64 d0,d1,d2; vadd.i32 q0,q1,q2", "scalar"), ("vmul.f32 q0,q1,q2", "packed_128")];
    let compilers = ["gcc", "aarch64-linux-gnu-gcc -march=armv8.2-a+sve", "arm-linux-gnueabihf-gcc -marm -mfpu=neon"];
    for (compiler, loops) in compilers.into_iter().zip([&x86[..], &aarch64, &arm]) {
        let sandbox = Sandbox::new();
        let function =
            |(i, (code, _))| format!(".globl f{i}\n.type f{i},%function\nf{i}: {code}; nop\n.size f{i},.-f{i}\n");
        sandbox.write("lib/code.s", loops.iter().copied().enumerate().map(function).collect::<String>());
        sandbox.sh(&format!("{compiler} -shared -nostdlib lib/code.s -o lib/libapp.so"));
        let mut recording =
            recording(Processor { vector_bits: Some(512), scalable_bits: Some(256), ..Processor::default() });
        recording.binary = Some(sandbox.path("lib/libapp.so"));
        (0..loops.len()).for_each(|i| _ = recording.add_frames(&[(&format!("f{i}"), 0)], 100));
        recording.save(&sandbox, "r");
        // Reports need no binary.
        sandbox.sh("rm -rf lib r/modules home/.cache");
        let summary = sandbox.report("summary -r r");
        for (i, (code, width)) in loops.iter().enumerate() {
            let function = row(&summary["hpc"]["vectorization"]["functions"], "function", &format!("f{i}"));
            assert_eq!(function[width], 1.0, "{code}");
        }
    }
}

#[test]
fn two_threads_of_one_core_use_one_physical_core() {
    let sandbox = Sandbox::new();
    let mut recording = recording(Processor { cores: vec![0, 1, 2, 3, 0, 1, 2, 3], ..Processor::default() });
    for cpu in [0, 4, 1] {
        (recording.cpu, recording.totals.elapsed_ns) = (cpu, 0);
        recording.add("main;work", 1000);
    }
    (recording.cpu, recording.totals.elapsed_ns) = (2, 0);
    recording.add("main;gomp_barrier_wait", 1000).save(&sandbox, "r");
    let text = sandbox.prof("report summary -r r").succeeds().stdout;
    for expected in ["2.00 out of 4 (50.0%)", "3.00 out of 8 (37.5%)", "1.00 more logical cores"] {
        assert!(text.contains(expected), "{expected} is not in:\n{text}");
    }
}

#[test]
fn time_in_a_runtime_is_a_finding_where_no_cause_is() {
    let sandbox = Sandbox::new();
    let rank = |index| {
        let mut recording = recording(Processor::default());
        recording.start.rank = Some(Rank { index, job_size: Some(2) });
        recording.add("main;f._omp_fn.0", 400).add("main;gomp_barrier_wait", 300).add("main;pmpi_alltoall_", 300);
        recording.totals.cpu_time_ns += 200 * MS;
        recording
    };
    Recording::save_all(&[rank(0), rank(1)], &sandbox, "r");
    sandbox.assert_finding("mpi-time", &["30%", "MPI_Alltoall"]);
    sandbox.assert_finding("openmp-spinning", &["0.600 s, beside 0.800 s of work"]);
    let text = sandbox.prof("report summary").env("COLUMNS", "400").succeeds().stdout;
    assert!(text.contains("Another 0.400 s is unsampled"), "{text}");
}

#[test]
fn counters_that_took_turns_are_scaled_and_missing_ones_say_why() {
    let sandbox = Sandbox::new();
    let mut recording =
        recording(Processor { family: Some("Test".into()), peak_flops: Some(16), ..Processor::default() });
    let counter = |(quantity, factor, millions, running_ms): (Quantity, u32, u64, u64)| Counter {
        name: format!("{quantity:?}"),
        quantity,
        factor,
        count: millions * 1_000_000,
        enabled_ns: 1_000_000_000,
        running_ns: running_ms * 1_000_000,
        with_kernel: true,
    };
    let counts = [
        (Quantity::Cycles, 1, 2000, 1000),
        (Quantity::Instructions, 1, 2000, 500),
        (Quantity::DoubleFlops, 1, 250, 250),
        (Quantity::DoubleFlops, 4, 500, 500),
        (Quantity::SingleFlops, 8, 750, 1000),
        (Quantity::Branches, 1, 100, 1000),
        (Quantity::BranchMisses, 1, 1, 500),
        (Quantity::CacheMisses, 1, 0, 0),
    ];
    recording.totals.readings.counters = counts.map(counter).into();
    recording.add("main", 1000).save(&sandbox, "r");
    let summary = sandbox.report("summary -r r");
    let expected =
        [("cpi", 0.5), ("frequency_ghz", 2.0), ("dp_gflops", 5.0), ("sp_gflops", 6.0), ("fpu_utilization", 0.25)];
    for (name, value) in expected.into_iter().chain([("branch_miss_rate", 0.02)]) {
        assert_near(&summary["hpc"]["counters"][name], value, 1e-9);
    }
    for (name, reason) in [("memory_bound", "Test has no event for it"), ("cache_miss_rate", "never got its turn")] {
        assert!(summary["hpc"]["counters"][name].is_null());
        assert!(summary["unavailable"][name].as_str().unwrap().contains(reason));
    }
}
