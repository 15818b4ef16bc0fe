//! Moves bytes between a libssh2 channel and a socket.
//!
//! A blocking call on a session blocks all of it, so one thread does both directions, and sleeps in `poll`.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::ops::Range;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::net::{RecvFlags, recv};
use ssh2::{Channel, Session};

use super::wait;
use crate::transport::done::Done;
use crate::transport::pipe::{Carrier, Pipe, Transcript};

/// So wide that it never limits the rate. The link's own flow control limits what is on its way.
const WINDOW_BYTES: u32 = 64 << 20;
const PACKET_BYTES: u32 = 32 << 10;
const BUFFER_BYTES: usize = 256 << 10;
/// A read can finish the key exchange that a write waits for, and leave `poll` nothing to report.
const RETRY_WRITE: Duration = Duration::from_millis(100);

pub fn start(session: Session, server: TcpStream, command: &str, patience: Duration) -> Result<Pipe> {
    let _phase = tracing::info_span!("ssh-exec").entered();
    let refused = |error: ssh2::Error| {
        let _ = server.shutdown(Shutdown::Both);
        anyhow!(
            "the server accepted the login but ran no command ({}). prof needs an account with a shell",
            error.message()
        )
    };
    let open = || session.channel_open("session", WINDOW_BYTES, PACKET_BYTES, None);
    let mut channel = wait::for_answer(&session, &server, patience, open).map_err(refused)?;
    wait::for_answer(&session, &server, patience, || channel.exec(command)).map_err(refused)?;

    let (ours, theirs) = UnixStream::pair()?;
    let transcript = Transcript::default();
    let mut pump = Pump { session, channel, server: server.try_clone()?, host: theirs, transcript: transcript.clone() };
    let failure = Arc::new(OnceLock::new());
    let stopped = Done::spawn({
        let failure = Arc::clone(&failure);
        move || {
            if let Err(error) = pump.run() {
                failure.get_or_init(|| format!("the SSH connection broke ({error})"));
            }
            pump.hang_up();
        }
    });
    Ok(Pipe::new(ours, Running { server, stopped, failure }, transcript, "the built-in SSH client".into()))
}

struct Pump {
    session: Session,
    channel: Channel,
    server: TcpStream,
    host: UnixStream,
    transcript: Transcript,
}

impl Pump {
    /// Returns when either side has no more to send.
    fn run(&mut self) -> io::Result<()> {
        let (mut outgoing, mut incoming) = (vec![0; BUFFER_BYTES], vec![0; BUFFER_BYTES]);
        let mut unsent: Range<usize> = 0..0;
        loop {
            let mut moved = false;
            if unsent.is_empty() {
                let taken = recv(&self.host, &mut outgoing[..], RecvFlags::DONTWAIT).map(|(count, _)| count);
                match if_ready(taken.map_err(io::Error::from))? {
                    Some(0) => return Ok(()),
                    count => unsent = 0..count.unwrap_or(0),
                }
            }
            let window = self.channel.write_window().remaining;
            // After `WouldBlock`, libssh2 must be offered the same bytes again.
            while !unsent.is_empty()
                && let Some(count @ 1..) = if_ready(self.channel.write(&outgoing[unsent.clone()]))?
            {
                unsent.start += count;
                moved = true;
            }
            let mut congested = wait::is_congested(&self.session);
            if let Some(count @ 1..) = if_ready(self.channel.stderr().read(&mut incoming))? {
                self.transcript.add(&incoming[..count]);
                moved = true;
            }
            if let Some(count @ 1..) = if_ready(self.channel.read(&mut incoming))? {
                self.host.write_all(&incoming[..count])?;
                moved = true;
            }
            if self.channel.eof() {
                return Ok(());
            }
            congested |= wait::is_congested(&self.session);
            // Any call may have taken in what another one waits for.
            let arrived = self.channel.read_window().available > 0 || self.channel.write_window().remaining != window;
            if !moved && (congested || !arrived) {
                let (host, limit) =
                    if unsent.is_empty() { (Some(&self.host), None) } else { (None, Some(RETRY_WRITE)) };
                wait::for_traffic(&self.server, congested, host, limit)?;
            }
        }
    }

    /// Waits for no answer: that would cost a round trip, or for ever.
    fn hang_up(self) {
        let _ = self.channel.clone().send_eof();
        let _ = self.session.disconnect(None, "done", None);
        let _ = self.server.shutdown(Shutdown::Both);
        let _ = self.host.shutdown(Shutdown::Both);
    }
}

fn if_ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(None),
        result => result.map(Some),
    }
}

struct Running {
    server: TcpStream,
    stopped: Done,
    failure: Arc<OnceLock<String>>,
}

impl Carrier for Running {
    fn finish(&mut self, grace: Duration) -> Option<String> {
        self.stopped.within(grace);
        let failure = self.failure.get().cloned();
        let _ = self.server.shutdown(Shutdown::Both);
        failure
    }
}
