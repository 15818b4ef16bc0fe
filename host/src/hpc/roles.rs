//! Whose code a location is: the program's, or that of a runtime or library under it.

use crate::profile::{Columns, Function};
use crate::symbolize::starts_with_any;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Program,
    /// The kernel and the language's libraries, which act for whoever calls them.
    System,
    OpenMp,
    Mpi,
}

const SYSTEM_LIBRARIES: &[&str] = &[
    "libc",
    "libpthread",
    "libm",
    "libmvec",
    "librt",
    "libdl",
    "ld",
    "libgcc_s",
    "libstdc++",
    "libc++",
    "libgfortran",
    "libquadmath",
    "libimf",
    "libsvml",
    "libifcore",
    "libifcoremt",
    "[vdso]",
    "[unknown]",
];
const OPENMP_LIBRARIES: &[&str] = &["libgomp", "libomp", "libomp5", "libiomp5", "libnvomp"];
/// The starts of file names. The transports have threads of their own, in whose stacks no MPI call shows.
const MPI_LIBRARIES: &str = "libmpi. libmpi_ libmpich libmpifort libmpicxx libopen-pal libopen-rte libpmix libmca_ mca_ \
                             libucp. libuct libucs. libfabric. libpsm2.";

// Where a runtime is linked into the program, only the starts of names tell.
const OPENMP_NAMES: &[&str] = &["GOMP_", "gomp_", "__kmp", "kmp_flag", "bool __kmp", "void __kmp", "bool kmp_flag"];
const MPI_NAMES: &[&str] = &["MPI_", "PMPI_", "pmpi_"];
const SYSTEM_NAMES: &[&str] = &[
    "pthread_",
    "__pthread",
    "___pthread",
    "__lll_",
    "__futex",
    "__libc_",
    "__GI_",
    "__syscall",
    "__internal_syscall",
    "__timedwait",
    "__gthread",
    "futex_wa",
    "std::",
    "__gnu_cxx::",
    "<std::",
    "core::",
    "<core::",
    "void std::",
    "runtime.",
    "sync.",
    "syscall.",
    "internal/",
    "parking_lot",
];
const SYSTEM_CALLS: &[&str] = &[
    "syscall",
    "sched_yield",
    "clock_nanosleep",
    "nanosleep",
    "usleep",
    "sleep",
    "read",
    "write",
    "poll",
    "select",
    "epoll_wait",
    "wait4",
    "waitpid",
    "sem_wait",
];

/// Whether a compiler made the function from the body of a parallel region.
pub(super) fn is_outlined(name: &str) -> bool {
    name.contains("._omp_fn.") || name.contains("omp_outlined")
}

fn library(module: &str) -> &str {
    module.split(['.', '-']).next().unwrap_or_default()
}

/// Whether the function is code that the user does not compile.
pub(super) fn is_in_system_library(columns: &Columns, function: &Function) -> bool {
    function.kind != Function::USER || SYSTEM_LIBRARIES.contains(&library(columns.str(function.module)))
}

impl Role {
    fn of(columns: &Columns, function: &Function) -> Role {
        let (name, module) = (columns.str(function.name), columns.str(function.module));
        let is_mpi_library = module.contains(".so") && MPI_LIBRARIES.split(' ').any(|start| module.starts_with(start));
        if is_in_system_library(columns, function) || name.ends_with("@plt") {
            Role::System
        } else if OPENMP_LIBRARIES.contains(&library(module)) || starts_with_any(name, OPENMP_NAMES) {
            Role::OpenMp
        } else if is_mpi_library || starts_with_any(name, MPI_NAMES) {
            Role::Mpi
        } else if !is_outlined(name) && (starts_with_any(name, SYSTEM_NAMES) || SYSTEM_CALLS.contains(&name)) {
            Role::System
        } else {
            Role::Program
        }
    }
}

/// The role of each function.
pub(super) fn roles(columns: &Columns) -> Vec<Role> {
    columns.functions.iter().map(|function| Role::of(columns, function)).collect()
}

/// A stack's functions, inlined ones too, innermost first.
pub(super) fn functions_of<'a>(columns: &Columns<'a>, stack: u32) -> impl Iterator<Item = u32> + use<'a> {
    let columns = *columns;
    let frames = move |node| columns.frames_of(columns.location_at(node)).rev();
    columns.nodes_of(stack).flat_map(frames).map(move |frame| columns.frames[frame as usize].function)
}

pub(super) fn name_of<'a>(columns: &Columns<'a>, function: u32) -> &'a str {
    columns.functions.get(function as usize).map_or("[unknown]", |function| columns.str(function.name))
}
