//! Roles, where the rules alone decide.

use crate::harness::*;

fn role(name: &str, count: u32, share: u32) -> Role {
    Role { name: name.into(), seats: Seats { count, share }, ..Role::default() }
}

/// A lead, and helpers who are on call and can only submit.
fn led(workers: u32) -> Team {
    let helper = Role { tools: Some(strings(&["submit"])), starts: Cue::WhenAsked, ..role("helper", 1, 1) };
    Team::with(Spec { roles: vec![role("lead", 1, 0), helper], ..spec(workers) })
}

#[test]
fn an_act_is_refused_without_its_tool_and_a_guest_has_them_all() {
    let mut team = led(2);
    assert_eq!(team.refused("w2", claim("parser", &[])).code, Code::Forbidden);
    team.control(Control::Invite { name: "ann".into(), home: 1 });
    std::assert_matches!(team.act("ann", claim("parser", &[])), Reply::Claim { granted: true, .. });
}

#[test]
fn scaling_fills_the_role_with_a_share_and_never_empties_a_needed_one() {
    let mut team = led(2);
    team.control(Control::Scale(4));
    assert_eq!(team.run().role_of("w4").unwrap().name, "helper");
    assert_eq!(team.member("w4").standing, Standing::Done);
    assert_eq!(team.refuse(RunOp::Control(Control::Scale(1))).code, Code::Invalid);
}

#[test]
fn a_new_issue_wakes_nobody_who_could_not_claim_it() {
    let mut team = led(3);
    team.act("w1", open_issue("Write the parser"));
    assert_eq!(team.count(Standing::Done), 2);
}

#[test]
fn posts_go_to_one_subscriber_each_in_turn() {
    let expert = Role { subscribes: strings(&["#db"]), starts: Cue::WhenAsked, ..role("expert", 2, 0) };
    let mut team = Team::with(Spec { roles: vec![role("router", 1, 0), expert], ..spec(3) });
    for task in ["one", "two", "three", "four"] {
        team.act("w1", send("#db", task));
    }
    assert_eq!([told!(team, "w2", Notice::Mention(_)), told!(team, "w3", Notice::Mention(_))], [2, 2]);
}
