//! The `starling` command. Every subcommand but `node` is an HTTP client of a node.

mod allocator;
mod background;
mod bench;
mod cli;
mod cluster;
mod compare;
mod deliver;
mod demo;
mod demo_cluster;
mod describe;
mod follow;
mod git;
mod handover;
mod home;
mod hook;
mod init;
mod link;
mod node;
mod reference;
mod report;
mod run;
mod shim;
mod show;
mod signals;
mod steer;
mod tool;
mod upstream;

use std::process::ExitCode;

use clap::Parser;
use cli::{Cli, Command};

/// The whole program. It is a library so that the end-to-end tests can build their own copy.
pub fn main() -> ExitCode {
    // Before any thread exists, since the helper forks.
    if std::env::args_os().nth(1).is_some_and(|first| first == starling_sandbox::HELPER_ARG) {
        starling_sandbox::helper_main();
    }
    let mut words: Vec<_> = std::env::args_os().collect();
    if words.get(1).is_some_and(|first| first == "reference") {
        // Every argument is the reference's own, `--help` and `--json` included.
        words.insert(2, "--".into());
    }
    let cli = Cli::parse_from(words);
    let mut runtime = match cli.command {
        Command::Node(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = runtime.enable_all().build().map_err(anyhow::Error::from).and_then(|runtime| {
        let outcome = runtime.block_on(dispatch(cli));
        runtime.shutdown_background();
        outcome
    });
    outcome.unwrap_or_else(|error| {
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        eprintln!("Error: {}", show::plain(&format!("{error:#}")));
        ExitCode::FAILURE
    })
}

async fn dispatch(Cli { command, common }: Cli) -> anyhow::Result<ExitCode> {
    match command {
        Command::Demo(args) => return demo::demo(args, &common).await,
        Command::Doctor(args) => return run::doctor::doctor(args, &common).await,
        Command::Run(args) => return run::run(*args, &common).await,
        Command::Resume(args) => return steer::resume(args, &common).await,
        Command::Reference { arguments } => return shim::reference(arguments).await,
        Command::Compare(args) => compare::compare(*args, &common).await,
        Command::Init(args) if args.validate => describe::validate(&std::io::read_to_string(std::io::stdin())?),
        Command::Init(mut args) => match args.describe.take() {
            Some(description) => describe::describe(&description, args, &common).await,
            None => init::init(),
        },
        Command::Bench { rows, options } => bench::bench(rows, options, common.json).await,
        Command::Pause => steer::stop(starling_api::Control::Pause, &common).await,
        Command::Finish(args) => return handover::finish(args, &common).await,
        Command::Scale { workers } => steer::scale(workers, &common).await,
        Command::Rm => steer::remove(&common).await,
        Command::Status => steer::status(&common).await,
        Command::Logs { worker, follow } => steer::logs(&worker, follow, &common).await,
        Command::Report(args) => report::report(args, &common).await,
        Command::Invite { name, revoke: true } => steer::revoke(name, &common).await,
        Command::Invite { name, .. } => steer::invite(&name, &common).await,
        Command::Tool { words } => tool::tool(words, common).await,
        Command::Completions { shell } => reference::completions(shell),
        Command::Hook { shape } => hook::hook(shape).await,
        Command::Cluster(action) => cluster::command(action, &common).await,
        Command::Node(args) => node::serve(args).await,
    }
    .map(|()| ExitCode::SUCCESS)
}

/// An error with its next step.
fn refuse(message: impl std::fmt::Display, hint: impl std::fmt::Display) -> anyhow::Error {
    anyhow::anyhow!("{message}\nHint: {hint}")
}
