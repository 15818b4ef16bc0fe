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

use super::command::{self, Command};
use crate::clock::MILLISECOND_NS;
use crate::observer::{Census, Life, Surroundings};

/// The loader's exit code, in glibc and musl alike.
const LOADER_FAILED: Exit = Exit::Code(127);
/// Where the exit code is hidden, only a process this short-lived may have died loading.
const LOADING_NS: u64 = 200 * MILLISECOND_NS;
const MAX_PROGRAMS: usize = 5;
const LOADER_DEADLINE: Duration = Duration::from_secs(5);
const MAX_FOLDERS_SEARCHED: usize = 500;

pub fn find_missing(command: &Command, census: &Census, workload_exit: Option<Exit>) -> Vec<Finding> {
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
    suspects.into_iter().take(MAX_PROGRAMS).filter_map(|life| explain(life, command)).collect()
}

fn explain(life: &Life, command: &Command) -> Option<Finding> {
    let program = life.program.as_ref()?.as_path();
    let given = command.library_path().map(OsBytes::from);
    let at_launch = Surroundings { library_path: given.clone(), working_dir: command.working_dir.clone() };
    let surroundings = life.surroundings.as_ref().unwrap_or(&at_launch);
    let missing = ask_loader(program, surroundings).filter(|missing| !missing.is_empty())?;

    let shown = surroundings.library_path.as_ref().map_or("not set".to_owned(), |path| format!("\"{path}\""));
    let in_force = match life.surroundings {
        Some(_) => format!("LD_LIBRARY_PATH was {shown} when it started"),
        None => format!("It ended before its LD_LIBRARY_PATH could be read; at launch that was {shown}"),
    };
    let folders = folders_holding(&missing, [program.parent()?.parent().unwrap_or(program), &command.working_dir]);
    let named = if folders.is_empty() {
        vec!["DIR".to_owned()]
    } else {
        folders.iter().map(|folder| folder.display().to_string()).collect()
    };
    let options: Vec<String> = named.iter().map(|folder| format!("--library-path {folder}")).collect();
    let remedy = if overwrites_library_path(command, given.as_ref(), surroundings.library_path.as_ref()) {
        let kept = surroundings.library_path.iter().map(ToString::to_string);
        let path = folders.iter().map(|folder| folder.display().to_string()).chain(kept).collect::<Vec<_>>().join(":");
        format!(
            "The wrapper overwrites the variable, so --library-path and --push have no effect until it has this line \
             instead: export LD_LIBRARY_PATH=\"{path}${{LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}}\""
        )
    } else if folders.is_empty() {
        format!(
            "Name their folder on the target with {}, or copy one from the host with --push DIR.",
            options.join(" ")
        )
    } else {
        format!("Add: {} (or copy a folder from the host with --push DIR).", options.join(" "))
    };
    let message = format!("{} could not load {}. {in_force}. {remedy}", program.display(), missing.join(", "));
    Some(Finding::new("missing-library", message))
}

/// The loader itself stops at the first missing library, but lists all when asked as `ldd` asks.
fn ask_loader(program: &Path, surroundings: &Surroundings) -> Option<Vec<String>> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(program).ok()?;
    let loader = command::loader_of(&Bytes::map(&file).ok()?)?;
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
    ask.envs(surroundings.library_path.iter().map(|path| ("LD_LIBRARY_PATH", path.as_os_str())));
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
fn folders_holding(libraries: &[String], roots: [&Path; 2]) -> Vec<PathBuf> {
    let mut queue: Vec<PathBuf> = roots
        .iter()
        .rev()
        .filter(|root| root.components().count() > 2 || **root == roots[1])
        .map(|&root| root.into())
        .collect();
    let (mut wanted, mut found) = (libraries.to_vec(), Vec::new());
    for next in 0..MAX_FOLDERS_SEARCHED {
        let Some(folder) = queue.get(next).filter(|_| !wanted.is_empty()).cloned() else { break };
        if wanted.extract_if(.., |library| folder.join(library).is_file()).count() > 0 {
            found.push(folder.clone());
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten().take(10_000);
        let is_folder = |entry: &fs::DirEntry| entry.file_type().is_ok_and(|kind| kind.is_dir());
        queue.extend(
            entries
                .filter(is_folder)
                .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
                .map(|entry| entry.path()),
        );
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
    let mut script = String::new();
    let _ = File::open(&command.program).and_then(|file| file.take(1 << 20).read_to_string(&mut script));
    let code = script.lines().filter(|line| !line.trim_start().starts_with('#'));
    let mut assignments = code
        .filter_map(|line| line.split_once("LD_LIBRARY_PATH=").or_else(|| line.split_once("setenv LD_LIBRARY_PATH")));
    assignments.any(|(_, value)| !value.contains("LD_LIBRARY_PATH"))
}
