//! Logging in: keys, then keyboard-interactive, then a password.

use std::env;

use anyhow::{Error, Result, anyhow};
use ssh2::{Agent, ErrorCode, KeyboardInteractivePrompt, Prompt, Session};

use super::BeyondBuiltin;
use super::config::Config;
use super::identity::{self, Identity, KeyFile};
use super::known_hosts::Trust;
use super::wait::TIMEOUT;
use crate::transport::terminal::Terminal;

// From libssh2.h.
const PASSWORD_EXPIRED: ErrorCode = ErrorCode::Session(-15);
const REFUSED: ErrorCode = ErrorCode::Session(-18);

/// With so few keys the first is offered without asking what the server takes, which saves a
/// round trip. With more, the question that follows a refusal could use up the server's last try.
const FEW_KEYS: usize = 3;
/// A second factor may wait for the user's phone.
const ANSWER_TIMEOUT_MS: u32 = 120_000;

pub fn log_in(session: &Session, config: &Config, trust: Trust, may_defer: bool) -> Result<()> {
    let _phase = tracing::info_span!("ssh-login").entered();
    let terminal = Terminal::open().filter(|_| !config.is_on("batchmode"));
    let mut login = Login { session, config, terminal, offered: None, tried: Vec::new(), beyond: None };
    let order = config.get("preferredauthentications").unwrap_or("publickey,keyboard-interactive,password");
    for method in order.split(',') {
        let attempt: fn(&mut Login) -> Result<()> = match method {
            "publickey" if !config.is_off("pubkeyauthentication") => |login| login.try_keys(),
            "keyboard-interactive" if !config.is_off("kbdinteractiveauthentication") => |login| login.try_challenges(),
            "password" if !config.is_off("passwordauthentication") => |login| login.try_password(),
            _ => continue,
        };
        if method != "publickey" {
            if !login.server_takes(method)? || trust == Trust::KeysOnly {
                continue;
            }
            // Whatever might get in without a password comes before asking for one.
            if may_defer && let Some(beyond) = login.beyond_builtin() {
                return Err(beyond.into());
            }
        }
        if !session.authenticated() {
            attempt(&mut login)?;
        }
        if session.authenticated() {
            return Ok(());
        }
    }
    login.server_takes("none")?;
    match login.beyond_builtin() {
        _ if session.authenticated() => Ok(()),
        Some(beyond) if may_defer => Err(beyond.into()),
        _ => Err(login.refusal()),
    }
}

struct Login<'a> {
    session: &'a Session,
    config: &'a Config,
    terminal: Option<Terminal>,
    /// The server's methods, once asked for.
    offered: Option<String>,
    /// In words, for the error.
    tried: Vec<String>,
    /// Something that only the system's ssh could have tried.
    beyond: Option<String>,
}

impl Login<'_> {
    /// Asking is itself a login, which a server without passwords accepts.
    fn server_takes(&mut self, method: &str) -> Result<bool> {
        if self.offered.is_none() && !self.session.authenticated() {
            match self.session.auth_methods(&self.config.user) {
                Ok(methods) => self.offered = Some(methods.to_owned()),
                Err(_) if self.session.authenticated() => {}
                Err(error) => return Err(self.broken(&error)),
            }
        }
        Ok(!self.session.authenticated()
            && self.offered.iter().flat_map(|list| list.split(',')).any(|name| name == method))
    }

    fn try_keys(&mut self) -> Result<()> {
        let agent = identity::connect_agent(self.session, self.config);
        let identities = identity::list(self.config, agent.as_ref());
        for (index, identity) in identities.iter().enumerate() {
            let unasked = index == 0 && identities.len() <= FEW_KEYS && self.offered.is_none();
            if self.session.authenticated() || !unasked && !self.server_takes("publickey")? {
                break;
            }
            tracing::debug!("offering {}", identity.name());
            let outcome = self.try_key(identity, agent.as_ref())?;
            self.tried.push(format!("{}{outcome}", identity.name()));
        }
        Ok(())
    }

    /// What to add to the key's name if it did not get in.
    fn try_key(&mut self, identity: &Identity, agent: Option<&Agent>) -> Result<&'static str> {
        let result = match (identity, agent) {
            _ if identity.is_exotic() => None,
            (Identity::InAgent(key), Some(agent)) => Some(agent.userauth(&self.config.user, key)),
            (Identity::InAgent(_), None) => None,
            (Identity::File(file), _) if file.encrypted => return self.try_encrypted(file),
            (Identity::File(file), _) => Some(self.offer(file, "")),
        };
        match result {
            Some(Ok(())) => Ok(""),
            Some(Err(error)) if error.code() == REFUSED => Ok(""),
            Some(Err(error)) if error.code() == TIMEOUT => Err(self.broken(&error)),
            _ => {
                // A server that wants a second method answers a good key like this too.
                self.offered = None;
                self.beyond = Some(format!("the built-in client could not log in with {}", identity.name()));
                Ok(" (which the built-in client could not use)")
            }
        }
    }

    /// libssh2 shows the server the public half before it reads the private one, so an offer
    /// without a passphrase tells whether asking for it is of any use.
    fn try_encrypted(&mut self, file: &KeyFile) -> Result<&'static str> {
        let mut passphrase = String::new();
        for prompts_left in (0..=self.prompts()).rev() {
            match self.offer(file, &passphrase) {
                Ok(()) => return Ok(""),
                Err(error) if error.code() == REFUSED => return Ok(""),
                Err(error) if error.message().starts_with("Waiting for") => return Err(self.broken(&error)),
                Err(error) if error.message().starts_with("Invalid signature") => {
                    // The key was unlocked, and the server wants a second method.
                    self.offered = None;
                    return Ok("");
                }
                // Each format reports a wrong passphrase in its own way.
                Err(_) => {}
            }
            let Some(terminal) = &self.terminal else {
                return Ok(" (it needs a passphrase: run prof on a terminal, or add it with ssh-add)");
            };
            if prompts_left > 0 {
                passphrase = terminal.ask(&format!("Enter passphrase for key '{}': ", file.path.display()), false)?;
            }
            if passphrase.is_empty() {
                break;
            }
        }
        Ok(" (wrong passphrase)")
    }

    fn offer(&self, file: &KeyFile, passphrase: &str) -> Result<(), ssh2::Error> {
        self.session.userauth_pubkey_memory(
            &self.config.user,
            file.public_line().as_deref(),
            &file.text,
            Some(passphrase),
        )
    }

    fn try_challenges(&mut self) -> Result<()> {
        let Some(terminal) = &self.terminal else { return Ok(()) };
        for _ in 0..self.prompts() {
            let mut answerer = Answerer { terminal, config: self.config, asked: false, cancelled: None };
            // libssh2's clock also runs while the user types.
            let usual = self.session.timeout();
            self.session.set_timeout(ANSWER_TIMEOUT_MS.max(usual));
            let result = self.session.userauth_keyboard_interactive(&self.config.user, &mut answerer);
            self.session.set_timeout(usual);
            match (answerer.cancelled, result) {
                (Some(cancelled), _) => return Err(cancelled),
                (None, Err(error)) if error.code() == TIMEOUT => return Err(self.broken(&error)),
                (None, Err(_)) if answerer.asked => {}
                _ => return Ok(()),
            }
        }
        self.tried.push("your answers".into());
        Ok(())
    }

    fn try_password(&mut self) -> Result<()> {
        let Some(terminal) = &self.terminal else { return Ok(()) };
        let Config { user, host, .. } = self.config;
        for attempt in 0..self.prompts() {
            let again = if attempt > 0 { "Permission denied, please try again.\n" } else { "" };
            let password = terminal.ask(&format!("{again}{user}@{host}'s password: "), false)?;
            match self.session.userauth_password(user, &password) {
                Ok(()) => return Ok(()),
                Err(error) if error.code() == REFUSED => {}
                Err(error) if error.code() == PASSWORD_EXPIRED => {
                    return Err(anyhow!(
                        "the password has expired. Log in with `{}` to change it",
                        self.config.ssh_command()
                    ));
                }
                Err(error) => return Err(self.broken(&error)),
            }
        }
        self.tried.push("your password".into());
        Ok(())
    }

    fn prompts(&self) -> u32 {
        self.config.number("numberofpasswordprompts").unwrap_or(3)
    }

    fn beyond_builtin(&self) -> Option<BeyondBuiltin> {
        let kerberos = self.config.is_on("gssapiauthentication")
            && self.offered.as_ref().is_some_and(|list| list.contains("gssapi"));
        let askpass = self.terminal.is_none() && env::var_os("SSH_ASKPASS").is_some();
        let why = self.beyond.clone().or_else(|| kerberos.then(|| "the server takes GSSAPI".into()));
        why.or_else(|| askpass.then(|| "SSH_ASKPASS is set".into())).map(BeyondBuiltin)
    }

    fn broken(&self, error: &ssh2::Error) -> Error {
        let user = &self.config.user;
        if error.code() == TIMEOUT {
            anyhow!("the server stopped answering during the login as {user}. --connect-timeout allows longer")
        } else {
            anyhow!(
                "the server refused the login as {user} and hung up. {} If the ssh-agent holds many keys, name the right one \
                 with IdentityFile in the ssh config",
                self.attempts()
            )
        }
    }

    fn attempts(&self) -> String {
        if self.tried.is_empty() {
            "prof had no key to offer.".into()
        } else {
            format!("prof tried {}.", self.tried.join(", "))
        }
    }

    fn refusal(&self) -> Error {
        let offered = self.offered.as_deref().unwrap_or_default();
        let could_type = self.terminal.is_none() && (offered.contains("password") || offered.contains("keyboard"));
        anyhow!(
            "the server refused the login as {} (it takes {offered}). {} Check the user name, and install a key with \
             `{}`{}",
            self.config.user,
            self.attempts(),
            self.config.ssh_command().replacen("ssh", "ssh-copy-id", 1).replace(" -l ", " -o User="),
            if could_type { ", or run prof on a terminal to type a password" } else { "" }
        )
    }
}

struct Answerer<'a> {
    terminal: &'a Terminal,
    config: &'a Config,
    asked: bool,
    cancelled: Option<Error>,
}

impl KeyboardInteractivePrompt for Answerer<'_> {
    fn prompt(&mut self, title: &str, instructions: &str, prompts: &[Prompt<'_>]) -> Vec<String> {
        let mut lead: String =
            [title, instructions].iter().filter(|text| !text.is_empty()).map(|text| format!("{text}\n")).collect();
        let mut answer = |prompt: &Prompt| {
            if self.cancelled.is_some() {
                return String::new();
            }
            self.asked = true;
            // The prefix keeps a server from posing as a prompt of this machine's.
            let text =
                format!("{}({}@{}) {}", std::mem::take(&mut lead), self.config.user, self.config.host, prompt.text);
            self.terminal.ask(&text, prompt.echo).map_err(|error| self.cancelled = Some(error)).unwrap_or_default()
        };
        prompts.iter().map(&mut answer).collect()
    }
}
