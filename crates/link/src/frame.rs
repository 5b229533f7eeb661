//! The one message that crosses nodes, and the one actor that receives it.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use ractor::message::{BoxedDowncastErr, SerializedMessage};
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tokio::sync::mpsc;

use crate::limits::FRAME_OVERHEAD_BYTES;

/// A secret of one connection. ractor does not say where a message came from; the token does, and only the peer
/// whose certificate was checked on that connection knows it.
pub(crate) type Token = u128;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Heartbeat,
    Cast,
    Call,
    Reply,
    /// A call got no reply, and the payload says why.
    Failure,
}

const KINDS: [Kind; 5] = [Kind::Heartbeat, Kind::Cast, Kind::Call, Kind::Reply, Kind::Failure];

/// Calls are matched to replies here, not by ractor, so that they fail as soon as their connection does.
pub(crate) struct Frame {
    pub token: Token,
    pub kind: Kind,
    pub call: u64,
    /// The cost of all frames that the sender has received on this connection.
    pub confirmed: u64,
    pub payload: Vec<u8>,
}

/// How much of the window a payload takes.
pub(crate) fn cost(payload: &[u8]) -> u32 {
    (payload.len() + FRAME_OVERHEAD_BYTES) as u32
}

impl ractor::Message for Frame {
    fn serializable() -> bool {
        true
    }

    fn serialize(self) -> Result<SerializedMessage, BoxedDowncastErr> {
        let Self { token, kind, call, confirmed, payload } = self;
        let header = [&token.to_be_bytes()[..], &call.to_be_bytes(), &confirmed.to_be_bytes(), &[kind as u8]].concat();
        Ok(SerializedMessage::Cast { variant: String::new(), args: payload, metadata: Some(header) })
    }

    fn deserialize(message: SerializedMessage) -> Result<Self, BoxedDowncastErr> {
        let SerializedMessage::Cast { args: payload, metadata: Some(header), .. } = message else {
            return Err(BoxedDowncastErr);
        };
        let (token, rest) = header.split_first_chunk().ok_or(BoxedDowncastErr)?;
        let (call, rest) = rest.split_first_chunk().ok_or(BoxedDowncastErr)?;
        let (confirmed, rest) = rest.split_first_chunk().ok_or(BoxedDowncastErr)?;
        Ok(Self {
            token: Token::from_be_bytes(*token),
            kind: *rest.first().and_then(|kind| KINDS.get(usize::from(*kind))).ok_or(BoxedDowncastErr)?,
            call: u64::from_be_bytes(*call),
            confirmed: u64::from_be_bytes(*confirmed),
            payload,
        })
    }
}

pub(crate) type Routes = Arc<Mutex<HashMap<Token, mpsc::UnboundedSender<Frame>>>>;

/// Hands each frame to its connection. It has no name, since a remote actor's exit would unregister it, and is the
/// only remotable actor, since each costs a proxy on every peer.
pub(crate) struct Mailbox(pub Routes);

impl Actor for Mailbox {
    type Msg = Frame;
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Frame>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }

    async fn handle(&self, _: ActorRef<Frame>, frame: Frame, (): &mut ()) -> Result<(), ActorProcessingErr> {
        if let Some(connection) = self.0.lock().get(&frame.token) {
            let _ = connection.send(frame);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ractor::Message;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;

    #[test]
    fn any_header_is_refused_or_written_back_alike() {
        const HEADER_BYTES: usize = 33;
        let (mut random, mut read) = (StdRng::seed_from_u64(1), 0);
        for round in 0..5_000 {
            let header: Vec<u8> = (0..round % 40).map(|_| random.random::<u8>() >> random.random_range(0..8)).collect();
            let message =
                SerializedMessage::Cast { variant: String::new(), args: vec![7], metadata: Some(header.clone()) };
            let is_valid = header.get(HEADER_BYTES - 1).is_some_and(|kind| usize::from(*kind) < KINDS.len());
            match Frame::deserialize(message).and_then(Frame::serialize) {
                Ok(SerializedMessage::Cast { args, metadata, .. }) => {
                    assert_eq!((args, metadata.as_deref()), (vec![7], header.get(..HEADER_BYTES)));
                    read += 1;
                }
                _ => assert!(!is_valid, "{header:?}"),
            }
        }
        assert!(read > 0);
    }
}
