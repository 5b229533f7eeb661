//! Replication, queries, consolidation and recovery.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};

use rand::prelude::*;
use starling_repo::{Error, ObjectId, Store, Trust};

use crate::support::*;

fn export(store: &Store, wants: &[ObjectId], haves: &[ObjectId]) -> Vec<u8> {
    let mut pack = Vec::new();
    store.export(wants, haves, &mut pack).unwrap();
    pack
}

fn object_count(pack: &[u8]) -> u32 {
    u32::from_be_bytes(pack[8..12].try_into().unwrap())
}

/// A history with merges, several roots, and files that go back to earlier contents.
fn tangle(rng: &mut StdRng, count: usize) -> Vec<Planned> {
    let commit = |n: usize| {
        let mut parents: Vec<_> =
            (0..rng.random_range(1..=2).min(n)).map(|_| rng.random_range(n.saturating_sub(6)..n)).collect();
        parents.dedup();
        parents.retain(|_| rng.random_bool(0.95));
        let file = |path: &str| (path.into(), (FILE, lines(30, &[rng.random_range(0..3)]).into_bytes()));
        (["a", "d/b", "d/e/c", "f/c"].map(file).into(), parents)
    };
    (0..count).map(commit).collect()
}

#[test]
fn a_landing_exports_just_its_own_objects() {
    let fixture = Fixture::new();
    let tree = |a, b| files(&[("a/file", a), ("b/file", b), ("c/file", "c")]);
    let [_, ours, theirs] = fixture.fork(tree("1", "2"), tree("3", "2"), tree("1", "4"));
    let mut merger = fixture.store.merger(|_| false);
    let landed = clean(merger.merge(ours, theirs, &info()).unwrap());
    std::assert_matches!(fixture.store.export(&[landed], &[], Vec::new()), Err(Error::Missing(_)));
    merger.persist().unwrap();
    // Two commits with their root trees, and the change's directory and file.
    assert_eq!(object_count(&export(&fixture.store, &[landed], &[ours, id(&"1".repeat(40))])), 6);
    assert_eq!(object_count(&export(&fixture.store, &[landed], &[ours, theirs])), 2);
    assert_eq!(object_count(&export(&fixture.store, &[ours], &[landed])), 0);
}

#[test]
fn peers_replicate_in_any_order_and_through_each_other() {
    let mut rng = StdRng::seed_from_u64(1);
    let (first, second, third) = (Fixture::new(), Fixture::new(), Fixture::new());
    let mut commits = first.commits(&tangle(&mut rng, 60));
    for (from, to) in [(&first, &second), (&second, &third)] {
        commits.shuffle(&mut rng);
        for n in 0..commits.len() {
            let pack = export(&from.store, &commits[n..=n], &commits[n.saturating_sub(3)..n]);
            to.store.import(&pack[..], &commits[n..=n], Trust::Untrusted).unwrap();
        }
        to.git_on_store(&["fsck", "--strict"]);
    }
    git_bytes(&third.source, &["index-pack", "--stdin", "--strict"], &export(&third.store, &commits, &[]));
}

#[test]
fn ancestry_agrees_with_git() {
    let mut rng = StdRng::seed_from_u64(2);
    let fixture = Fixture::new();
    let commits = fixture.commits(&tangle(&mut rng, 80));
    let ask = |args: &[&str]| -> Vec<_> {
        let mut ids: Vec<_> =
            String::from_utf8(run_git(&fixture.source, args, b"").stdout).unwrap().lines().map(id).collect();
        ids.sort();
        ids
    };
    for _ in 0..100 {
        let [main, commit] = [(); 2].map(|()| *commits.choose(&mut rng).unwrap());
        let bases = ask(&["merge-base", "--all", &main.to_string(), &commit.to_string()]);
        let base = fixture.store.merge_base(main, commit).unwrap();
        assert!(base.map_or(bases.is_empty(), |base| bases.contains(&base)));
        assert_eq!(fixture.store.is_ancestor(commit, main).unwrap(), bases == [commit]);
        let mut own = fixture.store.commits_not_in(main, commit).unwrap();
        own.sort();
        assert_eq!(own, ask(&["rev-list", &format!("{main}..{commit}")]));
    }
}

#[test]
fn a_change_with_two_merge_bases_is_not_charged_with_mains_work() {
    let fixture = Fixture::new();
    let state =
        |mine: &str, theirs: &str, parents: &[usize]| (files(&[("mine", mine), ("theirs", theirs)]), parents.into());
    let [_, _, _, _, main, change, undoing] = fixture.commits(&[
        state("0", "0", &[]),
        state("1", "0", &[0]),
        state("0", "1", &[0]),
        state("1", "1", &[2, 1]),
        state("1", "2", &[3]),
        state("2", "1", &[1, 2]),
        state("0", "1", &[1, 2]),
    ])[..] else {
        panic!("there are seven commits")
    };
    assert_eq!(fixture.store.changed_paths(main, change).unwrap(), ["mine"]);
    assert_eq!(fixture.store.changed_paths(main, undoing).unwrap(), ["mine"]);
}

#[test]
fn describes_a_change_from_its_merge_base() {
    let fixture = Fixture::new();
    let text = lines(20, &[]);
    let [base, main, change] = fixture.fork(
        files(&[("old/name", &text), ("other", "1\n")]),
        files(&[("old/name", &text), ("other", "2\n")]),
        files(&[("new", &text), ("other", "1\n")]),
    );
    let store = &fixture.store;
    assert_eq!(store.changed_paths(main, change).unwrap(), ["new", "old/name"]);
    assert!(store.diff(base, change, 1_000).unwrap().contains("rename to new"));
    let cut = store.diff(main, change, 60).unwrap();
    assert!(cut.len() <= 60 && cut.ends_with("[the rest is cut]\n"));
    assert_eq!(store.read_file(main, "other").unwrap().unwrap(), b"2\n");
    for path in ["old", "none", "other/below", ""] {
        assert_eq!(store.read_file(main, path).unwrap(), None);
    }
}

#[test]
fn consolidation_drops_nothing_beside_imports_and_readers() {
    let (origin, fixture) = (Fixture::new(), Fixture::new());
    let commits = origin.commits(&straight(200));
    let import = |n: usize| {
        let pack = export(&origin.store, &commits[n..=n], &commits[n.saturating_sub(1)..n]);
        fixture.store.import(&pack[..], &commits[n..=n], Trust::Untrusted).unwrap();
    };
    (0..60).for_each(import);
    assert!(fixture.store.needs_consolidation());
    let unreachable = git_bytes(&fixture.source, &["hash-object", "-w", "--stdin"], b"no tree names this");
    let pack = git_bytes(&fixture.source, &["pack-objects", "--stdout"], &unreachable);
    fixture.store.import(&pack[..], &[], Trust::Untrusted).unwrap();

    let importing = AtomicBool::new(true);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while importing.load(Ordering::Relaxed) {
                fixture.store.consolidate().unwrap();
                std::thread::yield_now();
            }
        });
        scope.spawn(|| {
            while importing.load(Ordering::Relaxed) {
                fixture.git_on_store(&["log", "-p", &commits[59].to_string()]);
                assert_eq!(object_count(&export(&fixture.store, &commits[59..60], &[])), 241);
            }
        });
        let importer = scope.spawn(|| (60..200).for_each(import)).join();
        importing.store(false, Ordering::Relaxed);
        importer.unwrap();
    });
    fixture.store.consolidate().unwrap();
    assert!(fixture.pack_files().len() < 10 && !fixture.store.needs_consolidation());
    fixture.git_on_store(&["fsck", "--strict"]);
    let reopened = Store::open(fixture.path("store")).unwrap();
    assert!(commits.iter().all(|&commit| reopened.has(commit)));
    assert!(reopened.has(id(str::from_utf8(&unreachable).unwrap())));
}

#[test]
fn opening_repairs_what_a_crash_can_leave() {
    let fixture = Fixture::new();
    let commits = fixture.build(&straight(3));
    for n in 0..3 {
        fixture.store.import(&fixture.pack(&commits[n..=n], &commits[..n])[..], &[], Trust::Trusted).unwrap();
    }
    let indexes: Vec<_> = fixture.pack_files().iter().map(|pack| pack.with_extension("idx")).collect();
    indexes.iter().for_each(|index| fs::remove_file(index).unwrap());
    fs::write(&indexes[0], b"").unwrap();
    fs::write(&indexes[1], [0; 1_200]).unwrap();
    let leftovers = [fixture.path("store/tmp/half"), fixture.path("store/objects/pack/pack-gone.idx")];
    leftovers.iter().for_each(|path| fs::write(path, b"half").unwrap());

    let reopened = Store::open(fixture.path("store")).unwrap();
    assert_eq!(reopened.commits_not_in(commits[0], commits[2]).unwrap(), [commits[2], commits[1]]);
    assert!(leftovers.iter().all(|path| !path.exists()));
    fixture.git_on_store(&["fsck", "--strict"]);
}

#[test]
fn one_changed_byte_in_a_pack_is_found() {
    let fixture = Fixture::new();
    fixture.fork(files(&[("a", "1")]), files(&[("a", "2")]), files(&[("a", "3")]));
    let dir = fixture.store.objects_dir().with_file_name("");
    assert_eq!(starling_repo::find_damage(&dir).unwrap(), None);
    let mut paths = fs::read_dir(dir.join("objects/pack")).unwrap().map(|entry| entry.unwrap().path());
    let pack = paths.find(|path| path.extension().is_some_and(|extension| extension == "pack")).unwrap();
    let mut bytes = fs::read(&pack).unwrap();
    bytes[20] ^= 1;
    fs::remove_file(&pack).unwrap();
    fs::write(&pack, bytes).unwrap();
    assert_eq!(starling_repo::find_damage(&dir).unwrap(), Some(pack));
}

#[test]
fn damage_in_the_store_is_not_taken_for_bad_input() {
    use std::os::unix::fs::PermissionsExt;
    let fixture = Fixture::new();
    let commits = fixture.commits(&straight(1));
    let pack = fixture.pack_files().into_iter().find(|path| path.extension().unwrap() == "pack").unwrap();
    let mut bytes = std::fs::read(&pack).unwrap();
    let end = bytes.len() - 20;
    bytes[16..end].fill(0xaa);
    std::fs::set_permissions(&pack, PermissionsExt::from_mode(0o600)).unwrap();
    std::fs::write(&pack, bytes).unwrap();
    let reopened = starling_repo::Store::open(fixture.path("store")).unwrap();
    std::assert_matches!(reopened.tree_of(commits[0]), Err(starling_repo::Error::Damaged(_)));
}
