//! What to type instead, for the wrong guesses that clap's likeness of spelling cannot mend.

use std::ffi::OsString;
use std::path::Path;

use clap::Error;
use clap::error::{ContextKind, ContextValue, ErrorKind};

use crate::result::ResultDir;
use crate::ui;

/// A command, the words that it rejects, and what prof has for them. Most are perf's.
const HINTS: &[(&str, &[&str], &str)] = &[
    ("", &["record", "run"], "use `prof collect -- COMMAND`"),
    ("", &["annotate"], "use `prof report source` or `prof report asm`"),
    ("", &["stat"], "use `prof collect --event NAME,... -- COMMAND`, and then `prof report hw-events`"),
    ("", &["top"], "`prof collect --duration 5` samples the whole machine"),
    ("", &["script", "flamegraph"], "use `prof export --format folded`, or `--format flamegraph`"),
    ("", &["list"], "`prof collect --help` shows how --event is spelled, and `prof doctor` what works"),
    ("collect", &["-g", "--call-graph"], "leave it out: prof always takes stacks"),
    ("collect", &["-F", "--freq"], "use --sampling-interval MS"),
    ("collect", &["-p", "--pid"], "use --target-pid PID"),
    ("collect", &["-o", "--output"], "name the result with -r DIR"),
    ("collect", &["--all-cpus"], "use --analyze-system"),
    ("collect", &["--target", "--host", "--ssh"], "use --target-system ssh:HOST"),
    ("report", &["-i", "--input"], "name the result with -r DIR; `prof import perf.data` makes one"),
    ("report", &["-s"], "use `prof report hotspots --group-by KEY`, or --sort total"),
    ("report", &["--children"], "use `prof report hotspots --sort total`"),
    ("report", &["callers"], "use `prof report callstacks --function NAME`"),
    (
        "report",
        &["html"],
        "`prof view` shows a result in the browser, and `prof export -o flame.svg` makes a file for one",
    ),
    ("report", &["address", "basic-block"], "use `prof report asm --function NAME`"),
    ("diff", &["--function"], "use --filter stack=NAME"),
    ("export", &["--function"], "use --filter stack=NAME"),
    ("report", &["--stdio"], "leave it out: reports are text"),
    (
        "report",
        &["bottom-up", "gprof-cc", "-g", "--call-graph"],
        "use `prof report callstacks` or `prof report top-down`",
    ),
];

/// Puts a hint in place of clap's own tips, where there is one.
pub fn add(mut error: Error, arguments: &[OsString]) -> Error {
    if let Some(hint) = hint(&error, arguments) {
        for guess in [ContextKind::SuggestedSubcommand, ContextKind::SuggestedArg, ContextKind::SuggestedValue] {
            error.remove(guess);
        }
        // It is the usage of clap's guess.
        error.remove(ContextKind::Usage);
        error.insert(ContextKind::Suggested, ContextValue::StyledStrs(vec![hint.into()]));
    }
    error
}

fn hint(error: &Error, arguments: &[OsString]) -> Option<String> {
    let first = || arguments.iter().skip(1).filter_map(|word| word.to_str()).find(|word| !word.starts_with('-'));
    let (command, rejected) = match error.kind() {
        ErrorKind::InvalidSubcommand => ("", ContextKind::InvalidSubcommand),
        ErrorKind::UnknownArgument => (first()?, ContextKind::InvalidArg),
        ErrorKind::InvalidValue => (first()?, ContextKind::InvalidValue),
        _ => return None,
    };
    let ContextValue::String(word) = error.get(rejected)? else { return None };
    if let Some((.., hint)) = HINTS.iter().find(|(of, words, _)| *of == command && words.contains(&&**word)) {
        return Some((*hint).to_owned());
    }
    // perf's --sort names the keys of a row.
    if matches!(error.get(ContextKind::InvalidArg), Some(ContextValue::String(option)) if option.starts_with("--sort "))
    {
        return Some("--group-by KEY chooses what a row stands for".to_owned());
    }
    let (is_result, quoted) = (ResultDir::exists(Path::new(word)), ui::shell_word(word));
    match command {
        "" if is_result => Some(format!("use `prof report -r {quoted}`")),
        "" if word.contains('/') => Some(format!("use `prof collect -- {quoted}`")),
        "report" | "export" | "view" | "finalize" | "archive" if is_result => {
            Some(format!("name the result with -r {quoted}"))
        }
        _ => None,
    }
}
