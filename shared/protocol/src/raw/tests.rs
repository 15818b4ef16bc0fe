use proptest::collection::vec;
use proptest::prelude::*;

use super::chunk::{Chunk, Column};
use super::*;
use crate::{Arch, Module, ModuleKind, Note};

/// A sample with every id resolved: time, tid, weight, (module path, address) frames, ending.
type Plain = (u64, u32, u64, Vec<(String, u64)>, Ending);

fn plain_sample() -> impl Strategy<Value = Plain> {
    let address = prop_oneof![8 => 0u64..4, 1 => any::<u64>()];
    let frame = (0..3u32, address).prop_map(|(module, address)| (module.to_string(), address));
    let ending = prop_oneof![Just(Ending::Complete), Just(Ending::StackCut)];
    let time = (0..1u64 << 30).prop_map(|ticks| ticks * TICK_NS);
    (time, 0..3u32, any::<u64>(), vec(frame, 1..8), ending)
}

fn encode(chunks: &[Vec<Plain>]) -> Vec<Vec<u8>> {
    let mut encoder = Encoder::default();
    for id in 0..3u32 {
        let path = id.to_string().into();
        encoder.add_module(Module { kind: ModuleKind::Elf, path, identity: None, arch: Arch::Arm, problem: None });
        encoder.add_thread(Thread { pid: 1, tid: id, process_name: "p".into(), name: "t".into(), rank: None });
    }
    let encode_chunk = |chunk: &Vec<Plain>| {
        for (time_ns, tid, weight, frames, ending) in chunk.clone() {
            let locate =
                |(module, address): (String, u64)| Location { module: ModuleId(module.parse().unwrap()), address };
            let stack: Vec<_> = frames.into_iter().map(locate).collect();
            encoder.sample(Tick { time_ns, thread: ThreadId(tid), cpu: 0, event: 0, weight }, &stack, ending);
        }
        encoder.flush().unwrap()
    };
    chunks.iter().map(encode_chunk).collect()
}

fn resolve(known: &Definitions, sample: &Sample) -> Plain {
    let frame = |id| {
        let location = known.location(id).unwrap();
        (known.module(location.module).unwrap().path.to_string(), location.address)
    };
    let mut frames = vec![frame(sample.leaf)];
    let mut node = sample.callers;
    let ending = loop {
        match known.node(node) {
            Node::Root(ending) => break ending,
            Node::Call { parent, location } => {
                frames.push(frame(location));
                node = parent;
            }
        }
    };
    let tick = sample.tick;
    (tick.time_ns, known.thread(tick.thread).unwrap().tid, tick.weight, frames, ending)
}

fn decode(stream: &[u8]) -> (Vec<Plain>, Damage) {
    let mut decoder = Decoder::new(stream);
    let mut samples = Vec::new();
    while let Some(batch) = decoder.next_batch().unwrap() {
        samples.extend(batch.samples.iter().map(|sample| resolve(decoder.definitions(), sample)));
    }
    (samples, decoder.damage())
}

proptest! {
    #[test]
    fn samples_read_back_with_notes_between(chunks in vec(vec(plain_sample(), 0..12), 0..5)) {
        let notes = Encoder::frame_of([Note::Paused { time_ns: 1 }]).unwrap();
        prop_assert_eq!(decode(&encode(&chunks).join(&notes[..])), (chunks.concat(), Damage::default()));
    }

    #[test]
    fn a_damaged_frame_costs_only_its_own_samples(
        mut chunks in vec(vec(plain_sample(), 1..12), 2..6),
        which: prop::sample::Index,
        place: prop::sample::Index,
    ) {
        let mut frames = encode(&chunks);
        let which = which.index(frames.len() - 1);
        *place.get_mut(&mut frames[which]) ^= 0x40;
        let lost_samples = chunks.remove(which).len() as u64;
        let damage = Damage { skipped_bytes: frames[which].len() as u64, lost_samples, trailing_bytes: 0 };
        prop_assert_eq!(decode(&frames.concat()), (chunks.concat(), damage));
    }

    #[test]
    fn any_prefix_is_readable(chunks in vec(vec(plain_sample(), 1..6), 1..5), cut: prop::sample::Index) {
        let frames = encode(&chunks);
        let stream = frames.concat();
        let cut = cut.index(stream.len());
        let whole = (0..frames.len()).take_while(|&last| frames[..=last].concat().len() <= cut).count();
        prop_assert_eq!(decode(&stream[..cut]).0, chunks[..whole].concat());
    }

    #[test]
    fn noise_under_a_good_checksum_gives_only_valid_ids(rows in vec(vec(0u64..4, 14), 1..4), before in 0u32..4) {
        use Column::*;
        let mut chunk = Chunk::default();
        (chunk.head.locations_before, chunk.head.nodes_before) = (before, before);
        for row in rows {
            let columns = [Time, Thread, Cpu, Event, Weight, Anchor, Growth, Caller, Caller, Leaf, Module, Address];
            columns.into_iter().zip(row).for_each(|(column, value)| chunk.put(column, value));
        }
        let stream = frame::wrap(&chunk.pack().unwrap());
        let mut decoder = Decoder::new(&stream);
        for sample in decoder.next_batch().unwrap().unwrap_or_default().samples {
            prop_assert!((sample.leaf.0 as usize) < decoder.definitions().location_count());
            prop_assert!((sample.callers.0 as usize) < decoder.definitions().node_count());
        }
    }
}

#[test]
fn stacks_survive_the_tables_starting_afresh() {
    let sample = |n: u64| (0, 0, 1, vec![("0".to_owned(), n), ("1".to_owned(), n % 7)], Ending::Complete);
    let chunks: Vec<Vec<Plain>> = (0..3).map(|c| (0..40_000).map(|n| sample(c * 40_000 + n)).collect()).collect();
    assert!(decode(&encode(&chunks).concat()).0 == chunks.concat());
}

#[test]
fn after_a_minute_only_small_tables_are_kept() {
    let is_defined_anew = |addresses: u64, seconds: u64| {
        let chunk =
            |time_ns| (0..addresses).map(|n| (time_ns, 0, 1, vec![("0".to_owned(), n)], Ending::Complete)).collect();
        let chunks: [Vec<Plain>; 2] = [chunk(0), chunk(seconds * 1_000_000_000 / TICK_NS * TICK_NS)];
        let stream = encode(&chunks).concat();
        assert!(decode(&stream).0 == chunks.concat());
        let mut decoder = Decoder::new(&stream);
        let mut first_leaf = || decoder.next_batch().unwrap().unwrap().samples[0].leaf;
        first_leaf() != first_leaf()
    };
    assert_eq!(
        [is_defined_anew(20_000, 59), is_defined_anew(20_000, 61), is_defined_anew(5_000, 61)],
        [false, true, false]
    );
}

#[test]
fn a_newer_format_is_named() {
    let stream = frame::wrap_as(FORMAT_VERSION + 1, b"future");
    assert!(Decoder::new(&stream).next_batch().unwrap_err().to_string().contains("newer prof"));
}

#[test]
fn a_small_stream_cannot_claim_much_memory() {
    let label = |bytes| Encoder::frame_of([Note::Mark { time_ns: 0, label: "x".repeat(bytes) }]).unwrap();
    let notes = |count| Encoder::frame_of(vec![Note::WithRawStacks; count]).unwrap();
    // Each frame, how many of them are in the stream, and how many are read.
    let cases = [(label(15 << 20), 4, 2), (label(17 << 20), 1, 0), (notes(50_000), 9, 3), (notes(100_000), 1, 0)];
    for (frame, written, read) in cases {
        let stream = frame.repeat(written);
        let mut decoder = Decoder::new(&stream);
        assert_eq!(std::iter::from_fn(|| decoder.next_batch().unwrap()).count(), read);
        assert_eq!(decoder.damage().skipped_bytes as usize, frame.len() * (written - read));
    }
}
