//! The unit that crosses the pipe: a little-endian `u32` length, then that many bytes of postcard.

use std::io::{self, Read};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Far above any real message; a longer one is refused unread.
pub const MAX_PACKET_BYTES: usize = 32 << 20;

/// A byte stream that runs beside the messages, with flow control of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Stream {
    Stdin,
    Stdout,
    Stderr,
    /// Files from the target.
    Fetch,
    /// Files for the target.
    Push,
}

impl Stream {
    pub(super) const COUNT: usize = Stream::Push as usize + 1;
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Packet<M> {
    Message(M),
    Data(Stream, #[serde(with = "serde_bytes")] Vec<u8>),
    /// The writer has no more.
    End(Stream),
    /// The reader took this many bytes.
    Consumed(Stream, u32),
    /// The reader wants no more.
    Refuse(Stream),
    /// Shows that the peer lives.
    Ping,
}

impl<M: Serialize> Packet<M> {
    pub(super) fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; 4];
        postcard::to_extend(self, &mut bytes).map_err(io::Error::other)?;
        let length = checked_length(bytes.len() - 4)? as u32;
        bytes[..4].copy_from_slice(&length.to_le_bytes());
        Ok(bytes)
    }
}

impl<M: DeserializeOwned> Packet<M> {
    pub(super) fn read(pipe: &mut impl Read, buffer: &mut Vec<u8>) -> io::Result<Self> {
        let mut length = [0; 4];
        pipe.read_exact(&mut length)?;
        buffer.resize(checked_length(u32::from_le_bytes(length) as usize)?, 0);
        pipe.read_exact(buffer)?;
        postcard::from_bytes(buffer).map_err(|error| io::Error::new(io::ErrorKind::InvalidData, error))
    }
}

fn checked_length(length: usize) -> io::Result<usize> {
    if length > MAX_PACKET_BYTES {
        let message = format!("a message of {length} bytes is over the limit of {MAX_PACKET_BYTES}");
        return Err(io::Error::new(io::ErrorKind::InvalidData, message));
    }
    Ok(length)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::{AgentMessage, HostMessage};

    proptest! {
        #[test]
        fn a_packet_reads_back(bytes: Vec<u8>) {
            let packet = Packet::Message(AgentMessage::Raw(bytes));
            let encoded = packet.encode().unwrap();
            prop_assert_eq!(Packet::read(&mut &encoded[..], &mut Vec::new()).unwrap(), packet);
        }

        #[test]
        fn noise_is_a_packet_or_invalid(body in prop::collection::vec(0u8..12, 0..40)) {
            let bytes = [&(body.len() as u32).to_le_bytes()[..], &body].concat();
            if let Err(error) = Packet::<HostMessage>::read(&mut &bytes[..], &mut Vec::new()) {
                prop_assert_eq!(error.kind(), io::ErrorKind::InvalidData);
            }
        }
    }

    #[test]
    fn a_huge_length_is_refused_unread() {
        let error = Packet::<AgentMessage>::read(&mut &[0xff; 4][..], &mut Vec::new()).unwrap_err();
        assert!(error.to_string().contains("over the limit"));
    }
}
