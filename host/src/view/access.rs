//! Who may look. Other users of the machine and other pages in the browser can reach loopback too.

use std::fs::{self, File};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result};

/// 128 random bits, in hex.
pub struct Token(String);

impl Token {
    pub fn new() -> Result<Token> {
        let mut bytes = [0; 16];
        File::open("/dev/urandom").and_then(|mut it| it.read_exact(&mut bytes)).context("cannot read /dev/urandom")?;
        Ok(Token(format!("{:032x}", u128::from_le_bytes(bytes))))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Takes the same time wherever `guess` differs.
    pub fn is(&self, guess: &str) -> bool {
        let difference = self.0.bytes().zip(guess.bytes()).fold(0, |sum, (a, b)| std::hint::black_box(sum | (a ^ b)));
        self.0.len() == guess.len() && difference == 0
    }
}

/// A page whose own name was made to resolve to loopback still sends that name. Any port will do, since a
/// forwarded one may differ.
pub fn names_loopback(host: &str) -> bool {
    let name = host.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(host, |(name, _)| name);
    ["127.0.0.1", "localhost", "[::1]"].iter().any(|loopback| name.eq_ignore_ascii_case(loopback))
}

/// Whether the connection from `peer` to our `port` was made by the user who runs prof.
pub fn is_own_connection(peer: SocketAddr, port: u16) -> bool {
    let SocketAddr::V4(peer) = peer else { return false };
    let spell = |ip: &Ipv4Addr, port: u16| format!("{:08X}:{port:04X}", u32::from_ne_bytes(ip.octets()));
    let (from, to) = (spell(peer.ip(), peer.port()), spell(&Ipv4Addr::LOCALHOST, port));
    let user = rustix::process::geteuid().as_raw().to_string();
    let is_ours = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        // 01 is ESTABLISHED. A socket that is closing may show as root's.
        [_, local, remote, "01", _, _, _, uid, ..] => local == from && remote == to && uid == user,
        _ => false,
    };
    // The kernel may skip a line while other sockets come and go.
    (0..3).any(|_| fs::read_to_string("/proc/net/tcp").is_ok_and(|table| table.lines().any(is_ours)))
}
