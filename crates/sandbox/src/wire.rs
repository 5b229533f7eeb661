//! What we and a helper say to each other.
//!
//! The helper's standard input is one end of a socket pair. It carries a request, with descriptors attached, and one
//! reply. It is also the lifeline: only we hold the other end, so end of file tells the helper that we are gone.
//! Passing descriptors this way, rather than in a `pre_exec` hook, lets a large process start helpers without `fork`.

use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::net::SocketAddr;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Command, Stdio};

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Well above the 2 MiB of arguments and environment that `execve` takes by default.
const MESSAGE_BYTES_MAX: usize = 16 << 20;
/// The most descriptors that travel with one message.
pub const DESCRIPTORS_MAX: usize = 64;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with the program's three streams, the namespaces to enter and any lock. Answered with an `Exit`.
    Run(Job),
    /// Make a network that listens on these addresses. Answered with the listeners and then the namespaces.
    Network(Vec<SocketAddr>),
}

/// A helper's answer, or why it has none.
pub type Reply<T> = Result<T, String>;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub program: OsString,
    pub args: Vec<OsString>,
    pub env: Vec<(OsString, OsString)>,
    pub dir: OsString,
    /// `None` runs the program unconfined.
    pub grants: Option<Grants>,
    pub memory_bytes: Option<u64>,
    pub niceness: i32,
    pub has_lock: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Grants {
    pub read: Vec<OsString>,
    pub write: Vec<OsString>,
}

/// The command that starts a helper, and our end of its socket.
pub fn helper_command(helper: &Path) -> io::Result<(Command, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new(helper);
    command.arg(crate::HELPER_ARG).env_clear().stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
    Ok((command, ours))
}

fn encoding() -> impl bincode::config::Config {
    bincode::config::legacy().with_limit::<MESSAGE_BYTES_MAX>()
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize, descriptors: &[BorrowedFd]) -> io::Result<()> {
    let body = bincode::serde::encode_to_vec(message, encoding()).map_err(io::Error::other)?;
    if body.len() > MESSAGE_BYTES_MAX {
        return Err(io::ErrorKind::ArgumentListTooLong.into());
    }
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut attached = SendAncillaryBuffer::new(&mut space);
    if !attached.push(SendAncillaryMessage::ScmRights(descriptors)) {
        return Err(io::Error::other("too many descriptors for one message"));
    }
    let length = (body.len() as u32).to_le_bytes();
    rustix::io::retry_on_intr(|| {
        rustix::net::sendmsg(socket, &[IoSlice::new(&length)], &mut attached, SendFlags::NOSIGNAL)
    })?;
    socket.write_all(&body)
}

pub fn receive<T: DeserializeOwned>(mut socket: &UnixStream) -> io::Result<(T, Vec<OwnedFd>)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(DESCRIPTORS_MAX))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let mut length = [0; 4];
    let header = rustix::io::retry_on_intr(|| {
        rustix::net::recvmsg(socket, &mut [IoSliceMut::new(&mut length)], &mut attached, RecvFlags::CMSG_CLOEXEC)
    })?;
    if header.flags.contains(rustix::net::ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE.into());
    }
    socket.read_exact(&mut length[header.bytes..])?;
    let mut descriptors = Vec::new();
    for message in attached.drain() {
        if let RecvAncillaryMessage::ScmRights(received) = message {
            descriptors.extend(received);
        }
    }
    let mut body = vec![0; MESSAGE_BYTES_MAX.min(u32::from_le_bytes(length) as usize)];
    socket.read_exact(&mut body)?;
    let (message, _) = bincode::serde::decode_from_slice(&body, encoding()).map_err(io::Error::other)?;
    Ok((message, descriptors))
}
