//! From a host's name to an encrypted session whose host key is yet to be checked.

use std::io;
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use ssh2::{ErrorCode, MethodType, Session};

use super::BeyondBuiltin;
use super::config::Config;
use super::known_hosts::KnownHosts;
use super::wait::{self, TIMEOUT};
use crate::transport::done;

// From libssh2.h.
const NO_SHARED_ALGORITHM: ErrorCode = ErrorCode::Session(-5);

pub fn connect(config: &Config, known_hosts: &KnownHosts, timeout: Duration) -> Result<(Session, TcpStream)> {
    let _phase = tracing::info_span!("ssh-handshake").entered();
    let socket = open_socket(config, timeout)?;
    socket.set_nodelay(true)?;
    let mut session = Session::new()?;
    session.set_tcp_stream(socket.try_clone()?);

    session.set_compress(config.is_on("compression"));
    choose_algorithms(&session, config, known_hosts)?;
    let place = format!("{} port {}", config.host, config.port);
    match wait::for_answer(&session.clone(), &socket, timeout, || session.handshake()) {
        Ok(()) => Ok((session, socket)),
        Err(error) if error.code() == NO_SHARED_ALGORITHM => {
            Err(BeyondBuiltin("the built-in client shares no algorithm with the server".into()).into())
        }
        Err(error) if error.code() == TIMEOUT => bail!(
            "{place} accepts connections, but no SSH server answered within {} s. Check the port, or allow longer with \
             --connect-timeout",
            timeout.as_secs()
        ),
        Err(error) => bail!(
            "{place} ended the connection during the SSH handshake ({}). `{} -v` shows more",
            error.message(),
            config.ssh_command()
        ),
    }
}

fn open_socket(config: &Config, timeout: Duration) -> Result<TcpStream> {
    let (host, port) = (&config.host, config.port);
    let name = (host.clone(), port);
    let found = done::within(timeout, move || name.to_socket_addrs())
        .with_context(|| format!("the name server did not answer for {host} within {} s", timeout.as_secs()))?;
    let unwanted =
        |address: &SocketAddr| config.is("addressfamily", if address.is_ipv4() { &["inet6"] } else { &["inet"] });
    let addresses: Vec<SocketAddr> = found.into_iter().flatten().filter(|address| !unwanted(address)).collect();

    let mut failure = anyhow!("no host is called {host}. Check the name, or give it a HostName in the ssh config");
    for address in &addresses {
        // A host with many addresses gets twice the time, and no more.
        let error = match TcpStream::connect_timeout(address, timeout.min(2 * timeout / addresses.len() as u32)) {
            Ok(socket) => return Ok(socket),
            Err(error) => error,
        };
        let place = format!("{host} port {port}");
        failure = match error.kind() {
            io::ErrorKind::ConnectionRefused => {
                anyhow!("{place} refused the connection. Check the port, and that an SSH server runs there")
            }
            io::ErrorKind::TimedOut => anyhow!(
                "{place} did not answer within {} s. Check that the machine is up, or allow longer with --connect-timeout",
                timeout.as_secs()
            ),
            _ => anyhow!("{place} is unreachable: {error}. Check the address and the network"),
        };
    }
    Err(failure)
}

/// Offers what the config allows and libssh2 has.
fn choose_algorithms(session: &Session, config: &Config, known_hosts: &KnownHosts) -> Result<()> {
    use MethodType::{CryptCs, CryptSc, HostKey, Kex, MacCs, MacSc};
    for (setting, method) in [
        ("kexalgorithms", Kex),
        ("hostkeyalgorithms", HostKey),
        ("ciphers", CryptCs),
        ("ciphers", CryptSc),
        ("macs", MacCs),
        ("macs", MacSc),
    ] {
        // Only `ssh -G` resolves a list that is relative to ssh's own.
        let mut names: Vec<&str> = match config.get(setting).filter(|list| !list.starts_with(['+', '-', '^'])) {
            Some(list) => list.split(',').collect(),
            None => session.supported_algs(method)?,
        };
        match method {
            // For these libssh2 calls `BN_rand` with an argument that AWS-LC refuses, so they would fail midway.
            Kex => names.retain(|name| !name.starts_with("diffie-hellman-")),
            HostKey => {
                names.retain(|name| !name.contains("-cert-"));
                // Otherwise the server might show a key of another type, which would look changed.
                names.sort_by_key(|name| !known_hosts.has_key_for(name));
            }
            // libssh2's ChaCha20 is plain C, and several times slower than AWS-LC's AES.
            CryptCs | CryptSc => names.sort_by_key(|name| (!name.contains("-gcm"), name.contains("chacha"))),
            _ => {}
        }
        if session.method_pref(method, &names.join(",")).is_err() {
            return Err(BeyondBuiltin(format!("the built-in client has none of the config's {setting}")).into());
        }
    }
    Ok(())
}
