//! Saves the message that only tells a follower of a commit, when the next entries can carry that news.
//!
//! A follower gets one request at a time, so in a row of writes each would otherwise wait behind such a message.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{Stream, StreamExt};
use openraft::raft::AppendEntriesRequest;
use parking_lot::Mutex;

use crate::types::Types;

const LINGER: Duration = Duration::from_millis(1);
/// For this long after a follower has asked for a write or a read, it may be waiting to hear of a commit.
const AWAITED_FOR: Duration = Duration::from_millis(50);

type Append = AppendEntriesRequest<Types>;

/// When a follower last asked this node to do a leader's task.
#[derive(Clone, Default)]
pub(crate) struct Asked(Arc<Mutex<Option<Instant>>>);

impl Asked {
    pub fn now(&self) {
        *self.0.lock() = Some(Instant::now());
    }

    fn lately(&self) -> bool {
        self.0.lock().is_some_and(|at| at.elapsed() < AWAITED_FOR)
    }
}

/// A request without entries gives way to its successor, which starts from the same entry and knows as much.
pub(crate) fn merged(requests: impl Stream<Item = Append> + Unpin, asked: Asked) -> impl Stream<Item = Append> {
    futures::stream::unfold((requests.fuse(), asked), async |(mut requests, asked)| {
        let mut request = requests.next().await?;
        if request.entries.is_empty()
            && !asked.lately()
            && let Ok(Some(next)) = tokio::time::timeout(LINGER, requests.next()).await
        {
            request = next;
        }
        Some((request, (requests, asked)))
    })
}
