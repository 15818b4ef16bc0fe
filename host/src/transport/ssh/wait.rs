//! Waiting for the server while a session does not block.

use std::io;
use std::net::TcpStream;
use std::os::linux::net::TcpStreamExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;
use ssh2::{BlockDirections, ErrorCode, Session};

// From libssh2.h.
pub const TIMEOUT: ErrorCode = ErrorCode::Session(-9);
const WOULD_BLOCK: ErrorCode = ErrorCode::Session(-37);

/// Repeats `call` until it has an answer. libssh2's own waiting would do, but for [`for_traffic`]'s acknowledgements.
pub fn for_answer<T>(
    session: &Session,
    server: &TcpStream,
    patience: Duration,
    mut call: impl FnMut() -> Result<T, ssh2::Error>,
) -> Result<T, ssh2::Error> {
    let start = Instant::now();
    session.set_blocking(false);
    loop {
        match call() {
            Err(error) if error.code() == WOULD_BLOCK => {}
            answer => return answer,
        }
        let left = patience.checked_sub(start.elapsed());
        if left.is_none() || for_traffic(server, is_congested(session), None, left).is_err() {
            return Err(ssh2::Error::new(TIMEOUT, "no answer came in time"));
        }
    }
}

/// Whether the last call stopped because the socket took no more.
pub fn is_congested(session: &Session) -> bool {
    matches!(session.block_directions(), BlockDirections::Outbound | BlockDirections::Both)
}

/// Sleeps until the server or `host` has something to read, or a congested socket has room.
pub fn for_traffic(
    server: &TcpStream,
    congested: bool,
    host: Option<&UnixStream>,
    limit: Option<Duration>,
) -> io::Result<()> {
    // sshd holds a small packet back until its last is acknowledged, which Linux would put off for 40 ms.
    server.set_quickack(true)?;
    let room = if congested { PollFlags::OUT } else { PollFlags::empty() };
    let mut sockets = vec![PollFd::new(server, PollFlags::IN | room)];
    sockets.extend(host.map(|host| PollFd::new(host, PollFlags::IN)));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    retry_on_intr(|| poll(&mut sockets, limit.as_ref()))?;
    Ok(())
}
