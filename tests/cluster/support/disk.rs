//! ext4 on a loop device, which loses what was not synced when its power is cut. It needs root.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{FallocateFlags, fallocate};
use rustix::io::Errno;

use super::{Output, Sandbox, eventually};

const FREEZE: libc::Ioctl = libc::_IOWR::<u32>(b'X' as u32, 119);
const THAW: libc::Ioctl = libc::_IOWR::<u32>(b'X' as u32, 120);
const SHUT_DOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
const NO_LOG_FLUSH: u32 = 2;

pub struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    /// Mounts a new disk as the sandbox's state directory.
    pub fn new(sandbox: &Sandbox, megabytes: u64) -> Self {
        Self::at(sandbox, sandbox.state_dir.clone(), megabytes)
    }

    pub fn at(sandbox: &Sandbox, folder: PathBuf, megabytes: u64) -> Self {
        let disk = Self {
            image: sandbox.root.join("disk.img"),
            folder,
        };
        File::create(&disk.image)
            .unwrap()
            .set_len(megabytes << 20)
            .unwrap();
        Output::of(
            Command::new("mkfs.ext4")
                .args(["-q", "-m", "0", "-b", "4096"])
                .arg(&disk.image),
        )
        .succeeds();
        fs::create_dir_all(&disk.folder).unwrap();
        disk.mount();
        disk
    }

    fn mount(&self) {
        // Without these, ext4 saves a careless program: every five seconds, and at a rename.
        let options = "loop,commit=600,noauto_da_alloc";
        Output::of(
            Command::new("mount")
                .args(["-o", options])
                .arg(&self.image)
                .arg(&self.folder),
        )
        .succeeds();
    }

    /// Cuts the power. From here on nothing reaches the device, neither cached data nor the journal.
    pub fn cut_power(&self) {
        control(&File::open(&self.folder).unwrap(), SHUT_DOWN, NO_LOG_FLUSH);
    }

    /// Every write hangs while `meanwhile` runs, as on a card that is busy with itself. Then the power is cut.
    pub fn stall_and_cut_power<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let folder = File::open(&self.folder).unwrap();
        control(&folder, FREEZE, 0);
        let outcome = meanwhile();
        control(&folder, SHUT_DOWN, NO_LOG_FLUSH);
        // A process that waits for a frozen disk cannot be killed.
        control(&folder, THAW, 0);
        outcome
    }

    /// Waits until no process uses it, and mounts what had reached the device.
    pub fn power_on(&self) {
        eventually("the disk is let go", || {
            Output::of(Command::new("umount").arg(&self.folder)).code == 0
        });
        // The kernel detaches the loop device once the old mount has gone from every mount namespace.
        eventually("the loop device is free", || {
            Output::of(Command::new("losetup").arg("--associated").arg(&self.image))
                .stdout
                .is_empty()
        });
        self.mount();
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.folder).unwrap();
        disk.f_bavail * disk.f_frsize
    }

    /// Takes the room with a file that outlasts a power cut.
    pub fn fill_but_for(&self, megabytes: u64) {
        let mut options = File::options();
        let ballast = options
            .create(true)
            .append(true)
            .open(self.folder.join("ballast"))
            .unwrap();
        let size = self.free_bytes().saturating_sub(megabytes << 20);
        let end = ballast.metadata().unwrap().len();
        // Another writer may take some of the room first.
        match fallocate(&ballast, FallocateFlags::empty(), end, size.max(1)) {
            Ok(()) | Err(Errno::NOSPC) => ballast.sync_all().unwrap(),
            Err(error) => panic!("cannot fill the disk: {error}"),
        }
    }

    /// Gives back what [`Self::fill_but_for`] took.
    pub fn make_room(&self) {
        let _ = fs::remove_file(self.folder.join("ballast"));
        File::open(&self.folder).unwrap().sync_all().unwrap();
    }

    /// Writes out all that is cached, as a clean shutdown does.
    pub fn sync(&self) {
        rustix::fs::syncfs(File::open(&self.folder).unwrap()).unwrap();
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        let _ = Command::new("umount")
            .arg("--lazy")
            .arg(&self.folder)
            .status();
    }
}

#[allow(unsafe_code)]
fn control(folder: &File, request: libc::Ioctl, mut argument: u32) {
    // SAFETY: the descriptor is open, and these requests use only the one `u32` that they are given.
    let result = unsafe { libc::ioctl(folder.as_raw_fd(), request, &mut argument) };
    assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
}
