//! Child processes that can be paused, and a clock that all of them share.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command};
use std::time::Duration;

/// Microseconds on the system's monotonic clock.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the pointer is to a live value of the right type.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Dropping it kills it.
pub struct Process {
    child: Child,
    output: Option<BufReader<ChildStdout>>,
}

impl Process {
    pub fn start(command: &mut Command) -> Self {
        let mut child = command.spawn().unwrap();
        Self { output: child.stdout.take().map(BufReader::new), child }
    }

    pub fn pause(&mut self) {
        self.signal(libc::SIGSTOP);
    }

    pub fn resume(&mut self) {
        self.signal(libc::SIGCONT);
    }

    pub fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }

    fn signal(&mut self, signal: i32) {
        if self.outcome().is_none() {
            // SAFETY: it takes no pointer, and the id is this child's until the child has been waited for.
            unsafe { libc::kill(self.child.id() as i32, signal) };
        }
    }

    /// Whether it has succeeded, once it has ended.
    pub fn outcome(&mut self) -> Option<bool> {
        self.child.try_wait().unwrap().map(|status| status.success())
    }

    pub fn tell(&mut self, line: &str) {
        writeln!(self.child.stdin.as_mut().unwrap(), "{line}").unwrap();
    }

    /// The next line of JSON that it prints. A test program prints more than that.
    pub fn hear<T: serde::de::DeserializeOwned>(&mut self) -> T {
        let mut lines = self.output.as_mut().unwrap().lines().map(Result::unwrap);
        serde_json::from_str(&lines.find(|line| line.starts_with(['[', '{'])).expect("it has ended")).unwrap()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
