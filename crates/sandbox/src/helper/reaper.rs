//! Running one program and leaving nothing of it behind.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{self, Pid, Signal, WaitOptions, WaitStatus};

use super::confine;
use super::memory::MemoryWatch;
use crate::wire::Job;
use crate::{Exit, tree};

/// The code of a program that we ended.
const KILLED: i32 = 128 + libc::SIGKILL;

pub fn run(job: Job, descriptors: Vec<OwnedFd>, lifeline: &UnixStream) -> io::Result<Exit> {
    // The owner's terminal must stay out of reach. Otherwise we keep the session: where Linux shares the processor
    // among sessions, each of a hundred commands would get as much as the whole node, whatever its niceness.
    match File::open("/dev/tty").err().and_then(|error| Errno::from_io_error(&error)) {
        Some(Errno::NXIO) => process::setpgid(None, None)?,
        _ => drop(process::setsid()?),
    }
    // Orphans must come to us rather than to init.
    process::set_child_subreaper(Some(process::getpid()))?;
    let signals = catch_signals()?;
    let mut memory = MemoryWatch::new(job.memory_bytes);
    let program = start(job, descriptors)?;
    let code = watch(program, lifeline, &signals, &mut memory);
    end_descendants(program);
    Ok(Exit { code: code?, peak_memory_bytes: memory.peak_bytes(), out_of_memory: memory.exceeded() })
}

#[allow(unsafe_code)]
fn start(job: Job, descriptors: Vec<OwnedFd>) -> io::Result<Pid> {
    let mut descriptors = descriptors.into_iter();
    let mut stream = || descriptors.next().ok_or_else(|| io::Error::other("a stream is missing from the request"));
    let mut command = Command::new(&job.program);
    command.args(job.args).envs(job.env).stdin(stream()?).stdout(stream()?).stderr(stream()?);
    for namespace in descriptors {
        crate::network::namespace::enter(namespace)?;
    }
    std::env::set_current_dir(&job.dir)
        .map_err(|cause| io::Error::other(format!("cannot enter {}: {cause}", job.dir.display())))?;
    let mut ruleset = job.grants.as_ref().map(confine::ruleset).transpose().map_err(io::Error::other)?;
    let prepare = move || {
        // In a group of its own, the program's `kill 0` spares us.
        process::setpgid(None, None)?;
        process::nice(job.niceness)?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        // SAFETY: the set is initialised, and `close_range` with this flag closes nothing before `execve`.
        unsafe {
            libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), std::ptr::null_mut());
            // Descriptors that our owner inherited would be a way around every rule.
            libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, libc::CLOSE_RANGE_CLOEXEC);
        }
        ruleset.take().map_or(Ok(()), confine::enter)
    };
    // SAFETY: the helper has one thread, so its forked copy holds no lock and may run any code.
    unsafe { command.pre_exec(prepare) };
    let child = command.spawn().map_err(|cause| {
        let hint = if cause.kind() == io::ErrorKind::NotFound { "; is its interpreter installed?" } else { "" };
        io::Error::other(format!("cannot start {}: {cause}{hint}", job.program.display()))
    })?;
    Ok(Pid::from_child(&child))
}

/// Waits until the program exits or has to be ended, and returns its code.
fn watch(program: Pid, lifeline: &UnixStream, mut signals: &File, memory: &mut MemoryWatch) -> io::Result<i32> {
    loop {
        let timeout = Timespec::try_from(memory.until_due()).map_err(io::Error::other)?;
        let mut ready = [PollFd::new(lifeline, PollFlags::IN), PollFd::new(signals, PollFlags::IN)];
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, Some(&timeout)))?;
        let [mut stop, signalled] = ready.map(|source| !source.revents().is_empty());
        if signalled {
            let mut info = [0; size_of::<libc::signalfd_siginfo>()];
            signals.read_exact(&mut info)?;
            stop |= !info.starts_with(&libc::SIGCHLD.to_ne_bytes());
        }
        while let Ok(Some((pid, status))) = process::wait(WaitOptions::NOHANG) {
            if pid == program {
                return Ok(code_of(status));
            }
        }
        memory.sample();
        if stop || memory.exceeded() {
            return Ok(KILLED);
        }
    }
}

fn code_of(status: WaitStatus) -> i32 {
    status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal)).unwrap_or(KILLED)
}

/// Kills one generation at a time: only our own children's ids cannot be reused under us, and theirs become ours.
fn end_descendants(program: Pid) {
    while !matches!(process::wait(WaitOptions::NOHANG), Err(Errno::CHILD)) {
        let children = tree::children(std::process::id()).into_iter().filter_map(|pid| Pid::from_raw(pid as i32));
        let killed: Vec<Pid> = children.filter(|&child| kill(child, program)).collect();
        if killed.is_empty() {
            // What is left runs as another user, which only an unconfined program can arrange.
            return;
        }
        for child in killed {
            let _ = process::waitpid(Some(child), WaitOptions::empty());
        }
    }
}

#[allow(unsafe_code)]
fn kill(child: Pid, program: Pid) -> bool {
    // SAFETY: the call only returns a number. That is 0 if the session began outside our PID namespace.
    let is_apart = unsafe { libc::getsid(child.as_raw_pid()) != libc::getsid(0) };
    // A whole group dies at once, so it cannot outrun us by forking. In our own session, which no process can return
    // to, a descendant may have joined a group that is not the tree's.
    if let Ok(group) = process::getpgid(Some(child))
        && (is_apart || [child, program].contains(&group))
    {
        let _ = process::kill_process_group(group, Signal::KILL);
    }
    process::kill_process(child, Signal::KILL).is_ok()
}

/// Turns children's exits, and polite requests to stop, into something to poll.
#[allow(unsafe_code)]
fn catch_signals() -> io::Result<File> {
    let set = signal_set(&[libc::SIGCHLD, libc::SIGTERM, libc::SIGINT, libc::SIGHUP]);
    // SAFETY: the set is initialised, and the new descriptor has no other owner.
    unsafe {
        libc::sigprocmask(libc::SIG_BLOCK, &set, std::ptr::null_mut());
        match libc::signalfd(-1, &set, libc::SFD_CLOEXEC) {
            -1 => Err(io::Error::last_os_error()),
            descriptor => Ok(File::from_raw_fd(descriptor)),
        }
    }
}

#[allow(unsafe_code)]
fn signal_set(signals: &[libc::c_int]) -> libc::sigset_t {
    // SAFETY: `sigset_t` is plain integers, and both calls write only to it.
    unsafe {
        let mut set = std::mem::zeroed();
        libc::sigemptyset(&mut set);
        for &signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        set
    }
}
