//! Checking, comparing and splitting what members write, in any script.

use crate::{Code, Refusal, limits::*};

/// Lower case with single spaces: the form in which texts are compared and searched.
pub fn fold(text: &str) -> String {
    if text.is_ascii() {
        return one_line(text).to_ascii_lowercase();
    }
    one_line(text).chars().flat_map(char::to_lowercase).map(|c| if c == 'ς' { 'σ' } else { c }).collect()
}

/// The text with every run of spaces, line breaks and control characters made one space.
pub fn one_line(text: &str) -> String {
    let parts = text.split(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    parts.filter(|part| !part.is_empty()).fold(String::with_capacity(text.len()), |line, part| {
        if line.is_empty() { line + part } else { line + " " + part }
    })
}

/// Scripts that put no space between words, or glue particles to them.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{0e00}'..='\u{0eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}' | '\u{ac00}'..='\u{d7af}')
}

/// Calls `each` with every word of a folded text. Chinese, Japanese, Korean and Thai yield character pairs.
pub fn for_words<'a>(folded: &'a str, mut each: impl FnMut(&'a str)) {
    for mut rest in folded.split(|c: char| !c.is_alphanumeric()) {
        while let Some(first) = rest.chars().next() {
            let changes = || rest.find(|c| is_unspaced(c) != is_unspaced(first));
            let end = if rest.is_ascii() { None } else { changes() }.unwrap_or(rest.len());
            let (word, tail) = rest.split_at(end);
            if is_unspaced(first) && word.len() > first.len_utf8() {
                let seconds = word.char_indices().skip(1);
                word.char_indices().zip(seconds).for_each(|((a, _), (b, c))| each(&word[a..b + c.len_utf8()]));
            } else {
                each(word);
            }
            rest = tail;
        }
    }
}

/// The distinct words of a text that can say what it is about.
pub fn keywords(text: &str) -> Vec<String> {
    const FILLER: [&str; 16] = [
        "the", "and", "for", "with", "not", "from", "that", "this", "add", "fix", "use", "into", "when", "are", "has",
        "its",
    ];
    let mut words = Vec::new();
    for_words(&fold(text), |word| {
        if (word.len() > 2 || word.contains(|c: char| c.is_ascii_digit())) && !FILLER.contains(&word) {
            words.push(word.to_owned());
        }
    });
    words.sort();
    words.dedup();
    words
}

/// The parts of a text that look like file paths.
pub fn paths_in(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| !(c.is_alphanumeric() || "/._-+@".contains(c)))
        // Unspaced scripts glue their words to a path, and may also be part of one.
        .flat_map(|part| [part].into_iter().chain(part.split(is_unspaced).filter(move |piece| *piece != part)))
        .map(|part| part.trim_end_matches(['.', '/']).trim_start_matches("./"))
        .filter(|part| {
            let extension = part.rsplit_once('.').map(|(_, extension)| extension);
            part.len() > 3 && (part.contains('/') || extension.is_some_and(|e| e.starts_with(char::is_alphabetic)))
        })
}

/// The names that a text mentions as `@name`.
pub fn mentions(text: &str) -> impl Iterator<Item = &str> {
    text.split('@').skip(1).map(|rest| {
        let is_glued = |c: char| is_unspaced(c) && !rest.starts_with(is_unspaced);
        &rest[..rest.find(|c| !is_name_char(c) || is_glued(c)).unwrap_or(rest.len())]
    })
}

fn is_name_char(c: char) -> bool {
    c.is_alphanumeric() || c == '-' || c == '_'
}

/// Refuses a name that could not be part of a branch, a mention or a path.
pub fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    let fits = name.chars().count() <= NAME_CHARS_MAX;
    if fits && name.starts_with(char::is_alphanumeric) && name.chars().all(is_name_char) {
        return Ok(());
    }
    Err(Code::Invalid.because(
        format!("{:?} cannot name a {what}.", clip(name, 60)),
        format!("Use up to {NAME_CHARS_MAX} letters, digits, '-' and '_', starting with a letter or digit."),
    ))
}

/// Refuses a text that is blank or longer than `max` characters. Nothing is cut silently.
pub fn check_text(what: &str, text: &str, max: usize, advice: &str) -> Result<(), Refusal> {
    if text.trim().is_empty() {
        return Err(Code::Invalid.because(format!("The {what} is empty."), format!("Write the {what} and try again.")));
    }
    check_length(what, text, max, advice)
}

/// Refuses a text longer than `max` characters.
pub fn check_length(what: &str, text: &str, max: usize, advice: &str) -> Result<(), Refusal> {
    match text.chars().count() {
        length if length > max => {
            Err(Code::Invalid.because(format!("The {what} has {length} characters; the limit is {max}."), advice))
        }
        _ => Ok(()),
    }
}

/// Refuses a list longer than `max`.
pub fn check_count(what: &str, count: usize, max: usize, advice: &str) -> Result<(), Refusal> {
    if count > max {
        return Err(Code::TooMany.because(format!("That would be {count} {what}; the limit is {max}."), advice));
    }
    Ok(())
}

/// At most `max` characters, ending in an ellipsis if any are left out. For display, never for what is stored.
pub fn clip(text: &str, max: usize) -> String {
    match text.char_indices().nth(max) {
        Some(_) => text.chars().take(max.saturating_sub(1)).chain(['…']).collect(),
        None => text.to_owned(),
    }
}

/// The candidate that `typed` is most likely a slip for.
pub fn nearest<'a>(typed: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let typed = clip(typed, 2 * NAME_CHARS_MAX).to_lowercase();
    let distances = candidates.into_iter().map(|c| (strsim::damerau_levenshtein(&typed, &c.to_lowercase()), c));
    distances.min().filter(|(distance, _)| *distance <= 2.max(typed.len() / 3)).map(|(_, candidate)| candidate)
}

/// Whether the evidence for a change says nothing, as "TODO", "n/a" or "<evidence>" do.
pub fn is_placeholder(evidence: &str) -> bool {
    const EMPTY_WORDS: [&str; 10] =
        ["todo", "tbd", "n/a", "na", "none", "null", "evidence", "placeholder", "xxx", "lorem ipsum"];
    let folded = fold(evidence);
    let bracketed = folded.starts_with('<') && folded.ends_with('>');
    let core = folded.trim_matches(|c: char| !c.is_alphanumeric());
    bracketed || core.is_empty() || EMPTY_WORDS.contains(&core)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unspaced_scripts_split_into_pairs() {
        assert_eq!(keywords("解析器 Parser"), ["parser", "析器", "解析"]);
        assert!(keywords("파서가 느림").contains(&"파서".to_owned()));
    }

    #[test]
    fn paths_are_found_in_prose() {
        let found: Vec<_> = paths_in("See ./src/a.rs:12, `Cargo.toml` and v1.2.").collect();
        assert_eq!(found, ["src/a.rs", "Cargo.toml"]);
    }

    #[test]
    fn placeholders_are_told_from_evidence() {
        assert!(["TODO", " n/a. ", "...", "<what you ran>"].into_iter().all(is_placeholder));
        assert!(!is_placeholder("cargo test: 12 passed"));
    }
}
