//! What each sample's thread was doing: the program's work, or waiting in a runtime.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use super::roles::{self, Role};
use crate::profile::{Columns, NONE, Profile};
use crate::query::{Query, Selection};

/// The ids are functions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Activity {
    /// Outside any parallel region, in or under `function`.
    Alone {
        function: u32,
    },
    /// In the parallel region whose body is `region`.
    Parallel {
        region: u32,
    },
    OpenMpRuntime,
    Mpi {
        call: u32,
    },
}

impl Activity {
    pub fn is_work(self) -> bool {
        self.work().is_some()
    }

    /// The function or region, if this is work.
    pub fn work(self) -> Option<u32> {
        match self {
            Activity::Alone { function } | Activity::Parallel { region: function } => Some(function),
            Activity::OpenMpRuntime | Activity::Mpi { .. } => None,
        }
    }
}

pub(super) struct Activities<'a> {
    pub profile: &'a Profile,
    /// All CPU time.
    pub selection: Selection,
    pub by_stack: Vec<Activity>,
    /// The nanoseconds of each thread and activity.
    pub times: Vec<(u32, Activity, u64)>,
    /// Each region with a function that starts it, which only the starting thread's stacks show. Regions that
    /// end by jumping to one function have that as their body, and several starters.
    starters: BTreeSet<(u32, u32)>,
}

impl<'a> Activities<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let columns = profile.columns();
        let (roles, mut starters) = (roles::roles(&columns), BTreeSet::new());
        let outlined: Vec<bool> = columns.functions.iter().map(|it| roles::is_outlined(columns.str(it.name))).collect();
        let stacks = 0..columns.stack_count() as u32;
        let by_stack: Vec<_> = stacks.map(|it| activity(&columns, it, &roles, &outlined, &mut starters)).collect();
        let selection = Selection::new(profile, Query::default());
        let mut times = FxHashMap::default();
        selection.for_each_sample(|sample, cost| {
            let thread = columns.thread_of(sample);
            *times.entry((thread, by_stack[columns.sample_stack[sample] as usize])).or_insert(0) += cost.amount;
        });
        let times = times.into_iter().map(|((thread, activity), ns)| (thread, activity, ns)).collect();
        Activities { profile, selection, by_stack, times, starters }
    }

    pub fn total_ns(&self, wanted: impl Fn(Activity) -> bool) -> u64 {
        self.times.iter().filter(|&&(_, activity, _)| wanted(activity)).map(|&(.., ns)| ns).sum()
    }

    /// A function's name. Where that is a region's body and does not say whose, its starters are added.
    pub fn describe(&self, function: u32) -> String {
        let columns = self.profile.columns();
        let name = roles::name_of(&columns, function);
        let starters = self.starters.range((function, 0)..=(function, u32::MAX)).take(3);
        let starters: Vec<&str> = starters.map(|&(_, starter)| roles::name_of(&columns, starter)).collect();
        let says_where = roles::is_outlined(name) && !name.starts_with('.');
        if says_where || starters.is_empty() { name.to_owned() } else { format!("{name} in {}", starters.join(", ")) }
    }

    pub fn rank_of(&self, thread: u32) -> Option<u32> {
        self.profile.run().rank_of(&self.profile.columns().threads[thread as usize])
    }
}

fn activity(
    columns: &Columns,
    stack: u32,
    roles: &[Role],
    outlined: &[bool],
    starters: &mut BTreeSet<(u32, u32)>,
) -> Activity {
    let (mut innermost, mut call, mut region, mut starter) = (None, None, None, None);
    // The program's outermost function so far, if no runtime has been seen to call it.
    let mut uncalled = None;
    for function in roles::functions_of(columns, stack) {
        let role = roles[function as usize];
        match role {
            Role::System => continue,
            Role::Mpi => call = Some(function),
            Role::OpenMp => {
                if let Some(body) = uncalled.take() {
                    (region, starter) = (Some(body), None);
                }
            }
            Role::Program => {
                uncalled = Some(function);
                if outlined[function as usize] {
                    (region, starter) = (Some(function), None);
                } else if region.is_some() {
                    starter.get_or_insert(function);
                }
            }
        }
        innermost.get_or_insert((role, function));
    }
    starters.extend(region.zip(starter));
    match (call, innermost, region) {
        (Some(call), ..) => Activity::Mpi { call },
        (_, Some((Role::OpenMp, _)), _) => Activity::OpenMpRuntime,
        (.., Some(region)) => Activity::Parallel { region },
        _ => {
            let leaf = || roles::functions_of(columns, stack).next().unwrap_or(NONE);
            Activity::Alone { function: innermost.map_or_else(leaf, |(_, function)| function) }
        }
    }
}
