//! ext4 on a loop device, as a sandbox's state directory. It needs root.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::PathBuf;
use std::process::Command;

use crate::support::*;

pub struct Disk {
    image: PathBuf,
    folder: PathBuf,
}

impl Disk {
    pub fn new(sandbox: &Sandbox, megabytes: u64) -> Self {
        let disk = Self {
            image: sandbox.root.join("disk.img"),
            folder: sandbox.state_dir.clone(),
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

    /// From here on nothing reaches the device, neither cached data nor the journal.
    #[allow(unsafe_code)]
    pub fn cut_power(&self) {
        const EXT4_IOC_SHUTDOWN: libc::Ioctl = libc::_IOR::<u32>(b'X' as u32, 125);
        const NO_LOG_FLUSH: u32 = 2;
        let folder = File::open(&self.folder).unwrap();
        // SAFETY: the descriptor is open, and the call only reads the one `u32` that it is given.
        let result = unsafe { libc::ioctl(folder.as_raw_fd(), EXT4_IOC_SHUTDOWN, &NO_LOG_FLUSH) };
        assert_eq!(result, 0, "{}", std::io::Error::last_os_error());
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

    pub fn fill_but_for(&self, megabytes: u64) {
        let disk = rustix::fs::statvfs(&self.folder).unwrap();
        let ballast = File::create(self.folder.join("ballast")).unwrap();
        let size = disk.f_bavail * disk.f_frsize - (megabytes << 20);
        rustix::fs::fallocate(&ballast, rustix::fs::FallocateFlags::empty(), 0, size).unwrap();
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
