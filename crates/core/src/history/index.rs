//! Substring search over an append-only list of texts.
//!
//! A term is looked for in the vocabulary, which is small, rather than in the texts. Only a term of several words
//! must then be confirmed in the texts that have them all.

use std::collections::HashMap;

use memchr::memmem::Finder;

use super::Query;
use crate::text;

/// A set of positions in a list.
#[derive(Clone, Debug, Default)]
pub struct Bits(Vec<u64>);

impl Bits {
    pub fn of(positions: impl IntoIterator<Item = u32>) -> Self {
        let mut bits = Self::default();
        positions.into_iter().for_each(|position| bits.insert(position));
        bits
    }

    pub fn insert(&mut self, position: u32) {
        let word = position as usize / 64;
        if word >= self.0.len() {
            self.0.resize(word + 1, 0);
        }
        self.0[word] |= 1 << (position % 64);
    }

    pub fn intersect(&mut self, other: &Self) {
        self.0.truncate(other.0.len());
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine &= theirs);
    }

    pub fn unite(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        self.0.iter_mut().zip(&other.0).for_each(|(mine, theirs)| *mine |= theirs);
    }

    pub fn count(&self) -> usize {
        self.0.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The positions below `end`, highest first.
    pub fn descending(&self, end: usize) -> impl Iterator<Item = usize> {
        let words = self.0.iter().enumerate().take(end / 64 + 1).rev();
        let positions = words.flat_map(|(index, word)| {
            let mut rest = *word;
            std::iter::from_fn(move || {
                let bit = rest.checked_ilog2()?;
                rest ^= 1 << bit;
                Some(index * 64 + bit as usize)
            })
        });
        positions.filter(move |position| *position < end)
    }
}

/// Strings end to end, each followed by a line break, which no folded text holds.
#[derive(Debug, Default)]
struct Lines {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Lines {
    fn push(&mut self, line: &str) -> u32 {
        self.bytes.extend(line.as_bytes().iter().chain(b"\n"));
        self.ends.push(self.bytes.len());
        self.ends.len() as u32 - 1
    }

    fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[index]]
    }

    /// The lines that hold `needle`.
    fn containing(&self, needle: &str) -> impl Iterator<Item = usize> {
        let (finder, mut from) = (Finder::new(needle).into_owned(), 0);
        std::iter::from_fn(move || {
            let at = from + finder.find(&self.bytes[from..])?;
            let line = self.ends.partition_point(|end| *end <= at);
            from = self.ends[line];
            Some(line)
        })
    }
}

#[derive(Debug, Default)]
pub struct TextIndex {
    texts: Lines,
    vocabulary: Lines,
    words: HashMap<Box<str>, u32>,
    /// For each word, the texts that hold it, in order.
    postings: Vec<Vec<u32>>,
}

impl TextIndex {
    /// Adds a text and returns its position.
    pub fn add(&mut self, text: &str) -> u32 {
        let folded = text::fold(text);
        let position = self.texts.push(&folded);
        text::for_words(&folded, |word| {
            let id = self.words.get(word).copied().unwrap_or_else(|| {
                self.postings.push(Vec::new());
                *self.words.entry(word.into()).or_insert(self.vocabulary.push(word))
            });
            let posting = &mut self.postings[id as usize];
            if posting.last() != Some(&position) {
                posting.push(position);
            }
        });
        position
    }

    /// The texts that hold exactly this word.
    pub fn with_word(&self, word: &str) -> &[u32] {
        self.words.get(word).map_or(&[], |id| &self.postings[*id as usize])
    }

    /// The members of `among` that match.
    pub fn search(&self, query: &Query, among: Bits) -> Bits {
        match query {
            Query::Term(term) => self.search_term(term, among),
            Query::All(parts) => parts.iter().fold(among, |among, part| self.search(part, among)),
            Query::Any(parts) => parts.iter().fold(Bits::default(), |mut found, part| {
                found.unite(&self.search(part, among.clone()));
                found
            }),
        }
    }

    fn search_term(&self, term: &str, mut among: Bits) -> Bits {
        let mut pieces = Vec::new();
        text::for_words(term, |piece| pieces.push(piece));
        for piece in &pieces {
            let mut found = Bits(vec![0; self.texts.ends.len().div_ceil(64)]);
            for word in self.vocabulary.containing(piece) {
                self.postings[word].iter().for_each(|position| found.insert(*position));
            }
            among.intersect(&found);
        }
        if pieces == [term] {
            return among;
        }
        let finder = Finder::new(term);
        let confirmed = among.descending(usize::MAX).filter(|text| finder.find(self.texts.get(*text)).is_some());
        Bits::of(confirmed.map(|position| position as u32))
    }
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng, seq::IndexedRandom};

    use super::*;

    #[test]
    fn the_index_agrees_with_a_plain_scan() {
        let mut random = StdRng::seed_from_u64(1);
        let alphabet = ['a', 'B', 'c', ' ', '/', '.', '파', '서', '解', 'Σ', 'İ', '1'];
        let mut phrase = |most: usize| -> String {
            (0..random.random_range(1..most)).map(|_| *alphabet.choose(&mut random).unwrap()).collect()
        };
        let texts: Vec<String> = (0..300).map(|_| phrase(30)).collect();
        let mut index = TextIndex::default();
        let all = Bits::of(texts.iter().map(|text| index.add(text)).collect::<Vec<_>>());
        for _ in 0..500 {
            let Ok(query) = Query::parse(&format!("{}&{}|{}", phrase(3), phrase(4), phrase(6))) else { continue };
            let scanned: Vec<usize> =
                (0..texts.len()).rev().filter(|n| query.matches(&text::fold(&texts[*n]))).collect();
            assert_eq!(index.search(&query, all.clone()).descending(300).collect::<Vec<_>>(), scanned, "{query:?}");
        }
    }
}
