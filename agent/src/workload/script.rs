//! What the text of a wrapper script tells of its programs and traps. Nothing in it is run.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::path::{Path, PathBuf};

use super::command::{Command, LIBRARY_PATH};
use super::shell::{Variables, commands};
use crate::observer::Surroundings;

const SHELLS: [&str; 10] = ["sh", "bash", "dash", "ash", "busybox", "ksh", "zsh", "csh", "tcsh", "fish"];
const MAX_BYTES: u64 = 1 << 20;
const MAX_COMMANDS: usize = 1000;
/// Words that may stand before a program or an assignment.
const PREFIXES: [&str; 9] = ["exec", "env", "export", "time", "/usr/bin/time", "nohup", "then", "else", "do"];
/// Commands that change neither the environment nor what runs next.
const INERT: [&str; 9] = ["echo", "printf", "date", "sleep", "mkdir", "rm", "ulimit", "umask", "trap"];

/// A program that a script names by its path.
pub struct Call {
    pub word: String,
    pub program: PathBuf,
    /// As far as the text shows.
    pub surroundings: Surroundings,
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

#[derive(Default)]
pub struct Script {
    /// Its `$0`.
    pub path: PathBuf,
    pub text: String,
    arguments: Vec<OsString>,
}

impl Script {
    /// The launched script, or that of `sh SCRIPT` or `sh -c TEXT`. Of any other command, an empty one.
    pub fn of(command: &Command) -> Script {
        let file = |path: PathBuf, arguments: &[OsString]| Script {
            text: read(&path).unwrap_or_default(),
            path,
            arguments: arguments.to_vec(),
        };
        let words = command.arguments();
        let (options, operands) =
            words.split_at(words.iter().take_while(|word| word.as_encoded_bytes().starts_with(b"-")).count());
        let has_text = options.iter().filter_map(|it| it.to_str()).any(|it| !it.starts_with("--") && it.contains('c'));
        match operands {
            _ if !is_shell(&command.program) => file(command.program.clone(), words),
            [text, ..] if has_text => Script { text: text.to_string_lossy().into_owned(), ..Script::default() },
            [path, arguments @ ..] => file(command.working_dir.join(path), arguments),
            [] => Script::default(),
        }
    }

    pub fn calls(&self, command: &Command) -> Vec<Call> {
        let mut variables = Variables::default();
        let mut set = |name: &str, value: &OsStr| variables.set(name, value.to_string_lossy().into_owned());
        command.environment.iter().for_each(|(name, value)| set(&name.to_string_lossy(), value));
        set("PWD", command.working_dir.as_os_str());
        ["0", "BASH_SOURCE"].iter().for_each(|name| set(name, self.path.as_os_str()));
        // Of `"$@"`, only the first word can be a program.
        self.arguments.first().into_iter().for_each(|first| ["1", "@"].iter().for_each(|name| set(name, first)));
        calls_in(&self.text, variables)
    }
}

fn calls_in(text: &str, mut variables: Variables) -> Vec<Call> {
    let mut is_certain = !["<<", "LD_PRELOAD"].iter().any(|part| text.contains(part));
    let mut calls = Vec::new();
    for words in commands(text).into_iter().take(MAX_COMMANDS) {
        let is_prefix = |word: &&String| PREFIXES.contains(&word.as_str()) || word.contains('=');
        let (prefixes, rest) = words.split_at(words.iter().take_while(is_prefix).count());
        let mut library_path = variables.get(LIBRARY_PATH).map(str::to_owned);
        for (name, value) in prefixes.iter().filter_map(|word| word.split_once('=')) {
            let value = variables.expand(value);
            if name == LIBRARY_PATH {
                is_certain &= is_literal(&value);
                library_path = Some(value.clone());
            }
            if rest.is_empty() {
                variables.set(name, value);
            }
        }
        let Some(word) = rest.first().map(|word| variables.expand(word)) else { continue };
        match (word.as_str(), rest) {
            ("cd", [_, folder]) => {
                let folder = variables.expand(folder);
                is_certain &= is_literal(&folder);
                variables.set("PWD", variables.locate(&folder).to_string_lossy().into_owned());
            }
            _ if word.contains('/') => {
                let (library_path, working_dir) = (library_path.map(Into::into), variables.locate("."));
                let (program, surroundings) = (variables.locate(&word), Surroundings { library_path, working_dir });
                calls.push(Call { word, program, surroundings, is_certain });
                is_certain &= words[0] != "exec";
            }
            (name, _) => is_certain &= INERT.contains(&name) || (name == "set" && rest.len() <= 3),
        }
    }
    calls
}

fn is_literal(expanded: &str) -> bool {
    !expanded.contains(['$', '~', '\\'])
}

/// Whether a `trap` command names `signal`.
pub fn traps(text: &str, signal: i32) -> bool {
    let name = signal_hook::low_level::signal_name(signal).unwrap_or_default().trim_start_matches("SIG");
    let is_named = |word: &String| word.to_uppercase().trim_start_matches("SIG") == name || word.parse() == Ok(signal);
    commands(text).iter().any(|words| words.iter().skip_while(|word| *word != "trap").skip(2).any(is_named))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn calls_with(text: &str, known: &[(&str, &str)]) -> Vec<Call> {
        let mut variables = Variables::default();
        known.iter().for_each(|&(name, value)| variables.set(name, value.to_owned()));
        calls_in(text, variables)
    }

    #[test]
    fn a_wrapper_finds_its_program_in_any_usual_way() {
        let root = tempfile::tempdir().unwrap();
        let folder = fs::canonicalize(root.path()).unwrap().join("my app");
        let (script, program) = (folder.join("run.sh"), folder.join("app"));
        fs::create_dir(&folder).and_then(|()| fs::write(&script, "")).unwrap();
        let (path, argument) = (script.to_str().unwrap(), program.to_str().unwrap());
        for text in [
            r#"exec "$(dirname "$0")/app" "$@""#,
            r#"DIR=`dirname "$0"`; "$DIR"/app"#,
            r#"DIR="$(cd -- "$(dirname -- "${BASH_SOURCE[0]}")" &>/dev/null && pwd)"; "${DIR}/app" || true"#,
            r#"HERE=$(dirname "$(readlink -f "$0")"); APP=${APP:-$HERE/app}; "$APP""#,
            r#"cd "${0%/*}"; ./app"#,
            r#"exec "$@""#,
        ] {
            let calls = calls_with(text, &[("PWD", "/"), ("0", path), ("BASH_SOURCE", path), ("@", argument)]);
            let seen: Vec<_> = calls.iter().map(|call| (&call.program, call.is_certain)).collect();
            assert_eq!(seen, [(&program, true)], "{text}");
        }
        assert!(!calls_with("test -e x && /app", &[])[0].is_certain);
    }

    proptest! {
        #[test]
        fn only_the_words_after_its_action_are_trapped(action in "[a-z;#\n\" ]{0,9}", rest in "[a-z'\"\\\\#;$=/ ]{0,20}") {
            let text = format!("# it's a trap x HUP\ntrap '{action} kill -s TERM' EXIT SIGUSR1\n{rest}");
            prop_assert!(traps(&text, libc::SIGUSR1) && !traps(&text, libc::SIGTERM) && !traps(&text, libc::SIGHUP));
        }

        #[test]
        fn a_path_holds_from_its_assignment_on(folder in "/[a-z ;#]{1,9}") {
            let text = format!("LD_LIBRARY_PATH=/a ./a\nexport LD_LIBRARY_PATH=\"{folder}:$LD_LIBRARY_PATH\"; ./b\n. env; ./c");
            let seen = |call: Call| (call.surroundings.library_path.unwrap().to_string(), call.is_certain);
            let seen: Vec<_> = calls_with(&text, &[(LIBRARY_PATH, "/given")]).into_iter().map(seen).collect();
            let both = format!("{folder}:/given");
            prop_assert_eq!(seen, [("/a".to_owned(), true), (both.clone(), true), (both, false)]);
        }
    }
}
