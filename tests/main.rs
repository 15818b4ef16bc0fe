//! Black-box tests of the `prof` binary, against real kernels, servers and programs.

mod archive;
mod boards;
mod breakage;
mod collect;
mod control;
mod deep_stacks;
mod explain;
mod export;
mod fetch;
mod import;
mod install;
mod jit;
mod kernel;
mod limits;
mod mappings;
mod names;
mod ptrace;
mod report;
mod ssh;
mod support;
mod symbols;
mod targets;
mod unwinding;
mod view;
mod vtune;
