//! Starling as its users meet it: the real program, real nodes, stock git, and a scripted model where one is needed.

mod agents;
mod bench;
mod board;
mod checks;
mod cluster;
mod compare;
mod delivery;
mod demo;
mod describe;
mod doctor;
mod git;
mod inflation;
mod lifecycle;
mod limits;
mod messages;
#[path = "../support/nodes.rs"]
mod nodes;
mod pitfalls;
mod queue;
mod reference;
mod sandbox;
mod settings;
mod shapes;
mod steering;
mod stored;
mod support;
mod tools;
mod watching;
mod workers;
mod workspace;

const STARLING: &str = env!("CARGO_BIN_EXE_starling-under-test");

/// Settings for a run whose members are all guests.
const GUESTS_ONLY: &str = "team.workers = 0\n";
