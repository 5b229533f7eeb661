//! Everything that the built-in loop says to a model.

use std::fmt::Display;
use std::sync::Arc;

use minijinja::{Value, context};

use crate::Error;
use crate::recipe::render;

/// Gives the unrendered text of `builtin/<name>.md` for a name in [`PROMPTS`].
pub type Prompts = Arc<dyn Fn(&str) -> String + Send + Sync>;

/// The built-in loop's prompts by name. They are minijinja templates, which the loop fills in itself.
pub const PROMPTS: &[(&str, &str)] = &[
    ("compact", include_str!("../../../../prompts/builtin/compact.md")),
    ("compacted", include_str!("../../../../prompts/builtin/compacted.md")),
    ("edit_file", include_str!("../../../../prompts/builtin/edit_file.md")),
    ("outcomes", include_str!("../../../../prompts/builtin/outcomes.md")),
    ("shell", include_str!("../../../../prompts/builtin/shell.md")),
    ("write_file", include_str!("../../../../prompts/builtin/write_file.md")),
];

/// [`PROMPTS`] with nothing replaced.
pub fn default_prompts() -> Prompts {
    Arc::new(|name| PROMPTS.iter().find(|(known, _)| *known == name).map_or("", |(_, text)| text).to_owned())
}

pub(super) struct Words(pub Prompts);

impl Words {
    /// Finds a mistake in a replaced template at the start, rather than at the first compaction.
    pub fn check(&self) -> Result<(), Error> {
        self.compact("")?;
        self.compacted("", "", "").map(drop)
    }

    pub fn tool_description(&self, tool: &str) -> String {
        self.0(tool).trim().to_owned()
    }

    pub fn compact(&self, record: &str) -> Result<String, Error> {
        self.fill("compact", context! { record })
    }

    pub fn compacted(&self, summary: &str, brief: &str, latest: &str) -> Result<String, Error> {
        self.fill("compacted", context! { summary, brief, latest })
    }

    /// The line of `outcomes.md` that starts with `key`. Without one, the key and the detail still tell the story.
    pub fn outcome(&self, key: &str, detail: impl Display) -> String {
        let (outcomes, detail) = (self.0("outcomes"), detail.to_string());
        let template = outcomes.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(": "));
        template
            .and_then(|template| render(key, template, &context! { detail => &detail }).ok())
            .unwrap_or_else(|| format!("{key}: {detail}"))
    }

    /// Cuts the middle out of a text of over `bytes_max`.
    pub fn clip(&self, text: &str, bytes_max: usize) -> String {
        if text.len() <= bytes_max {
            return text.to_owned();
        }
        let head = text.floor_char_boundary(bytes_max / 3);
        let tail = text.ceil_char_boundary(text.len() - (bytes_max - head));
        format!("{}\n{}\n{}", &text[..head], self.outcome("omitted", tail - head), &text[tail..])
    }

    fn fill(&self, name: &str, variables: Value) -> Result<String, Error> {
        render(&format!("builtin/{name}.md"), &self.0(name), &variables)
    }
}
