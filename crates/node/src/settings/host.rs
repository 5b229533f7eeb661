//! What the settings need of this host. `run`, `doctor` and each node all ask here.

use super::{Network, Settings, invalid};
use crate::Result;

impl Settings {
    /// Refuses an agent whose program is not installed. A relative path is in the repository, and passes.
    pub fn require_agent(&self, agent: &str) -> Result<()> {
        let preset = self.preset(agent)?;
        let is_in_repository = |program: &str| program.contains('/') && !program.starts_with('/');
        match preset.program() {
            Some(program) if !is_in_repository(program) && which::which(program).is_err() => invalid(
                format!("The agent {agent} needs the program {program}, which is not on the PATH."),
                match &preset.install {
                    Some(command) => format!("Install it: `{command}`."),
                    None => "Install it, or correct its name.".into(),
                },
            ),
            _ => Ok(()),
        }
    }

    /// Refuses a sandbox that this host cannot give. Otherwise says in what it will fall short.
    pub fn sandbox_gaps(&self) -> Result<Vec<&'static str>> {
        let is_restricted = matches!(self.sandbox.network, Network::Offline | Network::Hosts(_));
        if is_restricted && !starling_sandbox::private_network_available() {
            let message = "This host forbids user namespaces, so the network cannot be restricted.";
            return invalid(message, "Allow them, or set `network = \"open\"` under [sandbox].");
        }
        if !self.sandbox.enabled {
            return Ok(vec!["The sandbox is off: agents and checks can do whatever you can."]);
        }
        starling_sandbox::probe().or_else(|why| {
            invalid(format!("The sandbox fails: {why}."), "To run unconfined, set `enabled = false` under [sandbox].")
        })?;
        let shared = "This host forbids user namespaces, so workers and checks share its network.";
        Ok(starling_sandbox::not_enforced().into_iter().chain(self.lacks_private_network().then_some(shared)).collect())
    }

    /// Whether sandboxes share the host's network only because it forbids namespaces.
    pub fn lacks_private_network(&self) -> bool {
        self.sandbox.network == Network::Open && !starling_sandbox::private_network_available()
    }
}
