//! `prof doctor`: what works on a target, and the step that would enable the rest.

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use prof_protocol::{AgentMessage, Check, HostMessage};

use crate::transport::{self, ConnectOptions, NoAgent, TargetSpec, Unreachable};
use crate::{FAILURE, ui};

const CHECKS_TIME: Duration = Duration::from_secs(60);

#[derive(Debug, clap::Args)]
pub struct Args {
    /// The target: local, ssh:[USER@]HOST[:PORT], mic-native:N or exec:COMMAND
    #[arg(long, default_value_t, value_name = "SPEC")]
    target_system: TargetSpec,
    /// Print the checks as text, or as a JSON list
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    format: Format,
    #[command(flatten)]
    connect: ConnectOptions,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

/// Fails only where nothing could be collected at all.
pub fn run(args: Args) -> Result<ExitCode> {
    let mut checks = Vec::new();
    if let Err(error) = examine(&args, &mut checks) {
        let subject = if error.is::<Unreachable>() { "connection" } else { "agent" };
        if error.is::<NoAgent>() {
            checks.push(passed("connection", args.target_system.to_string()));
        }
        checks.push(Check { subject: subject.into(), works: false, detail: format!("{error:#}"), remedy: None });
    }
    let mut out = io::stdout().lock();
    match args.format {
        Format::Text => checks.iter().try_for_each(|check| write_check(check, &mut out))?,
        Format::Json => writeln!(out, "{}", serde_json::to_string_pretty(&checks)?)?,
    }
    let can_sample = checks.iter().any(|check| check.subject == "sampler" && check.works);
    Ok(if can_sample { ExitCode::SUCCESS } else { ExitCode::from(FAILURE) })
}

fn examine(args: &Args, checks: &mut Vec<Check>) -> Result<()> {
    let (sender, messages) = mpsc::channel();
    let start = Instant::now();
    let agent = transport::open(&args.target_system, &args.connect, move |message| drop(sender.send(message)))?;
    let time = start.elapsed().as_millis();
    checks.push(passed("connection", format!("{} in {time} ms, through {}", args.target_system, agent.route())));
    checks.push(passed("agent", format!("runs from {}", agent.path.as_deref().unwrap_or("memory"))));
    agent.link.send(HostMessage::Doctor);
    let deadline = Instant::now() + CHECKS_TIME;
    loop {
        match messages.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Ok(AgentMessage::Checks(found))) => break checks.extend(found),
            Ok(Ok(_)) => {}
            Ok(Err(why)) => return Err(agent.lost(&why)),
            Err(_) => return Err(anyhow!("its checks did not finish within {} s", CHECKS_TIME.as_secs())),
        }
    }
    agent.close();
    Ok(())
}

fn passed(subject: &str, detail: String) -> Check {
    Check { subject: subject.into(), works: true, detail, remedy: None }
}

fn write_check(check: &Check, out: &mut impl Write) -> io::Result<()> {
    let verdict = if check.works { console::style("ok").green() } else { console::style("NO").red() };
    let remedy = check.remedy.as_ref().map(|remedy| format!("\nfix: {remedy}")).unwrap_or_default();
    let text = ui::printable(&(check.detail.clone() + &remedy)).replace('\n', &format!("\n{:23}", ""));
    writeln!(out, "{verdict}  {:18} {text}", ui::printable_name(&check.subject))
}
