fn main() -> std::process::ExitCode {
    sheaf::main()
}
