//! Claims: one holder for a scope or an issue, and a warning for mere overlap.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Index,
};

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::{limits::*, *};

const OVERLAPS_SHOWN_MAX: usize = 5;
/// Claims looked at for each path or word, so that claiming costs the same in any team.
const NEIGHBOURS_MAX: usize = 16;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub holder: Name,
    pub scope: String,
    pub paths: Vec<String>,
    pub issue: Option<IssueId>,
}

/// A peer's claim that is close to a new one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Overlap {
    pub label: NoteId,
    pub holder: Name,
    pub scope: String,
}

/// The live claims.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Claims {
    live: BTreeMap<NoteId, Claim>,
    by_key: BTreeSet<(Key, NoteId)>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Key {
    Scope(String),
    Issue(IssueId),
    Path(String),
    Word(String),
}

fn scope_key(scope: &str) -> Key {
    Key::Scope(text::fold(scope).replace(' ', ""))
}

impl Claim {
    fn keys(&self) -> impl Iterator<Item = Key> {
        let paths = self.paths.iter().cloned().map(Key::Path);
        let words = text::keywords(&self.scope).into_iter().map(Key::Word);
        [scope_key(&self.scope)].into_iter().chain(self.issue.map(Key::Issue)).chain(paths).chain(words)
    }
}

impl Index<NoteId> for Claims {
    type Output = Claim;

    fn index(&self, id: NoteId) -> &Claim {
        &self.live[&id]
    }
}

impl Claims {
    pub fn get(&self, id: NoteId) -> Option<&Claim> {
        self.live.get(&id)
    }

    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (NoteId, &Claim)> + ExactSizeIterator {
        self.live.iter().map(|(id, claim)| (*id, claim))
    }

    pub fn on_issue(&self, issue: IssueId) -> Option<NoteId> {
        self.with(Key::Issue(issue)).next()
    }

    pub fn on_scope(&self, scope: &str) -> Option<NoteId> {
        self.with(scope_key(scope)).next()
    }

    fn with(&self, key: Key) -> impl Iterator<Item = NoteId> {
        let all = self.by_key.range((key.clone(), NoteId(0))..=(key, NoteId(u32::MAX)));
        all.rev().take(NEIGHBOURS_MAX).map(|(_, id)| *id)
    }

    /// Claims on this path, on a directory above it or on anything below it.
    fn around<'a>(&'a self, path: &'a str) -> impl Iterator<Item = NoteId> + 'a {
        let above = path.match_indices('/').map(|(end, _)| &path[..end]).chain([path]);
        // '0' is the character after '/'.
        let below = (Key::Path(format!("{path}/")), NoteId(0))..(Key::Path(format!("{path}0")), NoteId(0));
        let below = self.by_key.range(below).take(NEIGHBOURS_MAX).map(|(_, id)| *id);
        above.flat_map(|path| self.with(Key::Path(path.to_owned()))).chain(below)
    }

    /// Holders of claims that name this path.
    pub(super) fn holders_of<'a>(&'a self, path: &'a str) -> impl Iterator<Item = &'a Name> {
        self.around(path).map(|id| &self[id].holder)
    }

    fn overlaps(&self, claim: &Claim, shared: &PathSet) -> Vec<Overlap> {
        let words = text::keywords(&claim.scope);
        let mut words_in_common = BTreeMap::<NoteId, usize>::new();
        for id in words.iter().flat_map(|word| self.with(Key::Word(word.clone()))) {
            *words_in_common.entry(id).or_default() += 1;
        }
        let alike = words_in_common.into_iter().filter(|(id, common)| {
            *common >= 2 && common * 4 >= words.len().min(text::keywords(&self[*id].scope).len()) * 3
        });
        let on_paths = claim.paths.iter().filter(|path| !shared.matches(path)).flat_map(|path| self.around(path));
        let mut seen = BTreeSet::new();
        on_paths
            .chain(alike.map(|(id, _)| id))
            .filter(|id| self[*id].holder != claim.holder && seen.insert(*id))
            .take(OVERLAPS_SHOWN_MAX)
            .map(|id| Overlap { label: id, holder: self[id].holder.clone(), scope: self[id].scope.clone() })
            .collect()
    }
}

impl Run {
    pub(super) fn claim(
        &mut self,
        by: &Name,
        scope: &str,
        paths: Vec<String>,
        issue: Option<IssueId>,
    ) -> Result<Reply, Refusal> {
        let mut scope = text::one_line(scope);
        if let Some(issue) = issue {
            let title = &self.open(issue)?.title;
            if scope.is_empty() {
                scope = text::clip(&format!("issue {issue}: {title}"), NOTE_CHARS_MAX);
            }
        }
        text::check_text("scope", &scope, NOTE_CHARS_MAX, "Name the sub-task in a few words; list files in `paths`.")?;
        text::check_count("paths", paths.len(), PATHS_PER_CLAIM_MAX, "Name their directory, or claim less.")?;
        paths.iter().try_for_each(|path| text::check_text("path", path, PATH_CHARS_MAX, "Give a file's path."))?;

        if let Some(label) = issue.and_then(|issue| self.claims.on_issue(issue)).or(self.claims.on_scope(&scope)) {
            let holder = self.claims[label].holder.clone();
            return Ok(Reply::Claim { granted: holder == *by, label, holder, overlaps: Vec::new() });
        }
        let held = self.members[by].claims.len();
        text::check_count("claims", held + 1, CLAIMS_PER_MEMBER_MAX, "Finish or `release` one of yours first.")?;

        let tidy = |path: &String| text::one_line(path).trim_start_matches("./").trim_end_matches(['/', '*']).into();
        let claim = Claim { holder: by.clone(), scope, paths: paths.iter().map(tidy).collect(), issue };
        let overlaps = self.claims.overlaps(&claim, &self.spec.union);
        if !overlaps.is_empty() {
            self.spend_message_allowance(by, &format!("claim {}", claim.scope))?;
        }
        let label = self.publish(NoteKind::Claim, by, claim.scope.clone(), String::new(), claim.paths.clone(), None);
        for overlap in &overlaps {
            self.tell(&overlap.holder, Notice::Overlap { with: by.clone(), claim: label, scope: claim.scope.clone() });
        }
        self.claims.by_key.extend(claim.keys().map(|key| (key, label)));
        self.claims.live.insert(label, claim);
        self.member_mut(by).claims.insert(label);
        Ok(Reply::Claim { granted: true, label, holder: by.clone(), overlaps })
    }

    pub(super) fn release(&mut self, by: &Name, label: NoteId, to: Option<Name>) -> Result<Reply, Refusal> {
        let claim = self.claims.get(label).ok_or_else(|| {
            Code::NotFound.because(format!("{label} is no live claim."), "`context` lists the claims that you hold.")
        })?;
        let (holder, scope) = (claim.holder.clone(), claim.scope.clone());
        if holder != *by && self.members[by].kind != Kind::Owner {
            return Err(Code::Forbidden.because(format!("{holder} holds {label}."), format!("Ask {holder} for it.")));
        }
        let Some(to) = to else {
            self.end_claim(label);
            return Ok(Reply::Ok);
        };
        let to = self.find_present(&to)?;
        let held = self.members[&to].claims.len() + usize::from(to != holder);
        text::check_count("claims", held, CLAIMS_PER_MEMBER_MAX, "Hand it to someone else, or just release it.")?;
        // A hand-over wakes its recipient, as a message does.
        self.spend_message_allowance(by, &to)?;
        self.member_mut(&holder).claims.remove(&label);
        self.member_mut(&to).claims.insert(label);
        self.member_mut(&to).active_at = self.clock;
        self.claims.live.entry(label).and_modify(|claim| claim.holder = to.clone());
        self.record(Event::ClaimEnded { claim: label, to: Some(to.clone()) });
        self.tell(&to, Notice::HandedOver { from: by.clone(), claim: label, scope });
        Ok(Reply::Ok)
    }

    pub(crate) fn end_claim(&mut self, label: NoteId) -> Option<Claim> {
        let claim = self.claims.live.remove(&label)?;
        for key in claim.keys() {
            self.claims.by_key.remove(&(key, label));
        }
        self.member_mut(&claim.holder).claims.remove(&label);
        self.record(Event::ClaimEnded { claim: label, to: None });
        Some(claim)
    }

    /// A member's claims that no queued change of its own names.
    pub(super) fn idle_claims(&self, name: &Name) -> Vec<NoteId> {
        let member = &self.members[name];
        let named = |claim: &NoteId| member.changes.iter().any(|id| self.queue.changes[id].work.claims.contains(claim));
        member.claims.iter().filter(|claim| !named(claim)).copied().collect()
    }

    /// The claims that a member has lost by staying silent for a whole lease.
    pub(crate) fn lapsed_claims(&self, name: &Name) -> Vec<NoteId> {
        match self.members.get(name) {
            Some(member) if self.clock - member.active_at > self.spec.claim_lease => self.idle_claims(name),
            _ => Vec::new(),
        }
    }

    pub(super) fn expire_claims(&mut self, holder: &Name) {
        for label in self.lapsed_claims(holder) {
            if let Some(claim) = self.end_claim(label) {
                self.tell(holder, Notice::ClaimExpired { claim: label, scope: claim.scope });
            }
        }
    }
}
