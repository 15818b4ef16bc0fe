fn main() -> std::process::ExitCode {
    prof::cli::main()
}
