//! The rules as their users meet them: scenarios, a seeded simulation, and a timed model of the queue under load.

mod approvals;
mod attention;
mod board;
mod budget;
mod claims;
mod conflicts;
mod floods;
mod gate;
mod harness;
mod hosts;
mod messages;
mod queue;
mod roles;
mod schedule;
mod simulation;
mod suites;
