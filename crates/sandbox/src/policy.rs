use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

/// What the programs of one sandbox may touch. It has no `Debug`, because `env` may hold keys.
#[derive(Clone)]
pub struct Policy {
    /// A program that calls [`helper_main`](crate::helper_main) when given [`HELPER_ARG`](crate::HELPER_ARG).
    pub helper: PathBuf,
    /// Whether the kernel enforces the rules on files, signals and sockets. Everything else applies either way.
    pub confine: bool,
    /// The working directory: writable, and created if missing.
    pub dir: PathBuf,
    /// `HOME`: created and prepared. What an earlier sandbox left there is kept.
    pub home: PathBuf,
    /// `TMPDIR`: created if missing.
    pub tmp: PathBuf,
    /// Download caches (cargo, npm, pip, uv, Go), shared by all sandboxes that are given the same path.
    pub caches: Option<PathBuf>,
    /// More paths to read and run. One that is missing is granted to commands that start after it appears.
    pub read: Vec<PathBuf>,
    /// More paths to write, whole. Connecting to a unix socket counts as writing it.
    pub write: Vec<PathBuf>,
    /// Variables to set. They win over everything else.
    pub env: Vec<(String, String)>,
    /// More variables to copy from our environment.
    pub pass_env: Vec<String>,
    /// Directories to put first on `PATH`, and make readable.
    pub path_first: Vec<PathBuf>,
    /// Paths that stay closed even inside a readable directory. Naming one, or a part of it, above still grants that.
    pub hidden: Vec<PathBuf>,
    /// The most memory that one command's process tree may hold before it is ended.
    pub memory_bytes: Option<u64>,
    /// Added to our own, so that the programs give way to us.
    pub niceness: i32,
    /// Which network the programs see.
    pub network: Network,
    /// A locked file. It stays open, out of the programs' reach, until the sandbox and all that ran in it are gone.
    pub lock: Option<Arc<File>>,
}

impl Policy {
    /// Confined to the three directories and the installed toolchains, on the host's network, with no memory limit.
    pub fn new(
        helper: impl Into<PathBuf>,
        dir: impl Into<PathBuf>,
        home: impl Into<PathBuf>,
        tmp: impl Into<PathBuf>,
    ) -> Self {
        Self {
            helper: helper.into(),
            confine: true,
            dir: dir.into(),
            home: home.into(),
            tmp: tmp.into(),
            caches: None,
            read: Vec::new(),
            write: Vec::new(),
            env: Vec::new(),
            pass_env: Vec::new(),
            path_first: Vec::new(),
            hidden: Vec::new(),
            memory_bytes: None,
            niceness: 0,
            network: Network::Host,
            lock: None,
        }
    }
}

/// Which network a sandbox's programs see.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Network {
    /// The host's own, loopback included.
    Host,
    /// A loopback shared only by this sandbox's commands, and an HTTP proxy in our process as the way out.
    Private {
        /// Loopback listeners of the host that stay reachable at the same address.
        forward: Vec<SocketAddr>,
        /// Where the proxy may connect.
        outside: Outside,
    },
}

/// Where the proxy of a private network may connect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outside {
    /// Anywhere but the host's loopback, link-local and cloud metadata addresses.
    Open,
    /// Only to these: `example.com`, `*.example.com` or an address, each with an optional `:port`.
    /// Only an entry without `*` may lead to an address that `Open` refuses.
    Hosts(Vec<String>),
    /// Nowhere.
    Offline,
}
