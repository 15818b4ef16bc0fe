//! The text of `/proc/kallsyms`, through the agent's lists to the host's names; and the input as such a list.

#![no_main]

use prof_elf::kallsyms::{address_of, kernel_functions, module_functions};
use prof_fuzz::{addresses_in, name, samples, seed};
use prof_protocol::ModuleKind;
use prof_protocol::files::Role;

libfuzzer_sys::fuzz_target!(init: seed(seeds()), |input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    let start = address_of(&text, "_stext").unwrap_or(0);
    for list in [&kernel_functions(&text), &module_functions(&text, "m", start..u64::MAX, 4096), input] {
        name(ModuleKind::Kernel, Role::KernelSymbols, list, addresses_in(list));
    }
});

fn seeds() -> Vec<Vec<u8>> {
    let text = String::from_utf8(samples("kallsyms").concat()).unwrap();
    vec![kernel_functions(&text), text.replace('\n', "\t[m]\n").into(), text.into()]
}
