//! A client for the servers in `DEBUGINFOD_URLS`. It reads the variables that elfutils defines.

use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;
use std::{env, fmt};

use anyhow::{Context, Result, ensure};
use prof_elf::Bytes;
use prof_protocol::Identity;
use tempfile::{NamedTempFile, TempDir};
use twox_hash::XxHash3_128;
use ureq::tls::TlsConfig;

use super::Trail;
use crate::cache::UserCache;
use crate::ui;

/// For a server to answer, and between two pieces of a download.
const SILENCE_SECONDS: (&str, u64) = ("DEBUGINFOD_TIMEOUT", 10);
const DOWNLOAD_SECONDS: (&str, u64) = ("DEBUGINFOD_MAXTIME", 300);
const DOWNLOAD_BYTES: (&str, u64) = ("DEBUGINFOD_MAXSIZE", 8 << 30);

pub struct Debuginfod {
    servers: Vec<Server>,
    agent: OnceLock<ureq::Agent>,
    /// For downloads where there is no cache.
    scratch: OnceLock<Option<TempDir>>,
}

struct Server {
    url: String,
    /// Why the server was given up, so that it costs one deadline and not one a module.
    failure: OnceLock<String>,
}

/// Without the password that the URL may have.
impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.url.split_once("://").zip(self.url.rsplit_once('@')) {
            Some(((scheme, _), (_, rest))) => write!(f, "{scheme}://{rest}"),
            None => f.write_str(&self.url),
        }
    }
}

impl Debuginfod {
    pub fn from_environment() -> Self {
        let urls = env::var("DEBUGINFOD_URLS").unwrap_or_default();
        // Words such as `ima:enforcing` set elfutils' signature policy.
        let servers = urls.split_whitespace().filter(|word| !word.starts_with("ima:")).map(|url| {
            let scheme = if url.contains("://") { "" } else { "http://" };
            Server { url: format!("{scheme}{}", url.trim_end_matches('/')), failure: OnceLock::new() }
        });
        Debuginfod { servers: servers.collect(), agent: OnceLock::new(), scratch: OnceLock::new() }
    }

    /// A file with this build ID. `artifact` is `debuginfo` or `executable`, and `name` is for the user.
    pub fn fetch(&self, identity: &Identity, artifact: &str, name: &str, trail: &mut Trail) -> Option<PathBuf> {
        let Identity::BuildId(_) = identity else { return None };
        self.servers.iter().find_map(|server| {
            let request = format!("/buildid/{identity}/{artifact}");
            let outcome = self.fetch_from(server, &request, identity, name);
            let note = outcome.as_ref().err().map_or_default(|error| format!(" ({error:#})"));
            trail.search(format_args!("{server}{request}{note}"));
            outcome.ok()
        })
    }

    fn fetch_from(&self, server: &Server, request: &str, identity: &Identity, name: &str) -> Result<PathBuf> {
        let url = format!("{}{request}", server.url);
        let cache = UserCache::locate();
        let cached = cache.as_ref().and_then(|cache| cache.folder("debuginfod").ok());
        let scratch = || Some(self.scratch.get_or_init(|| TempDir::new().ok()).as_ref()?.path().to_owned());
        let folder = cached.or_else(scratch).context("there is no folder to download into")?;
        let path = folder.join(format!("{:032x}", XxHash3_128::oneshot(url.as_bytes())));
        let fits = |file: &File| Bytes::map(file).is_ok_and(|bytes| prof_elf::has_identity(&bytes, identity));
        if File::open(&path).is_ok_and(|file| fits(&file)) {
            return Ok(path);
        }
        if let Some(failure) = server.failure.get() {
            anyhow::bail!("{failure}");
        }
        // Before the download, since a file over the cache's limit would not outlive it.
        cache.inspect(UserCache::trim);
        let mut draft = NamedTempFile::new_in(folder)?;
        let _progress = ui::spinner(format!("Asking {server} for the symbols of {name}"));
        match self.download(&url, draft.as_file_mut()) {
            Ok(size) => ensure!(size <= setting(DOWNLOAD_BYTES), "the file is larger than {}", DOWNLOAD_BYTES.0),
            Err(error @ ureq::Error::StatusCode(_)) => return Err(error.into()),
            Err(error) => {
                if server.failure.set(error.to_string()).is_ok() {
                    let limits = format!("{} and {} set the deadlines", SILENCE_SECONDS.0, DOWNLOAD_SECONDS.0);
                    ui::say(format_args!("Going on without {server} ({error}). Check DEBUGINFOD_URLS; {limits}."));
                }
                return Err(error.into());
            }
        }
        ensure!(fits(draft.as_file()), "the server sent another build");
        draft.persist(&path)?;
        Ok(path)
    }

    fn download(&self, url: &str, into: &mut File) -> Result<u64, ureq::Error> {
        let agent = self.agent.get_or_init(|| {
            let seconds = |name| Some(Duration::from_secs(setting(name).min(u32::MAX.into())));
            let cryptography = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
            let config = ureq::Agent::config_builder()
                .tls_config(TlsConfig::builder().unversioned_rustls_crypto_provider(cryptography).build())
                .user_agent(concat!("prof/", env!("CARGO_PKG_VERSION")))
                .timeout_resolve(seconds(SILENCE_SECONDS))
                .timeout_connect(seconds(SILENCE_SECONDS))
                .timeout_per_read(seconds(SILENCE_SECONDS))
                .timeout_global(seconds(DOWNLOAD_SECONDS));
            config.build().new_agent()
        });
        let body = agent.get(url).call()?.into_body().into_reader();
        Ok(io::copy(&mut body.take(setting(DOWNLOAD_BYTES).saturating_add(1)), into)?)
    }
}

fn setting((variable, default): (&str, u64)) -> u64 {
    env::var(variable).ok().and_then(|value| value.trim().parse().ok()).filter(|&value| value > 0).unwrap_or(default)
}
