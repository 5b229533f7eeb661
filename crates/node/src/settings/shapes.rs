//! Shapes: settings that give a team its roles. They are laid over the owner's own, and then forgotten.

use starling_api::tools::NAMES;
use starling_core::{self as core, Cue, PathSet, Seats, text};
use toml::{Table, Value};

use super::{Role, Settings, invalid};
use crate::Result;

const ROLES_MAX: usize = 64;
const PROMPT_CHARS_MAX: usize = 20_000;
/// A shape says who does what. It cannot change the budget, the sandbox or where keys go.
const SHAPE_TABLES: [&str; 4] = ["team", "roles", "queue", "check"];

macro_rules! shapes {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../../prompts/shapes/", $name, ".toml")))),*] };
}

/// The shapes that come with Starling: each one's name and text.
pub const SHAPES: [(&str, &str); 10] =
    shapes!["flat", "paper", "solo", "lead", "hierarchy", "pipeline", "fan-out", "experts", "review", "debate"];

fn require_among<'a>(what: &str, typed: &str, known: impl Iterator<Item = &'a str> + Clone) -> Result<()> {
    if known.clone().any(|known| known == typed) {
        return Ok(());
    }
    let hint = match text::nearest(typed, known.clone()) {
        Some(near) => format!("Did you mean {near}?"),
        None => format!("Choose from {}.", known.collect::<Vec<_>>().join(", ")),
    };
    invalid(format!("There is no {what} {:?}.", text::clip(typed, 60)), hint)
}

/// The text of a shape that comes with Starling.
pub fn shape_named(name: &str) -> Result<&'static str> {
    require_among("shape", name, SHAPES.iter().map(|(name, _)| *name))?;
    Ok(SHAPES.iter().find(|(known, _)| *known == name).map_or("", |(_, text)| text))
}

impl Settings {
    /// The owner's settings under a shape. The shape's `[team]` and `[queue]` keys win, and its `[check]` replaces the
    /// owner's whole. An owner's role amends the shape's role of the same name, or else comes after them.
    pub fn shaped(own: &str, shape: &str) -> Result<Self> {
        // Parsing each alone gives errors that show the line.
        let table = |text: &str| Self::parse(text).map(|_| text.parse::<Table>().unwrap_or_default());
        let mut all = table(own)?;
        for (key, value) in table(shape)? {
            match (key.as_str(), value, all.get_mut(&key)) {
                (key, ..) if !SHAPE_TABLES.contains(&key) => {
                    return invalid(format!("A shape cannot set `{key}`."), "Move that to starling.toml.");
                }
                ("roles", Value::Array(mut roles), Some(Value::Array(own))) => {
                    for amendment in own.drain(..) {
                        match (roles.iter_mut().find(|role| role.get("name") == amendment.get("name")), amendment) {
                            (Some(Value::Table(role)), Value::Table(keys)) => role.extend(keys),
                            (_, role) => roles.push(role),
                        }
                    }
                    *own = roles;
                }
                ("team" | "queue", Value::Table(keys), Some(Value::Table(own))) => own.extend(keys),
                (_, value, _) => drop(all.insert(key, value)),
            }
        }
        Self::parse(&all.to_string())
    }

    /// The roles as the rules see them, or the first mistake in them.
    pub(super) fn role_rules(&self) -> Result<Vec<core::Role>> {
        text::check_count("roles", self.roles.len(), ROLES_MAX, "Give one role a larger `count` or `share`.")?;
        let rules = |(position, role): (usize, &Role)| {
            self.rules_of(role, &self.roles[..position]).map_err(|refusal| {
                refusal
                    .code
                    .because(format!("In the role {:?}: {}", text::clip(&role.name, 60), refusal.message), refusal.hint)
            })
        };
        let roles: Vec<core::Role> = self.roles.iter().enumerate().map(rules).collect::<Result<_>>()?;
        if !roles.is_empty() && !roles.iter().any(|role| role.starts == Cue::AtOnce && role.seats.count > 0) {
            return invalid("No role would start at once.", "Give one a `count` of at least 1, and no `starts`.");
        }
        Ok(roles)
    }

    fn rules_of(&self, role: &Role, earlier: &[Role]) -> Result<core::Role> {
        text::check_name("role", &role.name)?;
        if earlier.iter().any(|other| other.name == role.name) {
            return invalid("Two roles have this name.", "Rename one.");
        }
        text::check_length("prompt", role.prompt.as_deref().unwrap_or_default(), PROMPT_CHARS_MAX, "Shorten it.")?;
        role.tools.iter().flatten().try_for_each(|tool| require_among("tool", tool, NAMES.iter().copied()))?;
        let channel = |typed: &String| {
            let name = text::fold(typed.trim_start_matches('#'));
            text::check_name("channel", &name).map(|()| format!("#{name}"))
        };
        let party = |typed: &String| match typed.starts_with('#') {
            true => channel(typed),
            false => require_among("role", typed, self.roles.iter().map(|role| &*role.name)).map(|()| typed.clone()),
        };
        let area = |patterns: &Vec<String>| {
            let mut within: Vec<String> = patterns.iter().filter(|path| !path.starts_with('!')).cloned().collect();
            let except: Vec<String> =
                patterns.iter().filter_map(|path| path.strip_prefix('!')).map(Into::into).collect();
            if within.is_empty() && !except.is_empty() {
                within.push("*".into());
            }
            Result::<_>::Ok((PathSet::new(within)?, PathSet::new(except)?))
        };
        let starts = match &role.starts {
            Cue::Done(_) if self.team.fixed_length => {
                return invalid("It waits for roles to be done, which `fixed_length` forbids.", "Drop one of the two.");
            }
            Cue::Done(roles) => {
                // Waiting only for earlier roles rules out a circle.
                roles
                    .iter()
                    .try_for_each(|name| require_among("earlier role", name, earlier.iter().map(|r| &*r.name)))?;
                role.starts.clone()
            }
            Cue::Landed(file) => Cue::Landed(file.trim().trim_start_matches("./").trim_start_matches('/').into()),
            other => other.clone(),
        };
        Ok(core::Role {
            name: role.name.clone(),
            seats: role.seats(),
            tools: role.tools.clone(),
            writes: role.writes.as_ref().map(area).transpose()?,
            changes: role.changes,
            talks_to: role.talks_to.as_ref().map(|all| all.iter().map(party).collect::<Result<_>>()).transpose()?,
            subscribes: role.subscribes.iter().map(channel).collect::<Result<_>>()?,
            starts,
        })
    }
}

impl Role {
    pub(super) fn seats(&self) -> Seats {
        Seats { count: self.count, share: self.share }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn roles(own: &str, shape: &str) -> Result<Vec<core::Role>> {
        Settings::shaped(own, shape)?.role_rules()
    }

    #[test]
    fn every_shape_fits_its_default_team_and_all_but_one_grow() {
        for (name, text) in SHAPES {
            let (settings, roles) = (Settings::shaped("", text).unwrap(), roles("", text).unwrap());
            core::check_team_size(&roles, settings.workers()).unwrap();
            assert_eq!(core::check_team_size(&roles, 1_024).is_ok(), name != "solo", "{name}");
        }
    }

    #[test]
    fn workers_beyond_the_counts_go_to_roles_by_share() {
        let settings = Settings::shaped("", shape_named("review").unwrap()).unwrap();
        let role = |number: u32| settings.assignment(&format!("w{number}")).role.unwrap().name.clone();
        let team: Vec<String> = (1..=7).map(role).collect();
        assert_eq!(team, ["writer", "reviewer", "writer", "writer", "writer", "reviewer", "writer"]);
    }

    #[test]
    fn mistakes_in_roles_are_named() {
        let complaint = |own: &str, shape: &str| roles(own, shape).unwrap_err().to_string();
        let role = |keys: &str| format!("[[roles]]\nname = 'a'\n{keys}");
        assert!(complaint(&role("tools = ['sumbit']"), "").contains("Did you mean submit?"));
        assert!(complaint(&role("talks_to = ['b']"), "").contains("no role \"b\""));
        assert!(complaint(&role("starts.done = ['a']"), "").contains("no earlier role"));
        assert!(complaint(&role("starts = 'when_asked'"), "").contains("No role would start"));
        assert!(complaint("", "sandbox.enabled = false").contains("cannot set `sandbox`"));
    }
}
