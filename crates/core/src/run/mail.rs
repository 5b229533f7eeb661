//! Direct messages, channels and each member's numbered letters.

use std::collections::BTreeSet;

use super::{Kind, Standing};
use crate::{limits::*, *};

/// The channel that every member starts in.
pub const TEAM_CHANNEL: &str = "#team";

impl Run {
    /// Adds a letter to a member's inbox and returns its number. A letter worth waking for unparks the member.
    pub(crate) fn tell(&mut self, to: &Name, notice: Notice) -> Option<u64> {
        let member = self.members.get_mut(to)?;
        member.letters += 1;
        let seq = member.letters;
        if notice.wakes() {
            member.last_waking_letter = seq;
            if member.standing == Standing::Done {
                member.active_at = self.clock;
                self.set_standing(to, Standing::Working);
            }
        }
        self.record(Event::Letter { to: to.clone(), seq, notice });
        Some(seq)
    }

    pub(super) fn send(
        &mut self,
        from: &Name,
        to: &str,
        text: String,
        reply_to: Option<(MessageId, Name)>,
    ) -> Result<Reply, Refusal> {
        text::check_text("message", &text, MESSAGE_CHARS_MAX, "Put the long part in a note's `detail` and cite it.")?;
        if let Some((id, _)) = reply_to.as_ref().filter(|(id, _)| id.index() >= self.last_message.0 as usize) {
            return Err(Code::NotFound.because(format!("There is no message {id}."), "`messages` lists their ids."));
        }
        let to = to.trim().trim_start_matches('@');
        let recipient = if to.starts_with('#') { None } else { Some(self.find_present(to)?) };
        let to = if recipient.is_some() { to.to_owned() } else { self.joinable(from, to)? };
        self.spend_message_allowance(from, &to)?;

        let id = self.last_message.advance();
        let message = Message { id, from: from.clone(), to, text, reply_to: reply_to.as_ref().map(|(id, _)| *id) };
        self.record(Event::Message(message.clone()));
        if let Some(recipient) = recipient {
            return Ok(Reply::Sent { message: id, letter: self.tell(&recipient, Notice::Message(message)) });
        }
        self.member_mut(from).channels.insert(message.to.clone());
        let mut told: BTreeSet<Name> = text::mentions(&message.text).take(MENTIONS_MAX).map(Name::from).collect();
        told.extend(reply_to.map(|(_, sender)| sender));
        told.extend(self.subscribers(&message));
        if self.members[from].kind == Kind::Owner {
            // The owner's words are never left to ranking.
            let listeners = self.members.iter().filter(|(_, member)| member.channels.contains(&message.to));
            told.extend(listeners.filter(|(_, m)| m.standing != Standing::Retired).map(|(name, _)| name.clone()));
        }
        for name in told.iter().filter(|name| *name != from) {
            self.tell(name, Notice::Mention(message.clone()));
        }
        Ok(Reply::Sent { message: id, letter: None })
    }

    /// Limits both the rate of a sender's messages and a conversation that produces nothing.
    /// Whatever else puts a letter in a peer's inbox at will counts as a message.
    pub(crate) fn spend_message_allowance(&mut self, from: &Name, to: &str) -> Result<(), Refusal> {
        let clock = self.clock;
        let member = self.member_mut(from);
        let whole_at = member.allowance_whole_at.max(clock) + MESSAGE_INTERVAL;
        match member.kind {
            Kind::Owner => return Ok(()),
            _ if whole_at > clock + MESSAGE_BURST * MESSAGE_INTERVAL => {
                let message = format!("You have sent more than {MESSAGE_BURST} messages in a short time.");
                let hint = "Wait a few seconds, and say more in fewer messages. Whatever a peer is told of counts.";
                return Err(Code::TooMany.because(message, hint));
            }
            Kind::Worker => {
                let sent = member.chatter.entry(to.to_owned()).or_default();
                if *sent >= MESSAGES_WITHOUT_WORK_MAX {
                    let message = format!("You have written to {to} {sent} times with no work in between.");
                    return Err(Code::TooMany.because(message, "Act on what you know, or call `done`."));
                }
                *sent += 1;
            }
            Kind::Guest => {}
        }
        member.allowance_whole_at = whole_at;
        Ok(())
    }

    /// The channel's name in its one spelling, if the member has room for it.
    fn joinable(&self, name: &Name, channel: &str) -> Result<String, Refusal> {
        let channel = channel_name(channel)?;
        let joined = &self.members[name].channels;
        let count = joined.len() + usize::from(!joined.contains(&channel));
        text::check_count("channels", count, CHANNELS_PER_MEMBER_MAX, "Leave one with `messages` first.")?;
        Ok(channel)
    }

    pub(super) fn subscribe(&mut self, name: &Name, channel: &str, join: bool) -> Result<Reply, Refusal> {
        if join {
            let channel = self.joinable(name, channel)?;
            self.member_mut(name).channels.insert(channel);
        } else {
            let channel = channel_name(channel)?;
            if channel == TEAM_CHANNEL {
                return Err(
                    Code::Invalid.because("Everyone stays in #team.", "Its posts are ranked and capped for you.")
                );
            }
            self.member_mut(name).channels.remove(&channel);
        }
        Ok(Reply::Ok)
    }
}

fn channel_name(typed: &str) -> Result<String, Refusal> {
    let name = text::fold(typed.trim().trim_start_matches('#'));
    text::check_name("channel", &name)?;
    Ok(format!("#{name}"))
}
