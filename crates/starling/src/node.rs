//! `starling node`: the node's process.

use std::{
    fs::{self, File},
    net::SocketAddr,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use starling_node::{Node, NodeConfig};
use starling_web::{Traffic, router};
use tokio::{
    net::{TcpListener, TcpSocket},
    signal::unix::{SignalKind, signal},
};
use tracing_subscriber::EnvFilter;

use crate::{
    background::{LOCK, LOG, close_if_unused, take_lock},
    cli::NodeArgs,
};

/// How long a local node with no live run waits for another request.
const IDLE_EXIT: Duration = Duration::from_secs(3);
const IDLE_LOOK: Duration = Duration::from_millis(250);
/// A whole team may connect at once.
const BACKLOG: u32 = 8_192;

pub async fn serve(NodeArgs { dir, detach, force_alone }: NodeArgs) -> anyhow::Result<()> {
    if detach {
        rustix::process::setsid()?;
    }
    let mut config = NodeConfig::load(&dir)?;
    // The lock lasts as long as the process, which by then has let go of the ledger and written why it ended.
    std::mem::forget(take_lock(&dir).await?);
    if force_alone {
        return starling_ledger::force_alone(dir.join("ledger"), config.id).await;
    }
    fs::write(dir.join(LOCK), std::process::id().to_string())?;
    trace_to(File::options().create(true).append(true).open(dir.join(LOG))?)?;
    // Each worker holds several descriptors, and the usual soft limit is 1,024.
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;

    anyhow::ensure!(
        config.listen.ip().is_loopback(),
        "plain HTTP is for loopback only, but `listen` is {}",
        config.listen
    );
    // The same port as before keeps guests' addresses good, but any will do for a local run.
    let any_port = SocketAddr::new(config.listen.ip(), 0);
    let plain =
        listen(config.listen).or_else(|error| if config.cluster.is_none() { listen(any_port) } else { Err(error) })?;
    if config.listen != plain.local_addr()? {
        config.listen = plain.local_addr()?;
        config.save(&dir)?;
    }
    let secure = match &config.cluster {
        Some(cluster) => {
            cluster.https.map(|at| anyhow::Ok((listen(at)?, cluster.identity.https_server_config()?))).transpose()?
        }
        None => None,
    };
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    // A hang-up stops nothing. The kernel also sends one if a command joins the node's process group and stops there.
    let _hang_up = signal(SignalKind::hangup())?;
    let node = Node::start(&dir, config.clone(), config.listen).await?;
    tracing::info!(name = config.name, address = %config.listen, "started");

    crate::allocator::keep_trim();
    let traffic = Traffic::default();
    tokio::spawn(starling_web::serve(router(node.clone()), plain, None, traffic.clone()));
    if let Some((listener, tls)) = secure {
        tokio::spawn(starling_web::serve(router(node.clone()), listener, Some(tls), traffic.clone()));
    }
    let idle = async {
        while !(node.is_local() && node.is_idle() && traffic.quiet_for() > IDLE_EXIT && close_if_unused(&dir)) {
            tokio::time::sleep(IDLE_LOOK).await;
        }
    };
    // Open files outlive their directory, so the node would go on acknowledging writes that no restart could find.
    let wiped = async {
        while dir.join("ledger/format").exists() {
            tokio::time::sleep(IDLE_LOOK).await;
        }
    };
    tokio::select! {
        () = idle => {}
        () = wiped => anyhow::bail!("the ledger is missing or damaged: it was deleted while the node ran"),
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        error = node.failed() => return Err(error.context("the node cannot go on")),
    }
    node.shutdown().await?;
    tracing::info!("stopped");
    Ok(())
}

fn trace_to(log: File) -> anyhow::Result<()> {
    let wanted = std::env::var("STARLING_LOG").unwrap_or_else(|_| "warn,starling=info".into());
    // At their debug levels these print whole messages, and with them keys and prompts.
    let filter =
        EnvFilter::try_new(format!("{wanted},ractor_cluster=warn,rmcp=error,agent_client_protocol=warn,genai=warn"))?;
    // On a full disk the complaint about a lost line could not be written either, and that would be a panic.
    let lines = tracing_subscriber::fmt().log_internal_errors(false).with_ansi(false).with_writer(Arc::new(log));
    lines.with_env_filter(filter).init();
    Ok(())
}

fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address).and_then(|()| socket.listen(BACKLOG)).with_context(|| format!("cannot listen on {address}"))
}
