//! Explains a program that could not load its libraries.

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{self, Stdio};
use std::sync::mpsc;
use std::time::Duration;
use std::{env, thread};

use prof_elf::Bytes;
use prof_protocol::{Exit, Finding, OsBytes};

use super::command::{Command, LIBRARY_PATH};
use super::script::{Call, Script};
use crate::clock::MILLISECOND_NS;
use crate::observer::{Census, Life, Surroundings};
use crate::sys;

/// The loader's exit code, in glibc and musl alike.
const LOADER_FAILED: Exit = Exit::Code(127);
/// Where the exit code is hidden, only a process this short-lived may have died loading.
const LOADING_NS: u64 = 200 * MILLISECOND_NS;
const MAX_PROGRAMS: usize = 5;
const LOADER_DEADLINE: Duration = Duration::from_secs(5);
const MAX_FOLDERS_SEARCHED: usize = 500;

pub fn find_missing(
    command: &Command,
    census: &Census,
    workload_exit: Option<Exit>,
    run_folder: Option<&Path>,
) -> Vec<Finding> {
    let is_suspect = |life: &&Life| match life.exit {
        Some(exit) => exit == LOADER_FAILED,
        None => {
            life.duration_ns() < LOADING_NS && (life.surroundings.is_some() || workload_exit == Some(LOADER_FAILED))
        }
    };
    let mut suspects: Vec<&Life> =
        census.doubtful.iter().rev().filter(is_suspect).filter(|life| life.program.is_some()).collect();
    suspects.sort_by_key(|life| {
        (life.exit.is_none(), life.program.as_ref().map(|path| (path.as_path().starts_with("/usr"), path)))
    });
    suspects.dedup_by_key(|life| &life.program);
    let calls = Script::of(command).calls(command);
    let explain_life = |life: &Life| {
        let program = life.program.as_ref()?.as_path();
        let is_same = |call: &&Call| fs::canonicalize(&call.program).is_ok_and(|path| path == program);
        let evidence = match &life.surroundings {
            Some(surroundings) => Evidence::Seen(surroundings),
            None => calls.iter().find(is_same).map_or(Evidence::Launch, Evidence::Script),
        };
        explain(program, evidence, command, run_folder)
    };
    let mut findings: Vec<Finding> = suspects.into_iter().take(MAX_PROGRAMS).filter_map(explain_life).collect();

    // A program that dies loading may be gone before any sampler sees it.
    let (user_ns, system_ns) = sys::reaped_children_times();
    let was_short = matches!(workload_exit, Some(Exit::Code(_))) && user_ns + system_ns < LOADING_NS;
    if findings.is_empty() {
        let may_have_failed = |call: &&Call| workload_exit == Some(LOADER_FAILED) || (was_short && call.is_certain);
        let named = calls.iter().filter(may_have_failed).filter(|call| call.program.is_file()).take(MAX_PROGRAMS);
        findings.extend(named.filter_map(|call| explain(&call.program, Evidence::Script(call), command, run_folder)));
        findings.dedup();
    }
    findings
}

/// Where a program's `LD_LIBRARY_PATH` is known from.
enum Evidence<'a> {
    Seen(&'a Surroundings),
    Script(&'a Call),
    Launch,
}

fn explain(program: &Path, evidence: Evidence, command: &Command, run_folder: Option<&Path>) -> Option<Finding> {
    let given = command.library_path().map(OsBytes::from);
    let surroundings = match evidence {
        Evidence::Seen(surroundings) => surroundings.clone(),
        Evidence::Script(call) => call.surroundings.clone(),
        Evidence::Launch => Surroundings { library_path: given.clone(), working_dir: command.working_dir.clone() },
    };
    let missing = ask_loader(program, &surroundings).filter(|missing| !missing.is_empty())?;

    let shown = surroundings.library_path.as_ref().map_or("not set".to_owned(), |path| format!("\"{path}\""));
    let in_force = match evidence {
        Evidence::Seen(_) => format!("LD_LIBRARY_PATH was {shown} when it started"),
        Evidence::Script(_) => format!("As far as the script's text shows, LD_LIBRARY_PATH was {shown}"),
        Evidence::Launch => format!("It ended before its LD_LIBRARY_PATH could be read; at launch that was {shown}"),
    };
    let mut folders = folders_holding(&missing, program, &command.working_dir);
    let options = |folders: &[PathBuf]| {
        let options = folders.iter().map(|folder| option_for(folder, &command.working_dir, run_folder));
        options.collect::<Vec<_>>().join(" ")
    };
    let remedy = if overwrites_library_path(command, given.as_ref(), surroundings.library_path.as_ref()) {
        folders.extend(surroundings.library_path.iter().flat_map(|path| env::split_paths(path.as_os_str())));
        let (pushed, lasting): (Vec<_>, Vec<_>) =
            folders.into_iter().partition(|folder| run_folder.is_some_and(|run| folder.starts_with(run)));
        let path = lasting.iter().map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(":");
        let first =
            if pushed.is_empty() { String::new() } else { format!("Add: {} and mend the wrapper. ", options(&pushed)) };
        format!(
            "{first}The wrapper overwrites the variable, so --library-path and --push have no effect until it has this \
             line instead: export LD_LIBRARY_PATH=\"{path}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\""
        )
    } else if folders.is_empty() {
        "Name their folder on the target with --library-path DIR, or copy one from the host with --push DIR.".to_owned()
    } else {
        format!("Add: {} (or copy a folder from the host with --push DIR).", options(&folders))
    };
    let message = format!("{} could not load {}. {in_force}. {remedy}", program.display(), missing.join(", "));
    Some(Finding::new("missing-library", message))
}

/// The next run has another run folder, so a pushed folder is named from the working folder, or pushed by itself.
fn option_for(folder: &Path, working_dir: &Path, run_folder: Option<&Path>) -> String {
    let within = |path: &Path| Some(path.strip_prefix(run_folder?).ok()?.to_owned());
    match (within(folder), within(working_dir)) {
        (None, _) => format!("--library-path {}", folder.display()),
        (Some(pushed), None) => format!("--push {}", pushed.display()),
        (Some(pushed), Some(start)) => {
            format!("--library-path ./{}{}", "../".repeat(start.components().count()), pushed.display())
        }
    }
}

/// The loader itself stops at the first missing library, but lists all when asked as `ldd` asks.
fn ask_loader(program: &Path, surroundings: &Surroundings) -> Option<Vec<String>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(program).ok()?;
    let loader = prof_elf::loader(&Bytes::map(&file).ok()?)?;
    let mut ask = process::Command::new(&loader);
    // A program names its loader and can make it run code, so root lends its rights to no other user's.
    let places = program.ancestors().map(fs::symlink_metadata).chain([file.metadata()]);
    let foreign = places.collect::<Result<Vec<_>, _>>().ok()?.into_iter().find(|place| place.uid() != 0);
    if let Some(place) = foreign.filter(|_| rustix::process::geteuid().is_root()) {
        ask.uid(place.uid()).gid(place.gid());
    }
    // Another loader might take the same words to mean "run it".
    match loader.file_name()?.to_str()? {
        name if name.starts_with("ld-musl") => ask.env_clear().arg("--list"),
        name if name.starts_with("ld-linux") => ask.env_clear().env("LD_TRACE_LOADED_OBJECTS", "1"),
        _ => return None,
    };
    ask.envs(surroundings.library_path.iter().map(|path| (LIBRARY_PATH, path.as_os_str())));
    let (mut output, sink) = std::io::pipe().ok()?;
    ask.arg(program)
        .current_dir(&surroundings.working_dir)
        .stdin(Stdio::null())
        .stdout(sink.try_clone().ok()?)
        .stderr(sink);
    let mut child = ask.spawn().ok()?;
    drop(ask);
    let (sender, answer) = mpsc::channel();
    let read = move || {
        let mut text = Vec::new();
        output.read_to_end(&mut text).map(|_| sender.send(text))
    };
    let text = thread::Builder::new().spawn(read).ok().and_then(|_| answer.recv_timeout(LOADER_DEADLINE).ok());
    let _ = child.kill().and_then(|()| child.wait());
    let mut missing = Vec::new();
    for line in String::from_utf8_lossy(&text?).lines() {
        let by_musl = || Some(line.strip_prefix("Error loading shared library ")?.split_once(": ")?.0);
        let name = line.trim().strip_suffix(" => not found").or_else(by_musl).map(str::to_owned);
        missing.extend(name.filter(|name| !missing.contains(name)));
    }
    Some(missing)
}

/// Libraries are often just beside the program. Nearer folders are looked at first.
fn folders_holding(libraries: &[String], program: &Path, working_dir: &Path) -> Vec<PathBuf> {
    // As `/opt/app` for `/opt/app/bin/app`, but not all of `/usr`.
    let prefix = program.ancestors().nth(2).filter(|prefix| prefix.components().count() > 2);
    let mut queue: Vec<PathBuf> = [working_dir].into_iter().chain(prefix).map(Into::into).collect();
    let (mut wanted, mut found) = (libraries.to_vec(), Vec::new());
    for next in 0..MAX_FOLDERS_SEARCHED {
        let Some(folder) = queue.get(next).filter(|_| !wanted.is_empty()).cloned() else { break };
        if wanted.extract_if(.., |library| folder.join(library).is_file()).count() > 0 {
            found.push(folder.clone());
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(10_000);
        let is_visible_folder = |entry: &fs::DirEntry| {
            entry.file_type().is_ok_and(|kind| kind.is_dir()) && !entry.file_name().as_encoded_bytes().starts_with(b".")
        };
        queue.extend(entries.filter(is_visible_folder).map(|entry| entry.path()));
        queue.truncate(MAX_FOLDERS_SEARCHED);
    }
    found
}

/// Where prof passed no path in, only the script's text can tell whether it would have kept one.
fn overwrites_library_path(command: &Command, given: Option<&OsBytes>, in_force: Option<&OsBytes>) -> bool {
    let folders = |path: Option<&OsBytes>| -> Vec<PathBuf> {
        path.iter().flat_map(|path| env::split_paths(path.as_os_str())).collect()
    };
    if given.is_some_and(|path| !path.0.is_empty()) {
        let in_force = folders(in_force);
        return !folders(given).iter().all(|folder| in_force.contains(folder));
    }
    let script = Script::of(command).text;
    let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut assignments = code
        .filter_map(|line| line.split_once("LD_LIBRARY_PATH=").or_else(|| line.split_once("setenv LD_LIBRARY_PATH")));
    assignments.any(|(_, value)| !value.contains("LD_LIBRARY_PATH"))
}
