//! Why a module lacks names or lines, and what would supply them.

use prof_protocol::{Identity, Module, ModuleKind};

use super::{ModuleStatus, Status};

const SYSTEM_FOLDERS: [&str; 7] = ["/bin", "/lib", "/lib64", "/sbin", "/usr/bin", "/usr/lib", "/usr/lib64"];

/// What the search came to.
#[derive(Default)]
pub struct Outcome {
    pub has_file: bool,
    pub all_named: bool,
    /// The result was made from a `perf.data`.
    pub is_imported: bool,
    /// What keeps the debug info from being whole, and the file that would mend it.
    pub gap: Option<(String, &'static str)>,
}

/// A cause and its remedy, unless nothing is missing.
pub fn explain(module: &Module, status: &ModuleStatus, outcome: &Outcome) -> Option<(String, String)> {
    let problem = |otherwise: &str| module.problem.clone().unwrap_or_else(|| otherwise.to_owned());
    let (cause, remedy) = match module.kind {
        // The whole system includes it, and users have no debug file for it.
        ModuleKind::Elf if module.name().trim_prefix("memfd:").starts_with("prof-agent") => return None,
        ModuleKind::Jit if outcome.all_named => return None,
        ModuleKind::Jit if outcome.has_file => {
            (problem("its map omits this code"), "write the map from the start, and for all code".into())
        }
        ModuleKind::Jit => (
            problem("generated code without a map"),
            "have the runtime write one: run node with --perf-basic-prof --interpreted-frames-native-stack, or java \
             with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:+PreserveFramePointer"
                .into(),
        ),
        ModuleKind::Unknown => (
            "addresses in no known mapping".into(),
            "if samples were lost too, collect again with a longer --sampling-interval".into(),
        ),
        ModuleKind::Kernel | ModuleKind::Unread if module.identity.is_none() && outcome.is_imported => (
            problem("it cannot be identified"),
            "import where it was recorded, or record with --buildid-mmap and bring the files with `perf archive`"
                .into(),
        ),
        ModuleKind::Unread if outcome.is_imported && status.status == Status::None && status.rejected.is_empty() => {
            (problem("it was not found"), "import again with --search-dir DIR, where DIR holds that build".into())
        }
        ModuleKind::Kernel if module.identity.is_none() => (
            problem("the target hides its kernel's addresses"),
            "collect as root, or set kernel.kptr_restrict=0 and kernel.perf_event_paranoid=1 there".into(),
        ),
        ModuleKind::KernelModule if module.identity.is_none() => return None,
        _ if module.identity.is_none() => {
            (problem("it could not be read on the target"), "make it readable there, and collect again".into())
        }
        _ => explain_file(module, status, outcome)?,
    };
    Some((cause, remedy))
}

fn explain_file(module: &Module, status: &ModuleStatus, outcome: &Outcome) -> Option<(String, String)> {
    let search = |what: &str| format!("finalize with --search-dir DIR, where DIR holds {what}");
    if let Some((cause, file)) = &outcome.gap {
        return Some((cause.clone(), search(file)));
    }
    if status.status == Status::Full {
        let remedy = "build all of its parts with -g, and do not strip them";
        return (!outcome.all_named).then(|| ("some code has no symbol".to_owned(), remedy.to_owned()));
    }
    if let Some(file) = status.rejected.first() {
        let build = match &module.identity {
            Some(id @ Identity::BuildId(_)) => format!("the build that ran ({id})"),
            _ => "the build that ran".to_owned(),
        };
        return Some((format!("{} {}", file.path, file.reason), search(&build)));
    }
    let is_system = SYSTEM_FOLDERS.iter().any(|folder| module.path.as_path().starts_with(folder));
    let (cause, remedy) = match (module.kind, status.status) {
        (ModuleKind::Kernel, Status::Functions) => ("no vmlinux", search("this kernel's vmlinux")),
        (ModuleKind::KernelModule, Status::Functions) => ("no debug file", search("the unstripped module")),
        _ if !outcome.has_file => {
            let cause = module.problem.as_deref().unwrap_or("it was not fetched from the target");
            return Some((cause.to_owned(), search("it") + ", or with --target-system"));
        }
        (ModuleKind::Vdso, _) => ("the kernel strips it", search("the kernel's unpacked debug package")),
        (_, Status::Functions) if !is_system => {
            ("no line information", format!("build with -g, or {}", search("its debug file")))
        }
        (_, Status::Functions) => {
            ("no line information", search("its unpacked debug package") + ", or set DEBUGINFOD_URLS")
        }
        _ if is_system => ("stripped", search("its unpacked debug package") + ", or set DEBUGINFOD_URLS"),
        _ => ("stripped", search("the unstripped build or its debug file")),
    };
    Some((cause.to_owned(), remedy))
}
