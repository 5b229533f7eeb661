use std::ffi::{OsStr, OsString};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::PathBuf;
use std::time::Duration;

use tokio::process::{ChildStderr, ChildStdin, ChildStdout};

use crate::host::{Variables, program};
use crate::wire::{self, Job, Request};
use crate::{Child, Error, Output, Sandbox, output};

/// A program to run in a [`Sandbox`].
#[derive(Clone)]
pub struct Command {
    sandbox: Sandbox,
    program: OsString,
    args: Vec<OsString>,
    env: Variables,
    read: Vec<PathBuf>,
    merge_stderr: bool,
}

impl Command {
    pub(crate) fn new(sandbox: Sandbox, program: OsString) -> Self {
        Self { sandbox, program, args: Vec::new(), env: Variables::new(), read: Vec::new(), merge_stderr: false }
    }

    /// Adds an argument. Every user of the host can read arguments, so keys belong in [`env`](Self::env).
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.args.extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.insert(name.as_ref().to_owned(), value.as_ref().to_owned());
        self
    }

    /// Sets variables.
    pub fn envs(self, variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>) -> Self {
        variables.into_iter().fold(self, |command, (name, value)| command.env(name, value))
    }

    /// Lets this command read and run one more path.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Self {
        self.read.push(path.into());
        self
    }

    /// Sends standard error into standard output's pipe, so that the two stay in order.
    pub fn merge_stderr(mut self) -> Self {
        self.merge_stderr = true;
        self
    }

    /// Starts the program, with pipes for its streams. Needs a tokio runtime.
    pub fn spawn(&self) -> Result<Child, Error> {
        let request = Request::Run(self.job()?);
        let (their_stdin, stdin) = io::pipe()?;
        let (stdout, their_stdout) = io::pipe()?;
        let (stderr, their_stderr) = if self.merge_stderr { None } else { Some(io::pipe()?) }.unzip();
        let mut descriptors =
            vec![their_stdin.as_fd(), their_stdout.as_fd(), their_stderr.as_ref().unwrap_or(&their_stdout).as_fd()];
        descriptors.extend(self.sandbox.0.network.iter().flat_map(|network| network.namespaces()));
        descriptors.extend(self.sandbox.0.lock.as_ref().map(AsFd::as_fd));

        let path = &self.sandbox.0.helper;
        let (helper, lifeline) = wire::helper_command(path)?;
        let helper = tokio::process::Command::from(helper).spawn().map_err(Error::at(path))?;
        wire::send(&lifeline, &request, &descriptors)?;

        let mut child = Child::new(helper, lifeline, self.sandbox.clone());
        child.stdin = Some(ChildStdin::from_std(OwnedFd::from(stdin).into())?);
        child.stdout = Some(ChildStdout::from_std(OwnedFd::from(stdout).into())?);
        child.stderr = stderr.map(|pipe| ChildStderr::from_std(OwnedFd::from(pipe).into())).transpose()?;
        Ok(child)
    }

    /// Runs the program on `stdin` until it exits or `timeout` passes, keeping at most `max_bytes` of each stream.
    /// Dropping the future ends the tree.
    pub async fn run(&self, stdin: &[u8], timeout: Duration, max_bytes: usize) -> Result<Output, Error> {
        // Starting a process holds up its thread until the process has been scheduled, which is long on a busy host.
        let command = self.clone();
        let child = tokio::task::spawn_blocking(move || command.spawn()).await.map_err(io::Error::other)??;
        Ok(output::collect(child, stdin, timeout, max_bytes).await?)
    }

    fn job(&self) -> Result<Job, Error> {
        let sandbox = &self.sandbox.0;
        let mut env = sandbox.env.clone();
        env.extend(self.env.clone());
        let program = program::find(&self.program, &mut env, &sandbox.dir)?;
        Ok(Job {
            grants: sandbox.access.as_ref().map(|access| access.grants(&program.files, &self.read)),
            program: program.path.into(),
            args: self.args.clone(),
            env: env.into_iter().collect(),
            dir: sandbox.dir.clone().into(),
            memory_bytes: sandbox.memory_bytes,
            niceness: sandbox.niceness,
            has_lock: sandbox.lock.is_some(),
        })
    }
}
