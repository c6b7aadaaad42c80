//! Writes every allocation and free to a CSV file with RMM's columns.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::device::Timeline;
use crate::error::{Result, error};
use crate::memory::allocator::{Allocator, At, On, Strategy, WOULD_WAIT};
use crate::memory::block::Block;
use crate::object::counters::keep_vendor_error;
use crate::object::{Facts, RefTo};
use crate::os::fork::{self, PerProcess};
use crate::os::sync::Lock;
use crate::os::{self, wait::Deadline};
use crate::release::Thread;
use crate::table::Id;

const HEADER: &str = "Thread,Time,Action,Pointer,Size,Stream\n";
const BUFFER: usize = 64 << 10;

/// Empty in a forked child, which must not write its parent's rows again.
static OPEN: PerProcess<Lock<Vec<Weak<Lock<Log>>>>> = PerProcess::new(Lock::default);
/// Set by `unbuffer_all`. The lock of `OPEN` orders it with the creation of a log.
static NO_BUFFERS: AtomicBool = AtomicBool::new(false);
/// The files that no later log of this process replaces.
static KEPT: PerProcess<Lock<Vec<PathBuf>>> = PerProcess::new(Lock::default);

struct Log {
    file: File,
    path: PathBuf,
    rows: Vec<u8>,
    is_buffered: bool,
    /// Nothing is written after the first failure, so the file is the beginning of the true log.
    failure: Option<crate::error::Error>,
}

/// Two logs would destroy each other in one file, as a forked worker's and its parent's would under one
/// `CUKEEP_ALLOCATOR`. So while a file is in use, the next log goes to `PATH.1`, `PATH.2` and so on.
fn open_unused(wanted: &Path) -> io::Result<(File, PathBuf)> {
    let kept = KEPT.get().lock().clone();
    for number in 0..10_000 {
        let mut path = wanted.as_os_str().to_owned();
        path.push(if number == 0 { String::new() } else { format!(".{number}") });
        if !kept.iter().any(|each| *each == path)
            && let Some(file) = os::file::claim(&path)?
        {
            return Ok((file, path.into()));
        }
    }
    Err(io::Error::other("it is in use, and so are its numbered alternatives"))
}

impl Log {
    fn append(&mut self, thread: i64, action: &str, address: usize, size: usize, stream: usize) {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let (seconds, micros) = (now.as_secs(), now.subsec_micros());
        let time = format_args!("{:02}:{:02}:{:02}.{micros:06}", seconds / 3600 % 24, seconds / 60 % 60, seconds % 60);
        let _ = writeln!(self.rows, "{thread},{time},{action},{address:#x},{size},{stream:#x}");
        if !self.is_buffered || self.rows.len() >= BUFFER {
            // The failure is kept for `flush`; it must not fail the allocation.
            let _ = self.flush();
        }
    }

    fn unbuffer(&mut self) {
        self.is_buffered = false;
        let _ = self.flush();
    }

    fn flush(&mut self) -> Result<()> {
        if self.failure.is_none()
            && let Err(cause) = self.file.write_all(&self.rows)
        {
            let failure = error!(Vendor, "the allocation log {:?} is incomplete: {cause}", self.path);
            self.failure = Some(keep_vendor_error(failure.with_code(cause.raw_os_error().unwrap_or(-1))));
        }
        self.rows.clear();
        self.failure.clone().map_or(Ok(()), Err)
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        let _ = self.flush();
        // A forked child's copy of the descriptor would keep the file locked.
        let _ = self.file.unlock();
    }
}

pub struct Logging {
    upstream: RefTo<Allocator>,
    log: Arc<Lock<Log>>,
}

pub fn create(thread: &Thread, upstream: &RefTo<Allocator>, path: &Path, is_buffered: bool) -> Result<Id> {
    Allocator::stack(thread, &[upstream], None, || {
        let unwritable = |cause| error!(InvalidArgument, "the log {path:?} cannot be written: {cause}");
        let (file, path) = open_unused(path).map_err(unwritable)?;
        let log = Arc::new(Lock::new(Log { file, path, rows: HEADER.into(), is_buffered: true, failure: None }));
        let mut open = OPEN.get().lock();
        open.retain(|log| log.strong_count() > 0);
        open.push(Arc::downgrade(&log));
        drop(open);
        // A forked child usually ends with `_exit`, which runs no handler.
        if !is_buffered || fork::depth() > 0 || NO_BUFFERS.load(Relaxed) {
            log.lock().unbuffer();
        }
        Ok(Logging { upstream: upstream.clone(), log })
    })
}

/// Makes every log of this process write each row at once, later logs too.
pub fn unbuffer_all() {
    NO_BUFFERS.store(true, Relaxed);
    let open = OPEN.get().lock().clone();
    open.iter().filter_map(Weak::upgrade).for_each(|log| log.lock().unbuffer());
}

/// For exit. A thread that was stopped while it held a lock must not hang it.
pub fn flush_all() {
    let Some(open) = OPEN.existing() else { return };
    let (mut deadline, mut logs) = (Deadline::new(), Vec::new());
    deadline.until(|| open.try_lock().map(|mut open| logs = std::mem::take(&mut *open)).is_some());
    for log in logs.iter().filter_map(Weak::upgrade) {
        deadline.until(|| log.try_lock().map(|mut log| log.flush()).is_some());
    }
}

impl Logging {
    pub fn of(allocator: &Allocator) -> Result<&Self> {
        allocator.layer("a logging adaptor")
    }

    pub fn flush(&self) -> Result<()> {
        self.log.lock().flush()
    }

    /// Makes this log's file count as in use for the rest of the process. Logs still share a pipe or a terminal.
    pub fn keep_file(&self) {
        let log = self.log.lock();
        let path = log.file.metadata().is_ok_and(|file| file.is_file()).then(|| log.path.clone());
        drop(log);
        KEPT.get().lock().extend(path);
    }

    pub fn unbuffer(&self) {
        self.log.lock().unbuffer();
    }

    fn write(&self, action: &str, address: usize, size: usize, stream: &Timeline) {
        let thread = os::thread::number();
        self.log.lock().append(thread, action, address, size, stream.raw.native());
    }
}

impl Strategy for Logging {
    fn facts(&self) -> Facts {
        Facts::of("logging")
    }

    fn is_transparent(&self) -> bool {
        true
    }

    fn allocate(&self, thread: &Thread, size: usize, on: On<'_>) -> Result<Block> {
        let outcome = self.upstream.allocate(thread, size, on);
        match &outcome {
            Ok(block) => self.write("allocate", block.address, size, on.stream),
            Err(_) => self.write("allocate failure", 0, size, on.stream),
        }
        outcome
    }

    fn free(&self, block: &Block, at: At<'_>) -> Result<()> {
        if !at.may_wait {
            return Err(WOULD_WAIT);
        }
        // First, or another thread's allocation of this address could be logged ahead of it.
        self.write("free", block.address, block.size, at.stream);
        self.upstream.free(block, at)
    }

    fn release(&mut self) -> Result<()> {
        self.flush()
    }
}
