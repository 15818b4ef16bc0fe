//! What crosses the pipe: packets with either side's messages, and the pieces of fetched files.

#![no_main]

// A whole link has threads that outlive it, so its private parsers are compiled in here.
#[path = "../../../shared/protocol/src/link/packet.rs"]
#[expect(dead_code)]
mod packet;
#[path = "../../../host/src/fetch/stream.rs"]
mod pieces;

use std::fmt::Debug;
use std::io::Read;

use packet::{Packet, Stream};
use prof_fuzz::{samples, seed};
use prof_protocol::{AgentMessage, HostMessage, MAGIC};
use serde::Serialize;
use serde::de::DeserializeOwned;

libfuzzer_sys::fuzz_target!(init: seed(seeds()), |input: &[u8]| {
    for pipe in [input, &[&(input.len() as u32).to_le_bytes(), input].concat()] {
        read_back::<HostMessage>(pipe);
        read_back::<AgentMessage>(pipe);
    }
    let mut archive = input.to_vec();
    for block in archive.as_chunks_mut::<512>().0.iter_mut().filter(|block| block[257..].starts_with(b"ustar")) {
        let mut header = tar::Header::from_byte_slice(block).clone();
        header.set_cksum();
        block.copy_from_slice(header.as_bytes());
    }
    let _ = pieces::read(&zstd::bulk::compress(&archive, 1).unwrap()[..], |_, _| true);
});

fn packets<M: DeserializeOwned>(mut pipe: &[u8]) -> impl Iterator<Item = Packet<M>> {
    std::iter::from_fn(move || Packet::read(&mut pipe, &mut Vec::new()).ok())
}

fn read_back<M: Serialize + DeserializeOwned + PartialEq + Debug>(pipe: &[u8]) {
    for packet in packets::<M>(pipe) {
        assert_eq!(packets(&packet.encode().unwrap()).next(), Some(packet));
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for pipe in samples(".from-host") {
        seeds.extend(packets::<HostMessage>(&pipe).map(|packet| packet.encode().unwrap()[4..].to_vec()));
        seeds.push(pipe);
    }
    for pipe in samples(".from-agent") {
        let start = memchr::memmem::find(&pipe, MAGIC).unwrap() + MAGIC.len();
        let (mut fetched, mut archive) = (Vec::new(), Vec::new());
        for packet in packets::<AgentMessage>(&pipe[start..]) {
            match packet {
                Packet::Data(Stream::Fetch, bytes) => fetched.extend(bytes),
                packet => seeds.push(packet.encode().unwrap()[4..].to_vec()),
            }
        }
        let _ = zstd::Decoder::new(&fetched[..]).unwrap().take(4096).read_to_end(&mut archive);
        seeds.push(archive);
    }
    seeds
}
