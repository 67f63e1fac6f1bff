//! What Linux knows about a process.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;
use std::time::Duration;

/// The unit of the times in `/proc`.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy)]
pub struct Process(pub u32);

impl Process {
    pub fn resident_bytes(self) -> f64 {
        self.figure("status", "VmRSS:").expect("the process runs") * 1024.0
    }

    /// What the kernel cannot drop and read again, as it can a program's text.
    pub fn anonymous_bytes(self) -> f64 {
        self.anonymous_bytes_if_running().expect("the process runs")
    }

    pub fn anonymous_bytes_if_running(self) -> Option<f64> {
        Some(self.figure("status", "RssAnon:")? * 1024.0)
    }

    /// `None` once it has ended.
    pub fn peak_bytes(self) -> Option<f64> {
        Some(self.figure("status", "VmHWM:")? * 1024.0)
    }

    /// The bytes that it has written to storage, so nothing on a tmpfs counts.
    pub fn written_bytes(self) -> f64 {
        self.figure("io", "write_bytes:").expect("I/O accounting")
    }

    pub fn threads(self) -> f64 {
        self.figure("status", "Threads:").expect("the process runs")
    }

    /// How often each of its present threads has gone to sleep, by the thread's id.
    pub fn wake_ups(self) -> Vec<(u32, f64)> {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0))
            .into_iter()
            .flatten();
        let ids = threads.filter_map(|thread| thread.ok()?.file_name().to_str()?.parse().ok());
        ids.filter_map(|id| Some((id, Self(id).figure("status", "voluntary_ctxt_switches:")?)))
            .collect()
    }

    pub fn open_files(self) -> f64 {
        fs::read_dir(format!("/proc/{}/fd", self.0))
            .unwrap()
            .count() as f64
    }

    pub fn cpu_time(self) -> Duration {
        self.cpu_clock().expect("the process runs")
    }

    /// Its CPU time, with that of the children that it has waited for. `None` once it has been waited for itself.
    pub fn cpu_time_with_children(self) -> Option<Duration> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0)).ok()?;
        // Counted from the state, since the name before it may hold spaces.
        let cutime_and_cstime = stat.rsplit_once(") ")?.1.split(' ').skip(13).take(2);
        let ticks: u32 = cutime_and_cstime.map(|it| it.parse::<u32>().unwrap()).sum();
        Some(self.cpu_clock()? + TICK * ticks)
    }

    /// The CPU time of all its threads, past ones too, and finer than a tick.
    #[allow(unsafe_code)]
    fn cpu_clock(self) -> Option<Duration> {
        let (mut clock, mut time) = (0, libc::timespec::default());
        // SAFETY: both calls only write through the pointer that they are given.
        let read = unsafe {
            libc::clock_getcpuclockid(self.0 as i32, &mut clock) == 0
                && libc::clock_gettime(clock, &mut time) == 0
        };
        read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }

    /// Starts the same program with the same flags, environment and working directory.
    pub fn command(self) -> Command {
        let [line, environment] = ["cmdline", "environ"]
            .map(|file| fs::read(format!("/proc/{}/{file}", self.0)).unwrap());
        let mut words = line[..line.len() - 1]
            .split(|byte| *byte == 0)
            .map(OsStr::from_bytes);
        let environment = String::from_utf8_lossy(&environment);
        let mut command = Command::new(words.next().unwrap());
        command.args(words).env_clear().envs(
            environment
                .split('\0')
                .filter_map(|pair| pair.split_once('=')),
        );
        command.current_dir(fs::read_link(format!("/proc/{}/cwd", self.0)).unwrap());
        command
    }

    fn figure(self, file: &str, label: &str) -> Option<f64> {
        let text = fs::read_to_string(format!("/proc/{}/{file}", self.0)).ok()?;
        text.lines().find_map(|line| {
            line.strip_prefix(label)?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        })
    }
}
