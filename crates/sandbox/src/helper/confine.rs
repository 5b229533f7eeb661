//! Turning grants into a Landlock domain.

use std::ffi::OsStr;
use std::io;

use landlock::{
    ABI, Access, AccessFs, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetError, RulesetStatus, Scope, make_bitflags,
};
use rustix::fs::{FileType, Mode, OFlags};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::wire::Grants;

/// The newest rights that we handle. On an older kernel the library leaves out what it lacks.
const NEWEST: ABI = ABI::V9;

/// No `/dev/pts`, which would open the owner's terminals. `/dev/tty` leads nowhere: the helper sees to that.
const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

/// Enough for POSIX semaphores, which Python's locks use, but not to list what others keep in `/dev/shm`.
const SHARED_MEMORY: BitFlags<AccessFs> =
    make_bitflags!(AccessFs::{ReadFile | WriteFile | Truncate | MakeReg | RemoveFile});

pub fn ruleset(grants: &Grants) -> Result<RulesetCreated, RulesetError> {
    let all = AccessFs::from_all(NEWEST);
    let mut ruleset = Ruleset::default().handle_access(all)?.scope(Scope::from_all(NEWEST))?.create()?;
    let mut allow = |path: &OsStr, mut access: BitFlags<AccessFs>| {
        // What is missing, or closed even to us, needs no rule.
        let Ok(file) = rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()) else { return Ok(()) };
        if !rustix::fs::fstat(&file).is_ok_and(|stat| FileType::from_raw_mode(stat.st_mode).is_dir()) {
            access &= AccessFs::from_file(NEWEST);
        }
        (&mut ruleset).add_rule(PathBeneath::new(file, access)).map(drop)
    };
    for path in &grants.read {
        allow(path, AccessFs::from_read(NEWEST))?;
    }
    for path in &grants.write {
        allow(path, all & !(AccessFs::MakeChar | AccessFs::MakeBlock))?;
    }
    for device in DEVICES {
        allow(device.as_ref(), AccessFs::from_file(NEWEST))?;
    }
    allow("/dev/shm".as_ref(), SHARED_MEMORY)?;
    Ok(ruleset)
}

/// Confines the calling process and all that it starts, for good.
pub fn enter(ruleset: RulesetCreated) -> io::Result<()> {
    // This also sets `no_new_privs`, which keeps root from regaining its capabilities at the next `execve`.
    if ruleset.restrict_self().map_err(io::Error::other)?.ruleset == RulesetStatus::NotEnforced {
        return Err(rustix::io::Errno::NOSYS.into());
    }
    // With capabilities, root reads any `/proc/PID/environ` in spite of Landlock.
    let none = CapabilitySet::empty();
    Ok(rustix::thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?)
}
