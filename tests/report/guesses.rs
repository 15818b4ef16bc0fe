//! What a newcomer types before reading the manual.

use crate::support::recording::Recording;
use crate::support::{Run, Sandbox};

fn saved() -> Sandbox {
    let sandbox = Sandbox::new();
    Recording::of(&[("main;solve", 10)]).save(&sandbox, "before");
    sandbox
}

#[test]
fn a_wrong_guess_is_answered_with_what_to_type() {
    let sandbox = saved();
    sandbox.write("perf.data", "");
    sandbox.write("app-dbg.deb", "");
    for (line, code, hint) in [
        ("record -g ./app", 2, "prof collect -- COMMAND"),
        ("./app", 2, "prof collect -- ./app"),
        ("collect -g ./app", 2, "always takes stacks"),
        ("-v collect -F 99 ./app", 2, "--sampling-interval"),
        ("collect --target board ./app", 2, "--target-system"),
        ("collect threading -- ./app", 2, "-a threading"),
        ("report --sort dso", 2, "--group-by"),
        ("report callers", 2, "callstacks --function"),
        ("report hotspots --sort wait", 125, "-a threading"),
        ("report hotspots --filter 'function=*OLV*'", 0, "such as solve"),
        ("report callstacks --function Solve", 0, "such as solve"),
        ("report hotspots --filter module=app", 0, "--group-by module"),
        ("report top-down --sort total", 0, "no use for it here: --sort"),
        ("report bottom-up", 2, "prof report callstacks"),
        ("-report gprof-cc", 2, "prof report callstacks"),
        ("-report summary -format html", 2, "prof view"),
        ("-report hotspots -group-by address", 2, "prof report asm"),
        ("report -o flame.svg", 2, "prof export -o flame.svg"),
        ("report before", 2, "-r before"),
        ("report hotspots before", 2, "-r before"),
        ("view before", 2, "-r before"),
        ("export -o out", 2, "--format folded"),
        ("report -r perf.data", 125, "prof import perf.data"),
        ("finalize --search-dir app-dbg.deb", 125, "dpkg -x"),
        ("report top-down --group-by dso", 0, "no use for it here: --group-by"),
        ("report hotspots --min-percent 5", 0, "no use for it here: --min-percent"),
    ] {
        let run = sandbox.prof(line).exits(code);
        assert!(!run.says(hint).stderr.contains("similar") && !run.stderr.contains("as a value"), "{}", run.stderr);
    }
    sandbox.prof("reprot").exits(2).says("'report'");
}

#[test]
fn an_export_takes_its_format_from_the_file_name() {
    let sandbox = saved();
    for (options, start) in
        [("x.svg", "<?xml"), ("x.folded", "app;"), ("x.json", "{"), ("y.svg --format folded", "app;")]
    {
        sandbox.prof(&format!("export -o {options}")).succeeds();
        assert!(sandbox.sh(&format!("cat {}", options.split(' ').next().unwrap())).starts_with(start), "{options}");
    }
}

#[test]
fn a_table_takes_its_format_from_the_file_name() {
    let sandbox = saved();
    for (line, file, start) in [
        ("report hotspots", "x.csv", "function,"),
        ("report", "x.JSON", "{"),
        ("diff before before", "y.csv", "function,"),
        ("report hotspots --format text", "z.csv", "Self"),
        ("report hotspots", "x.txt", "Self"),
    ] {
        sandbox.prof(&format!("{line} -o {file}")).succeeds();
        assert!(sandbox.sh(&format!("cat {file}")).starts_with(start), "{line} -o {file}");
    }
}

#[test]
fn a_folder_of_packed_packages_is_called_so() {
    let sandbox = saved();
    sandbox.sh("mkdir -p debs/pool other; touch debs/pool/app-dbg.deb; cp /bin/true other");
    let finalize = || sandbox.prof("finalize --search-dir other --search-dir debs").succeeds().stderr;
    assert_eq!(finalize().matches("app-dbg.deb is a package; unpack it").count(), 1);
    sandbox.sh("cp /bin/true debs");
    assert!(!finalize().contains("is a package"));
}

#[test]
fn source_names_the_function_that_it_chose() {
    let text = saved().prof("report source").succeeds().stdout;
    assert!(text.starts_with("solve in libapp.so\n"), "{text}");
}
