//! The command line.

mod check;
mod demo;
mod reload;
mod remote;
mod serve;
mod signals;

use std::io::{IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::Level;
use tracing_subscriber::filter::{EnvFilter, Targets};
use tracing_subscriber::prelude::*;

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
    #[command(flatten)]
    Remote(remote::Command),
    /// Show what a config would have done to a log of requests.
    Replay(crate::replay::Args),
    /// Print the JSON Schema of the config, for editors.
    Schema,
    /// Print a script that completes these commands in a shell.
    Completions { shell: clap_complete::Shell },
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // A check loads the rules into a service of its own, which would log each as news.
    start_logging(if matches!(command, Command::Check(_)) { Level::WARN } else { Level::INFO });
    let outcome = match command {
        Command::Serve(args) => serve::run(args),
        Command::Demo(args) => demo::run(args),
        Command::Check(args) => check::run(&args),
        Command::Replay(args) => crate::replay::run(args),
        Command::Remote(command) => return remote::run(command),
        Command::Schema => print(format!("{:#}\n", crate::config::schema().as_value()).as_bytes()),
        Command::Completions { shell } => print(&completions(shell)),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn completions(shell: clap_complete::Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "tokenweir", &mut script);
    script
}

fn print(text: &[u8]) -> anyhow::Result<()> {
    Ok(std::io::stdout().write_all(text)?)
}

fn start_logging(default_level: Level) {
    let filter = EnvFilter::builder()
        .with_default_directive(default_level.into())
        .with_env_var("TOKENWEIR_LOG")
        .from_env_lossy();
    // Below warnings, libraries log whole WebSocket messages and the parameters of statements.
    let ceiling = Targets::new().with_default(Level::WARN).with_target("tokenweir", Level::TRACE);
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .finish()
        .with(ceiling)
        .init();
}
