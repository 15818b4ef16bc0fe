//! Job scripts keep working with `vtune` replaced by `prof`.

use crate::support::recording::Recording;
use crate::support::{Place, Run, Running, Sandbox};

#[test]
fn collecting_and_reporting_run_as_typed() {
    let sandbox = Sandbox::new();
    assert!(sandbox.prof("-version").succeeds().stdout.starts_with("prof "));
    assert!(sandbox.prof("-collect hotspots /bin/ls").succeeds().stdout.contains("home"));
    assert!(sandbox.prof("-duration=20 -collect hotspots ls -la").succeeds().says("r001hs").stdout.contains("drwx"));
    sandbox.prof("-report hotspots -r r000hs -format csv -csv-delimiter comma -report-output out.csv").succeeds();
    assert!(sandbox.sh("cat out.csv").starts_with("function,module,"));
    sandbox
        .prof("-collect hotspots -knob sampling-interval=5 -return-app-exitcode -r 'x@@{at}' sh -c 'exit 4'")
        .exits(4)
        .says("every 5 ms");
    sandbox
        .prof("-collect hotspots -knob sampling-mode=hw -finalization-mode deferred true")
        .succeeds()
        .says("prof finalize -r r002ah");
    assert_eq!(sandbox.report("summary -r 'x@@{at}'")["exit_code"], 4);
}

#[test]
fn a_job_is_stopped_finalized_and_summarized() {
    let sandbox = Sandbox::new();
    sandbox.sh(r#"mkdir sysroot; gcc -O2 -g "$SRC/puppet.c" -o sysroot/full; strip sysroot/full -o a.out"#);
    let mut prof = Running::start(
        &sandbox,
        &mut sandbox.prof("-collect hpc-performance -r r000hpc ./a.out first 0.05 note ready await never"),
    );
    crate::support::wait_until("the workload is ready", || sandbox.path("log").exists());
    sandbox.prof("-r r000hpc -command stop").succeeds();
    prof.exits(0);
    sandbox.prof("-finalize -r r000hpc -search-dir all:rp=./sysroot").succeeds();
    assert!(sandbox.stacks().through("main;first").total() > 30);
    let summary =
        |knob| sandbox.prof(&format!("-report summary -r r000hpc/ -report-knob show-issues={knob}")).succeeds().stdout;
    assert!(summary("true").contains("Findings"));
    assert!(!summary("false").contains("Findings") && summary("false").contains("Elapsed Time:"));
}

#[test]
fn the_system_and_a_named_process_are_sampled() {
    let sandbox = Sandbox::new();
    sandbox.prof("-collect advanced-hotspots -duration 1 -r results").succeeds().says("the whole system");
    let place = Place::remote(&sandbox);
    place.build("puppet");
    place.sh("cp puppet app; ./app note ready until go > /dev/null 2>&1 &");
    place.wait_for("log", "ready");
    let line = "-collect hotspots -follow-child -analyze-system --duration 60 --target-process app";
    let mut prof =
        Running::start(&sandbox, &mut sandbox.prof(&format!("{line} {}", place.server.as_ref().unwrap().args())));
    crate::support::wait_until("app has a sample", || {
        sandbox.prof("command status").output().is_ok() && sandbox.stacks().through("waiting").total() > 0
    });
    place.sh("touch go");
    prof.exits(0).says("app (pid");
}

#[test]
fn a_coprocessor_is_reached_and_a_useless_knob_is_named() {
    let sandbox = Sandbox::new();
    let place = Place::remote(&sandbox);
    place.script("run.sh", "uname -n");
    let line = "-ssh-config ssh/config -v -collect=advanced-hotspots -knob collection-detail=stack-sampling \
                -target-system=mic-native:0 -no-auto-finalize";
    let run = sandbox.prof(&format!("{line} -- ./run.sh")).succeeds();
    assert_eq!(run.says("Ignored").says("collection-detail").says("prof finalize -r r000ah").stdout, "mic0\n");

    sandbox
        .prof(&format!("{line} -target-install-dir /var/tmp/vtune ./run.sh"))
        .succeeds()
        .says("Pushing the agent to /var/tmp/vtune");
    // VTune's own installation is seldom writable.
    sandbox.prof(&format!("{line} -target-install-dir /proc/vtune ./run.sh")).succeeds();
}

#[test]
fn assembly_import_and_help_are_asked_for_as_in_vtune() {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;solve", 10)]).save(&sandbox, "r");
    sandbox.prof("archive -o Packed.tar.zst").succeeds();
    sandbox.prof("-import Packed.tar.zst -r copy").succeeds();
    for (options, column) in [
        ("-source-object function=solve -group-by basic-block,address", "Instruction"),
        ("-group-by process-id,thread-id,cpuid,source-function", "TID"),
        ("-group-by address -source-object function=solve", "Instruction"),
        ("-source-object function=solve -group-by source-line", "Source"),
    ] {
        let run = sandbox.prof(&format!("-report hotspots -r copy {options}")).succeeds();
        assert!(run.stdout.contains(column) && !run.stderr.contains("Ignored"), "{options}: {}", run.stdout);
    }
    assert!(sandbox.prof("-help collect").succeeds().stdout.contains("--sampling-interval"));
    sandbox.prof("-collect-with runsa ls").exits(2).says("-event NAME");
}

#[test]
fn a_quiet_run_prints_only_what_is_odd() {
    let sandbox = Sandbox::new();
    let place = Place::remote(&sandbox);
    place.build("puppet");
    let line = format!("-collect hotspots -quiet -no-summary {}", place.server.as_ref().unwrap().args());
    // On a busy machine there is a finding even here.
    let said = sandbox.prof(&format!("{line} ./puppet first 0.3")).succeeds().stderr;
    assert!(said.is_empty() || said.starts_with("Findings\n") && !said.contains("Elapsed Time"), "{said}");
    assert!(sandbox.stacks().percent("first") > 90.0);
    let failed = sandbox.prof(&format!("{line} false")).exits(1);
    assert!(failed.stderr.starts_with("Findings\n") && !failed.says("workload-failed").stderr.contains("Elapsed"));
}

#[test]
fn mistakes_get_a_suggestion() {
    let sandbox = Sandbox::new();
    sandbox.prof("-collect hotspots -duraton 5 ls").exits(2).says("did you mean -duration?");
    sandbox.prof("-collect memory-access ls").exits(2).says("hpc-performance");
    sandbox.prof("-r r000hs").exits(2).says("give one action");
    sandbox.prof("-collect").exits(2).says("needs a value");
}
