//! Bodies as blocking readers and writers, for the git work that runs off the async threads.

use std::{
    io::{self, BufReader, BufWriter, Read, Write},
    time::Duration,
};

use axum::body::{Body, Bytes};
use futures::{StreamExt, stream};
use tokio::{runtime::Handle, sync::mpsc, time::timeout};
use tokio_util::io::{StreamReader, SyncIoBridge};

/// How long a client may stall while it holds a thread.
const STALL_MAX: Duration = Duration::from_secs(60);
const CHUNK_BYTES: usize = 64 * 1024;
const CHUNKS_BUFFERED: usize = 8;

pub fn reader(body: Body) -> impl Read + Send + 'static {
    let chunks =
        stream::unfold(body.into_data_stream(), async |mut body| match timeout(STALL_MAX, body.next()).await {
            Ok(chunk) => Some((chunk?.map_err(io::Error::other), body)),
            Err(_) => Some((Err(io::ErrorKind::TimedOut.into()), body)),
        });
    BufReader::with_capacity(CHUNK_BYTES, SyncIoBridge::new(StreamReader::new(Box::pin(chunks.fuse()))))
}

struct Sink(mpsc::Sender<Bytes>, Handle);

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let sent = self.1.block_on(self.0.send_timeout(Bytes::copy_from_slice(bytes), STALL_MAX));
        sent.map(|()| bytes.len()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A body that `write` fills from a blocking thread.
pub fn written_by(write: impl FnOnce(&mut dyn Write) -> starling_node::Result<()> + Send + 'static) -> Body {
    let (chunks, mut receiver) = mpsc::channel(CHUNKS_BUFFERED);
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, Sink(chunks, Handle::current()));
    tokio::task::spawn_blocking(move || {
        if let Err(refusal) = write(&mut out) {
            tracing::warn!("a git request failed: {}", refusal.message);
        }
    });
    Body::from_stream(stream::poll_fn(move |context| receiver.poll_recv(context)).map(io::Result::Ok))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs `work` on a thread of its own, and lets a stall pass again and again until it gives up.
    async fn gives_up(work: impl FnOnce() -> io::Result<u64> + Send + 'static) -> io::ErrorKind {
        let thread = std::thread::spawn(work);
        for _ in 0..60_000 {
            if thread.is_finished() {
                return thread.join().unwrap().unwrap_err().kind();
            }
            tokio::time::advance(STALL_MAX).await;
            std::thread::sleep(Duration::from_millis(1));
        }
        panic!("the thread is still held");
    }

    #[tokio::test(start_paused = true)]
    async fn a_git_client_that_stops_sending_loses_its_thread() {
        let mut body = reader(Body::from_stream(stream::iter([io::Result::Ok("00")]).chain(stream::pending())));
        assert_eq!(gives_up(move || io::copy(&mut body, &mut io::sink())).await, io::ErrorKind::TimedOut);
    }

    #[tokio::test(start_paused = true)]
    async fn a_git_client_that_stops_reading_loses_its_thread() {
        let (chunks, _unread) = mpsc::channel(CHUNKS_BUFFERED);
        let mut sink = Sink(chunks, Handle::current());
        assert_eq!(gives_up(move || io::copy(&mut io::repeat(0), &mut sink)).await, io::ErrorKind::BrokenPipe);
    }
}
