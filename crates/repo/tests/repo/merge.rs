//! What the queue relies on.

use starling_repo::limits::CONFLICT_TEXT_BYTES_MAX;
use starling_repo::{CommitInfo, Merged};

use crate::support::*;

#[test]
fn chained_merges_stay_in_memory_until_persisted_as_one_pack() {
    let fixture = Fixture::new();
    let edit = |edited: &[usize]| files(&[("dir/text", &lines(60, edited))]);
    let plan: Vec<_> = [(edit(&[]), vec![])].into_iter().chain((1..20).map(|n| (edit(&[n * 3]), vec![0]))).collect();
    let commits = fixture.commits(&plan);
    let mut merger = fixture.store.merger(|_| false);
    let mut main = commits[0];
    for &change in &commits[1..] {
        let Merged::Clean { commit, paths, .. } = merger.merge(main, change, &info()).unwrap() else { panic!() };
        assert_eq!(paths, ["dir/text"]);
        main = commit;
    }
    assert_eq!(merger.merge(main, commits[3], &info()).unwrap(), Merged::AlreadyIn);
    assert_eq!(merger.merges_by_git(), 0);
    assert!(!fixture.store.has(main) && fixture.store.is_ancestor(commits[0], main).is_err());
    merger.persist().unwrap();
    assert_eq!(fixture.pack_files().len(), 2);
    let all: Vec<_> = (1..20).map(|n| n * 3).collect();
    assert_eq!(fixture.store.read_file(main, "dir/text").unwrap().unwrap(), lines(60, &all).as_bytes());
    assert_eq!(fixture.store.parents_of(main).unwrap()[1], commits[19]);
    assert_eq!(fixture.git_on_store(&["rev-list", "--count", "--merges", &main.to_string()]), "19");
    fixture.git_on_store(&["fsck", "--strict"]);
}

#[test]
fn a_conflict_with_an_unstored_merge_shows_bounded_hunks() {
    let fixture = Fixture::new();
    let tree = |text: &str, long: &str| files(&[("a", &format!("top\n{text}\nend\n")), ("b", &long.repeat(5_000))]);
    let [base, first, second] = fixture.fork(tree("old", "0\n"), tree("mine", "1\n"), tree("yours", "2\n"));
    let mut merger = fixture.store.merger(|_| false);
    let main = clean(merger.merge(base, first, &info()).unwrap());
    let Merged::Conflict { paths, lines, hunks } = merger.merge(main, second, &info()).unwrap() else { panic!() };
    assert_eq!(paths, ["a", "b"]);
    assert_eq!((lines["a"], lines["b"]), ((1, 3), (0, u32::MAX)));
    assert!(hunks.contains("a:2\ntop\n<<<<<<< main\nmine\n=======\nyours\n>>>>>>> change\nend\n"), "{hunks}");
    assert!(hunks.len() <= CONFLICT_TEXT_BYTES_MAX);
}

#[test]
fn a_conflict_is_placed_by_the_lines_of_main() {
    let fixture = Fixture::new();
    let tree = |top: &str, text: &str| files(&[("a", &format!("{top}1\n2\n3\n4\n5\n{text}\n7\n"))]);
    let [_, main, change] = fixture.fork(tree("", "6"), tree("", "mine"), tree(&"new\n".repeat(40), "yours"));
    let merged = fixture.store.merger(|_| false).merge(main, change, &info()).unwrap();
    std::assert_matches!(&merged, Merged::Conflict { lines, .. } if lines["a"] == (5, 7));
}

#[test]
fn union_comes_from_the_caller_or_from_onto_but_never_from_the_change() {
    let path = "docs/a \"b\" [*].md";
    // The second pair is beyond what is merged in memory.
    for (ours, theirs, both) in [("a\nb\n", "a\nc\n", "a\nb\nc\n"), ("b\n", "c\n", "b\nc\n")] {
        let merge = |by_caller: bool, on_main: &str, on_change: &str| {
            let fixture = Fixture::new();
            let [_, main, change] = fixture.fork(
                files(&[(path, "a\n")]),
                files(&[(path, ours), (".gitattributes", on_main)]),
                files(&[(path, theirs), ("docs/.gitattributes", on_change)]),
            );
            let mut merger = fixture.store.merger(move |asked| by_caller && asked == path);
            let Merged::Clean { commit, .. } = merger.merge(main, change, &info()).unwrap() else { return None };
            merger.persist().unwrap();
            fixture.store.read_file(commit, path).unwrap()
        };
        assert_eq!(merge(true, "", ""), Some(both.into()));
        assert_eq!(merge(false, "*.md merge=union\n", ""), Some(both.into()));
        assert_eq!(merge(false, "*.md merge=union\ndocs/* merge=ours\n", ""), None);
        assert_eq!(merge(false, "", "*.md merge=union\n"), None);
    }
}

#[test]
fn a_revert_undoes_one_landing_and_keeps_later_ones() {
    let fixture = Fixture::new();
    let edit = |edited: &[usize]| files(&[("text", &lines(20, edited))]);
    let plan = [(edit(&[]), vec![]), (edit(&[2]), vec![0]), (edit(&[15]), vec![0]), (edit(&[2, 3]), vec![1])];
    let commits = fixture.commits(&plan);
    let mut merger = fixture.store.merger(|_| false);
    let first = clean(merger.merge(commits[0], commits[1], &info()).unwrap());
    let second = clean(merger.merge(first, commits[2], &info()).unwrap());
    let reverted = clean(merger.revert(second, first, &info()).unwrap());
    assert_eq!(merger.revert(reverted, first, &info()).unwrap(), Merged::AlreadyIn);
    let third = clean(merger.merge(second, commits[3], &info()).unwrap());
    std::assert_matches!(merger.revert(third, first, &info()).unwrap(), Merged::Conflict { .. });
    merger.persist().unwrap();
    assert_eq!(fixture.store.parents_of(reverted).unwrap(), [second]);
    assert_eq!(fixture.store.tree_of(reverted).unwrap(), fixture.store.tree_of(commits[2]).unwrap());
}

#[test]
fn conflicted_files_can_be_regenerated() {
    let fixture = Fixture::new();
    let [_, main, change] = fixture.fork(
        files(&[("app/lock", "0\n"), ("code", "0\n")]),
        files(&[("app/lock", "1\n"), ("code", "0\n"), ("clash", "file\n")]),
        files(&[("app/lock", "2\n"), ("code", "2\n"), ("clash/below", "file\n")]),
    );
    let mut merger = fixture.store.merger(|_| false);
    let Merged::Conflict { paths, .. } = merger.merge(main, change, &info()).unwrap() else { panic!() };
    assert_eq!(paths, ["app/lock", "clash"]);
    let tree = merger.tree_keeping_onto(main, change).unwrap();
    let expected = |lock| {
        let commit = fixture.build(&[(files(&[("app/lock", lock), ("code", "2\n"), ("clash", "file\n")]), vec![])])[0];
        id(&git(&fixture.source, &["rev-parse", &format!("{commit}^{{tree}}")]))
    };
    assert_eq!(tree, expected("1\n"));
    let commit =
        merger.commit_with_files(tree, &[("app/lock".into(), b"3\n".into())], &[main, change], &info()).unwrap();
    assert_eq!(merger.tree_of(commit).unwrap(), expected("3\n"));
    for path in [".git/config", "../up", "a//b"] {
        assert!(merger.commit_with_files(tree, &[(path.into(), vec![])], &[main], &info()).is_err());
    }
    merger.persist().unwrap();
    fixture.git_on_store(&["fsck", "--strict"]);
}

#[test]
fn an_empty_root_is_valid_whatever_it_is_told_and_unrelated_to_other_history() {
    let fixture = Fixture::new();
    let other = fixture.commits(&straight(1))[0];
    let mut merger = fixture.store.merger(|_| false);
    let odd = CommitInfo { author_name: "<a>\ncommitter b".into(), message: "x\0\x1b[2J".into(), time_secs: u64::MAX };
    let root = merger.empty_root(&odd).unwrap();
    assert_eq!(merger.merge(root, other, &info()).unwrap(), Merged::Unrelated);
    merger.persist().unwrap();
    fixture.git_on_store(&["fsck", "--strict"]);
    assert_eq!(fixture.git_on_store(&["log", "--format=%an|%s", &root.to_string()]), "acommitter b|x[2J");
}
