//! `prof collect`: its options, and the checks that turn them into one job.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, bail};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{ValueEnum, ValueHint};
use jiff::SignedDuration;
use prof_protocol::{Analysis, Collect, Launch, OsBytes, Sampler, Sampling, Subject, Surroundings};

use super::finalize::check_source_dirs;
use super::{split_pair, usage};
use crate::collect::{self, Collected, Job};
use crate::locate::SearchDirs;
use crate::report::Output;
use crate::result::ResultDir;
use crate::summary::Summary;
use crate::transport::{ConnectOptions, TargetSpec};
use crate::{finalize, push, report, ui};

#[derive(Debug, clap::Args)]
#[command(after_help = "Examples:
  prof collect -- ./app
  prof collect --target-system ssh:mic0 -- ./run.sh
  prof collect --target-system ssh:board --push ./app -- ./app
  prof collect --target-process app --duration 10")]
pub struct Args {
    /// The workload, with its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
    /// A new or empty folder; @@@ stands for the next number [default: r@@@{at}]
    #[arg(short, long, value_name = "DIR")]
    result_dir: Option<PathBuf>,
    /// local, ssh:[USER@]HOST[:PORT], mic-native:N or exec:COMMAND
    #[arg(long, value_name = "SPEC", default_value = "local")]
    target_system: TargetSpec,

    /// What to measure
    #[arg(short, long, default_value = "hotspots", ignore_case = true, help_heading = "Sampling")]
    analysis: AnalysisArg,
    /// Milliseconds of CPU time between samples, from 0.01 [default: 1]
    #[arg(long, value_name = "MS", value_parser = interval_ns, help_heading = "Sampling")]
    sampling_interval: Option<u64>,
    /// perf events, or ptrace, which needs no permission
    #[arg(long, default_value = "auto", ignore_case = true, help_heading = "Sampling")]
    sampler: SamplerArg,
    /// Also sample on these events, such as cycles,cache-misses, page-faults:period=1, r01c2 or cpu/event=0xc2/
    #[arg(short, long, value_name = "NAME,...", help_heading = "Sampling")]
    event: Vec<String>,

    /// Set a variable for the workload
    #[arg(long, value_name = "K=V", value_parser = OsStringValueParser::new().try_map(variable))]
    #[arg(requires = "command", help_heading = "Workload")]
    env: Vec<(OsBytes, OsBytes)>,
    /// Prepend a folder of the target to LD_LIBRARY_PATH
    #[arg(long, value_name = "DIR", requires = "command", help_heading = "Workload")]
    library_path: Vec<OsString>,
    /// The working folder on the target [default: the login folder; locally, the current one]
    #[arg(long, value_name = "DIR", requires = "command", help_heading = "Workload")]
    app_working_dir: Option<OsString>,
    /// Copy a program, script or folder of libraries to a fresh working folder on the target
    #[arg(long, value_name = "PATH", requires = "command", help_heading = "Workload")]
    push: Vec<PathBuf>,

    /// Attach to a running process, and leave it running
    #[arg(long, value_name = "PID", conflicts_with_all = ["command", "target_process"], help_heading = "Whom")]
    target_pid: Option<u32>,
    /// Attach to the one process of this name, or to the one that started all others of it
    #[arg(long, value_name = "NAME", conflicts_with = "command", help_heading = "Whom")]
    target_process: Option<OsString>,
    /// Sample every process of the target
    #[arg(long, help_heading = "Whom")]
    analyze_system: bool,
    /// Sample threads, but no child processes
    #[arg(long, conflicts_with = "analyze_system", help_heading = "Whom")]
    no_follow_child: bool,

    /// Stop after this many seconds, and end a launched workload
    #[arg(short, long, value_name = "S", value_parser = seconds_as_ns, help_heading = "When")]
    duration: Option<u64>,
    /// Take no samples until `prof command resume`
    #[arg(long, help_heading = "When")]
    start_paused: bool,
    /// Start paused, and resume after this many seconds
    #[arg(long, value_name = "S", value_parser = seconds_as_ns, help_heading = "When")]
    resume_after: Option<u64>,
    /// Thin the samples so that they stay under this size; 0 for no limit
    #[arg(long, value_name = "MB", default_value = "1000", value_parser = limit_bytes, help_heading = "When")]
    data_limit: u64,

    /// Look for modules and debug files in this folder of the host, recursively
    #[arg(long, value_name = "DIR", help_heading = "Finalizing")]
    search_dir: Vec<PathBuf>,
    /// Keep the pointers on stacks that cannot be unwound now, for `finalize` to unwind with debug files that come later
    #[arg(long, help_heading = "Finalizing")]
    raw_stacks: bool,
    /// Look for source files in this folder of the host
    #[arg(long, value_name = "DIR", help_heading = "Finalizing")]
    source_search_dir: Vec<PathBuf>,
    /// Leave finalizing to `prof finalize`; the target is not needed for it
    #[arg(long, help_heading = "Finalizing")]
    no_auto_finalize: bool,
    /// Print only the findings, and not the rest of the summary
    #[arg(long, help_heading = "Finalizing")]
    no_summary: bool,

    #[command(flatten)]
    connect: ConnectOptions,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum AnalysisArg {
    /// CPU time, by the clock
    Hotspots,
    /// CPU time, by hardware cycles where they work
    AdvancedHotspots,
    /// CPU time and waits
    Threading,
    /// Core utilization, imbalance and vectorization
    HpcPerformance,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum SamplerArg {
    Auto,
    Perf,
    Ptrace,
}

pub fn run(args: Args) -> Result<ExitCode> {
    let (auto_finalize, source_dirs) = (!args.no_auto_finalize, args.source_search_dir.clone());
    let only_findings = args.no_summary;
    let job = job(args)?;
    let options = finalize::Options { search: Arc::clone(&job.search), source_dirs };
    let Collected { code, to_summarize } = collect::run(job)?;
    if let Some(result) = to_summarize {
        let later = result.finalize_command();
        match summarize(&result, auto_finalize.then_some(&options), only_findings) {
            Ok(()) if auto_finalize => {}
            Ok(()) => ui::say(format_args!("To finalize, with or without the target: {later} [--search-dir DIR]")),
            Err(error) => ui::say(format_args!("error: {error:#}\nThe samples are kept. To try again: {later}")),
        }
    }
    Ok(code.into())
}

fn summarize(result: &ResultDir, finalizing: Option<&finalize::Options>, only_findings: bool) -> Result<()> {
    let profile = finalizing.map(|options| finalize::run(result, options)).transpose()?;
    let summary = match &profile {
        Some(profile) => report::brief_summary(profile),
        None => Summary::of_run(&finalize::survey(result)?),
    };
    let mut text = if only_findings { Vec::new() } else { vec![b'\n'] };
    let mut output = Output::for_stderr(&mut text);
    if only_findings {
        report::findings(&summary, &mut output)?;
    } else {
        report::summary(&summary, profile.as_ref(), &mut output)?;
    }
    let _ = io::stderr().write_all(&text);
    Ok(())
}

fn job(args: Args) -> Result<Job> {
    if args.resume_after.zip(args.duration).is_some_and(|(resume, duration)| resume >= duration) {
        bail!(usage("--duration counts the paused time too, so it must be longer than --resume-after"));
    }
    if let [first, dashes, ..] = &args.command[..]
        && dashes == "--"
        && AnalysisArg::from_str(&first.to_string_lossy(), true).is_ok()
    {
        bail!(usage(&format!("name the analysis with -a {}", first.display())));
    }
    check_source_dirs(&args.source_search_dir)?;
    let subject = subject(&args)?;
    let push = push::Plan::new(&args.push)?;
    let search_dirs = args.search_dir.into_iter().chain(push.originals()).collect();
    let analysis = match args.analysis {
        AnalysisArg::Hotspots => Analysis::Hotspots,
        AnalysisArg::AdvancedHotspots => Analysis::AdvancedHotspots,
        AnalysisArg::Threading => Analysis::Threading,
        AnalysisArg::HpcPerformance => Analysis::HpcPerformance,
    };
    let sampler = match args.sampler {
        SamplerArg::Auto => None,
        SamplerArg::Perf => Some(Sampler::Perf),
        SamplerArg::Ptrace => Some(Sampler::Ptrace),
    };
    let collect = Collect {
        subject,
        sampling: Sampling {
            analysis,
            sampler,
            interval_ns: args.sampling_interval,
            events: args.event,
            raw_stacks: args.raw_stacks,
        },
        whole_system: args.analyze_system,
        follow_children: !args.no_follow_child,
        duration_ns: args.duration,
        start_paused: args.start_paused || args.resume_after.is_some(),
        resume_after_ns: args.resume_after,
        data_limit: Some(args.data_limit).filter(|&limit| limit > 0),
        rank: None,
        ranks_on_node: 1,
    };
    Ok(Job {
        target: args.target_system,
        connect: args.connect,
        result_dir: args.result_dir,
        collect,
        push,
        search: Arc::new(SearchDirs::new(search_dirs)?),
    })
}

fn subject(args: &Args) -> Result<Subject> {
    Ok(match (args.target_pid, &args.target_process) {
        (Some(pid), _) => Subject::Pid(pid),
        (_, Some(name)) => Subject::ProcessName(name.into()),
        _ if !args.command.is_empty() => Subject::Launch(Launch {
            command: args.command.iter().map(Into::into).collect(),
            env: args.env.clone(),
            library_path: args.library_path.iter().map(Into::into).collect(),
            working_dir: args.app_working_dir.as_ref().map(Into::into),
            surroundings: if args.target_system.is_local() {
                collect::local_surroundings()
            } else {
                Surroundings::Remote
            },
        }),
        _ if args.analyze_system || args.duration.is_some() => Subject::Nobody,
        _ => {
            bail!(usage(
                "nothing to sample; give a command (prof collect -- ./app), --target-pid, --target-process, \
                 --analyze-system or --duration",
            ));
        }
    })
}

fn variable(pair: OsString) -> Result<(OsBytes, OsBytes), &'static str> {
    let (name, value) = split_pair(&pair).filter(|(name, _)| !name.is_empty()).ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn scaled(number: Option<f64>, unit: &str, lowest: f64, highest: f64, scale: f64) -> Result<u64, String> {
    let number = number.filter(|number| (lowest..=highest).contains(number));
    let number = number.ok_or_else(|| format!("give a number of {unit} from {lowest} to {highest}, such as 2.5"))?;
    Ok((number * scale).round() as u64)
}

/// A plain number, or a time with its own unit, such as `2m` or `100us`, as a number of `unit`.
fn time_in(text: &str, unit: SignedDuration) -> Option<f64> {
    let text = text.trim();
    text.parse().ok().or_else(|| Some(text.parse::<SignedDuration>().ok()?.div_duration_f64(unit)))
}

fn interval_ns(text: &str) -> Result<u64, String> {
    scaled(time_in(text, SignedDuration::from_millis(1)), "milliseconds", 0.01, 60_000.0, 1e6)
}

fn seconds_as_ns(text: &str) -> Result<u64, String> {
    scaled(time_in(text, SignedDuration::from_secs(1)), "seconds", 0.001, 1e9, 1e9)
}

fn limit_bytes(text: &str) -> Result<u64, String> {
    scaled(text.trim().parse().ok(), "megabytes", 0.0, 1e9, 1e6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_may_name_its_unit() {
        assert_eq!(["90", "90s", "1.5m", " 1m 30s"].map(seconds_as_ns), [const { Ok(90_000_000_000) }; 4]);
        assert_eq!(["0.01", "0.01ms", "10us"].map(interval_ns), [const { Ok(10_000) }; 3]);
        assert!(["-5s", "5x", "1us", ""].iter().all(|text| seconds_as_ns(text).is_err()));
    }
}
