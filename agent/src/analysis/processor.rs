//! The CPU's cores, vector registers and family.

use std::fs::{self, File};
use std::io::Read;

use prof_protocol::Processor;

use super::families::{self, Family};
use crate::{procfs, target};

pub fn describe() -> (Processor, Option<Family>) {
    // The kernel makes each CPU's entry as it is read, and the first is enough.
    let mut start = Vec::new();
    let _ = File::open("/proc/cpuinfo").and_then(|file| file.take(4096).read_to_end(&mut start));
    let info = String::from_utf8_lossy(&start);
    let features = procfs::labelled(&info, "flags").or(procfs::labelled(&info, "Features")).unwrap_or_default();
    let has = |feature| features.split(' ').any(|it| it == feature);

    let sve_bytes = || fs::read_to_string("/proc/sys/abi/sve_default_vector_length").ok()?.trim().parse::<u32>().ok();
    let scalable_bits = has("sve").then(sve_bytes).flatten().map(|bytes| bytes.saturating_mul(8));
    let widths = [("avx512f", 512), ("avx", 256), ("sse2", 128), ("asimd", 128), ("neon", 128)];
    let fixed_bits = widths.into_iter().find(|(feature, _)| has(feature)).map(|(_, bits)| bits);
    let family = family(&info);
    let processor = Processor {
        cores: cores(),
        vector_bits: fixed_bits.max(scalable_bits),
        scalable_bits,
        family: family.as_ref().map(|family| family.name.to_owned()),
        peak_flops: family.as_ref().map(|family| 2 * family.fma_bits[usize::from(has("avx512f"))] / 64),
    };
    (processor, family)
}

fn family(info: &str) -> Option<Family> {
    let decimal = |label| procfs::labelled(info, label)?.parse().ok();
    let hexadecimal = |label| u32::from_str_radix(procfs::labelled(info, label)?.strip_prefix("0x")?, 16).ok();
    match procfs::labelled(info, "vendor_id") {
        Some(vendor) => families::x86(vendor, decimal("cpu family")?, decimal("model")?),
        None => families::arm(hexadecimal("CPU implementer")?, hexadecimal("CPU part")?),
    }
}

fn cores() -> Vec<u32> {
    let core = |cpu| {
        let siblings = fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"));
        siblings.ok().and_then(|list| target::cpu_list(&list).first().copied()).unwrap_or(cpu)
    };
    (0..=target::online_cpus().last().copied().unwrap_or(0)).map(core).collect()
}
