//! The helper process: one for each command, single-threaded, and outside the Landlock domain of its program.

mod confine;
mod memory;
mod reaper;

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use crate::network::namespace;
use crate::wire::{self, Reply, Request};

/// The first argument that makes a program act as the helper.
pub const HELPER_ARG: &str = "__sandbox-helper";

/// The helper's exit code when it could not do what it was asked, as in `env` and `timeout`.
const FAILED: i32 = 125;

/// Acts as the helper and exits. Call it before any thread starts.
pub fn helper_main() -> ! {
    let code = serve().unwrap_or_else(|cause| {
        eprintln!("The sandbox helper is started by Starling, not by hand: {cause}");
        FAILED
    });
    std::process::exit(code)
}

fn serve() -> io::Result<i32> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let (request, mut descriptors) = wire::receive(&socket)?;
    match request {
        Request::Run(job) => {
            let _lock = descriptors.pop_if(|_| job.has_lock);
            let exit = reaper::run(job, descriptors, &socket).map_err(|cause| cause.to_string());
            // Nobody listens when the tree ended because its owner went away.
            let _ = wire::send(&socket, &exit, &[]);
            Ok(exit.map_or(FAILED, |exit| exit.code))
        }
        Request::Network(addresses) => {
            let (reply, made): (Reply<()>, Vec<OwnedFd>) = match namespace::create(&addresses) {
                Ok(made) => (Ok(()), made),
                Err(cause) => (Err(cause.to_string()), Vec::new()),
            };
            wire::send(&socket, &reply, &made.iter().map(AsFd::as_fd).collect::<Vec<_>>())?;
            Ok(reply.map_or(FAILED, |()| 0))
        }
    }
}
