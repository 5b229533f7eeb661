//! What may enter the store.

use std::io::Write;

use gix::objs::Kind;
use rand::prelude::*;
use starling_repo::{Error, ObjectId, Trust};

use crate::support::*;

const AUTHOR: &str = "A <a@example.com> 1700000000 +0000";

/// A pack put together by hand, so that it can hold what git would not make.
#[derive(Default)]
struct Crafted {
    count: u32,
    entries: Vec<u8>,
}

impl Crafted {
    fn entry(&mut self, header: gix_pack::data::entry::Header, size: u64, data: &[u8]) {
        header.write_to(size, &mut self.entries).unwrap();
        let mut encoder = flate2::write::ZlibEncoder::new(&mut self.entries, flate2::Compression::fast());
        encoder.write_all(data).unwrap();
        encoder.finish().unwrap();
        self.count += 1;
    }

    fn add(&mut self, kind: Kind, data: &[u8]) -> ObjectId {
        use gix_pack::data::entry::Header;
        let header = match kind {
            Kind::Commit => Header::Commit,
            Kind::Tree => Header::Tree,
            _ => Header::Blob,
        };
        self.entry(header, data.len() as u64, data);
        gix::objs::compute_hash(gix::hash::Kind::Sha1, kind, data).unwrap()
    }

    fn tree(&mut self, entries: &[(&str, ObjectId)]) -> ObjectId {
        let data: Vec<_> =
            entries.iter().flat_map(|(head, id)| [head.as_bytes(), b"\0", id.as_slice()].concat()).collect();
        self.add(Kind::Tree, &data)
    }

    fn commit(&mut self, tree: ObjectId) -> ObjectId {
        self.add(Kind::Commit, format!("tree {tree}\nauthor {AUTHOR}\ncommitter {AUTHOR}\n\nText\n").as_bytes())
    }

    fn bytes(&self) -> Vec<u8> {
        let body = [b"PACK\0\0\0\x02", &self.count.to_be_bytes()[..], &self.entries].concat();
        let mut hasher = gix::hash::hasher(gix::hash::Kind::Sha1);
        hasher.update(&body);
        [&body, hasher.try_finalize().unwrap().as_slice()].concat()
    }

    /// The error for this pack as a push, which must leave nothing behind.
    #[track_caller]
    fn refused(&self, fixture: &Fixture) -> Error {
        let before = fixture.pack_files().len();
        let error = fixture.store.import(&self.bytes()[..], &[], Trust::Untrusted).expect_err("it was accepted");
        assert_eq!(fixture.pack_files().len(), before);
        assert_eq!(std::fs::read_dir(fixture.path("store/tmp")).unwrap().count(), 0);
        error
    }

    fn passes_gits_fsck(&self, fixture: &Fixture) -> bool {
        run_git(&fixture.source, &["index-pack", "--stdin", "--strict"], &self.bytes()).status.success()
    }
}

#[test]
fn pushed_trees_are_judged_as_git_judges_them() {
    let fixture = Fixture::new();
    #[rustfmt::skip]
    let cases: &[&[&str]] = &[
        &["40000 .git"], &["100644 .GiT"], &["40000 git~1"], &["40000 .git . "], &["40000 .git::$INDEX_ALLOCATION"],
        &["40000 .g\u{200c}it"], &["100644 a\\.git"], &["100644 .git\\config"], &["40000 .."], &["40000 ."],
        &["100644 a/b"], &["100644 "], &["100600 a"], &["040000 a"], &["100644 b", "100644 a"],
        &["100644 a", "100644 a"], &["100644 a", "100644 a.b", "40000 a"], &["120000 .gitmodules"],
        &["120000 GITMOD~1"], &["40000 .gitmodules"], &["40000 .gitattributes"], &["40000 gitatt~1"],
        &["100644 .gitignore"], &["100644 a\\b"], &["100755 a:b"], &["100644 a.b", "40000 a"], &["120000 git"],
        &["100644 .gitmodules"], &["100644 .gitattributes"], &["40000 .github"], &["40000 .gitattributes.d"],
    ];
    for entries in cases {
        let mut pack = Crafted::default();
        let blob = pack.add(Kind::Blob, b"# text\n");
        let dir = pack.tree(&[("100644 inner", blob)]);
        let target = |head: &str| if head.contains("40000 ") { dir } else { blob };
        pack.tree(&entries.iter().map(|head| (*head, target(head))).collect::<Vec<_>>());
        let ours = fixture.store.import(&pack.bytes()[..], &[], Trust::Untrusted);
        // Git's fsck reports an odd mode but lets it pass.
        let expected = pack.passes_gits_fsck(&fixture) && entries[0] != "100600 a";
        assert_eq!(ours.is_ok(), expected, "{entries:?}: {ours:?}");
    }
}

#[test]
fn pushed_commits_are_judged_as_git_judges_them_and_trusted_ones_are_not() {
    let fixture = Fixture::new();
    let author = |author: &str| format!("author {author}\ncommitter {AUTHOR}\n\nText\n");
    let bad = ["A 1 +0000", "<a@b> 1 +0000", "A<a@b> 1 +0000", "A <a<b> 1 +0000", "A <a@b> 01 +0000", "A <a@b> 1 0000"];
    let mut cases = Vec::from(bad.map(author));
    cases.extend([author("A <a@b> 99999999999999999999 +0000"), author(&format!("{AUTHOR}\nauthor {AUTHOR}"))]);
    cases.extend([author(AUTHOR) + "\0", format!("author {AUTHOR}\n\nText"), author(AUTHOR).replace("\n\nText\n", "")]);
    for rest in cases {
        let mut pack = Crafted::default();
        let tree = pack.tree(&[]);
        let commit = pack.add(Kind::Commit, format!("tree {tree}\n{rest}").as_bytes());
        assert!(!pack.passes_gits_fsck(&fixture), "{rest}");
        std::assert_matches!(pack.refused(&fixture), Error::Invalid(_), "{rest}");
        fixture.store.import(&pack.bytes()[..], &[commit], Trust::Trusted).unwrap();
        assert_eq!(fixture.store.tree_of(commit).unwrap(), tree);
    }
}

#[test]
fn a_bad_gitmodules_cannot_be_pushed_in_two_steps_but_the_owners_blocks_nobody() {
    let fixture = Fixture::new();
    let modules = "[submodule \"../../hooks\"]\npath = a\nurl = https://example.com/a\n";
    let plan = [
        (files(&[("harmless", modules)]), vec![]),
        (files(&[(".gitmodules", modules)]), vec![0]),
        (files(&[(".gitmodules", modules), ("more", "text")]), vec![1]),
    ];
    let commits = fixture.build(&plan);
    let import = |n: usize, trust| fixture.store.import(&fixture.pack(&commits[n..=n], &commits[..n])[..], &[], trust);
    import(0, Trust::Untrusted).unwrap();
    assert!(import(1, Trust::Untrusted).unwrap_err().to_string().contains("disallowed submodule name"));
    import(1, Trust::Trusted).unwrap();
    import(2, Trust::Untrusted).unwrap();
}

#[test]
fn every_object_must_be_connected_even_if_no_tip_needs_it() {
    let fixture = Fixture::new();
    let mut pack = Crafted::default();
    pack.tree(&[("100644 a", id(&"1".repeat(40)))]);
    std::assert_matches!(pack.refused(&fixture), Error::Missing(_));

    let mut pack = Crafted::default();
    let blob = pack.add(Kind::Blob, b"text");
    std::assert_matches!(fixture.store.import(&pack.bytes()[..], &[blob], Trust::Untrusted), Err(Error::Invalid(_)));
    pack.commit(blob);
    assert!(pack.refused(&fixture).to_string().contains("is a blob, not a tree"));
}

#[test]
fn missing_parents_bases_and_tips_are_told_apart_in_small_and_large_packs() {
    for noise_bytes in [10, 1_100_000] {
        let fixture = Fixture::new();
        let mut plan = straight(2);
        let mut noise = vec![0; noise_bytes];
        StdRng::seed_from_u64(1).fill_bytes(&mut noise);
        plan[1].0.insert("noise".into(), (FILE, noise.clone()));
        plan.push((Files::from([("noise".into(), (FILE, noise))]), vec![0]));
        let commits = fixture.build(&plan);
        let import = |pack: &[u8], tip| fixture.store.import(pack, &[tip], Trust::Trusted);
        let [thin, orphan] = [1, 2].map(|n| fixture.pack(&commits[n..=n], &commits[..1]));
        std::assert_matches!(import(&thin, commits[1]), Err(Error::Missing(_)));
        std::assert_matches!(import(&orphan, commits[2]), Err(Error::Missing(_)));
        std::assert_matches!(import(&[], commits[0]), Err(Error::Missing(_)));
        import(&fixture.pack(&commits[..1], &[]), commits[0]).unwrap();
        std::assert_matches!(import(&thin, commits[2]), Err(Error::Missing(_)));
        assert!(import(&thin[..thin.len() - 30], commits[1]).is_err() && !fixture.store.has(commits[1]));
        import(&thin, commits[1]).unwrap();
        import(&thin, commits[1]).unwrap();
        import(&fixture.pack(&[], &[]), commits[1]).unwrap();
        assert_eq!(fixture.pack_files().len(), 2);
        fixture.git_on_store(&["fsck", "--strict"]);
    }
}

#[test]
fn small_packs_that_stand_for_huge_things_are_refused() {
    use gix_pack::data::entry::Header;
    let fixture = Fixture::new();
    let too_large = |pack: Crafted| std::assert_matches!(pack.refused(&fixture), Error::TooLarge(_));

    let mut pack = Crafted::default();
    pack.entry(Header::Blob, 1 << 40, b"text");
    too_large(pack);

    // Each delta says that it makes 64 MiB.
    let mut pack = Crafted::default();
    let base_id = pack.add(Kind::Blob, b"text");
    (0..17).for_each(|_| pack.entry(Header::RefDelta { base_id }, 5, &[4, 0x80, 0x80, 0x80, 0x20]));
    too_large(pack);

    for (levels, names) in [(30, &["40000 a", "40000 b"][..]), (200, &["40000 a"])] {
        let mut pack = Crafted::default();
        let leaf = pack.tree(&[]);
        (0..levels).fold(leaf, |inner, _| pack.tree(&names.iter().map(|name| (*name, inner)).collect::<Vec<_>>()));
        too_large(pack);
    }
    too_large(Crafted { count: u32::MAX, entries: Vec::new() });
}

#[test]
fn a_damaged_pack_never_panics_or_spoils_the_store() {
    let fixture = Fixture::new();
    let commits = fixture.build(&straight(4));
    let good = fixture.pack(&commits, &[]);
    let mut rng = StdRng::seed_from_u64(1);
    let mut refused = 0;
    for _ in 0..500 {
        let mut pack = Crafted { count: good[11].into(), entries: good[12..good.len() - 20].to_vec() };
        let at = rng.random_range(0..pack.entries.len());
        if rng.random_bool(0.8) {
            pack.entries[at] = rng.random()
        } else {
            pack.entries.truncate(at)
        }
        refused += usize::from(fixture.store.import(&pack.bytes()[..], &commits, Trust::Untrusted).is_err());
    }
    assert!(refused > 450);
    fixture.git_on_store(&["fsck", "--strict"]);
}

#[test]
fn a_pack_is_adopted_with_its_own_whole_index_only() {
    let fixture = Fixture::new();
    let commits = fixture.build(&straight(2));
    let [older, newer] = [0, 1].map(|position| {
        let base = fixture.path("packed").display().to_string();
        let tip = format!("{}\n", commits[position]);
        let name = git_bytes(&fixture.source, &["pack-objects", "--revs", "-q", &base], tip.as_bytes());
        ["idx", "pack"]
            .map(|kind| std::fs::read(format!("{base}-{}.{kind}", String::from_utf8_lossy(&name).trim())).unwrap())
    });
    let adopt =
        |index: &[u8], pack: &[u8]| fixture.store.adopt(&*[index, pack].concat(), index.len() as u64, commits[1]);
    assert!(adopt(&newer[0], &newer[1][..newer[1].len() - 1]).is_err());
    assert!(adopt(&newer[0], &older[1]).is_err());
    std::assert_matches!(adopt(&older[0], &older[1]), Err(Error::Missing(_)));
    assert!(fixture.pack_files().is_empty());
    adopt(&newer[0], &newer[1]).unwrap();
    assert_eq!(fixture.git_on_store(&["rev-list", "--count", &commits[1].to_string()]), "2");
}
