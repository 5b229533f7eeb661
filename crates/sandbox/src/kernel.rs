//! What this kernel can enforce.

use std::path::Path;

use crate::Error;

/// Each protection that came after Landlock's first version, with the ABI that brought it.
const GAPS: [(i64, &str); 5] = [
    (
        2,
        "Sandboxed programs cannot move or link files between directories, which breaks some builds (needs Linux 5.19).",
    ),
    (3, "Sandboxed programs can truncate files outside the sandbox (needs Linux 6.2)."),
    (6, "Sandboxed programs can signal your other processes (needs Linux 6.12)."),
    (6, "On the host's network, sandboxed programs can connect to abstract unix sockets (needs Linux 6.12)."),
    (9, "Sandboxed programs can connect to your unix sockets, such as ssh-agent's or Docker's (needs Landlock ABI 9)."),
];

/// Checks that this kernel can confine programs.
pub fn probe() -> Result<(), Error> {
    if landlock_abi() < 1 {
        let cause = std::io::Error::last_os_error();
        return Err(Error::CannotConfine(format!(
            "Landlock is not available ({cause}); it needs Linux 5.13 or later with `landlock` in the `lsm=` boot list"
        )));
    }
    if !Path::new("/proc/thread-self/children").exists() {
        return Err(Error::CannotConfine("/proc does not list child processes (CONFIG_PROC_CHILDREN)".into()));
    }
    Ok(())
}

/// What a kernel that passes [`probe`] is too old to enforce, as sentences for the owner.
pub fn not_enforced() -> Vec<&'static str> {
    gaps(landlock_abi())
}

fn gaps(abi: i64) -> Vec<&'static str> {
    GAPS.iter().filter(|(since, _)| abi < *since).map(|(_, sentence)| *sentence).collect()
}

/// The `landlock` crate tells the version only after restricting the caller.
#[allow(unsafe_code)]
fn landlock_abi() -> i64 {
    const ASK_FOR_VERSION: libc::c_uint = 1;
    // SAFETY: with this flag the call takes a null pointer, touches no memory and creates nothing.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, std::ptr::null::<u8>(), 0usize, ASK_FOR_VERSION) }
}

#[cfg(test)]
mod tests {
    use super::gaps;

    #[test]
    fn an_older_kernel_has_more_gaps() {
        assert!(gaps(9).is_empty());
        std::assert_matches!(gaps(6)[..], [only] if only.contains("ssh-agent"));
        assert!(gaps(5).iter().any(|gap| gap.contains("signal")));
    }
}
