//! Random merges must come out as `git merge-tree` has them. `MERGE_SEEDS=N` tries N times as many.

use rand::prelude::*;
use starling_repo::{Merged, ObjectId};

use crate::support::*;

const NAMES: [&str; 9] = ["a", "b", "c", "a.b", "a-", "a0", "é \"q\"", "new\nline", "-*"];

fn seeds() -> std::ops::Range<u64> {
    0..std::env::var("MERGE_SEEDS").map_or(1, |count| count.parse().unwrap())
}

/// A line that repeats with the given probability, as blank lines and braces do.
fn line(rng: &mut StdRng, repetition: f64) -> Vec<u8> {
    let common = *["\n", "}\n", "    end\n", "x\r\n"].choose(rng).unwrap();
    if rng.random_bool(repetition) { common.into() } else { format!("line {}\n", rng.random::<u32>()).into() }
}

fn text(rng: &mut StdRng, repetition: f64) -> Vec<u8> {
    (0..rng.random_range(0..40)).flat_map(|_| line(rng, repetition)).collect()
}

fn edit_text(rng: &mut StdRng, text: &[u8], repetition: f64) -> Vec<u8> {
    let mut lines: Vec<_> = text.split_inclusive(|&byte| byte == b'\n').map(<[u8]>::to_vec).collect();
    for _ in 0..rng.random_range(1..=3) {
        let start = if rng.random_bool(0.2) { lines.len() } else { rng.random_range(0..=lines.len()) };
        let end = lines.len().min(start + rng.random_range(0..4));
        let mut new: Vec<_> = (0..rng.random_range(0..4)).map(|_| line(rng, repetition)).collect();
        match rng.random_range(0..10) {
            0 => new = lines[start..end].to_vec(),
            1 => new = lines.drain(start..end).collect(),
            _ => {
                lines.splice(start..end, new);
                continue;
            }
        }
        let to = rng.random_range(0..=lines.len());
        lines.splice(to..to, new);
    }
    let mut text = lines.concat();
    text.pop_if(|_| rng.random_bool(0.05));
    text
}

fn path(rng: &mut StdRng) -> String {
    let names = if rng.random_bool(0.7) { &NAMES[..3] } else { &NAMES };
    (0..rng.random_range(1..=3)).map(|_| *names.choose(rng).unwrap()).collect::<Vec<_>>().join("/")
}

fn new_file(rng: &mut StdRng) -> (&'static str, Vec<u8>) {
    match rng.random_range(0..12) {
        0 => (SYMLINK, path(rng).into()),
        1 => (SUBMODULE, format!("{:040x}", rng.random::<u128>()).into()),
        2 => (FILE, [b"\0\n", &text(rng, 0.0)[..]].concat()),
        3 => (EXECUTABLE, Vec::new()),
        _ => (FILE, text(rng, 0.2)),
    }
}

/// Adds a file in place of whatever is in its way.
fn put(files: &mut Files, path: String, file: (&'static str, Vec<u8>)) {
    files.retain(|other, _| !other.starts_with(&format!("{path}/")) && !path.starts_with(&format!("{other}/")));
    files.insert(path, file);
}

fn edit_tree(rng: &mut StdRng, files: &Files) -> Files {
    let mut files = files.clone();
    for _ in 0..rng.random_range(1..=2) {
        let Some((old, (mode, content))) = files.clone().into_iter().choose(rng) else { break };
        match rng.random_range(0..10) {
            0 => drop(files.remove(&old)),
            1 => put(&mut files, path(rng), new_file(rng)),
            2 => put(&mut files, old, new_file(rng)),
            3 => {
                files.remove(&old);
                put(&mut files, path(rng), (mode, content));
            }
            4 => {
                let (from, to) = (format!("{}/", old.rsplit_once('/').map_or("a", |(dir, _)| dir)), path(rng));
                for (name, file) in files.extract_if(.., |name, _| name.starts_with(&from)).collect::<Vec<_>>() {
                    put(&mut files, format!("{to}/{}", &name[from.len()..]), file);
                }
            }
            _ if mode == SYMLINK || mode == SUBMODULE => put(&mut files, old, new_file(rng)),
            5 => put(&mut files, old, (if mode == FILE { EXECUTABLE } else { FILE }, content)),
            _ => put(&mut files, old, (mode, edit_text(rng, &content, 0.2))),
        }
    }
    files
}

/// Merges each pair here and with git, and returns how many merges were made in memory and how many conflicted.
fn compare(fixture: &Fixture, pairs: &[(ObjectId, ObjectId)], union: bool, seed: u64) -> (u64, usize) {
    let (mut in_memory, mut conflicts) = (0, 0);
    let mut merger = fixture.store.merger(move |_| union);
    std::fs::write(fixture.source.join("info/attributes"), if union { "* merge=union" } else { "" }).unwrap();
    for &(ours, theirs) in pairs {
        let args = ["merge-tree", "--write-tree", "--no-messages", &ours.to_string(), &theirs.to_string()];
        let expected = run_git(&fixture.source, &args, b"");
        let (case, by_git) = (format!("seed {seed}, {ours} and {theirs}"), merger.merges_by_git());
        match (merger.merge(ours, theirs, &info()), expected.status.code()) {
            (Ok(Merged::Clean { tree, .. }), Some(0)) => {
                assert_eq!(tree.to_string().as_bytes(), &expected.stdout[..40], "{case}")
            }
            (Ok(Merged::Conflict { paths, hunks, .. }), Some(1)) => {
                assert!(!paths.is_empty() && hunks.contains("CONFLICT"), "{case}");
                merger.tree_keeping_onto(ours, theirs).unwrap();
                conflicts += 1;
            }
            // Where git itself dies of a signal there is no answer to compare with.
            (Err(starling_repo::Error::Git(_)), None) => {}
            (merged, status) => panic!("{case}: {merged:?}, but git's status is {status:?}"),
        }
        in_memory += u64::from(merger.merges_by_git() == by_git);
    }
    merger.persist().unwrap();
    fixture.git_on_store(&["fsck", "--strict"]);
    (in_memory, conflicts)
}

#[test]
fn trees_merge_as_in_git() {
    for seed in seeds() {
        let (mut rng, mut plan, mut tips) = (StdRng::seed_from_u64(seed), Vec::new(), Vec::new());
        for _ in 0..200 {
            let mut base = Files::new();
            (0..8).for_each(|_| put(&mut base, path(&mut rng), new_file(&mut rng)));
            // Sometimes both sides start with the same edits, as after a cherry-pick.
            let shared = if rng.random_bool(0.2) { edit_tree(&mut rng, &base) } else { base.clone() };
            let (ours, theirs, at) = (edit_tree(&mut rng, &shared), edit_tree(&mut rng, &shared), plan.len());
            plan.extend([(base, vec![]), (ours.clone(), vec![at]), (theirs.clone(), vec![at])]);
            if rng.random_bool(0.1) {
                let crossed = [(edit_tree(&mut rng, &ours), [1, 2]), (edit_tree(&mut rng, &theirs), [2, 1])];
                plan.extend(crossed.map(|(files, parents)| (files, parents.map(|parent| at + parent).into())));
            }
            tips.push(plan.len() - 2);
        }
        let fixture = Fixture::new();
        let commits = fixture.commits(&plan);
        let pairs: Vec<_> = tips.iter().map(|&at| (commits[at], commits[at + 1])).collect();
        let (in_memory, conflicts) = compare(&fixture, &pairs, false, seed);
        assert!(in_memory > 50 && conflicts > 20, "{in_memory} in memory, {conflicts} conflicts");
    }
}

#[test]
fn lines_merge_as_in_git() {
    for (seed, union) in seeds().flat_map(|seed| [(seed * 2, false), (seed * 2 + 1, true)]) {
        let (mut rng, mut plan) = (StdRng::seed_from_u64(seed), Vec::new());
        for _ in 0..150 {
            let repetition = *[0.0, 0.2, 0.4, 0.7].choose(&mut rng).unwrap();
            let (base, at) = (text(&mut rng, repetition), plan.len());
            let (ours, theirs) = (edit_text(&mut rng, &base, repetition), edit_text(&mut rng, &base, repetition));
            let versions = [(base, vec![]), (ours, vec![at]), (theirs, vec![at])];
            plan.extend(versions.map(|(text, parents)| (Files::from([("text".into(), (FILE, text))]), parents)));
        }
        let fixture = Fixture::new();
        let pairs: Vec<_> = fixture.commits(&plan).chunks(3).map(|commits| (commits[1], commits[2])).collect();
        let (in_memory, _) = compare(&fixture, &pairs, union, seed);
        assert!(in_memory > 15, "{in_memory} in memory");
    }
}
