use std::ffi::{OsStr, OsString};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use crate::host::access::Access;
use crate::host::{Owner, Variables, environment, home, resolve};
use crate::network::PrivateNetwork;
use crate::{Command, Error, Network, Policy};

/// A place to run programs under one [`Policy`]. Clones are cheap and share it.
#[derive(Clone)]
pub struct Sandbox(pub(crate) Arc<Prepared>);

pub(crate) struct Prepared {
    pub helper: PathBuf,
    pub dir: PathBuf,
    pub home: PathBuf,
    pub env: Variables,
    /// `None` when unconfined.
    pub access: Option<Access>,
    pub memory_bytes: Option<u64>,
    pub niceness: i32,
    pub network: Option<PrivateNetwork>,
    pub lock: Option<Arc<File>>,
}

impl Sandbox {
    /// Creates the directories and works out the rules. A private network needs a tokio runtime, for its proxy.
    pub fn new(policy: Policy) -> Result<Self, Error> {
        Self::inheriting(policy, std::env::vars_os())
    }

    /// Like [`new`](Self::new), but finds the owner's home, toolchains and proxies in `environment` instead of ours.
    pub fn inheriting(
        mut policy: Policy,
        environment: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, Error> {
        if policy.confine {
            crate::probe()?;
        }
        create_directories(&mut policy)?;
        for path in [&mut policy.read, &mut policy.write, &mut policy.path_first].into_iter().flatten() {
            *path = std::path::absolute(&path).map_err(Error::at(path))?;
        }
        let owner = Owner::new(environment.into_iter().collect(), &policy.hidden);
        let network = match &policy.network {
            Network::Host => None,
            Network::Private { forward, outside } => {
                Some(PrivateNetwork::new(&policy.helper, forward, outside, &owner)?)
            }
        };
        let settings = home::prepare(&policy, &owner)?;
        let env = environment::build(&policy, &owner, network.as_ref().map(PrivateNetwork::proxy))?;
        let access = policy.confine.then(|| Access::new(&policy, owner, &env, settings));
        let Policy { helper, dir, home, memory_bytes, niceness, lock, .. } = policy;
        Ok(Self(Arc::new(Prepared { helper, dir, home, env, access, memory_bytes, niceness, network, lock })))
    }

    /// The working directory, with links resolved.
    pub fn dir(&self) -> &Path {
        &self.0.dir
    }

    /// The programs' `HOME`, with links resolved.
    pub fn home(&self) -> &Path {
        &self.0.home
    }

    /// A command for `program`: a name on the sandbox's `PATH`, or a path from [`dir`](Self::dir).
    /// The program and its installation are readable wherever they are.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        Command::new(self.clone(), program.as_ref().to_owned())
    }

    /// A command that runs `script` with `sh -c`. The kernel refuses a script over 128 KiB.
    pub fn shell(&self, script: impl AsRef<OsStr>) -> Command {
        self.command("/bin/sh").args(["-c", "--"]).arg(script)
    }
}

impl std::fmt::Debug for Sandbox {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("Sandbox").field("dir", &self.0.dir).finish_non_exhaustive()
    }
}

/// Creates the policy's own directories and resolves their links.
fn create_directories(policy: &mut Policy) -> Result<(), Error> {
    let mut dirs: Vec<_> =
        [&mut policy.dir, &mut policy.home, &mut policy.tmp].into_iter().chain(&mut policy.caches).collect();
    let roots: Vec<PathBuf> = dirs.iter().map(|dir| &**dir).chain(&policy.write).map(|root| resolve(root)).collect();
    for dir in &mut dirs {
        let named = std::path::absolute(&dir).map_err(Error::at(dir))?;
        // Where one lies inside another, an earlier sandbox could have left a link in its place.
        let leaves = |root: &PathBuf| {
            !resolve(&named).starts_with(root) && named.ancestors().skip(1).any(|above| resolve(above) == *root)
        };
        if !named.components().any(|part| part == Component::ParentDir) && roots.iter().any(leaves) {
            return Err(Error::BadPolicy(format!("{} is a link out of the sandbox; remove it", named.display())));
        }
        DirBuilder::new().recursive(true).mode(0o700).create(&named).map_err(Error::at(dir))?;
        **dir = named.canonicalize().map_err(Error::at(dir))?;
    }
    Ok(())
}
