//! JUnit XML reports, as pytest, nextest and jest write them.

use anyhow::{bail, ensure};
use starling_core::text;

const NAME_CHARS_MAX: usize = 500;
const TESTS_MAX: usize = 200_000;
/// Elements, texts and comments. Four bytes can make one, which takes many times that in memory.
const NODES_MAX: u32 = 2_000_000;
/// The XML parser recurses, and a stack overflow would end the node.
const DEPTH_MAX: usize = 64;

/// Whether elements nest too deeply. It need only be right for as far as the text is well-formed.
fn is_too_deep(mut xml: &str) -> bool {
    let mut depth = 0;
    while let Some((_, tag)) = xml.split_once('<').filter(|_| depth <= DEPTH_MAX) {
        let skipped = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>")];
        if let Some((inside, end)) = skipped.iter().find_map(|(start, end)| Some((tag.strip_prefix(start)?, end))) {
            xml = inside.split_once(end).unwrap_or_default().1;
            continue;
        }
        let mut quote = None;
        let closes = |c: char| {
            quote = if quote == Some(c) { None } else { quote.or(Some(c).filter(|c| matches!(c, '"' | '\''))) };
            c == '>' && quote.is_none()
        };
        let (inside, rest) = tag.split_once(closes).unwrap_or_default();
        depth =
            if inside.starts_with('/') { depth.saturating_sub(1) } else { depth + usize::from(!inside.ends_with('/')) };
        xml = rest;
    }
    depth > DEPTH_MAX
}

/// Each test's name, and whether it passed. Skipped tests are left out.
pub(crate) fn parse(xml: &str) -> anyhow::Result<Vec<(String, bool)>> {
    ensure!(!is_too_deep(xml), "its elements nest more than {DEPTH_MAX} deep");
    let xml = xml.trim_start_matches(|c: char| c == '\u{feff}' || c.is_whitespace());
    let options = roxmltree::ParsingOptions { nodes_limit: NODES_MAX, ..Default::default() };
    let document = match roxmltree::Document::parse_with_options(xml, options) {
        Err(roxmltree::Error::NodesLimitReached) => bail!("it has more than {NODES_MAX} elements and texts"),
        parsed => parsed?,
    };
    ensure!(document.root_element().tag_name().name().starts_with("testsuite"), "it is not JUnit XML");
    let mut results = Vec::new();
    for case in document.descendants().filter(|node| node.has_tag_name("testcase")) {
        let child = |tag: &str| case.children().find(|child| child.has_tag_name(tag));
        // pytest lists a module that it cannot import as a test, which rightly vanishes once the module is mended.
        let is_module = child("error").is_some_and(|error| error.attribute("message") == Some("collection failure"));
        if child("skipped").is_none() && !is_module {
            let parts: Vec<&str> =
                ["classname", "name"].into_iter().filter_map(|key| case.attribute(key)).map(str::trim).collect();
            // jest repeats the name as the class.
            let name = match parts[..] {
                [class, name] if class.is_empty() || class == name => name.to_owned(),
                _ => parts.join("::"),
            };
            let passed = child("failure").or(child("error")).is_none();
            results.push((text::clip(&text::one_line(&name), NAME_CHARS_MAX), passed));
            ensure!(results.len() <= TESTS_MAX, "it lists more than {TESTS_MAX} tests");
        }
    }
    Ok(results)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outcomes_are_read_as_each_tool_writes_them() {
        let xml = "\u{feff}<?xml version=\"1.0\"?>\r\n<testsuites><testsuite>
            <testcase classname=\"t.test_a\" name=\"ok[é]\"/>
            <testcase classname=\"crate\" name=\"m::bad\"><failure/></testcase>
            <testcase classname=\"sum adds\" name=\"sum adds\"><error/></testcase>
            <testcase classname=\"t\" name=\"later\"><skipped/></testcase>
            <testcase classname=\"\" name=\"t.test_b\"><error message=\"collection failure\"/></testcase>
            </testsuite></testsuites>";
        let expected = [("t.test_a::ok[é]", true), ("crate::m::bad", false), ("sum adds", false)];
        assert_eq!(parse(xml).unwrap(), expected.map(|(name, passed)| (name.to_owned(), passed)));
    }

    #[test]
    fn deep_nesting_is_refused_however_it_is_disguised() {
        for level in ["<a>", "<a b='/>'>", "<a><!--></a>-->", "<a><![CDATA[</a>]]>", "<a><?b </a> ?>"] {
            let error = parse(&format!("<testsuite>{}", level.repeat(50_000))).unwrap_err();
            assert!(error.to_string().contains("nest"), "{level}: {error}");
        }
        let flat = "<testcase name='a>'><system-out><![CDATA[<a>]]></system-out></testcase><testcase/>".repeat(100);
        assert_eq!(parse(&format!("<testsuite>{flat}</testsuite>")).unwrap().len(), 200);
    }

    #[test]
    fn too_many_tests_or_elements_are_refused() {
        for (piece, count, why) in [("<testcase/>", 200_001, "200000 tests"), ("<a/>b", 1_000_000, "2000000 elements")]
        {
            let error = parse(&format!("<testsuite>{}</testsuite>", piece.repeat(count))).unwrap_err();
            assert!(error.to_string().contains(why), "{error}");
        }
    }

    #[test]
    fn any_jumble_is_read_or_refused() {
        use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};
        let pieces = [
            "<testcase name='é\n'/>",
            "<testcase classname=''><failure/></testcase>",
            "<testcase>",
            "</testcase>",
            "<skipped/>",
            "<error/>",
            "<!--",
            "-->",
            "<![CDATA[",
            "]]>",
            "&#0;",
            "&amp;",
            "<",
            "'",
            "語",
            "<?a?>",
        ];
        let mut random = StdRng::seed_from_u64(1);
        let mut read = 0;
        for round in 0..5_000 {
            let body: String = (0..round % 8).map(|_| *pieces.choose(&mut random).unwrap()).collect();
            let results = parse(&format!("<testsuite>{body}</testsuite>")).unwrap_or_default();
            assert!(results.len() <= body.matches("<testcase").count(), "{body}");
            read += results.len();
        }
        assert!(read > 0);
    }

    #[test]
    fn other_files_are_refused() {
        for text in ["", "<html/>", "<testsuite><testcase", "<!DOCTYPE a [<!ENTITY b \"c\">]><testsuite/>"] {
            assert!(parse(text).is_err(), "{text}");
        }
    }
}
