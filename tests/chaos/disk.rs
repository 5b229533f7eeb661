//! What can happen to a host's disk.

use std::{
    fs::{self, File},
    io::ErrorKind,
    os::{
        fd::AsRawFd,
        unix::fs::{FileExt, MetadataExt, PermissionsExt},
    },
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use starling_lab::rig::eventually;

use crate::hosts::{Host, sh};

const LOOP_DEVICE_MAJOR: u32 = 7;
/// `EXT4_IOC_SHUTDOWN`, and its flag for dropping the journal's unwritten part too.
const SHUTDOWN: (libc::Ioctl, u32) = (0x8004_587D_u32 as libc::Ioctl, 2);
const DAMAGED_BYTES: usize = 16;

impl Host {
    pub async fn format(&self) -> Result<()> {
        let (image, disk) = (self.image.display(), self.disk.display());
        sh(&format!("truncate -s 2G {image}; mkfs.ext4 -q -m 0 {image}; mkdir -p {disk}")).await?;
        self.mount().await?;
        Ok(fs::create_dir_all(self.hook(""))?)
    }

    /// The journal is written only when a program asks, so a missing sync shows.
    async fn mount(&self) -> Result<()> {
        sh(&format!("mount -o loop,commit=600 {} {}", self.image.display(), self.disk.display())).await.map(drop)
    }

    /// From now on nothing reaches the disk, and what was not synced is gone.
    #[allow(unsafe_code)]
    pub fn cut_power(&self) -> Result<()> {
        let root = File::open(&self.disk)?;
        let device = root.metadata()?.dev();
        let backing = format!("/sys/dev/block/{LOOP_DEVICE_MAJOR}:{}/loop/backing_file", libc::minor(device));
        let is_ours = libc::major(device) == LOOP_DEVICE_MAJOR
            && Path::new(fs::read_to_string(backing)?.trim()) == self.image.canonicalize()?;
        ensure!(is_ours, "{} is not on this test's own image", self.disk.display());
        fs::write(self.disk.join("unsynced"), "lost")?;
        // SAFETY: the descriptor is open, and the request reads one u32 from the pointer.
        let failed = unsafe { libc::ioctl(root.as_raw_fd(), SHUTDOWN.0, &SHUTDOWN.1) } != 0;
        ensure!(!failed, "cannot shut the file system down: {}", std::io::Error::last_os_error());
        Ok(())
    }

    pub async fn restore_power(&self) -> Result<()> {
        let unmount = format!("umount {}", self.disk.display());
        eventually("the disk is free", async || Ok(sh(&unmount).await.ok())).await?;
        self.mount().await?;
        // The hosts share a kernel, so they all get the id of a new boot. A node reads it only when it starts.
        let (id, random) = (format!("/run/boot-{}", rand::random::<u32>()), "/proc/sys/kernel/random");
        sh(&format!("cat {random}/uuid >{id}; mount --bind {id} {random}/boot_id")).await?;
        let canary = self.disk.join("unsynced");
        ensure!(fs::read(&canary).unwrap_or_default() != b"lost", "unsynced data survived the power cut");
        let _ = fs::remove_file(canary);
        Ok(())
    }

    pub async fn fill(&self) -> Result<()> {
        let disk = self.disk.display();
        // ext4 keeps the blocks that it found before it ran out.
        sh(&format!("mkdir {disk}/filler; cd {disk}/filler; ! fallocate -l 2G large; ! cat /dev/zero >small")).await?;
        let outcome = fs::write(self.disk.join("filler/probe"), vec![0; 1 << 20]);
        ensure!(outcome.is_err_and(|error| error.kind() == ErrorKind::StorageFull), "the disk is not full");
        Ok(())
    }

    pub fn free(&self) -> Result<()> {
        Ok(fs::remove_dir_all(self.disk.join("filler"))?)
    }

    /// Leaves only the log, for whoever looks into a failure, and the program, which takes long to copy.
    pub async fn wipe(&self) -> Result<()> {
        let others = "-mindepth 1 -maxdepth 1 ! -name node.log ! -name faults ! -name starling";
        sh(&format!("find {} {others} -exec rm -r {{}} +", self.dir.display())).await.map(drop)
    }

    /// Inverts some bytes of the largest file that matches, below the node's directory: at intervals, or in its middle.
    pub async fn damage(&self, pattern: &str, interval: Option<usize>) -> Result<PathBuf> {
        let path = sh(&format!("ls -S {}/{pattern} | head -n 1", self.dir.display())).await?;
        fs::set_permissions(&path, PermissionsExt::from_mode(0o600)).with_context(|| format!("no {pattern}"))?;
        let file = File::options().read(true).write(true).open(&path)?;
        let (length, mut bytes) = (file.metadata()?.len(), [0; DAMAGED_BYTES]);
        let first = interval.map_or(length / 2, |interval| interval as u64);
        for at in (first..length - DAMAGED_BYTES as u64).step_by(interval.unwrap_or(usize::MAX)) {
            file.read_exact_at(&mut bytes, at)?;
            file.write_all_at(&bytes.map(|byte| !byte), at)?;
        }
        Ok(path.into())
    }
}
