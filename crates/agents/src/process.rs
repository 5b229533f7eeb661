//! An agent program in its sandbox, with its standard error on record.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use starling_sandbox::{Child, Exit};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::recipe::Recipe;
use crate::{Activity, Error, Launch, Team};

/// A longer line of output is reported in pieces.
pub(crate) const LOG_LINE_BYTES_MAX: usize = 16 << 10;
/// How often work that prints nothing, such as a long build, is reported as a sign of life.
pub(crate) const PULSE: Duration = Duration::from_secs(10);
/// How much of the end of standard error goes into an error.
const STDERR_TAIL_BYTES_MAX: usize = 2_000;
/// How long a dying program has to exit and to finish its output.
const LAST_WORDS_TIME: Duration = Duration::from_secs(10);

pub(crate) struct Process {
    child: Child,
    program: String,
    team: Arc<dyn Team>,
    stderr_tail: Arc<Mutex<String>>,
    stderr_reader: Option<AbortOnDropHandle<()>>,
}

impl Process {
    pub fn spawn(launch: &Launch, recipe: &Recipe) -> Result<(Self, ChildStdin, ChildStdout), Error> {
        let (program, args) = recipe.argv.split_first().ok_or(Error::Setting("the agent has no program".into()))?;
        let command = launch.sandbox.command(program).args(args).envs(recipe.env.iter().cloned());
        let mut child = command.spawn().map_err(|cause| {
            let hint = launch.preset.install.as_ref().map(|install| format!("\nTo install it: {install}"));
            Error::died(format!("cannot start the agent `{program}`: {cause}{}", hint.unwrap_or_default()))
        })?;
        let (Some(stdin), Some(stdout), Some(stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("the sandbox pipes all three streams");
        };
        let (team, stderr_tail) = (launch.team.clone(), Arc::default());
        let reader = tokio::spawn(record(stderr, team.clone(), launch.token.clone(), Arc::clone(&stderr_tail)));
        let stderr_reader = Some(AbortOnDropHandle::new(reader));
        Ok((Self { child, program: program.clone(), team, stderr_tail, stderr_reader }, stdin, stdout))
    }

    /// Waits until the whole tree is gone, giving signs of life while it computes. Cancel-safe.
    pub async fn watch(&mut self) -> io::Result<Exit> {
        loop {
            match timeout(PULSE, self.child.wait()).await {
                Ok(exit) => return exit,
                Err(_) if self.child.is_busy() => self.team.observe(Activity::Alive),
                Err(_) => {}
            }
        }
    }

    /// Ends the tree, and lets its last output reach the log.
    pub async fn stop(&mut self) {
        self.child.stop().await;
        if let Some(reader) = self.stderr_reader.take() {
            let _ = timeout(LAST_WORDS_TIME, reader).await;
        }
    }

    /// The error for a program that has exited or closed its pipes.
    pub async fn lost(&mut self) -> Error {
        let what = match timeout(LAST_WORDS_TIME, self.child.wait()).await {
            Ok(Ok(exit)) => ending(exit),
            Ok(Err(cause)) => format!("could not run: {cause}"),
            Err(_) => "closed its connection".into(),
        };
        self.fail(&what).await
    }

    /// Ends the tree and makes its error. `what` completes the sentence "the agent ...".
    pub async fn fail(&mut self, what: &str) -> Error {
        self.stop().await;
        let stderr = self.stderr_tail.lock().trim().to_owned();
        Error::Died { what: format!("the agent `{}` {what}", self.program), stderr }
    }
}

pub(crate) fn ending(exit: Exit) -> String {
    match exit.out_of_memory {
        true => "was ended for passing the worker's memory limit".into(),
        false => format!("exited with status {}", exit.code),
    }
}

async fn record(stderr: impl AsyncRead + Unpin, team: Arc<dyn Team>, token: String, tail: Arc<Mutex<String>>) {
    let mut lines = pin!(lines(stderr, LOG_LINE_BYTES_MAX));
    while let Some(line) = lines.next().await {
        // Programs print their settings when they fail, and this ends up in logs.
        let line = if token.is_empty() { text(&line) } else { text(&line).replace(&token, "[token]") };
        {
            let mut tail = tail.lock();
            tail.extend([&line, "\n"]);
            let excess = tail.ceil_char_boundary(tail.len().saturating_sub(STDERR_TAIL_BYTES_MAX));
            tail.drain(..excess);
        }
        team.observe(Activity::Log(line));
    }
}

/// The lines of a pipe until it ends or fails, a longer one in pieces of `bytes_max`.
pub(crate) fn lines(pipe: impl AsyncRead + Unpin, bytes_max: usize) -> impl Stream<Item = Vec<u8>> {
    futures::stream::unfold(BufReader::new(pipe), move |mut reader| async move {
        let mut line = Vec::new();
        let count = (&mut reader).take(bytes_max as u64).read_until(b'\n', &mut line).await.ok()?;
        (count > 0).then_some((line, reader))
    })
}

pub(crate) fn text(line: &[u8]) -> String {
    String::from_utf8_lossy(line.trim_ascii_end()).into_owned()
}
