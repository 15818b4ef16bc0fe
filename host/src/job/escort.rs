//! Keeps a rank's program going when prof cannot sample it. A launcher ends the whole job if one of the
//! processes that it started exits early.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io, path, thread};

use prof_protocol::{Exit, Launch, OsBytes};
use rustix::io::Errno;
use rustix::process::{Pid, WaitId, WaitIdOptions, WaitOptions, getpid, set_child_subreaper, waitid, waitpid};

const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const LOOK_EVERY: Duration = Duration::from_millis(100);
/// A dying agent closes its link a moment before its children pass to prof.
const LOOKS_AFTER_END: u32 = 10;

/// Should the agent die, its workload becomes prof's child.
pub fn adopt_orphans() {
    let _ = set_child_subreaper(Some(getpid()));
}

/// Whether an agent that failed has left a child, which may be the program. It must not run twice.
pub fn may_have_launched() -> bool {
    let any_child = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    waitid(WaitId::All, any_child).is_ok()
}

/// `None` where the agent took the exit status with it. Signals are not passed on: launchers send them to the
/// whole process group.
pub fn wait_for_orphan(pid: u32) -> Option<Exit> {
    let process = Pid::from_raw(pid.try_into().ok()?)?;
    let mut looks = 0;
    while looks < LOOKS_AFTER_END {
        match waitpid(Some(process), WaitOptions::empty()) {
            Ok(Some((_, status))) => {
                let signal = status.terminating_signal().map(|signal| Exit::Signal(signal as u8));
                return signal.or(status.exit_status().map(|code| Exit::Code(code as u8)));
            }
            Err(Errno::INTR) => {}
            _ => {
                let program = fs::read_link(format!("/proc/{pid}/exe"));
                looks += u32::from(program.is_err_and(|error| error.kind() == io::ErrorKind::NotFound));
                thread::sleep(LOOK_EVERY);
            }
        }
    }
    None
}

/// Replaces prof with the program, and returns only if that fails. `restore` undoes what prof did to its process.
pub fn run_unprofiled(launch: &Launch, restore: impl FnOnce(&mut Command)) -> io::Error {
    let Some((program, arguments)) = launch.command.split_first() else { return io::ErrorKind::NotFound.into() };
    // All this as the agent does it, which tries the working folder after `PATH`.
    let working_dir = launch.working_dir.as_ref().map(from_home);
    if let Some(Err(error)) = working_dir.as_ref().map(env::set_current_dir) {
        return error;
    }
    let (program, search) = (from_home(program), variable(launch, "PATH").unwrap_or_default());
    let is_on_path = env::split_paths(&search).any(|folder| folder.join(&program).is_file());
    let mut command = Command::new(if is_on_path { program.clone() } else { Path::new(".").join(&program) });
    command.envs(working_dir.and_then(|_| Some(("PWD", env::current_dir().ok()?))));
    command.arg0(program).args(arguments.iter().map(|word| word.as_os_str()));
    command.envs(launch.env.iter().map(|(name, value)| (name.as_os_str(), value.as_os_str())));
    command.envs(library_path(launch).map(|folders| (LIBRARY_PATH, folders)));
    let _ = set_child_subreaper(None);
    restore(&mut command);
    command.exec()
}

fn library_path(launch: &Launch) -> Option<OsString> {
    let inherited = variable(launch, LIBRARY_PATH);
    let added = launch.library_path.iter().filter_map(|folder| Some(path::absolute(from_home(folder)).ok()?.into()));
    let folders: Vec<OsString> = added.chain(inherited.filter(|folders| !folders.is_empty())).collect();
    (!launch.library_path.is_empty()).then(|| folders.join(":".as_ref()))
}

/// The value that the program gets.
fn variable(launch: &Launch, name: &str) -> Option<OsString> {
    let given = launch.env.iter().rfind(|(given, _)| given.as_os_str() == name);
    given.map(|(_, value)| value.as_os_str().into()).or_else(|| env::var_os(name))
}

fn from_home(path: &OsBytes) -> PathBuf {
    let path = path.as_path();
    path.strip_prefix("~").ok().zip(env::home_dir()).map_or(path.to_owned(), |(rest, home)| home.join(rest))
}
