//! Direct messages, channels and their limits.

use starling_core::mailbox::Mailbox;

use crate::harness::*;

#[test]
fn promise_6_letters_arrive_in_order_and_repeat_marked_after_a_move() {
    let mut team = Team::of(2);
    for (text, letter) in ["one", "two", "three"].into_iter().zip(1..) {
        assert_eq!(
            team.act("w1", send("w2", text)),
            Reply::Sent { message: MessageId(letter), letter: Some(letter.into()) }
        );
    }
    team.beat(1, |beat| beat.read = vec![("w2".into(), 1)]);
    let mailbox = Mailbox::new(team.member("w2").read, 2);
    let shown =
        mailbox.due(None, team.member("w2").letters).map(|seq| match &team.history.letters("w2")[seq as usize - 1] {
            Notice::Message(message) => (message.text.as_str(), mailbox.is_repeat(seq)),
            other => panic!("{other:?}"),
        });
    assert_eq!(shown.collect::<Vec<_>>(), [("two", true), ("three", false)]);
}

#[test]
fn promise_6_waiting_letters_are_marked_unless_no_inbox_was_ever_open() {
    let mut team = Team::create(spec(2), 2, 1).staffed();
    team.control(Control::Invite { name: "ann".into(), home: 2 });
    team.act("w1", send("ann", "hello"));
    team.pass(5 * SECOND);
    let is_marked = |team: &Team, was_open_here: bool| Mailbox::open(team.member("ann"), was_open_here).is_repeat(1);
    assert_eq!((is_marked(&team, false), is_marked(&team, true)), (false, true));

    team.beating.remove(&2);
    team.pass(NODE_LEASE + NODE_LOST_AFTER);
    assert_eq!((team.member("ann").node, is_marked(&team, false)), (Some(1), true));
}

#[test]
fn another_node_adopts_a_guests_inbox_but_never_a_workers() {
    let mut team = Team::create(spec(2), 2, 1).staffed();
    team.control(Control::Invite { name: "ann".into(), home: 2 });
    team.act("w1", send("ann", "hello"));
    let worker_home = team.member("w1").node;
    for (name, node) in [("ann", 1), ("ann", 1), ("w1", 1), ("w1", 2), ("nobody", 1)] {
        team.op(RunOp::Adopt { name: name.into(), node });
        assert_eq!(team.member("w1").node, worker_home);
    }
    team.beat(2, |beat| beat.read = vec![("ann".into(), 1)]);
    let ann = team.member("ann");
    assert_eq!((ann.node, ann.moves, ann.incarnation, ann.read), (Some(1), 1, 1, 0));
    assert!(Mailbox::open(ann, false).is_repeat(1));
}

#[test]
fn a_member_with_100_000_past_letters_gets_the_next_one_once() {
    let mut team = Team::of(2);
    let small = encode(&team.state).len();
    for _ in 0..100_000 {
        team.act("owner", send("w2", "old"));
    }
    assert!(encode(&team.state).len() < small + 32, "letters are history, not live state");
    team.beat(1, |beat| beat.read = vec![("w2".into(), 100_000)]);
    team.act("w1", send("w2", "new"));
    let mut mailbox = Mailbox::new(team.member("w2").read, 0);
    assert_eq!(mailbox.due(None, team.member("w2").letters), 100_001..=100_001);
    std::assert_matches!(&team.history.letters("w2")[100_000], Notice::Message(message) if message.text == "new");
    mailbox.offer(RequestId([1; 16]), 100_001);
    mailbox.confirm(RequestId([1; 16]));
    mailbox.heard(None);
    assert!(mailbox.due(None, team.member("w2").letters).is_empty());
}

#[test]
fn a_mistyped_name_gets_a_suggestion() {
    assert_eq!(Team::of(1).refused("w1", send("onwer", "hello")).hint, "Did you mean owner?");
}

#[test]
fn a_flood_is_refused_until_time_has_passed() {
    let mut team = Team::of(1);
    team.control(Control::Invite { name: "ada".into(), home: 1 });
    for _ in 0..MESSAGE_BURST {
        team.act("ada", send("w1", "hello"));
    }
    assert_eq!(team.refused("ada", send("w1", "hello")).code, Code::TooMany);
    team.pass(SECOND);
    team.act("ada", send("w1", "hello"));
}

#[test]
fn two_workers_cannot_keep_each_other_awake_without_work() {
    let mut team = Team::of(2);
    let label = team.write("w1", claim("lexer", &[]));
    for _ in 0..MESSAGES_WITHOUT_WORK_MAX {
        team.act("w1", send("w2", "thanks"));
        team.act("w2", send("w1", "you too"));
        team.pass(MINUTE);
        team.beat(1, |beat| beat.active = vec!["w1".into()]);
    }
    assert_eq!(team.refused("w1", send("w2", "thanks")).code, Code::TooMany);
    assert_eq!(team.refused("w1", Act::Release { claim: label, to: Some("w2".into()) }).code, Code::TooMany);
    team.write("w1", fact("the lexer is slow"));
    team.act("w1", send("w2", "see the board"));
}

#[test]
fn a_post_wakes_only_those_it_mentions() {
    let mut team = Team::of(4);
    ["w2", "w3", "w4"].into_iter().for_each(|name| team.done(name));
    team.act("w1", send("#Team", "@w2, @w3님 and @nobody: look"));
    assert_eq!(["w2", "w3", "w4"].map(|name| team.member(name).standing == Standing::Working), [true, true, false]);
}

#[test]
fn a_reply_reaches_the_sender_and_joins_the_thread() {
    let mut team = Team::of(3);
    let reply = |to: u32, sender: &str| Act::Send {
        to: "#lexer".into(),
        text: "yes".into(),
        reply_to: Some((MessageId(to), sender.into())),
    };
    team.act("w1", send("#lexer", "tabs?"));
    team.act("w3", send("#lexer", "another matter"));
    team.act("w2", reply(1, "w1"));
    team.act("w3", reply(3, "w2"));
    assert_eq!(["w1", "w2", "w3"].map(|name| told!(team, name, Notice::Mention(_))), [1, 1, 0]);
    let thread = team.history.talk.search(&"w1".into(), None, Some(MessageId(4)), None, (None, 10));
    assert_eq!(thread.items.iter().map(|message| message.id.0).collect::<Vec<_>>(), [4, 3, 1]);
    assert_eq!(team.refused("w2", reply(9, "w1")).code, Code::NotFound);
}

#[test]
fn a_direct_message_is_hidden_from_others() {
    let mut team = Team::of(3);
    team.act("w1", send("w2", "between us"));
    let seen = |name: &str| team.history.talk.search(&name.into(), Some("w1"), None, None, (None, 10)).total;
    assert_eq!((seen("w2"), seen("w3")), (1, 0));
    assert!(team.history.talk.get(&"w3".into(), MessageId(1)).is_err());
}

#[test]
fn nobody_parks_on_an_unread_message() {
    let mut team = Team::of(2);
    team.act("w1", send("w2", "one more thing"));
    assert_eq!(team.act("w2", Act::Done { reason: String::new(), read: 0 }), Reply::Parked(false));
}
