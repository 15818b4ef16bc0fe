//! From the name in a symbol table to the name in the source.

use symbolic_common::{Language, Name};
use symbolic_demangle::{Demangle, DemangleOptions};

use super::cpp;

/// What compilers append to the pieces and specialized copies of a function, perhaps with a number.
/// OpenMP's `_omp_fn` is not among them: people want each parallel region on a row of its own.
const CLONE_SUFFIXES: [&str; 13] = [
    "cold",
    "isra",
    "constprop",
    "part",
    "__part",
    "eh",
    "lto_priv",
    "localalias",
    "llvm",
    "__uniq",
    "specialized",
    "argprom",
    "argelim",
];

/// Splits `memcpy@@GLIBC_2.14` before the first `@`.
pub fn split_version(name: &[u8]) -> (&[u8], &[u8]) {
    name.split_at(memchr::memchr(b'@', name).filter(|&at| at > 0).unwrap_or(name.len()))
}

/// The function that a piece or clone belongs to: `f` for `f.isra.0.cold`.
pub fn without_clone_suffix(mut name: &str) -> &str {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit());
    loop {
        let unnumbered = name.rsplit_once('.').filter(|(_, last)| is_number(last)).map_or(name, |(rest, _)| rest);
        match unnumbered.rsplit_once('.') {
            Some((rest, suffix)) if CLONE_SUFFIXES.contains(&suffix) && !rest.is_empty() => name = rest,
            Some(_) => return name,
            // A nested function, as C and Fortran have them, is numbered.
            None if unnumbered.is_empty() => return name,
            None => return unnumbered,
        }
    }
}

/// A name that is not mangled comes back as it is.
pub fn demangle(name: &str) -> String {
    if let Some(target) = name.strip_suffix("@plt") {
        return format!("{}@plt", demangle(target.trim_end_matches("@plt")));
    }
    let symbol = Name::from(name);
    let demangled = match symbol.detect_language() {
        Language::Rust => symbol.demangle(DemangleOptions::complete()),
        language => {
            // The dot in a Fortran submodule's `__m.sub_MOD_f` starts no suffix.
            let own = name.find("_MOD_").unwrap_or(0);
            let (stem, suffix) = name.split_at(name[own..].find('.').map_or(name.len(), |dot| own + dot));
            let stem = if language == Language::Cpp { cpp::demangle(stem) } else { fortran(stem) };
            stem.map(|stem| stem + suffix)
        }
    };
    demangled.unwrap_or_else(|| name.to_owned())
}

/// A module's procedure: `__m_MOD_f` from GNU, `m_mp_f_` from Intel and `_QMmPf` from LLVM.
fn fortran(name: &str) -> Option<String> {
    let (module, procedure) = (name.strip_prefix("__").and_then(|rest| rest.split_once("_MOD_")))
        .or_else(|| name.strip_prefix("_QM")?.split_once('P'))
        .or_else(|| name.strip_suffix('_').filter(|rest| !rest.starts_with('_'))?.split_once("_mp_"))?;
    // Fortran compilers fold names to lower case, which sets them apart from most lookalikes.
    let is_folded = |part: &str| !part.is_empty() && !part.contains(|c: char| c.is_ascii_uppercase());
    (is_folded(module) && is_folded(procedure)).then(|| format!("{}::{procedure}", module.replace('.', "::")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_read_as_in_the_source() {
        for (symbol, expected) in [
            ("_ZN2ns4Grid4stepEi.isra.0.cold", "ns::Grid::step(int)"),
            ("_Z3sumIdET_PKS0_", "sum<double>(double const*)"),
            ("_Z5solvev._omp_fn.1", "solve()._omp_fn.1"),
            ("_Znwm@plt", "operator new(unsigned long)@plt"),
            ("_ZN3std2rt10lang_start17h0123456789abcdefE.llvm.123", "std::rt::lang_start"),
            ("_RNvCs1234_5crate4work", "crate::work"),
            ("__solver_MOD_relax.constprop.0", "solver::relax"),
            ("__m.sm_MOD_priv.isra.0", "m::sm::priv"),
            ("__m.sm_MOD_priv._omp_fn.0", "m::sm::priv._omp_fn.0"),
            ("leaf.__part.4", "leaf"),
            ("_Z4leafv.eh", "leaf()"),
            ("solver_mp_relax_", "solver::relax"),
            ("_QMsolverPrelax", "solver::relax"),
            ("inner.0", "inner"),
            ("s_mp_add", "s_mp_add"),
            ("_ZSt1fIiENSt9enable_ifIXsrSt1gIT_vE5valueEPS2_E4typeES4_", "std::f<int>"),
            ("_ZN1AC1IiEEPcT_", "A::A<int>(char*, int)"),
            ("_ZN1BC2B3tagIdEET_", "B::B[abi:tag]<double>(double)"),
            ("_ZN1AIiEC1B3tagEi", "A<int>::A[abi:tag](int)"),
            ("_Z4packIJEEviDpT_", "pack<>(int)"),
            ("_Z4makeIiJEEvPFvvEDpOT0_", "make<int>(void (*)())"),
            ("_Z4makeIJEEvDpRKT_", "make<>()"),
            ("_ZZ4mainENKUlN1n1VIiEEE_clES1_", "main::{lambda(n::V<int>)#1}::operator() const"),
            ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()(int) const"),
            ("_Zip", "_Zip"),
            (".cold", ".cold"),
        ] {
            assert_eq!(demangle(without_clone_suffix(symbol)), expected);
        }
    }
}
