//! Folded stacks, and questions about them.

use std::fmt;

/// Each stack has its process first and its leaf last.
pub struct Stacks(pub Vec<(Vec<String>, u64)>);

impl Stacks {
    pub fn parse(folded: &str) -> Self {
        let parse_line = |line: &str| {
            let (stack, weight) = line.rsplit_once(' ').unwrap();
            (stack.split(';').map(str::to_owned).collect(), weight.parse().unwrap())
        };
        Stacks(folded.lines().map(parse_line).collect())
    }

    pub fn total(&self) -> u64 {
        self.0.iter().map(|(_, weight)| weight).sum()
    }

    /// The stacks in which the `;`-separated frames of `path` directly follow each other.
    pub fn through(&self, path: &str) -> Stacks {
        let path: Vec<&str> = path.split(';').collect();
        Stacks(self.0.iter().filter(|(stack, _)| stack.windows(path.len()).any(|run| run == path)).cloned().collect())
    }

    /// The share of all weight that passes through `path`, in percent.
    pub fn percent(&self, path: &str) -> f64 {
        100.0 * self.through(path).total() as f64 / self.total() as f64
    }

    #[track_caller]
    pub fn assert_share(&self, path: &str, expected: f64, points: f64) {
        let actual = self.percent(path);
        assert!((actual - expected).abs() <= points, "{path} has {actual:.1}%, not {expected}% ± {points}:\n{self}");
    }

    /// The answer of the `shares` workload: 60, 30 and 10% under `main`, within 3 points.
    #[track_caller]
    pub fn assert_60_30_10(&self) {
        for (function, share) in [("sixty", 60.0), ("thirty", 30.0), ("ten", 10.0)] {
            self.assert_share(&format!("main;{function}"), share, 3.0);
        }
    }
}

impl fmt::Display for Stacks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut heaviest: Vec<_> = self.0.iter().collect();
        heaviest.sort_by_key(|(_, weight)| std::cmp::Reverse(*weight));
        heaviest.iter().take(30).try_for_each(|(stack, weight)| writeln!(f, "{weight:7} {}", stack.join(";")))
    }
}
