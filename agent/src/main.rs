//! The static program that prof runs on the target. It talks to the host over one pipe.

mod analysis;
mod clock;
mod deep;
mod doctor;
mod files;
mod host;
mod inbox;
mod kernel;
mod lingering;
mod meter;
mod names;
mod observer;
mod perf;
mod procfs;
mod ptrace;
mod ranks;
mod recording;
mod sampler;
mod session;
mod stream;
mod subject;
mod sys;
mod target;
mod thinning;
mod undescribed;
mod waits;
mod workload;

use std::env;
use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use prof_protocol::{AgentMessage, HostMessage};

use host::Host;

/// The `malloc` that Zig links keeps a free list for each thread. The agent frees on one thread what it allocated on
/// another, so with that its memory would grow for as long as it runs.
#[cfg(target_env = "musl")]
#[global_allocator]
static ALLOCATOR: dlmalloc::GlobalDlmalloc = dlmalloc::GlobalDlmalloc;

fn main() -> ExitCode {
    let Err(error) = run(&env::args_os().skip(1).collect::<Vec<_>>()) else { return ExitCode::SUCCESS };
    eprintln!("prof-agent: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &[OsString]) -> Result<()> {
    let mut socket = None;
    match arguments {
        [] => {}
        [option] if option == "--version" => {
            println!("prof-agent {}", env!("CARGO_PKG_VERSION"));
            return Ok(());
        }
        [option, fd] if option == "--fd" => socket = Some(fd.to_string_lossy().parse()?),
        [option, folder] if option == "--cwd" => {
            env::set_current_dir(folder).with_context(|| format!("cannot enter {}", folder.display()))?;
        }
        _ => bail!("this program is run by prof; see `prof collect --help`"),
    }
    // Run from memory, it would have a number for a name.
    let _ = rustix::thread::set_name(c"prof-agent");
    serve(Host::connect(socket)?);
    Ok(())
}

fn serve(mut host: Host) {
    let mut collected = false;
    while !host.is_gone {
        match host.next_request() {
            Some(HostMessage::Collect(collect)) if !std::mem::replace(&mut collected, true) => {
                if let Err(failure) = session::run(&mut host, &collect) {
                    host.remove_pushed();
                    host.link.send(AgentMessage::Failed(failure));
                }
            }
            Some(HostMessage::Doctor) => host.link.send(AgentMessage::Checks(doctor::checks())),
            _ => {}
        }
    }
    if !collected {
        host.remove_pushed();
    }
}
