//! VTune's command line, translated onto prof's own.
//!
//! VTune spells its action as an option, anywhere before the command, and takes `-x v`, `-x=v`
//! and `--x` alike. prof's own options may be mixed in.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use clap::{Command, CommandFactory, Error};

use super::{Cli, say_ignored, split_pair, usage};
use crate::ui;

const SHORT_NAMES: [(&str, &str); 14] = [
    ("c", "collect"),
    ("C", "command"),
    ("d", "duration"),
    ("h", "help"),
    ("I", "finalize"),
    ("k", "knob"),
    ("q", "quiet"),
    ("r", "result-dir"),
    ("R", "report"),
    ("report-out", "report-output"),
    ("s", "sort-asc"),
    ("S", "sort-desc"),
    ("v", "verbose"),
    ("V", "version"),
];
const ACTIONS: [&str; 7] = ["collect", "command", "finalize", "help", "import", "report", "version"];
/// VTune's options that take a value, and that prof lacks or spells otherwise.
const WITH_VALUE: [&str; 28] = [
    "app-debugger",
    "call-stack-mode",
    "collect",
    "collect-with",
    "column",
    "command",
    "cpu-mask",
    "cumulative-threshold-percent",
    "finalization-mode",
    "import",
    "inline-mode",
    "knob",
    "loop-mode",
    "mrte-mode",
    "report",
    "report-knob",
    "report-output",
    "report-width",
    "ring-buffer",
    "run-pass-thru",
    "show-as",
    "sort-asc",
    "sort-desc",
    "source-object",
    "strategy",
    "target-duration-type",
    "target-install-dir",
    "user-data-dir",
];
/// VTune's switches. Each also has a form with `no-`.
const SWITCHES: [&str; 15] = [
    "allow-multiple-runs",
    "analyze-kvm-guest",
    "analyze-system",
    "auto-finalize",
    "discard-raw-data",
    "finalize",
    "follow-child",
    "help",
    "quiet",
    "return-app-exitcode",
    "start-paused",
    "summary",
    "trace-mpi",
    "verbose",
    "version",
];

/// An option with its long name. A switch has `true` or `false` for a value.
struct Setting {
    name: String,
    value: OsString,
}

/// Returns a native command line as it is.
pub fn translate(arguments: Vec<OsString>) -> Result<Vec<OsString>, Error> {
    let first =
        arguments.iter().skip(1).find(|word| !["-v", "--verbose", "-q", "--quiet"].iter().any(|own| *word == own));
    let is_native = |word: &OsString| {
        !word.as_bytes().starts_with(b"-") || ["-h", "--help", "-V", "--version"].iter().any(|own| word == own)
    };
    if first.is_none_or(is_native) {
        return Ok(arguments);
    }
    let (native, ignored) = rewrite(&arguments[1..])?;
    say_ignored(&ignored);
    Ok(arguments.into_iter().take(1).chain(native).collect())
}

/// The native words, and what was left out.
fn rewrite(words: &[OsString]) -> Result<(Vec<OsString>, Vec<String>), Error> {
    let mut cli = Cli::command();
    cli.build();
    let (settings, workload) = parse(words, &cli)?;
    let (actions, settings): (Vec<Setting>, Vec<Setting>) =
        settings.into_iter().partition(|setting| ACTIONS.contains(&&*setting.name));
    if let Some(action) = actions.iter().find(|action| action.name == "help" || action.name == "version") {
        let topic = workload.first().filter(|topic| action.name == "help" && cli.find_subcommand(topic).is_some());
        return Ok((topic.cloned().into_iter().chain([format!("--{}", action.name).into()]).collect(), Vec::new()));
    }
    if settings.iter().any(|setting| setting.name == "collect-with") {
        return Err(usage("prof has one collector; choose its events with -collect hotspots -event NAME"));
    }
    let ([action], Some(command)) =
        (&actions[..], actions.first().and_then(|action| cli.find_subcommand(&action.name)))
    else {
        return Err(usage("give one action: -collect, -finalize, -report, -import or -command. See `prof --help`"));
    };
    let results = settings.iter().filter(|setting| setting.name == "result-dir").count();
    let command = match cli.find_subcommand("diff").filter(|_| action.name == "report" && results > 1) {
        Some(diff) if results == 2 && action.value.eq_ignore_ascii_case("hotspots") => diff,
        Some(_) => return Err(usage("only -report hotspots compares results, and only two; give one -r")),
        None => command,
    };
    let mut line = Line::new(command, action);
    // For one function, VTune chooses between source and assembly by the grouping.
    let is_annotated = line.subject.as_deref() == Some("hotspots")
        && settings.iter().any(|it| it.name == "source-object" && it.value.as_bytes().starts_with(b"function="));
    for setting in &settings {
        let groups_by =
            |key: &str| is_annotated && setting.name == "group-by" && setting.value.to_string_lossy().contains(key);
        if groups_by("address") || groups_by("basic-block") {
            line.subject = Some("asm".to_owned());
        } else if !groups_by("source-line") {
            line.add(setting)?;
        }
    }
    let imported = (action.name == "import").then(|| action.value.clone());
    Ok(line.finish(&Vec::from_iter(imported.into_iter().chain(workload.iter().cloned()))))
}

/// Options end at `--`, or at the first word that is none.
fn parse<'a>(mut words: &'a [OsString], cli: &Command) -> Result<(Vec<Setting>, &'a [OsString]), Error> {
    let native =
        || cli.get_subcommands().flat_map(Command::get_arguments).filter_map(|arg| Some((arg.get_long()?, arg)));
    let mut settings = Vec::new();
    while let Some((word, rest)) = words.split_first().filter(|(word, _)| word.as_bytes().starts_with(b"-")) {
        words = rest;
        if word == "--" {
            break;
        }
        let (spelled, attached) = split_pair(word).map_or((&**word, None), |(name, value)| (name, Some(value)));
        let spelled = spelled.to_string_lossy();
        let bare = spelled.trim_start_matches('-');
        let own_short = || native().find(|(_, arg)| arg.get_short().is_some_and(|short| bare.chars().eq([short])));
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == bare).map(|(_, long)| *long);
        let name = name.or_else(|| Some(own_short()?.0)).unwrap_or(bare);
        let negated = name.strip_prefix("no-").filter(|name| SWITCHES.contains(name));
        let takes_value = match native().find(|(long, _)| *long == name) {
            _ if SWITCHES.contains(&negated.unwrap_or(name)) => false,
            _ if WITH_VALUE.contains(&name) => true,
            Some((_, arg)) => arg.get_action().takes_values(),
            None => return Err(unknown(&spelled, native().map(|(long, _)| long).chain(WITH_VALUE).chain(SWITCHES))),
        };
        let value = if takes_value {
            let value = attached.or_else(|| words.split_off_first().map(|value| &**value));
            value.ok_or_else(|| usage(&format!("{spelled} needs a value")))?.to_owned()
        } else {
            (attached.map_or(Ok(true), |value| truth(&spelled, value))? != negated.is_some()).to_string().into()
        };
        settings.push(Setting { name: negated.unwrap_or(name).to_owned(), value });
    }
    Ok((settings, words))
}

/// The native command line as it grows.
struct Line<'a> {
    command: &'a Command,
    /// The analysis, the report or the control.
    subject: Option<String>,
    options: Vec<OsString>,
    result_dirs: Vec<PathBuf>,
    user_data_dir: Option<PathBuf>,
    ignored: Vec<String>,
}

impl<'a> Line<'a> {
    fn new(command: &'a Command, action: &Setting) -> Self {
        let subject = match (&*action.name, &*action.value.to_string_lossy().to_lowercase()) {
            ("finalize" | "import", _) => None,
            ("collect", "concurrency" | "locksandwaits") => Some("threading".to_owned()),
            ("command", "cancel") => Some("stop".to_owned()),
            (_, subject) => Some(subject.to_owned()),
        };
        Line {
            command,
            subject,
            options: Vec::new(),
            result_dirs: Vec::new(),
            user_data_dir: None,
            ignored: Vec::new(),
        }
    }

    fn add(&mut self, Setting { name, value }: &Setting) -> Result<(), Error> {
        let is_used = match (&**name, &*value.to_string_lossy()) {
            ("result-dir", _) => {
                self.result_dirs.push(value.into());
                true
            }
            ("user-data-dir", _) => {
                self.user_data_dir = Some(value.into());
                true
            }
            // What prof does anyway.
            ("follow-child" | "auto-finalize" | "return-app-exitcode" | "summary" | "trace-mpi", "true")
            | ("analyze-system" | "start-paused" | "verbose", "false")
            | ("duration", "unlimited")
            | ("finalization-mode", "full" | "fast")
            | ("inline-mode", "on") => true,
            ("follow-child" | "auto-finalize" | "summary", _) => self.switch(&format!("no-{name}")),
            ("finalization-mode", "deferred" | "none") => self.switch("no-auto-finalize"),
            ("finalization-mode", _) => return Err(usage("-finalization-mode is full, fast, deferred or none")),
            ("inline-mode", "off") => self.switch("fold-inlines"),
            ("sort-desc", column) if self.subject.as_deref() == Some("hotspots") => self.sort(&column.to_lowercase()),
            ("report-output", _) => self.option("output", value),
            ("target-install-dir", _) => self.option("preferred-tmp-dir", value),
            ("search-dir" | "source-search-dir", _) => self.search_dir(name, value),
            ("knob" | "report-knob" | "source-object", _) => self.knob(name, value)?,
            _ => self.option(name, value),
        };
        if !is_used {
            self.ignored.push(match &*value.to_string_lossy() {
                "true" => format!("-{name}"),
                "false" => format!("-no-{name}"),
                value => format!("-{name} {value}"),
            });
        }
        Ok(())
    }

    fn knob(&mut self, option: &str, pair: &OsStr) -> Result<bool, Error> {
        let (name, value) = split_pair(pair).ok_or_else(|| usage(&format!("-{option} takes NAME=VALUE")))?;
        let analysis = self.subject.as_deref().filter(|_| self.command.get_name() == "collect");
        Ok(match (option, &*name.to_string_lossy(), &*value.to_string_lossy(), analysis) {
            ("knob", "sampling-interval", ..) => self.option("sampling-interval", value),
            ("knob", "sampling-mode", mode @ ("sw" | "hw"), Some("hotspots" | "advanced-hotspots")) => {
                self.subject = Some(if mode == "hw" { "advanced-hotspots" } else { "hotspots" }.to_owned());
                true
            }
            ("knob", "sampling-mode", mode, _) if !["sw", "hw"].contains(&mode) => {
                return Err(usage("sampling-mode is sw or hw"));
            }
            ("report-knob", "show-issues", ..) => truth("show-issues", value)? || self.switch("no-findings"),
            ("source-object", "function", ..) => {
                self.subject =
                    self.subject.take().map(|report| if report == "hotspots" { "source".to_owned() } else { report });
                self.option("function", value)
            }
            _ => false,
        })
    }

    /// Columns are named like `CPU Time:Total`. The first decides.
    fn sort(&mut self, columns: &str) -> bool {
        let order = match columns.split(',').next().unwrap_or_default().trim() {
            "cpu time" | "cpu time:self" => "self",
            "cpu time:total" => "total",
            "wait time" | "wait time:self" => "wait",
            _ => return false,
        };
        !self.options.iter().any(|word| word.as_bytes().starts_with(b"--sort=")) && self.option("sort", order.as_ref())
    }

    /// Older versions write `all:rp=DIR`: what to look for, then `r` for recursive and `p` for priority.
    fn search_dir(&mut self, option: &str, value: &OsStr) -> bool {
        let prefixed = split_pair(value).and_then(|(prefix, folder)| {
            let (kind, modifiers) = prefix.to_str().map(|prefix| prefix.split_once(':').unwrap_or((prefix, "")))?;
            let is_prefix = ["all", "bin", "sym", "src"].contains(&kind) && modifiers.chars().all(|c| "rp".contains(c));
            is_prefix.then_some((kind, folder))
        });
        match prefixed {
            Some(("all", folder)) => self.option("search-dir", folder) | self.option("source-search-dir", folder),
            Some(("src", folder)) => self.option("source-search-dir", folder),
            Some((_, folder)) => self.option("search-dir", folder),
            None => self.option(option, value),
        }
    }

    fn switch(&mut self, name: &str) -> bool {
        self.option(name, "true".as_ref())
    }

    /// False if this command has no such option.
    fn option(&mut self, name: &str, value: &OsStr) -> bool {
        let Some(arg) = self.command.get_arguments().find(|arg| arg.get_long() == Some(name)) else {
            return false;
        };
        let word = OsString::from(format!("--{name}"));
        if arg.get_action().takes_values() {
            self.options.push([&word, value].join("=".as_ref()));
        } else if value == "true" && !self.options.contains(&word) {
            self.options.push(word);
        }
        true
    }

    fn finish(mut self, workload: &[OsString]) -> (Vec<OsString>, Vec<String>) {
        if self.command.get_name() == "diff" {
            let base = self.user_data_dir.unwrap_or_default();
            let results = self.result_dirs.iter().map(|name| base.join(name).into());
            let words = ["diff".into()].into_iter().chain(self.options).chain(["--".into()]).chain(results);
            return (words.chain(workload.iter().cloned()).collect(), self.ignored);
        }
        let result_dir = match (self.user_data_dir.take(), self.result_dirs.pop()) {
            (Some(base), name) => Some(base.join(name.as_deref().unwrap_or(Path::new(crate::result::DEFAULT_PATTERN)))),
            (None, name) => name,
        };
        if let Some(result_dir) = result_dir {
            self.option("result-dir", result_dir.as_os_str());
        }
        let name = self.command.get_name();
        let subject =
            self.subject.map(|subject| if name == "collect" { format!("--analysis={subject}") } else { subject });
        let workload = (!workload.is_empty()).then(|| "--".into()).into_iter().chain(workload.iter().cloned());
        (
            [name.into()].into_iter().chain(subject.map(Into::into)).chain(self.options).chain(workload).collect(),
            self.ignored,
        )
    }
}

fn truth(name: &str, value: &OsStr) -> Result<bool, Error> {
    value.to_string_lossy().to_lowercase().parse().map_err(|_| usage(&format!("{name} is true or false")))
}

fn unknown<'a>(spelled: &str, known: impl Iterator<Item = &'a str>) -> Error {
    let likeness = |name: &str| strsim::jaro_winkler(spelled.trim_start_matches('-'), name);
    let closest = known.max_by(|a, b| likeness(a).total_cmp(&likeness(b))).filter(|name| likeness(name) > 0.75);
    let advice = closest.map_or("see `prof --help`".to_owned(), |name| format!("did you mean -{name}?"));
    usage(&format!("unknown option {}; {advice}", ui::printable_name(spelled)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn native(line: &str) -> String {
        let (words, ignored) = rewrite(&line.split(' ').map(OsString::from).collect::<Vec<_>>()).unwrap();
        format!("{} {ignored:?}", words.join(" ".as_ref()).display())
    }

    #[test]
    fn options_find_their_native_form() {
        for (vtune, expected) in [
            ("-duration=20 -collect hotspots ls -la", "collect --analysis=hotspots --duration=20 -- ls -la []"),
            (
                "-k sampling-mode=hw -c hotspots -knob sampling-interval=5 -- a",
                "collect --analysis=advanced-hotspots --sampling-interval=5 -- a []",
            ),
            (
                "-collect locksandwaits -no-follow-child -finalization-mode none a",
                "collect --analysis=threading --no-follow-child --no-auto-finalize -- a []",
            ),
            (
                "-collect hotspots -user-data-dir /d -q -no-summary -knob x=1 a",
                r#"collect --analysis=hotspots --quiet --no-summary --result-dir=/d/r@@@{at} -- a ["-knob x=1"]"#,
            ),
            (
                "-finalize -search-dir sym:r=a=b -search-dir src=c -search-dir d=e",
                "finalize --search-dir=a=b --source-search-dir=c --search-dir=d=e []",
            ),
            ("-R hotspots -source-object function=f", "report source --function=f []"),
            ("-report hotspots -r a -r b -report-out f", "diff --output=f -- a b []"),
            (
                "-R hotspots -show-as samples -cumulative-threshold-percent 80 -s x",
                r#"report hotspots ["-show-as samples", "-cumulative-threshold-percent 80", "-sort-asc x"]"#,
            ),
            ("-report summary -o f", "report summary --output=f []"),
            ("-c hotspots -e cycles a", "collect --analysis=hotspots --event=cycles -- a []"),
            ("-r x -command stop", "command stop --result-dir=x []"),
        ] {
            assert_eq!(native(vtune), expected);
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(48))]

        #[test]
        fn spelling_and_order_do_not_matter(
            options in Just(vec![("collect", "hotspots"), ("duration", "5"), ("r", "a=b")]).prop_shuffle(),
            dashes in "--?",
            joint in "[= ]",
            end in "( --)?",
            argument in "-[a-z=-]{0,6}",
        ) {
            let line: Vec<String> = options.iter().map(|(name, value)| format!("{dashes}{name}{joint}{value}")).collect();
            prop_assert_eq!(
                native(&format!("{}{end} app {argument}", line.join(" "))),
                format!("collect --analysis=hotspots --duration=5 --result-dir=a=b -- app {argument} []")
            );
        }
    }
}
