fn main() -> std::process::ExitCode {
    tokenweir_server::commands::main()
}
