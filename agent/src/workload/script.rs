//! What the text of a wrapper script tells of its programs and traps. Nothing in it is run.

use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};

use super::command::{Command, LIBRARY_PATH};

const SHELLS: [&str; 10] = ["sh", "bash", "dash", "ash", "busybox", "ksh", "zsh", "csh", "tcsh", "fish"];
const MAX_BYTES: u64 = 1 << 20;
/// Repeated assignments can double a path each time.
const MAX_PATH_BYTES: usize = 1 << 16;
/// Words that may stand before a program or an assignment.
const PREFIXES: [&str; 9] = ["exec", "env", "export", "time", "/usr/bin/time", "nohup", "then", "else", "do"];
/// Commands that change neither the environment nor what runs next.
const INERT: [&str; 9] = ["echo", "printf", "date", "sleep", "mkdir", "rm", "ulimit", "umask", "trap"];

/// A program that a script names by its path.
pub struct Call {
    pub word: String,
    pub program: PathBuf,
    /// As far as the text shows.
    pub library_path: Option<String>,
    /// Nothing before it could skip it, or give it another path.
    pub is_certain: bool,
}

pub fn is_shell(program: &Path) -> bool {
    SHELLS.iter().any(|shell| program.ends_with(shell))
}

pub fn read(path: &Path) -> Option<String> {
    fs::metadata(path).ok().filter(|file| file.is_file() && file.len() < MAX_BYTES)?;
    let bytes = fs::read(path).ok().filter(|bytes| !bytes.contains(&0))?;
    Some(String::from_utf8_lossy_owned(bytes))
}

/// The calls of the launched script, of `sh SCRIPT` or of `sh -c TEXT`.
pub fn calls(command: &Command) -> Vec<Call> {
    let file = |path: &Path| {
        let folder = path.parent()?.to_string_lossy();
        Some(read(path)?.replace("$(dirname \"$0\")", &folder).replace("$(dirname $0)", &folder))
    };
    let text = match &command.arguments[..] {
        _ if !is_shell(&command.program) => file(&command.program),
        [_, option, text, ..] if option == "-c" => Some(text.to_string_lossy().into_owned()),
        [_, script, ..] => file(&command.working_dir.join(script)),
        _ => None,
    };
    let given = command.library_path().map(|path| path.to_string_lossy().into_owned());
    calls_in(&text.unwrap_or_default(), &command.working_dir, given)
}

fn calls_in(text: &str, working_dir: &Path, mut exported: Option<String>) -> Vec<Call> {
    let mut is_certain = !["&&", "||", "<<", "LD_PRELOAD"].iter().any(|part| text.contains(part));
    let mut calls = Vec::new();
    for words in commands(text) {
        let at = words.iter().position(|word| !PREFIXES.contains(&&**word) && !word.contains('='));
        let mut library_path = exported.clone();
        for word in &words[..at.unwrap_or(words.len())] {
            if let Some((LIBRARY_PATH, value)) = word.split_once('=') {
                let value = expand(value, library_path.as_deref().unwrap_or_default(), working_dir);
                is_certain &= !value.contains(['$', '`', '~', '\\']);
                library_path = Some(value);
            }
        }
        match at.map(|at| &words[at]) {
            None => exported = library_path,
            Some(word) if word.contains('/') => {
                let program = working_dir.join(expand(word, "", working_dir)).components().collect();
                calls.push(Call { word: word.clone(), program, library_path, is_certain });
                is_certain &= words[0] != "exec";
            }
            Some(word) => is_certain &= INERT.contains(&&**word) || (word == "set" && words.len() <= 3),
        }
    }
    calls
}

/// Fills in the variables whose values are known.
fn expand(text: &str, library_path: &str, working_dir: &Path) -> String {
    if text.matches('$').count().saturating_mul(library_path.len()) > MAX_PATH_BYTES {
        return text.to_owned();
    }
    let (appended, folder) = (
        if library_path.is_empty() { String::new() } else { format!(":{library_path}") },
        working_dir.to_string_lossy(),
    );
    [
        ("${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}", &*appended),
        ("${LD_LIBRARY_PATH}", library_path),
        ("$LD_LIBRARY_PATH", library_path),
        ("${PWD}", &folder),
        ("$PWD", &folder),
    ]
    .iter()
    .fold(text.to_owned(), |text, (variable, value)| text.replace(variable, value))
}

/// Whether a `trap` command names `signal`.
pub fn traps(text: &str, signal: i32) -> bool {
    let name = signal_hook::low_level::signal_name(signal).unwrap_or_default().trim_start_matches("SIG");
    let is_named = |word: &String| word.to_uppercase().trim_start_matches("SIG") == name || word.parse() == Ok(signal);
    commands(text).iter().any(|words| words.iter().skip_while(|word| *word != "trap").skip(2).any(is_named))
}

/// The words of each simple command, without quotes and comments.
fn commands(text: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word, mut quote) = (Vec::new(), Vec::new(), String::new(), None);
    let mut letters = text.chars().chain(['\n']);
    while let Some(letter) = letters.next() {
        match (letter, quote) {
            _ if quote == Some(letter) => quote = None,
            ('\\', None | Some('"')) => word.extend(letters.next().filter(|&next| next != '\n')),
            (_, Some(_)) => word.push(letter),
            ('"' | '\'', None) => quote = Some(letter),
            ('#', None) if !word.is_empty() => word.push(letter),
            (' ' | '\t' | '\n' | ';' | '&' | '|' | '#', None) => {
                words.extend(Some(take(&mut word)).filter(|word| !word.is_empty()));
                if letter == '#' {
                    letters.find(|&next| next == '\n');
                }
                if !matches!(letter, ' ' | '\t') && !words.is_empty() {
                    commands.push(take(&mut words));
                }
            }
            _ => word.push(letter),
        }
    }
    commands
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn only_the_words_after_its_action_are_trapped(action in "[a-z;#\n\" ]{0,9}", rest in "[a-z'\"\\\\#;$=/ ]{0,20}") {
            let text = format!("# it's a trap x HUP\ntrap '{action} kill -s TERM' EXIT SIGUSR1\n{rest}");
            prop_assert!(traps(&text, libc::SIGUSR1) && !traps(&text, libc::SIGTERM) && !traps(&text, libc::SIGHUP));
        }

        #[test]
        fn a_path_holds_from_its_assignment_on(folder in "/[a-z ;#]{1,9}") {
            let text = format!("LD_LIBRARY_PATH=/a ./a\nexport LD_LIBRARY_PATH=\"{folder}:$LD_LIBRARY_PATH\"; ./b\n. env; ./c");
            let calls = calls_in(&text, "/w".as_ref(), Some("/given".into()));
            let seen: Vec<_> = calls.into_iter().map(|call| (call.library_path.unwrap(), call.is_certain)).collect();
            let both = format!("{folder}:/given");
            prop_assert_eq!(seen, [("/a".to_owned(), true), (both.clone(), true), (both, false)]);
        }
    }
}
