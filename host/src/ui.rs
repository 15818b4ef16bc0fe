//! What prof tells the user on stderr while it works. Bars and colour appear only on a terminal.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, IsTerminal, Write};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

static RANK: OnceLock<u32> = OnceLock::new();
static QUIET: AtomicBool = AtomicBool::new(false);

/// A job's ranks share one stderr, so from now on lines name the rank, and no progress is shown.
pub fn speak_as_rank(rank: u32) {
    let _ = RANK.set(rank);
}

/// From now on, no progress is shown. Errors and warnings still are.
pub fn be_quiet() {
    QUIET.store(true, Ordering::Relaxed);
}

/// A line of progress, such as `prof: Pushing the agent`.
pub fn tell_progress(message: impl Display) {
    if !QUIET.load(Ordering::Relaxed) {
        say(message);
    }
}

/// One line, after `prof:`. A closed stderr is no reason to stop.
pub fn say(message: impl Display) {
    let speaker = RANK.get().map_or("prof:".to_owned(), |rank| format!("prof: rank {rank}:"));
    let line = format!("{} {}\n", console::style(speaker).for_stderr().bold(), printable(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Spells out control characters other than the line break, so that text from a target or a file
/// cannot steer the terminal.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape(text, |c| c != '\n')
}

/// As [`printable`], for a name that must stay on one line.
pub fn printable_name(text: &str) -> Cow<'_, str> {
    escape(text, |_| true)
}

fn escape(text: &str, applies: impl Fn(char) -> bool) -> Cow<'_, str> {
    let reorders = |c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let unsafe_char = |c: char| (c.is_control() || reorders(c)) && applies(c);
    if !text.contains(unsafe_char) {
        return Cow::Borrowed(text);
    }
    text.chars().map(|c| if unsafe_char(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Progress of a step that moves `total` bytes: a bar on a terminal, else one line at its start.
pub fn bytes_bar(step: impl Into<String>, total: u64) -> ProgressBar {
    bar(step.into(), total, "{spinner} {prefix} {bar:24} {bytes}/{total_bytes} {bytes_per_sec} {wide_msg}")
}

/// Progress of a step that handles `total` things.
pub fn count_bar(step: impl Into<String>, total: u64) -> ProgressBar {
    bar(step.into(), total, "{spinner} {prefix} {bar:24} {pos}/{len} {wide_msg}")
}

/// Progress of a step of unknown length.
pub fn spinner(step: impl Into<String>) -> ProgressBar {
    bar(step.into(), 0, SPINNER)
}

/// Starts to draw a bar that was made hidden.
pub fn show_as_spinner(bar: &ProgressBar, step: &str) {
    show(bar, step, SPINNER);
}

const SPINNER: &str = "{spinner} {prefix} {wide_msg}";

fn bar(step: String, total: u64, template: &str) -> ProgressBar {
    let bar = ProgressBar::hidden().with_finish(ProgressFinish::AndClear);
    bar.set_length(total);
    if RANK.get().is_some() {
        return bar;
    }
    if io::stderr().is_terminal() {
        show(&bar, &step, template)
    } else {
        tell_progress(step)
    }
    bar
}

fn show(bar: &ProgressBar, step: &str, template: &str) {
    if QUIET.load(Ordering::Relaxed) {
        return;
    }
    bar.set_style(ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()));
    bar.set_prefix(printable_name(step).into_owned());
    bar.set_draw_target(indicatif::ProgressDrawTarget::stderr());
    bar.enable_steady_tick(Duration::from_millis(150));
}

/// A word as the user would type it into a shell, for commands that prof suggests.
pub fn shell_word(word: impl AsRef<std::ffi::OsStr>) -> String {
    let word = word.as_ref().to_string_lossy();
    shlex::try_quote(&word).map_or_else(|_| format!("{word:?}"), Cow::into_owned)
}

/// Such as `1 sample` or `3 samples`.
pub fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
