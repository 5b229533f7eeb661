//! Grants, budgets and provider trouble.

use crate::harness::*;

fn capped(nodes: u64) -> Team {
    Team::create(Spec { budget: tokens(100_000), ..spec(2) }, nodes, 1).staffed()
}

fn trouble(team: &mut Team, provider: &str, trouble: Trouble) {
    team.beat(1, |beat| beat.trouble = vec![(provider.into(), trouble)]);
}

#[test]
fn promise_7_nodes_that_spend_every_grant_stop_exactly_at_the_budget() {
    let mut team = capped(3);
    let mut grants = [0; 3];
    for _ in 0..20 {
        for (grant, node) in grants.iter_mut().zip(1..) {
            *grant = team.beat(node, |beat| (beat.usage, beat.wants_tokens) = (spent("w1", *grant), true));
        }
        team.lead();
    }
    assert_eq!((team.run().spend.tokens(), grants), (100_000, [0; 3]));
    assert_eq!(team.run().phase, Phase::Paused(Pause::Budget));
    assert!(team.refuse(RunOp::Control(resume())).hint.contains("--budget"));
}

#[test]
fn promise_7_a_lost_or_rebooted_nodes_grant_counts_as_spent() {
    let mut team = capped(2);
    let [first, second] = [1, 2].map(|node| team.beat(node, |beat| beat.wants_tokens = true));
    team.op(RunOp::Beat(quiet_beat(1, 2, 1, 1)));
    assert_eq!(team.run().spend.tokens(), first);
    team.beating.clear();
    team.pass(2 * NODE_LOST_AFTER);
    assert!(first > 0 && team.run().spend.tokens() == first + second);
}

#[test]
fn nothing_is_written_off_where_there_is_no_cap() {
    let mut team = Team::of(1);
    team.beat(1, |beat| beat.wants_tokens = true);
    team.op(RunOp::Beat(quiet_beat(1, 2, 1, 1)));
    assert_eq!(team.run().spend.total(), Amount::default());
}

#[test]
fn a_repeated_beat_counts_once_even_after_its_node_has_left() {
    let mut team = capped(2);
    let last = Beat { usage: spent("w1", 7), leaving: true, ..team.next_beat(1) };
    team.op(RunOp::Beat(last.clone()));
    team.op(RunOp::Beat(last));
    assert_eq!(team.run().spend.tokens(), 7);
}

#[test]
fn workers_are_warned_once_at_nine_tenths_of_the_runs_budget() {
    let mut team = capped(1);
    for (used, warnings) in [(89_999, 0), (1, 1), (5_000, 1)] {
        team.beat(1, |beat| beat.usage = spent("w1", used));
        team.settle();
        assert_eq!(told!(team, "w2", Notice::BudgetLow { own: false }), warnings);
    }
}

#[test]
fn a_worker_stops_at_its_own_budget_and_goes_on_with_more() {
    let mut team = Team::with(Spec { worker_budget: tokens(100), ..spec(2) });
    for (used, standing) in [(90, Standing::Working), (10, Standing::Spent)] {
        team.beat(1, |beat| beat.usage = spent("w1", used));
        team.settle();
        assert_eq!((team.member("w1").standing, told!(team, "w1", Notice::BudgetLow { own: true })), (standing, 1));
    }
    team.done("w1");
    team.act("w2", send("w1", "one more thing"));
    assert_eq!(team.member("w1").standing, Standing::Spent);
    team.done("w2");
    team.settle();
    assert_eq!(team.run().phase, Phase::Paused(Pause::WorkerBudget));
    team.control(Control::Resume {
        run: Budget::default(),
        worker: Budget { time: 0, amount: Amount { tokens: 100, micro_dollars: 0 } },
    });
    assert_eq!(team.member("w1").standing, Standing::Working);
}

#[test]
fn a_back_off_is_shared_never_shortened_and_ends_by_itself() {
    let mut team = Team::of(1);
    trouble(&mut team, "acme", Trouble::Throttled(30 * SECOND));
    trouble(&mut team, "acme", Trouble::Throttled(SECOND));
    team.pass(29 * SECOND);
    assert!(team.run().trouble("acme").is_some());
    team.pass(SECOND);
    assert_eq!((team.run().trouble("acme"), team.member("owner").letters), (None, 0));
}

/// w1 calls acme, and any further worker the other provider.
fn with_two_providers(workers: u32) -> Team {
    let first = Role { name: "first".into(), seats: Seats { count: 1, share: 0 }, ..Role::default() };
    Team::with(Spec { roles: vec![first], providers: strings(&["acme", "other"]), ..spec(workers) })
}

#[test]
fn a_bad_key_pauses_a_team_by_the_workers_that_it_has_now() {
    for (at_first, scaled_to, goes_on) in [(1, 2, true), (2, 1, false)] {
        let mut team = with_two_providers(at_first);
        team.control(Control::Scale(scaled_to));
        trouble(&mut team, "acme", Trouble::BadKey);
        assert_eq!(team.run().phase == Phase::Running, goes_on);
    }
}

#[test]
fn a_bad_key_alerts_once_and_pauses_the_run_when_no_provider_is_left() {
    let mut team = with_two_providers(2);
    trouble(&mut team, "acme", Trouble::BadKey);
    trouble(&mut team, "acme", Trouble::BadKey);
    assert_eq!((&team.run().phase, team.member("owner").letters), (&Phase::Running, 1));
    trouble(&mut team, "other", Trouble::BadKey);
    team.settle();
    std::assert_matches!(team.run().phase, Phase::Paused(Pause::Trouble { .. }));
    team.control(resume());
    assert_eq!(team.run().trouble("acme"), None);
}

#[test]
fn waiting_for_a_usage_limit_to_reset_is_no_stall() {
    let mut team = Team::with(Spec { stall: 5 * MINUTE, ..spec(1) });
    team.beat(1, |beat| beat.usage = spent("w1", 5));
    trouble(&mut team, "acme", Trouble::Limited(20 * MINUTE));
    team.pass(21 * MINUTE);
    assert_eq!((&team.run().phase, team.run().trouble("acme")), (&Phase::Running, None));
    assert_eq!(told!(team, "owner", Notice::Trouble { .. }), 1);
}

#[test]
fn nodes_share_a_providers_slots_exactly_and_take_turns_when_they_are_few() {
    let mut team = Team::create(spec(10), 3, 1).staffed();
    let shares = |team: &Team, limit: usize| [1, 2, 3].map(|node| team.run().slots_of(node, limit, |_| true));
    assert!((0..70).all(|limit| shares(&team, limit).iter().sum::<usize>() == limit));
    assert!(shares(&team, 64).iter().all(|share| (19..=26).contains(share)));
    let mut served = Vec::new();
    for _ in 0..3 {
        served.push(shares(&team, 1));
        team.pass(10 * SECOND);
    }
    served.sort();
    assert_eq!(served, [[0, 0, 1], [0, 1, 0], [1, 0, 0]]);
}
