//! Finds the command to run and makes its environment, and says why it could not be run.

use std::env;
use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use prof_elf::Bytes;
use prof_protocol::{Arch, Failure, FailureKind, Launch, OsBytes};
use rustix::fs::{Access, StatVfsMountFlags};

pub const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";
const DEFAULT_PATH: &str = "/usr/local/bin:/usr/bin:/bin";
/// How many scripts the kernel follows, each the interpreter of the one before.
const MAX_SCRIPTS: usize = 5;

pub struct Command {
    /// Absolute.
    pub program: PathBuf,
    /// As typed, or as found on the `PATH`. It is a script's `$0`.
    found: PathBuf,
    /// With the program's name first.
    words: Vec<OsString>,
    pub environment: Vec<(OsString, OsString)>,
    pub working_dir: PathBuf,
}

impl Command {
    pub fn resolve(launch: &Launch) -> Result<Command, Failure> {
        let working_dir = working_dir(launch.working_dir.as_ref())?;
        let environment = environment(launch, &working_dir);
        let words = launch.command.iter().map(|word| word.as_os_str().to_owned()).collect();
        let typed = from_home(launch.command.first().unwrap_or(&OsBytes::default()));
        let found = if typed.as_os_str().as_bytes().contains(&b'/') {
            typed.clone()
        } else {
            search(&typed, value(&environment, "PATH").unwrap_or(DEFAULT_PATH.as_ref()), &working_dir)?
        };
        let program: PathBuf = working_dir.join(&found).components().collect();
        if let Err(error) = program.metadata() {
            let kind = if error.kind() == io::ErrorKind::PermissionDenied {
                FailureKind::CommandNotRunnable
            } else {
                FailureKind::CommandNotFound
            };
            let hint =
                if typed.is_relative() { ", or name the folder that it is in with --app-working-dir" } else { "" };
            let remedy = shell_syntax_remedy(&typed).map_or(format!("check the path{hint}"), str::to_owned);
            return Err(Failure {
                kind,
                message: format!("cannot run {}: {}; {remedy}", program.display(), cause(&error)),
            });
        }
        Ok(Command { program, found, words, environment, working_dir })
    }

    pub fn arguments(&self) -> &[OsString] {
        self.words.get(1..).unwrap_or_default()
    }

    /// The path and the words for `execve`. A script without a `#!` line goes to `sh`, as it does in a shell.
    pub fn invocation(&self) -> (&Path, Vec<OsString>) {
        let head = head(&self.program);
        if is_runnable(&self.program) && !head.is_empty() && !head.starts_with(b"#!") && !head.contains(&0) {
            return ("/bin/sh".as_ref(), [&["sh".into(), self.found.clone().into()], self.arguments()].concat());
        }
        (&self.found, self.words.clone())
    }

    pub fn library_path(&self) -> Option<&OsStr> {
        value(&self.environment, LIBRARY_PATH)
    }

    /// `execve` has one error number for many causes.
    pub fn explain(&self, error: &io::Error) -> Failure {
        let why = why_unrunnable(&self.program).unwrap_or_else(|| cause(error));
        let kind = if error.kind() == io::ErrorKind::NotFound {
            FailureKind::CommandNotFound
        } else {
            FailureKind::CommandNotRunnable
        };
        Failure { kind, message: format!("cannot run {}: {why}", self.program.display()) }
    }
}

/// Why the kernel would refuse this file, with the remedy.
pub fn why_unrunnable(program: &Path) -> Option<String> {
    why_unrunnable_after(program, 0)
}

fn why_unrunnable_after(program: &Path, scripts: usize) -> Option<String> {
    let path = program.display();
    if program.is_dir() {
        return Some("it is a folder; name a program in it".to_owned());
    }
    if rustix::fs::statvfs(program).is_ok_and(|mount| mount.f_flag.contains(StatVfsMountFlags::NOEXEC)) {
        return Some("its file system is mounted noexec; copy it elsewhere".to_owned());
    }
    if !is_runnable(program) {
        return Some(format!("it lacks the permission to run; give it with: chmod +x {path}"));
    }
    let head = head(program);
    if let Some(line) = head.strip_prefix(b"#!").and_then(|rest| rest.split(|&byte| byte == b'\n').next()) {
        if line.ends_with(b"\r") {
            return Some(format!("its {}", crlf_remedy(program)));
        }
        if scripts == MAX_SCRIPTS {
            return Some(
                "too many scripts name each other as interpreter; name a program in the first line".to_owned(),
            );
        }
        let interpreter = Path::new(OsStr::from_bytes(line.trim_ascii().split(u8::is_ascii_whitespace).next()?));
        let why = match interpreter.exists() {
            true => format!("cannot run: {}", why_unrunnable_after(interpreter, scripts + 1)?),
            false => "does not exist; install it, or mend the script's first line".to_owned(),
        };
        return Some(format!("its interpreter {} {why}", interpreter.display()));
    }
    if !head.starts_with(b"\x7fELF") {
        return head
            .contains(&0)
            .then(|| "it is neither a Linux program nor a script; build it for the target".to_owned());
    }
    let bytes = Bytes::map(&File::open(program).ok()?).ok()?;
    let arch = prof_elf::arch(&bytes);
    let machine = rustix::system::uname().machine().to_string_lossy().into_owned();
    if arch.map(Arch::narrow) != Some(Arch::NATIVE.narrow()) {
        let built_for = arch.map_or("another architecture", Arch::name);
        return Some(format!(
            "it is built for {built_for}, and this machine is {machine}; build it for {machine}, or name its target with --target-system"
        ));
    }
    let loader = prof_elf::loader(&bytes).filter(|loader| !loader.exists())?;
    Some(format!(
        "its loader {} does not exist on this {machine} machine; link it against the target's C library, or statically",
        loader.display()
    ))
}

pub fn crlf_remedy(script: &Path) -> String {
    format!("lines end in CRLF, as Windows saves them; mend it with: sed -i 's/\\r$//' {}", script.display())
}

fn head(path: &Path) -> Vec<u8> {
    let mut head = Vec::new();
    if path.is_file() {
        let _ = File::open(path).and_then(|file| file.take(256).read_to_end(&mut head));
    }
    head
}

fn is_runnable(path: &Path) -> bool {
    rustix::fs::access(path, Access::EXEC_OK).is_ok()
}

fn cause(error: &io::Error) -> String {
    if error.kind() == io::ErrorKind::NotFound { "it does not exist".to_owned() } else { error.to_string() }
}

fn value<'a>(environment: &'a [(OsString, OsString)], name: &str) -> Option<&'a OsStr> {
    environment.iter().find(|(key, _)| key == name).map(|(_, value)| &**value)
}

/// No shell stands between the user and the target, so `~` is expanded here.
pub fn from_home(path: &OsBytes) -> PathBuf {
    let path = path.as_path();
    path.strip_prefix("~").ok().zip(env::home_dir()).map_or(path.to_owned(), |(rest, home)| home.join(rest))
}

fn working_dir(asked: Option<&OsBytes>) -> Result<PathBuf, Failure> {
    let asked = asked.map_or(".".into(), from_home);
    let enter = || -> io::Result<PathBuf> {
        let path: PathBuf = std::path::absolute(&asked)?.components().collect();
        path.join(".").metadata().map(|_| path)
    };
    enter().map_err(|error| Failure {
        kind: FailureKind::Other,
        message: format!(
            "cannot enter the working folder {}: {}; name another with --app-working-dir",
            asked.display(),
            cause(&error)
        ),
    })
}

fn environment(launch: &Launch, working_dir: &Path) -> Vec<(OsString, OsString)> {
    let mut all: Vec<(OsString, OsString)> = env::vars_os().collect();
    let set = |all: &mut Vec<(OsString, OsString)>, name: &OsStr, value: &OsStr| {
        all.retain(|(key, _)| key != name);
        all.push((name.to_owned(), value.to_owned()));
    };
    if launch.working_dir.is_some() {
        set(&mut all, "PWD".as_ref(), working_dir.as_os_str());
    }
    for (name, value) in &launch.env {
        set(&mut all, name.as_os_str(), value.as_os_str());
    }
    if !launch.library_path.is_empty() {
        // Absolute, so that they still hold after a wrapper changes its folder.
        let absolute = |folder| working_dir.join(from_home(folder)).components().collect::<PathBuf>().into_os_string();
        let inherited = value(&all, LIBRARY_PATH).filter(|path| !path.is_empty()).map(OsStr::to_owned);
        let folders: Vec<OsString> = launch.library_path.iter().map(absolute).chain(inherited).collect();
        set(&mut all, LIBRARY_PATH.as_ref(), &folders.join(":".as_ref()));
    }
    all
}

/// Looks through `PATH` as a shell does, and then in the working folder.
fn search(name: &Path, path: &OsStr, working_dir: &Path) -> Result<PathBuf, Failure> {
    let candidates = env::split_paths(path).chain([".".into()]).map(|folder| folder.join(name));
    let files: Vec<PathBuf> = candidates.filter(|file| working_dir.join(file).is_file()).collect();
    let found = files.iter().find(|file| is_runnable(&working_dir.join(file))).or(files.first());
    found.cloned().ok_or_else(|| Failure {
        kind: FailureKind::CommandNotFound,
        message: format!(
            "command not found: {} is neither in {} nor on the PATH ({}); {}",
            name.display(),
            working_dir.display(),
            path.display(),
            shell_syntax_remedy(name).unwrap_or("give its full path"),
        ),
    })
}

/// For a program's name that only a shell would make sense of.
fn shell_syntax_remedy(typed: &Path) -> Option<&'static str> {
    match typed.as_os_str().as_bytes().iter().find(|byte| b"= ".contains(byte))? {
        b'=' => Some("to set a variable, put --env NAME=VALUE before the command"),
        _ => Some("if these are several words, leave out the quotes, or put sh -c before them"),
    }
}
