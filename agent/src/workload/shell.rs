//! As much of the shell's language as wrappers use to name their programs. Nothing is run.

use std::collections::BTreeMap;
use std::fs;
use std::mem::take;
use std::path::{Path, PathBuf};

/// Repeated assignments can double a value each time.
const MAX_VALUE_BYTES: usize = 1 << 16;
const MAX_NESTING: usize = 8;

/// The words of each simple command, without quotes and comments. `&&` and `||` are commands of their own. A command
/// substitution stays whole within its word, as `$(...)`.
pub fn commands(text: &str) -> Vec<Vec<String>> {
    let (mut commands, mut words, mut word, mut quote) = (Vec::new(), Vec::new(), String::new(), None);
    let text = format!("{text}\n");
    let mut letters = text.chars();
    while let Some(letter) = letters.next() {
        let rest = letters.as_str();
        match (letter, quote) {
            _ if quote == Some(letter) => quote = None,
            ('\\', None | Some('"')) => word.extend(letters.next().filter(|&next| next != '\n')),
            ('$', None | Some('"')) if rest.starts_with('(') => {
                let Some((inner, after)) = enclosed(rest, '(', ')') else { break };
                word.extend(["$(", inner, ")"]);
                letters = after.chars();
            }
            ('`', None | Some('"')) => {
                let Some((inner, after)) = rest.split_once('`') else { break };
                word.extend(["$(", inner, ")"]);
                letters = after.chars();
            }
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
                if matches!(letter, '&' | '|') && rest.starts_with(letter) {
                    commands.push(vec![String::from_iter([letter; 2])]);
                }
            }
            _ => word.push(letter),
        }
    }
    commands
}

/// For a text that starts with `open`: what lies before the matching `close`, and what follows.
fn enclosed(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let mut depth = 0;
    let end = text.find(|letter| {
        depth += i32::from(letter == open) - i32::from(letter == close);
        depth == 0
    })?;
    Some((text.get(1..end)?, text.get(end + 1..)?))
}

/// The state of a shell.
#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: String) {
        self.0.insert(name.to_owned(), value);
    }

    /// Where a path leads from the working folder.
    pub fn locate(&self, path: &str) -> PathBuf {
        Path::new(self.get("PWD").unwrap_or_default()).join(path).components().collect()
    }

    /// Fills in what is known. The rest stays as it is written.
    pub fn expand(&self, word: &str) -> String {
        self.expand_nested(word, 0)
    }

    fn expand_nested(&self, word: &str, depth: usize) -> String {
        let (mut expanded, mut rest) = (String::new(), word);
        while let Some((before, from)) = rest.split_once('$').filter(|_| depth < MAX_NESTING) {
            let Some((value, after)) = self.substitution(from, depth + 1) else { break };
            expanded += before;
            expanded += value.as_deref().unwrap_or(&rest[before.len()..rest.len() - after.len()]);
            if expanded.len() > MAX_VALUE_BYTES {
                return word.to_owned();
            }
            rest = after;
        }
        expanded + rest
    }

    /// For what follows a `$`: the value if it is known, and the rest of the text.
    fn substitution<'a>(&self, text: &'a str, depth: usize) -> Option<(Option<String>, &'a str)> {
        match text.chars().next()? {
            '(' => enclosed(text, '(', ')').map(|(inner, after)| (self.output_of(inner, depth), after)),
            '{' => enclosed(text, '{', '}').map(|(inner, after)| (self.parameter(inner, depth), after)),
            _ => Some(split_name(text)).map(|(name, after)| (self.parameter(name, depth), after)),
        }
    }

    fn parameter(&self, text: &str, depth: usize) -> Option<String> {
        let (name, operation) = split_name(text);
        // Any other variable that is not set may come from a command that is not understood.
        let value = self.get(name).or((name == super::command::LIBRARY_PATH).then_some(""));
        let is_empty = value.is_none_or(str::is_empty);
        match operation.split_at_checked(2) {
            Some((":+", _)) if is_empty => Some(String::new()),
            Some((":+", other)) => Some(self.expand_nested(other, depth)),
            Some((":-", other)) if is_empty => Some(self.expand_nested(other, depth)),
            Some((":-", _)) => Some(value?.to_owned()),
            _ if operation == "%/*" => Some(value?.rsplit_once('/')?.0.to_owned()),
            _ => value.filter(|_| matches!(operation, "" | "[0]")).map(str::to_owned),
        }
    }

    /// What the commands print with which a script finds its own folder.
    fn output_of(&self, text: &str, depth: usize) -> Option<String> {
        let commands = commands(text);
        let words = commands.iter().flatten().map(String::as_str);
        // Less options and redirections.
        let words: Vec<&str> = words.filter(|word| !word.starts_with('-') && !word.contains('>')).collect();
        let locate =
            |path| Some(self.expand_nested(path, depth)).filter(|it| !it.contains('$')).map(|it| self.locate(&it));
        let path = match words[..] {
            ["pwd"] => self.locate("."),
            ["dirname", path] => locate(path)?.parent()?.to_owned(),
            ["readlink" | "realpath", path] | ["cd", path, .., "pwd"] => fs::canonicalize(locate(path)?).ok()?,
            _ => return None,
        };
        path.into_string().ok()
    }
}

/// The name of a variable that `text` starts with, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    let is_special = text.starts_with(|letter: char| letter.is_ascii_digit() || letter == '@');
    let end = text.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    text.split_at(if is_special { 1 } else { end.unwrap_or(text.len()) })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn what_is_not_known_stays_as_it_is_written(word in "(\\$|\\$\\(|\\$\\{|[)}(`\"a1é &]){0,12}") {
            prop_assert_eq!(Variables::default().expand(&word), word);
        }
    }

    #[test]
    fn nesting_and_doubling_are_bounded() {
        let mut variables = Variables::default();
        let nested = "${A:-".repeat(10_000) + &"}".repeat(10_000);
        assert!(variables.expand(&nested).contains('$'));
        variables.set("A", "x".to_owned());
        (0..100).for_each(|_| variables.set("A", variables.expand("$A$A")));
        assert!(variables.expand("$A").len() <= MAX_VALUE_BYTES);
    }
}
