//! Turns the name of an event, spelled as for `perf record -e`, into what the kernel is asked for.

use std::fs;

use anyhow::{Context, Result, bail};
use rustix::io::Errno;

use super::abi::{self, flag};
use super::pmu::{self, Pmu, Pmus};
use crate::clock::MILLISECOND_NS;

// Default periods give about as many samples as the clock. They are prime, so that no loop keeps step.
const EACH: u64 = 1;
const FAULTS: u64 = 17;
const MISSES: u64 = 20_011;
const UNKNOWN: u64 = 100_003;
const ACCESSES: u64 = 400_009;
const CYCLES: u64 = 2_000_003;

/// The names, type, config and period of the kernel's generic events.
const GENERIC: &[(&[&str], u32, u64, u64)] = &[
    (&["cycles", "cpu-cycles"], abi::TYPE_HARDWARE, 0, CYCLES),
    (&["instructions"], abi::TYPE_HARDWARE, 1, CYCLES),
    (&["cache-references"], abi::TYPE_HARDWARE, 2, UNKNOWN),
    (&["cache-misses"], abi::TYPE_HARDWARE, 3, MISSES),
    (&["branches", "branch-instructions"], abi::TYPE_HARDWARE, 4, ACCESSES),
    (&["branch-misses"], abi::TYPE_HARDWARE, 5, MISSES),
    (&["bus-cycles"], abi::TYPE_HARDWARE, 6, ACCESSES),
    (&["stalled-cycles-frontend", "idle-cycles-frontend"], abi::TYPE_HARDWARE, 7, CYCLES),
    (&["stalled-cycles-backend", "idle-cycles-backend"], abi::TYPE_HARDWARE, 8, CYCLES),
    (&["ref-cycles"], abi::TYPE_HARDWARE, 9, CYCLES),
    (&["cpu-clock"], abi::TYPE_SOFTWARE, 0, MILLISECOND_NS),
    (&["task-clock"], abi::TYPE_SOFTWARE, 1, MILLISECOND_NS),
    (&["page-faults", "faults"], abi::TYPE_SOFTWARE, 2, FAULTS),
    (&[SWITCHES, "cs"], abi::TYPE_SOFTWARE, abi::SOFTWARE_SWITCHES, EACH),
    (&["cpu-migrations", "migrations"], abi::TYPE_SOFTWARE, SOFTWARE_MIGRATIONS, EACH),
    (&["minor-faults"], abi::TYPE_SOFTWARE, 5, FAULTS),
    (&["major-faults"], abi::TYPE_SOFTWARE, 6, EACH),
    (&["alignment-faults"], abi::TYPE_SOFTWARE, 7, EACH),
    (&["emulation-faults"], abi::TYPE_SOFTWARE, 8, EACH),
];
pub const SWITCHES: &str = "context-switches";
const SOFTWARE_MIGRATIONS: u64 = 4;

/// In the order of `perf_hw_cache_id` and `perf_hw_cache_op_id`.
const CACHES: [&str; 7] = ["l1-dcache", "l1-icache", "llc", "dtlb", "itlb", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

/// One way to ask the kernel for an event.
#[derive(Clone, Debug, PartialEq)]
pub struct Selector {
    pub kind: u32,
    pub config: [u64; 3],
    /// Where it works on some CPUs only.
    pub cpus: Option<Vec<u32>>,
}

impl Selector {
    fn anywhere(kind: u32, config: u64) -> Self {
        Selector { kind, config: [config, 0, 0], cpus: None }
    }

    fn of(pmu: &Pmu, config: [u64; 3]) -> Self {
        Selector { kind: pmu.kind, config, cpus: pmu.cpus.clone() }
    }

    pub fn serves(&self, cpu: u32) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    pub name: String,
    pub period: u64,
    /// Flags that leave out user space or the kernel.
    pub exclusions: u64,
    /// On each CPU, the first that serves it and opens is used.
    pub selectors: Vec<Selector>,
}

impl Source {
    pub fn switches() -> Source {
        Source::plain(SWITCHES, Selector::anywhere(abi::TYPE_SOFTWARE, abi::SOFTWARE_SWITCHES), EACH)
    }

    pub fn cycles(period: u64) -> Source {
        Source::plain("cycles", Selector::anywhere(abi::TYPE_HARDWARE, abi::HARDWARE_CYCLES), period)
    }

    fn plain(name: &str, selector: Selector, period: u64) -> Source {
        Source { name: name.to_owned(), period, exclusions: 0, selectors: vec![selector] }
    }

    /// Each of `lists` holds names between commas. An event that is named twice is taken once.
    pub fn parse_all(lists: &[String]) -> Result<Vec<Source>> {
        let mut sources: Vec<Source> = Vec::new();
        for list in lists {
            let (pmus, mut in_terms) = (Pmus::of_machine(), false);
            let names = list.split(|letter| {
                in_terms ^= letter == '/';
                letter == ',' && !in_terms
            });
            for name in names.map(str::trim).filter(|name| !name.is_empty()) {
                let source = Source::parse(name, &pmus).with_context(|| format!("--event {name}"))?;
                if sources.iter().all(|other| other.name != source.name) {
                    sources.push(source);
                }
            }
        }
        Ok(sources)
    }

    pub fn parse(text: &str, pmus: &Pmus) -> Result<Source> {
        let (mut period, mut modifiers) = (None, String::new());
        let mut is_option = |word: &str| match word.strip_prefix("period=").or(word.strip_prefix("sa=")) {
            Some(value) => period.replace(pmu::number(value)).is_none(),
            None if matches!(word, "u" | "k" | "uk" | "ku") => {
                modifiers += word;
                true
            }
            None => word.is_empty(),
        };
        let (head, terms, tail) = match text.splitn(3, '/').collect::<Vec<_>>()[..] {
            [head, terms, tail] => (head, terms, tail),
            [head] => (head, "", ""),
            _ => bail!("the closing slash is missing; write it as PMU/TERMS/"),
        };
        let words: Vec<&str> = head.split(':').chain(tail.split(':')).filter(|word| !is_option(word)).collect();
        let terms: Vec<&str> = terms.split(',').map(str::trim).filter(|term| !is_option(term)).collect();
        let (name, selectors, usual_period) = match (&words[..], &terms[..]) {
            ([name], []) => by_name(name, pmus)?,
            ([pmu], terms) => by_terms(pmu, &terms.join(","), pmus)?,
            ([system, name], []) if !is_generic(system) => tracepoint(system, name)?,
            _ => bail!("prof knows the modifiers :u, :k and :period=N"),
        };
        let period = period.unwrap_or(Some(usual_period)).filter(|period| (1..1 << 48).contains(period));
        let period = period.context("the period must be a whole number from 1")?;
        let (suffix, exclusions) = match &*modifiers {
            "u" => (":u", flag::EXCLUDE_KERNEL | flag::EXCLUDE_HYPERVISOR),
            "k" => (":k", flag::EXCLUDE_USER),
            _ => ("", 0),
        };
        let source = Source { name: name + suffix, period, exclusions, selectors };
        if source.selectors == Source::switches().selectors {
            // Waits take their stacks from these samples.
            return Ok(Source::switches());
        }
        Ok(source)
    }

    pub fn is_switches(&self) -> bool {
        self.name == SWITCHES
    }

    /// Whether time for which it did not run on `cpus` can only have gone to other events.
    pub fn may_take_turns(&self, cpus: &[u32]) -> bool {
        self.selectors.iter().all(|it| ![abi::TYPE_SOFTWARE, abi::TYPE_TRACEPOINT].contains(&it.kind))
            && cpus.iter().all(|&cpu| self.selectors.iter().any(|it| it.serves(cpu)))
    }

    /// Whether it would count nothing in user space, and has no other means.
    pub fn needs_kernel(&self) -> bool {
        let migrations = Selector::anywhere(abi::TYPE_SOFTWARE, SOFTWARE_MIGRATIONS);
        self.exclusions & flag::EXCLUDE_USER != 0
            || self.selectors.iter().any(|selector| selector.kind == abi::TYPE_TRACEPOINT || *selector == migrations)
    }

    pub fn explain(&self, error: Errno, with_kernel: bool) -> String {
        let reason = match error {
            Errno::ACCESS | Errno::PERM if !with_kernel => {
                "it needs the kernel's side; collect as root, or with kernel.perf_event_paranoid at 1 or less"
                    .to_owned()
            }
            Errno::NOENT if Pmus::of_machine().cores().next().is_none() => {
                format!("{NO_COUNTERS}; software events such as page-faults and context-switches work without them")
            }
            Errno::NOENT => "the target's CPU has no such event".to_owned(),
            Errno::NODEV => "the workload may use none of the CPUs that have it".to_owned(),
            Errno::OPNOTSUPP | Errno::INVAL => "the target's kernel cannot take samples of a program on it".to_owned(),
            error => format!("the target's kernel refuses it: {error}"),
        };
        format!("--event {}: {reason}", self.name)
    }
}

pub const NO_COUNTERS: &str = "the target has no hardware counters, as is usual in a virtual machine";

/// The name in reports, the selectors and the default period.
type Found = (String, Vec<Selector>, u64);

fn is_generic(name: &str) -> bool {
    generic(name).is_some()
}

fn generic(name: &str) -> Option<(String, u32, u64, u64)> {
    let lower = name.to_ascii_lowercase();
    if let Some(&(names, kind, config, period)) = GENERIC.iter().find(|(names, ..)| names.contains(&&*lower)) {
        return Some((names[0].to_owned(), kind, config, period));
    }
    let (cache, rest) =
        (0..).zip(CACHES).find_map(|(id, it)| Some((id, lower.strip_prefix(it)?.strip_prefix('-')?)))?;
    let index = CACHE_OPERATIONS.as_flattened().iter().position(|operation| *operation == rest)? as u64;
    let (operation, is_miss) = (index / 2, index % 2);
    let period = if is_miss == 1 { MISSES } else { ACCESSES };
    Some((name.to_owned(), abi::TYPE_CACHE, cache | operation << 8 | is_miss << 16, period))
}

/// A generic event on one kind of core: the PMU's type goes into the upper half of the config.
fn on_core(pmu: &Pmu, kind: u32, config: u64) -> Selector {
    Selector { kind, ..Selector::of(pmu, [config | u64::from(pmu.kind) << 32, 0, 0]) }
}

fn by_name(name: &str, pmus: &Pmus) -> Result<Found> {
    let is_hybrid = pmus.cores().count() > 1;
    if let Some((name, kind, config, period)) = generic(name) {
        let cores = pmus.cores().filter(|_| is_hybrid && kind != abi::TYPE_SOFTWARE);
        // Before Linux 6.6, Arm's PMUs take only the plain form, each on its own CPUs.
        let selectors = cores.map(|pmu| on_core(pmu, kind, config)).chain([Selector::anywhere(kind, config)]);
        return Ok((name, selectors.collect(), period));
    }
    let named: Vec<&Pmu> = pmus.0.iter().filter(|pmu| pmu.event(name).is_some()).collect();
    if !named.is_empty() {
        let selectors = named.iter().map(|pmu| Ok(Selector::of(pmu, pmu.encode(name)?)));
        return Ok((name.to_owned(), selectors.collect::<Result<_>>()?, period_by_name(name)));
    }
    let digits = name.strip_prefix(['r', 'R']).map(|digits| digits.trim_start_matches("0x"));
    let Some(config) = digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()) else {
        bail!(
            "the target has no such event. Name a generic one (cycles, instructions, cache-misses, branch-misses, \
             LLC-load-misses, page-faults, context-switches), one under /sys/bus/event_source/devices/*/events, \
             a raw code (r01c2), or PMU/event=0xc2,umask=1/"
        );
    };
    let selectors = match is_hybrid {
        true => pmus.cores().map(|pmu| Selector::of(pmu, [config, 0, 0])).collect(),
        false => vec![Selector::anywhere(abi::TYPE_RAW, config)],
    };
    Ok((name.to_owned(), selectors, UNKNOWN))
}

fn by_terms(pmu: &str, terms: &str, pmus: &Pmus) -> Result<Found> {
    let mut chosen: Vec<&Pmu> = pmus.0.iter().filter(|it| it.name.eq_ignore_ascii_case(pmu)).collect();
    if chosen.is_empty() && pmu == "cpu" {
        chosen.extend(pmus.cores());
    }
    if chosen.is_empty() {
        let names: Vec<&str> = pmus.0.iter().map(|pmu| &*pmu.name).collect();
        bail!("the target has no PMU `{pmu}`, only {}", names.join(", "));
    }
    let select = |pmu: &&Pmu| match generic(terms).filter(|_| pmu.event(terms).is_none() && pmu.cpus.is_some()) {
        Some((_, kind @ (abi::TYPE_HARDWARE | abi::TYPE_CACHE), config, _)) => Ok(on_core(pmu, kind, config)),
        _ => Ok(Selector::of(pmu, pmu.encode(terms)?)),
    };
    Ok((format!("{pmu}/{terms}/"), chosen.iter().map(select).collect::<Result<_>>()?, period_by_name(terms)))
}

fn period_by_name(name: &str) -> u64 {
    let name = name.to_ascii_lowercase();
    let is_frequent = || ["cycles", "inst_", "slot", "stall"].iter().any(|part| name.contains(part));
    generic(&name).map_or_else(|| if is_frequent() { CYCLES } else { UNKNOWN }, |(.., period)| period)
}

fn tracepoint(system: &str, name: &str) -> Result<Found> {
    let id = |root| pmu::number(&fs::read_to_string(format!("{root}/tracing/events/{system}/{name}/id")).ok()?);
    let id = ["/sys/kernel", "/sys/kernel/debug"].into_iter().find_map(id);
    let id = id.context("no such tracepoint can be read under /sys/kernel/tracing/events, which needs root")?;
    Ok((format!("{system}:{name}"), vec![Selector::anywhere(abi::TYPE_TRACEPOINT, id)], EACH))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Two kinds of core, with AMD's event field, which is in two parts.
    fn hybrid() -> (tempfile::TempDir, Pmus) {
        let root = tempfile::tempdir().unwrap();
        for (pmu, kind, cpus, loads) in
            [("cpu_atom", "10", "2-3", "event=0xd0"), ("cpu_core", "4", "0-1", "event=0xcd")]
        {
            let fields = [("format/event", "config:0-7,32-35"), ("format/umask", "config:8-15")];
            let others =
                [("type", kind), ("cpus", cpus), ("format/ldlat", "config1:0-15"), ("events/mem-loads", loads)];
            for (file, text) in fields.into_iter().chain(others) {
                let path = root.path().join(pmu).join(file);
                fs::create_dir_all(path.parent().unwrap()).unwrap();
                fs::write(path, format!("{text}\n")).unwrap();
            }
        }
        let pmus = Pmus::read(root.path());
        (root, pmus)
    }

    #[test]
    fn each_kind_of_core_gets_its_own_encoding() {
        let (_root, pmus) = hybrid();
        let on = |name, cpu| {
            let selectors = Source::parse(name, &pmus).unwrap().selectors;
            selectors.into_iter().find(|it| it.serves(cpu)).map(|it| (it.kind, it.config))
        };
        assert_eq!(on("Instructions", 0), Some((0, [4 << 32 | 1, 0, 0])));
        assert_eq!(on("instructions", 3), Some((0, [10 << 32 | 1, 0, 0])));
        assert_eq!(on("LLC-store-misses", 3), Some((3, [10 << 32 | 0x1_01_02, 0, 0])));
        assert_eq!(on("r1c2", 2), Some((10, [0x1c2, 0, 0])));
        assert_eq!([on("mem-loads", 1), on("mem-loads", 2)], [Some((4, [0xcd, 0, 0])), Some((10, [0xd0, 0, 0]))]);
        assert_eq!(on("cpu/event=0x1a0,umask=3/", 2), Some((10, [1 << 32 | 0x3a0, 0, 0])));
        assert_eq!(on("cpu_core/mem-loads,ldlat=30/u", 0), Some((4, [0xcd, 30, 0])));
        assert_eq!(on("cpu_core/cycles/", 2), None);
        assert_eq!(on("page-faults", 2), Some((1, [2, 0, 0])));
        assert!(Source::parse("cpu/umask=256/", &pmus).is_err());
    }

    #[test]
    fn periods_and_modifiers_are_read_in_each_spelling() {
        for text in ["cpu-cycles:u:period=7", "cycles/period=7/u", "cycles:sa=0x7:u"] {
            let source = Source::parse(text, &Pmus(Vec::new())).unwrap();
            assert_eq!((&*source.name, source.period), ("cycles:u", 7));
        }
    }

    proptest! {
        #[test]
        fn no_name_causes_a_panic_or_a_period_of_0(name in "(cycles|cpu|r|config|period=|[/:,=0u1é-]){0,8}") {
            prop_assert!(Source::parse(&name, &hybrid().1).ok().is_none_or(|source| source.period > 0));
        }
    }
}
