//! Tells the build of libssh2 where AWS-LC's headers are.

fn main() {
    // The variable's name holds AWS-LC's version.
    let mut variables = std::env::vars_os().filter_map(|(name, value)| Some((name.into_string().ok()?, value)));
    let headers = variables.find(|(name, _)| name.starts_with("DEP_AWS_LC_") && name.ends_with("_INCLUDE"));
    println!("cargo::metadata=include={}", headers.expect("aws-lc-sys names its headers").1.display());
}
