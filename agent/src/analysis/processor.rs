//! The CPU's cores, vector registers and family.

use std::fs;

use prof_protocol::Processor;

use super::families::{self, Family};
use crate::{procfs, target};

pub fn describe() -> (Processor, Option<Family>) {
    let info = target::cpu_info();
    let features = procfs::labelled(&info, "flags").or(procfs::labelled(&info, "Features")).unwrap_or_default();
    let has = |feature| features.split(' ').any(|it| it == feature);

    let sve_bytes = || fs::read_to_string("/proc/sys/abi/sve_default_vector_length").ok()?.trim().parse::<u32>().ok();
    let scalable_bits = has("sve").then(sve_bytes).flatten().map(|bytes| bytes.saturating_mul(8));
    let widths = [("avx512f", 512), ("avx", 256), ("sse2", 128), ("asimd", 128), ("neon", 128)];
    let fixed_bits = widths.into_iter().find(|(feature, _)| has(feature)).map(|(_, bits)| bits);
    let family = family(&info);
    let processor = Processor {
        cores: (0..=target::online_cpus().last().copied().unwrap_or(0)).map(target::core_of).collect(),
        vector_bits: fixed_bits.max(scalable_bits),
        scalable_bits,
        family: family.as_ref().map(|family| family.name.to_owned()),
        peak_flops: family.as_ref().map(|family| 2 * family.fma_bits[usize::from(has("avx512f"))] / 64),
    };
    (processor, family)
}

fn family(info: &str) -> Option<Family> {
    let decimal = |label| procfs::labelled(info, label)?.parse().ok();
    match procfs::labelled(info, "vendor_id") {
        Some(vendor) => families::x86(vendor, decimal("cpu family")?, decimal("model")?),
        None => families::arm(target::arm_id(info)?),
    }
}
