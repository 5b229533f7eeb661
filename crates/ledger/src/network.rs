//! Outgoing traffic.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::stream::{BoxStream, Stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, stream_append_sequential};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::{EmptyNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;

use crate::limits::CALL_TIMEOUT;
use crate::linger::{self, Asked};
use crate::store::{Archive, Image};
use crate::types::{Snapshot, Types, Vote};
use crate::wire::{Appended, Refusal, Request};
use crate::{NodeId, catch_up, codec};

/// Carries requests to other nodes' [`Ledger::serve`](crate::Ledger::serve), and their answers back.
pub trait Transport: Send + Sync + 'static {
    /// Sends a request of at most about 1 MiB, or one larger command. Any error means that the outcome is unknown.
    fn call(&self, to: NodeId, request: Vec<u8>, timeout: Duration) -> BoxFuture<'static, io::Result<Vec<u8>>>;
}

#[derive(Clone)]
pub(crate) struct Network {
    pub transport: Arc<dyn Transport>,
    pub archive: Arc<Archive>,
    pub asked: Asked,
}

impl Network {
    pub async fn ask<T: DeserializeOwned>(
        &self,
        to: NodeId,
        request: Request,
        timeout: Duration,
    ) -> Result<T, Refusal> {
        let answer = self.transport.call(to, codec::encode(&request), timeout).await.map_err(Refusal::not_now)?;
        codec::decode(&answer).map_err(Refusal::not_now)?
    }
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, id: NodeId, _: &EmptyNode) -> Peer {
        Peer { network: self.clone(), id }
    }
}

pub(crate) struct Peer {
    network: Network,
    id: NodeId,
}

impl Peer {
    async fn ask<T: DeserializeOwned>(&self, request: Request) -> Result<T, RPCError<Types>> {
        self.network.ask(self.id, request, CALL_TIMEOUT).await.map_err(|refusal| Unreachable::new(&refusal).into())
    }
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Image;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.ask::<Appended>(Request::Append(request)).await.map(Into::into)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let requests = Box::pin(linger::merged(input, self.network.asked.clone()));
        stream_append_sequential(self, requests, option)
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(Request::Vote(request)).await
    }

    /// openraft's default grants every pre-vote without asking.
    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.ask(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        self.ask(Request::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            closed = cancel => Err(closed.into()),
            sent = catch_up::send(&self.network, self.id, vote, snapshot.snapshot) => {
                sent.map_err(|refusal| Unreachable::new(&refusal).into())
            }
        }
    }
}
