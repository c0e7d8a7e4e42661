//! The command line.

mod check;
mod demo;
mod serve;
mod signals;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use tracing_subscriber::EnvFilter;

/// Rate limits and budgets for AI traffic.
#[derive(Debug, Parser)]
#[command(name = "tokenweir", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run the decision API and the proxy.
    Serve(serve::Args),
    /// Try the dashboard and the proxy on simulated traffic, with no API key.
    Demo(demo::Args),
    /// Check a config file without starting anything.
    Check(check::Args),
    /// Show what a config would have done to a log of requests.
    Replay(crate::replay::Args),
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    start_logging();
    let outcome = match command {
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(&args),
        Command::Replay(args) => crate::replay::run(args),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn start_logging() {
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::INFO.into())
        .with_env_var("TOKENWEIR_LOG")
        .from_env_lossy()
        // It would log whole WebSocket messages, and so prompts.
        .add_directive("tungstenite=off".parse().unwrap_or_default());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
}
