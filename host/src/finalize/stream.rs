//! Reads one raw stream and keeps its facts.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use prof_elf::Bytes;
use prof_protocol::Note;
use prof_protocol::raw::{Decoder, Definitions, Sample};

use crate::profile::Stream;

pub(super) fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Hands each frame's samples to `consume`.
pub(super) fn read(
    path: &Path,
    mut consume: impl FnMut(&[Sample], &Definitions) -> Result<()>,
) -> Result<(Stream, Definitions)> {
    let cannot_read = || format!("cannot read {}", path.display());
    let bytes = File::open(path).and_then(|file| Bytes::map(&file)).with_context(cannot_read)?;
    let mut stream = Stream { file_name: name_of(path), bytes: bytes.len() as u64, ..Stream::default() };
    let mut decoder = Decoder::new(&bytes);
    while let Some(batch) = decoder.next_batch().with_context(cannot_read)? {
        batch.notes.into_iter().for_each(|note| take_note(&mut stream, note));
        for Sample { tick, .. } in &batch.samples {
            stream.last_sample_ns = stream.last_sample_ns.max(tick.time_ns);
            if tick.event == 0 {
                stream.samples += 1;
                stream.weight = stream.weight.saturating_add(tick.weight);
            }
        }
        consume(&batch.samples, decoder.definitions())
            .with_context(|| format!("cannot finalize {}", path.display()))?;
    }
    let damage = decoder.damage();
    stream.damaged_bytes = damage.skipped_bytes;
    stream.damaged_samples = damage.lost_samples;
    stream.trailing_bytes = damage.trailing_bytes;
    Ok((stream, decoder.into_definitions()))
}

fn take_note(stream: &mut Stream, note: Note) {
    match note {
        Note::Start(start) => stream.start = Some(*start),
        Note::Totals(totals) => stream.totals = Some(totals),
        Note::Mark { time_ns, label } => stream.marks.push((time_ns, label)),
        Note::Paused { time_ns } => stream.pauses.push((time_ns, None)),
        Note::Resumed { time_ns } => {
            if let Some((_, resumed @ None)) = stream.pauses.last_mut() {
                *resumed = Some(time_ns);
            }
        }
        Note::Finding(finding) => stream.findings.push(finding),
        Note::End(end) => stream.end = Some(end),
        Note::WithRawStacks | Note::RawStack(_) => {}
    }
}
