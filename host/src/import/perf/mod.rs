//! Turns a `perf.data` into a result, with the unwinder and the recorder that the agent uses.

mod events;
mod file;
mod kernel;
mod machine;
mod modules;
mod records;
mod replay;
mod sample;

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
use prof_elf::Bytes;
use prof_protocol::{Analysis, Arch, End, Finding, Note, OsBytes, Sampler, Scope, Start, StopReason, Target, Totals};

use self::events::Events;
pub use self::file::is_perf_data;
use self::file::{PerfData, feature};
use self::machine::Machine;
use self::modules::Origin;
use self::records::Record;
use self::replay::Replay;
use crate::cache::Store;
use crate::locate::{Finder, SearchDirs};
use crate::result::{IMPORTED_TARGET, ResultDir};
use crate::{findings, ui};

/// `pattern` names the new result, as for [`ResultDir::create`]. A failure leaves nothing behind.
pub fn import(path: &Path, pattern: Option<&Path>, search: Arc<SearchDirs>) -> Result<ResultDir> {
    let attempt = || {
        let file = File::open(path)?;
        let bytes = Bytes::map(&file)?;
        let data = PerfData::parse(&bytes)?;
        let result = ResultDir::create(pattern, Analysis::Hotspots, IMPORTED_TARGET)?;
        match convert(&data, file.metadata()?.modified()?, &result, search) {
            Ok(()) => Ok(result),
            Err(error) => {
                result.discard();
                Err(error)
            }
        }
    };
    attempt().with_context(|| format!("cannot import {}", path.display()))
}

fn convert(data: &PerfData<'_>, recorded: SystemTime, result: &ResultDir, search: Arc<SearchDirs>) -> Result<()> {
    let _phase = tracing::info_span!("import").entered();
    let machine = Machine::new(data, recorded);
    let origin = Origin::new(machine, arch(data)?, Store::open(result), Finder::new(result, search));
    let mut build_ids = data.feature(feature::BUILD_ID).0;
    while let Some(record) = Record::split_off(&mut build_ids) {
        origin.add_build_id(record);
    }
    let mut replay = Replay::new(data, &origin, Events::new(data)?);
    let mut stream = result.create_stream("perf")?;
    let mut flush = |replay: &mut Replay<'_>| {
        stream.write_all(&replay.recorder.encoder.flush()?).context("cannot write the result; make room, or use -r")
    };
    let bar = ui::bytes_bar("Importing", data.records.len() as u64);
    let is_whole = records::for_each(data, &|read| bar.set_position(read), &mut |record| {
        replay.feed(record);
        if replay.recorder.encoder.is_full() { flush(&mut replay) } else { Ok(()) }
    })?;
    let is_whole = is_whole && !data.unfinished && replay.damaged == 0;
    ensure!(
        replay.recorder.encoder.samples() > 0,
        if is_whole { "it has no samples; record for longer" } else { "it is damaged before its first sample" }
    );
    for note in notes(data, &replay, recorded, is_whole) {
        replay.recorder.encoder.note(note);
    }
    flush(&mut replay)
}

fn arch(data: &PerfData<'_>) -> Result<Arch> {
    Ok(match data.text(feature::ARCH).as_deref() {
        None => Arch::NATIVE,
        Some("x86_64") => Arch::X86_64,
        Some("aarch64" | "arm64") => Arch::Aarch64,
        Some("i386" | "i586" | "i686") => Arch::X86,
        Some(arch) if arch.starts_with("arm") => Arch::Arm,
        Some(arch) => bail!("it was recorded on {arch}, and prof knows only x86 and ARM"),
    })
}

fn notes(data: &PerfData<'_>, replay: &Replay<'_>, recorded: SystemTime, is_whole: bool) -> Vec<Note> {
    let totals = Totals {
        cpu_time_ns: replay.events.cpu_time_ns().unwrap_or(replay.totals.elapsed_ns),
        threads: replay.recorder.threads_seen(),
        event_counts: replay.events.counts(),
        ..replay.totals.clone()
    };
    let ended_ns = recorded.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as u64);
    let mut command =
        data.lists(feature::COMMAND_LINE).next().unwrap_or_default().into_iter().map(|it| OsBytes(it.to_vec()));
    let (pid, program) = (replay.first_pid.unwrap_or(0), command.next().unwrap_or_else(|| "perf".into()));
    let target = target(data);
    let start = Start {
        unix_time_ns: ended_ns.saturating_sub(totals.elapsed_ns),
        analysis: Analysis::Hotspots,
        sampler: Sampler::Perf,
        events: replay.events.list.clone(),
        scope: Scope::Launched { pid, program, arguments: command.collect(), working_dir: OsBytes::default() },
        kernel_sampled: data.attrs.iter().any(|attr| !attr.excludes_kernel()),
        usable_cpus: target.logical_cpus,
        rank: None,
        target,
    };
    let ending = match is_whole {
        true => Note::End(End { reason: StopReason::WorkloadExited, exit: None }),
        false => Note::Finding(Finding::new(
            findings::INCOMPLETE,
            "The perf.data is damaged or was not finished, and only its readable samples are here. \
             If it was copied, copy it again; perf must end by itself, or by Ctrl-C.",
        )),
    };
    vec![Note::Start(Box::new(start)), Note::Totals(totals), Note::Finding(limits(data, &replay.events)), ending]
}

fn target(data: &PerfData<'_>) -> Target {
    let text = |feature| data.text(feature).unwrap_or_default();
    let mut cpus = data.feature(feature::NR_CPUS);
    // The second list has each core's threads.
    let cores = data.lists(feature::CPU_TOPOLOGY).nth(1).map_or(0, |cores| cores.len() as u32);
    Target {
        hostname: text(feature::HOSTNAME),
        arch: text(feature::ARCH),
        kernel: text(feature::OS_RELEASE),
        cpu: text(feature::CPU_DESCRIPTION),
        logical_cpus: cpus.u32().and_then(|_available| cpus.u32()).unwrap_or(0),
        physical_cores: cores,
    }
}

/// What the recording cannot tell.
fn limits(data: &PerfData<'_>, events: &Events) -> Finding {
    let mut message = match events.cpu_time_ns() {
        Some(_) => "Imported from perf, which does not record CPU time: it is estimated from the samples.".to_owned(),
        None => format!(
            "Imported from perf, with no event that tells CPU time: the seconds are the elapsed time, shared out by {}. \
             Record with -e cpu-clock too.",
            events.list[0].name
        ),
    };
    let any = |has: fn(&file::Attr) -> bool| data.attrs.iter().any(has);
    if !any(sample::has_stacks) {
        message += " It has no stacks; record with --call-graph dwarf.";
    } else if !any(|attr| attr.sample_type & sample::REGS_USER != 0) {
        message += " Its stacks follow frame pointers, so they miss or end at code built without them.";
    }
    if !any(|attr| attr.sample_type & sample::CPU != 0) {
        message += " Without --sample-cpu, every sample is listed under CPU 0.";
    }
    Finding::new(findings::IMPORTED, message)
}
