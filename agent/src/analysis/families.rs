//! The hardware events behind the metrics, by CPU family. `docs/analyses.md` has the formulas and sources.
//!
//! On x86, a raw code is `cmask << 24 | umask << 8 | event`.

use prof_protocol::Quantity::{self, *};

use crate::perf::Term;

pub struct Family {
    pub name: &'static str,
    pub terms: &'static [&'static [Term]],
    /// Bits of fused multiply-add a cycle and core, for a CPU without AVX-512 and with it.
    pub fma_bits: [u32; 2],
}

const fn term(name: &'static str, event: &'static str, quantity: Quantity, factor: u32) -> Term {
    Term { name, event, quantity, factor }
}

const fn generic(name: &'static str, quantity: Quantity) -> Term {
    term(name, name, quantity, 1)
}

pub const CPI: &[Term] = &[generic("cycles", Cycles), generic("instructions", Instructions)];

/// The kernel maps these to each CPU's own events.
pub const MISSES: &[Term] = &[
    generic("cache-references", CacheAccesses),
    generic("cache-misses", CacheMisses),
    generic("branches", Branches),
    generic("branch-misses", BranchMisses),
];

/// They count a fused multiply-add twice.
const INTEL_FLOPS: &[Term] = &[
    term("fp_arith_inst_retired.scalar_double", "r01c7", DoubleFlops, 1),
    term("fp_arith_inst_retired.scalar_single", "r02c7", SingleFlops, 1),
    term("fp_arith_inst_retired.128b_packed_double", "r04c7", DoubleFlops, 2),
    term("fp_arith_inst_retired.128b_packed_single", "r08c7", SingleFlops, 4),
    term("fp_arith_inst_retired.256b_packed_double", "r10c7", DoubleFlops, 4),
    term("fp_arith_inst_retired.256b_packed_single", "r20c7", SingleFlops, 8),
];
const INTEL_512: &[Term] = &[
    term("fp_arith_inst_retired.512b_packed_double", "r40c7", DoubleFlops, 8),
    term("fp_arith_inst_retired.512b_packed_single", "r80c7", SingleFlops, 16),
];
const SKYLAKE_STALLS: &[Term] = &[
    term("cycle_activity.stalls_mem_any", "r140014a3", MemoryStalls, 1),
    term("exe_activity.bound_on_stores", "r40a6", MemoryStalls, 1),
];
const ICE_LAKE_STALLS: &[Term] = &[
    term("cycle_activity.stalls_mem_any", "r140014a3", MemoryStalls, 1),
    term("exe_activity.bound_on_stores", "r020040a6", MemoryStalls, 1),
];
const GOLDEN_COVE_STALLS: &[Term] = &[
    term("exe_activity.bound_on_loads", "r050021a6", MemoryStalls, 1),
    term("exe_activity.bound_on_stores", "r020040a6", MemoryStalls, 1),
];

const ZEN_1_FLOPS: &[Term] = &[
    term("fp_ret_sse_avx_ops.sp_*", "r0f03", SingleFlops, 1),
    term("fp_ret_sse_avx_ops.dp_*", "rf003", DoubleFlops, 1),
];
const ZEN_2_FLOPS: &[Term] = &[term("fp_ret_sse_avx_ops.all", "rff03", Flops, 1)];
const ZEN_4_FLOPS: &[Term] = &[term("fp_ret_sse_avx_ops.all", "r1f03", Flops, 1)];
/// The upper bits of the mask choose a type, and the lower ones the operations.
const ZEN_5_FLOPS: &[Term] = &[
    term("fp_ret_sse_avx_ops.scalar_single_flops", "r4f03", SingleFlops, 1),
    term("fp_ret_sse_avx_ops.packed_single_flops", "r6f03", SingleFlops, 1),
    term("fp_ret_sse_avx_ops.scalar_double_flops", "r8f03", DoubleFlops, 1),
    term("fp_ret_sse_avx_ops.packed_double_flops", "raf03", DoubleFlops, 1),
];
const ZEN_4_STALLS: &[Term] = &[term("ex_no_retire.load_not_complete", "ra2d6", MemoryStalls, 1)];

/// The scalable event counts as if a vector had 128 bits.
const fn neoverse(sve_bits: u32) -> [Term; 3] {
    [
        term("fp_scale_ops_spec", "r80c0", Flops, sve_bits / 128),
        term("fp_fixed_ops_spec", "r80c1", Flops, 1),
        term("stall_backend_mem", "r4005", MemoryStalls, 1),
    ]
}
const NEOVERSE_128: &[Term] = &neoverse(128);
const NEOVERSE_256: &[Term] = &neoverse(256);

const fn family(name: &'static str, terms: &'static [&'static [Term]], fma_bits: [u32; 2]) -> Family {
    Family { name, terms, fma_bits }
}

/// By vendor, family and model, as in the kernel's `pmu-events/arch/x86/mapfile.csv`. Intel's hybrid CPUs are
/// left out, for their small cores lack these events.
pub fn x86(vendor: &str, cpu_family: u32, model: u32) -> Option<Family> {
    Some(match (vendor, cpu_family, model) {
        ("GenuineIntel", 6, 0x4e | 0x5e | 0x8e | 0x9e | 0xa5 | 0xa6) => {
            family("Intel Skylake", &[INTEL_FLOPS, SKYLAKE_STALLS], [512, 512])
        }
        ("GenuineIntel", 6, 0x55) => {
            family("Intel Skylake to Cooper Lake Xeon", &[INTEL_FLOPS, INTEL_512, SKYLAKE_STALLS], [512, 1024])
        }
        ("GenuineIntel", 6, 0x7d | 0x7e | 0x8c | 0x8d | 0xa7) => {
            family("Intel Ice Lake to Rocket Lake", &[INTEL_FLOPS, INTEL_512, ICE_LAKE_STALLS], [512, 512])
        }
        ("GenuineIntel", 6, 0x6a | 0x6c) => {
            family("Intel Ice Lake Xeon", &[INTEL_FLOPS, INTEL_512, ICE_LAKE_STALLS], [512, 1024])
        }
        ("GenuineIntel", 6, 0x8f | 0xcf | 0xad | 0xae) => {
            family("Intel Sapphire to Granite Rapids", &[INTEL_FLOPS, INTEL_512, GOLDEN_COVE_STALLS], [512, 1024])
        }
        ("AuthenticAMD", 23, 0x00..=0x2f) => family("AMD Zen", &[ZEN_1_FLOPS], [256, 256]),
        ("AuthenticAMD", 23, _) | ("AuthenticAMD", 25, 0x00..=0x0f | 0x20..=0x2f | 0x40..=0x5f) => {
            family("AMD Zen 2 and 3", &[ZEN_2_FLOPS], [512, 512])
        }
        ("AuthenticAMD", 25, _) => family("AMD Zen 4", &[ZEN_4_FLOPS, ZEN_4_STALLS], [512, 512]),
        ("AuthenticAMD", 26, 0x00..=0x1f | 0x40..=0x4f | 0x70..=0x7f) => {
            family("AMD Zen 5", &[ZEN_5_FLOPS, ZEN_4_STALLS], [512, 1024])
        }
        ("AuthenticAMD", 26, 0x20..=0x2f | 0x60..=0x6f) => {
            family("AMD Zen 5 mobile", &[ZEN_5_FLOPS, ZEN_4_STALLS], [512, 512])
        }
        _ => return None,
    })
}

/// By the implementer and part in the main ID register.
pub fn arm(id: (u32, u32)) -> Option<Family> {
    Some(match id {
        (0x41, 0xd0c) => family("Arm Neoverse N1", &[], [256, 256]),
        (0x41, 0xd40) => family("Arm Neoverse V1", &[NEOVERSE_256], [512, 512]),
        (0x41, 0xd49) => family("Arm Neoverse N2", &[NEOVERSE_128], [256, 256]),
        (0x41, 0xd4f) => family("Arm Neoverse V2", &[NEOVERSE_128], [512, 512]),
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    /// perf carries Intel's and AMD's published lists, and shows the one of any CPU that it is told it has.
    #[test]
    fn raw_codes_are_those_of_the_vendors_lists() {
        let sysfs = tempfile::tempdir().unwrap();
        let pmu = sysfs.path().join("bus/event_source/devices/cpu");
        fs::create_dir_all(pmu.join("format")).unwrap();
        fs::write(pmu.join("type"), "4\n").unwrap();
        for (field, bits) in [("event", "0-7"), ("umask", "8-15"), ("cmask", "24-31")] {
            fs::write(pmu.join("format").join(field), format!("config:{bits}\n")).unwrap();
        }
        let intel = [0x5e, 0x55, 0x7d, 0x6a, 0x8f].map(|model| ("GenuineIntel", 6, model));
        for (vendor, cpu_family, model) in
            intel.into_iter().chain([("AuthenticAMD", 23, 0x31), ("AuthenticAMD", 25, 1)])
        {
            let cpuid = format!("{vendor}-{cpu_family}-{model:X}-4");
            let mut perf = Command::new("perf");
            perf.args(["list", "--details", "pmu"]).env("PERF_CPUID", &cpuid).env("SYSFS_PATH", sysfs.path());
            let list = String::from_utf8(perf.output().unwrap().stdout).unwrap();
            for term in x86(vendor, cpu_family, model).unwrap().terms.concat() {
                let mut words = list.split_whitespace().skip_while(|word| *word != term.name);
                let fields =
                    words.find(|word| word.contains("event=")).unwrap_or_else(|| panic!("{cpuid} {}", term.name));
                let field = |name| {
                    let value = fields.split(['/', ',']).find_map(|field| field.strip_prefix(name)).unwrap_or("0");
                    value.strip_prefix("0x").map_or_else(|| value.parse(), |it| u64::from_str_radix(it, 16)).unwrap()
                };
                let published = field("cmask=") << 24 | field("umask=") << 8 | field("event=");
                assert_eq!(u64::from_str_radix(&term.event[1..], 16), Ok(published), "{cpuid} {}", term.name);
            }
        }
    }
}
