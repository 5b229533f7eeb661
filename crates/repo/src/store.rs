//! The object directory: which packs it has, and how one enters it durably.
//!
//! The packs are tracked here and not by gix's object database, which has a fixed number of slots and rescans the
//! directory on every miss. One process owns a store, so the list in memory is always current.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use gix::ObjectId;
use parking_lot::{Mutex, RwLock};
use tempfile::{NamedTempFile, TempDir};

use crate::graph::Graph;
use crate::import::Vetted;
use crate::object::{IdMap, Kind, Object, Objects, ends_in_checksum};
use crate::pack::write::Written;
use crate::pack::{Cache, Pack};
use crate::{Error, Result, git};

/// Objects of packs up to this size go in one hash table, so that a lookup does not slow down as pushes pile up.
const SMALL_PACK_OBJECTS_MAX: u32 = 2_000;
/// An index up to this size is not synced. Opening the store verifies it, and rebuilds it from its pack if need be.
pub(crate) const UNSYNCED_INDEX_BYTES_MAX: u64 = 64 << 10;

/// One run's git objects. Clones share everything. Open a directory once, in one process.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// A bare repository without refs.
    pub dir: PathBuf,
    pub packs: RwLock<Packs>,
    pub cache: Cache,
    pub graph: Mutex<Graph>,
    pub vetted: Mutex<Vetted>,
    /// What the latest clone wanted, and the objects that it got.
    pub last_clone: Mutex<(Vec<ObjectId>, Vec<ObjectId>)>,
    announced: Mutex<Option<ObjectId>>,
    pub consolidating: Mutex<()>,
    /// Shared while a pack moves in, exclusive while packs are removed: both may concern the same file name.
    pub moving: RwLock<()>,
}

#[derive(Default)]
pub(crate) struct Packs {
    pub all: Vec<Arc<Pack>>,
    large: Vec<Arc<Pack>>,
    in_small: IdMap<(Arc<Pack>, u64)>,
}

impl Packs {
    pub fn add(&mut self, pack: Arc<Pack>) {
        if pack.object_count() > SMALL_PACK_OBJECTS_MAX {
            self.large.push(pack.clone());
        } else {
            for (id, offset) in pack.objects() {
                self.in_small.entry(id).or_insert_with(|| (pack.clone(), offset));
            }
        }
        self.all.push(pack);
    }

    pub fn locate(&self, id: ObjectId) -> Option<(&Arc<Pack>, u64)> {
        let in_small = self.in_small.get(&id).map(|(pack, offset)| (pack, *offset));
        in_small.or_else(|| self.large.iter().find_map(|pack| Some((pack, pack.offset_of(id)?))))
    }
}

impl Store {
    /// Opens the store in `dir`, creating it if need be, and clears up after a crash.
    pub fn open(dir: impl AsRef<Path>) -> Result<Self> {
        let dir = std::path::absolute(dir)?;
        let created = dir.ancestors().take_while(|ancestor| !ancestor.exists()).count();
        git::init(&dir)?;
        let (pack_dir, temp_dir) = (dir.join("objects/pack"), dir.join("tmp"));
        if temp_dir.exists() {
            fs::remove_dir_all(&temp_dir)?;
        }
        fs::create_dir(&temp_dir)?;
        let mut packs = Packs::default();
        for path in fs::read_dir(&pack_dir)?.map(|entry| Ok(entry?.path())).collect::<Result<Vec<_>>>()? {
            if path.extension().is_some_and(|extension| extension == "pack") {
                repair_index(&dir, &path)?;
                packs.add(Arc::new(Pack::open(&path)?));
            } else if !path.with_extension("pack").exists() {
                fs::remove_file(&path)?;
            }
        }
        // Covers new directories, and a pack whose process died between moving it in and syncing.
        pack_dir.ancestors().take(3 + created).try_for_each(sync)?;
        Ok(Self(Arc::new(Shared {
            dir,
            packs: RwLock::new(packs),
            cache: Cache::default(),
            graph: Mutex::default(),
            vetted: Mutex::default(),
            last_clone: Mutex::default(),
            announced: Mutex::default(),
            consolidating: Mutex::default(),
            moving: RwLock::default(),
        })))
    }

    /// The absolute path for a clone's `objects/info/alternates`. Borrowers need only to read it.
    pub fn objects_dir(&self) -> PathBuf {
        self.0.dir.join("objects")
    }

    /// Names a commit in `objects/info/tip`. A borrower's git need not check again that its history is whole, which
    /// would cost it a walk over all that has landed since its last fetch.
    pub fn announce(&self, tip: ObjectId) -> Result<()> {
        let mut announced = self.0.announced.lock();
        if *announced != Some(tip) {
            let mut file = self.temp_file()?;
            io::Write::write_all(&mut file, format!("{tip}\n").as_bytes())?;
            file.persist(self.0.dir.join("objects/info/tip")).map_err(io::Error::from)?;
            *announced = Some(tip);
        }
        Ok(())
    }

    /// Whether the store has this object, and with it everything that it refers to.
    pub fn has(&self, id: ObjectId) -> bool {
        self.0.packs.read().locate(id).is_some()
    }

    pub(crate) fn locate(&self, id: ObjectId) -> Result<(Arc<Pack>, u64)> {
        self.0.packs.read().locate(id).map(|(pack, offset)| (pack.clone(), offset)).ok_or_else(|| Error::missing(id))
    }

    pub(crate) fn kind(&self, id: ObjectId) -> Result<Kind> {
        let (pack, offset) = self.locate(id)?;
        pack.kind(offset).map_err(Error::in_store)
    }

    pub(crate) fn temp_dir(&self) -> io::Result<TempDir> {
        TempDir::new_in(self.0.dir.join("tmp"))
    }

    pub(crate) fn temp_file(&self) -> io::Result<NamedTempFile> {
        use std::os::unix::fs::PermissionsExt;
        tempfile::Builder::new().permissions(fs::Permissions::from_mode(0o444)).tempfile_in(self.0.dir.join("tmp"))
    }

    /// Adds the pack that `write` produces. The caller has made sure that it keeps the store's invariant.
    pub(crate) fn add_pack(&self, write: impl FnOnce(&File) -> Result<Written>) -> Result<()> {
        let (pack, mut index) = (self.temp_file()?, self.temp_file()?);
        let written = write(pack.as_file())?;
        let name = written.name;
        io::Write::write_all(&mut index, &written.index()?)?;
        self.move_in(name, pack.path(), index.path()).map(drop)
    }

    /// Moves a validated pack and its index in, with two syncs if it is small, and returns its new path.
    ///
    /// Git ignores a pack until its index appears, so nothing can come to depend on a pack that is not yet durable.
    pub(crate) fn move_in(&self, name: ObjectId, pack: &Path, index: &Path) -> Result<PathBuf> {
        let pack_dir = self.0.dir.join("objects/pack");
        let path = pack_dir.join(format!("pack-{name}.pack"));
        sync(pack)?;
        sync_if_large(index)?;
        let _moving = self.0.moving.read();
        fs::rename(pack, &path)?;
        sync(&pack_dir)?;
        // Under the lock, so that whatever git finds in the directory is found here too.
        let mut packs = self.0.packs.write();
        fs::rename(index, path.with_extension("idx"))?;
        if packs.all.iter().all(|pack| pack.path().as_os_str() != path.as_os_str()) {
            packs.add(Arc::new(Pack::open(&path)?));
        }
        Ok(path)
    }
}

impl Objects for Store {
    fn contains(&self, id: ObjectId) -> bool {
        self.has(id)
    }

    fn object(&self, id: ObjectId) -> Result<Object> {
        let (pack, offset) = self.locate(id)?;
        pack.read(offset, &self.0.cache).map_err(Error::in_store)
    }
}

impl std::fmt::Debug for Store {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_tuple("Store").field(&self.0.dir).finish()
    }
}

fn sync(path: &Path) -> io::Result<()> {
    File::open(path)?.sync_all()
}

fn sync_if_large(index: &Path) -> io::Result<()> {
    if fs::metadata(index)?.len() > UNSYNCED_INDEX_BYTES_MAX { sync(index) } else { Ok(()) }
}

/// Rebuilds an index that a crash lost or tore. The pack itself was validated and synced before it got its name.
fn repair_index(git_dir: &Path, pack: &Path) -> Result<()> {
    let index = pack.with_extension("idx");
    if let Ok(metadata) = fs::metadata(&index)
        && (metadata.len() > UNSYNCED_INDEX_BYTES_MAX || ends_in_checksum(&fs::read(&index)?))
    {
        return Ok(());
    }
    let rebuilt = git_dir.join("tmp/rebuilt.idx");
    let output = git::run(git::command(git_dir, &["index-pack", "-o"]).arg(&rebuilt).arg(pack), io::empty())?;
    if !output.status.success() {
        return Err(Error::damaged(format!("{}: {}", pack.display(), git::complaint(&output))));
    }
    sync_if_large(&rebuilt)?;
    Ok(fs::rename(rebuilt, index)?)
}
