//! Starting, finding and ending processes, and the sockets to children.
#![allow(unsafe_code)]

use std::ffi::CString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{self, RecvAncillaryMessage, RecvFlags, SendAncillaryMessage, SendFlags};
use rustix::process::{
    self, Pid, PidfdFlags, Resource, Rlimit, Signal, WaitId, WaitIdOptions, WaitOptions,
};

/// Names a child's socket as `descriptor:inode`. The inode tells a grandchild, which inherits the
/// variable and not the socket, that it isn't meant.
const SOCKET_VARIABLE: &str = "ARDEA_SOCKET";

/// Has a command start in a session of its own, out of reach of the terminal's signals.
pub fn detach(command: &mut Command) -> &mut Command {
    // SAFETY: between fork and exec, this only makes a system call: no allocation, no lock.
    unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) }
}

/// Starts a detached child, with a socket that it finds through [`parent_socket`]. The kernel kills
/// it when the calling thread ends.
pub fn spawn(mut command: Command) -> io::Result<(Child, UnixStream)> {
    let (ours, theirs) = UnixStream::pair()?;
    let inode = rustix::fs::fstat(&theirs)?.st_ino;
    command.env(SOCKET_VARIABLE, format!("{}:{inode}", theirs.as_raw_fd()));
    let parent = process::getpid();
    let prepare = move || {
        fcntl_setfd(&theirs, FdFlags::empty())?;
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() == Some(parent) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: as in `detach`.
    unsafe { detach(&mut command).pre_exec(prepare) };
    Ok((command.spawn()?, ours))
}

/// Has this process asked to end when the thread that started it does.
pub fn end_with_parent() {
    let _ = process::set_parent_process_death_signal(Some(Signal::TERM));
}

/// The socket that [`spawn`] gave this process. Only the first call gets it.
pub fn parent_socket() -> Option<UnixStream> {
    static TAKEN: AtomicBool = AtomicBool::new(false);
    let variable = std::env::var(SOCKET_VARIABLE).ok()?;
    let (descriptor, inode) = variable.split_once(':')?;
    let descriptor: RawFd = descriptor.parse().ok()?;
    let found = std::fs::metadata(format!("/proc/self/fd/{descriptor}")).ok()?;
    if Ok(found.ino()) != inode.parse() || TAKEN.swap(true, Ordering::Relaxed) {
        return None;
    }
    // SAFETY: the descriptor is open, is the one that the parent passed, and is taken once.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    fcntl_setfd(&socket, FdFlags::CLOEXEC).ok()?;
    Some(socket)
}

/// Passes an open file to the other end of a socket, with one byte.
pub fn send_file(socket: &UnixStream, file: BorrowedFd<'_>) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = net::SendAncillaryBuffer::new(&mut space);
    let files = [file];
    control.push(SendAncillaryMessage::ScmRights(&files));
    let byte = [IoSlice::new(&[0])];
    retry_on_intr(|| net::sendmsg(socket, &byte, &mut control, SendFlags::NOSIGNAL))?;
    Ok(())
}

/// Takes the file that [`send_file`] passed.
pub fn receive_file(socket: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = net::RecvAncillaryBuffer::new(&mut space);
    let mut byte = [0];
    let mut byte = [IoSliceMut::new(&mut byte)];
    retry_on_intr(|| net::recvmsg(socket, &mut byte, &mut control, RecvFlags::CMSG_CLOEXEC))?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    file.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

fn pid(id: u32) -> Option<Pid> {
    Pid::from_raw(id.try_into().ok()?)
}

/// Waits until a child has ended, and returns false if it stays stopped for `patience` first. It
/// isn't reaped, so its id can't yet be given to another.
pub fn wait_for_exit(child: u32, patience: Duration) -> bool {
    let is_stopped = |more| {
        let options = WaitIdOptions::EXITED | WaitIdOptions::STOPPED | WaitIdOptions::NOWAIT | more;
        let status = pid(child)
            .and_then(|it| retry_on_intr(|| process::waitid(WaitId::Pid(it), options)).ok()?);
        status.map(|it| it.stopped())
    };
    while is_stopped(WaitIdOptions::empty()) == Some(true) {
        let since = Instant::now();
        while is_stopped(WaitIdOptions::NOHANG) == Some(true) {
            if since.elapsed() > patience {
                return false;
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
    true
}

/// Kills a child of [`spawn`], and whatever it started.
pub fn kill_group(leader: u32) {
    if let Some(leader) = pid(leader) {
        let _ = process::kill_process_group(leader, Signal::KILL);
    }
}

/// Kills any process.
pub fn kill(id: u32) {
    if let Some(id) = pid(id) {
        let _ = process::kill_process(id, Signal::KILL);
    }
}

/// Waits until any process has ended.
pub fn outlive(id: u32) {
    if let Some(Ok(process)) = pid(id).map(|id| process::pidfd_open(id, PidfdFlags::empty())) {
        let _ = retry_on_intr(|| {
            rustix::event::poll(&mut [PollFd::new(&process, PollFlags::IN)], None)
        });
    }
}

/// Each other process of this user's that was started with a variable, and its value there.
pub fn marked(variable: &str) -> Vec<(u32, String)> {
    let prefix = format!("{variable}=");
    let ids = std::fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
    let value = |id: u32| {
        let environment = std::fs::read(format!("/proc/{id}/environ")).ok()?;
        let value = environment
            .split(|&byte| byte == 0)
            .find_map(|it| it.strip_prefix(prefix.as_bytes()))?;
        Some((id, String::from_utf8_lossy(value).into_owned()))
    };
    ids.filter(|&id| id != std::process::id()).filter_map(value).collect()
}

/// Sends this process's stderr to a file from now on, and perhaps its stdout.
pub fn redirect(file: &std::fs::File, stdout: bool) -> io::Result<()> {
    rustix::stdio::dup2_stderr(file)?;
    Ok(if stdout { rustix::stdio::dup2_stdout(file) } else { Ok(()) }?)
}

/// Lets this process open as many files as it may ask for.
pub fn raise_file_limit() {
    let maximum = process::getrlimit(Resource::Nofile).maximum;
    let _ = process::setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// Makes this process the parent of any descendant that loses its own.
pub fn adopt_orphans() -> io::Result<()> {
    Ok(process::set_child_subreaper(Some(process::getpid()))?)
}

/// Kills and reaps every child of the main thread, and so in turn every orphan that it adopts.
pub fn kill_descendants() {
    let list = format!("/proc/self/task/{}/children", std::process::id());
    while let Some(children) = std::fs::read_to_string(&list).ok().filter(|it| !it.is_empty()) {
        for child in children.split_whitespace().filter_map(|id| pid(id.parse().ok()?)) {
            let _ = process::kill_process(child, Signal::KILL);
            let _ = retry_on_intr(|| process::waitpid(Some(child), WaitOptions::empty()));
        }
    }
}

/// Has this thread, and what it starts, wait for a free core when woken and not take a busy one.
/// A writer then fills its batch before its reader runs.
pub fn wake_politely() {
    // SAFETY: the parameters are valid for the call, which changes only scheduling.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &std::mem::zeroed()) };
}

/// Sets the name that `ps` and `top` show for this thread. They keep 15 bytes of it.
pub fn set_name(name: &str) {
    let _ = rustix::thread::set_name(&CString::new(name).unwrap_or_default());
}

/// Whether stdout is a pipe whose reader has gone.
pub fn stdout_is_closed() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    rustix::event::poll(&mut watched, Some(&Timespec::default())).is_ok_and(|ready| ready > 0)
}

/// Writes lines to stdout while no other instance does. A pipe takes a write of up to 4,096 bytes
/// whole or not at all, so a kill leaves no half of a line unless it is longer than that.
pub fn write_stdout(mut lines: &[u8]) -> io::Result<()> {
    use rustix::fs::{FlockOperation, fcntl_lock};
    let mut stdout = io::stdout().lock();
    // A target that can't be locked is still written to.
    let _ = retry_on_intr(|| fcntl_lock(&stdout, FlockOperation::LockExclusive));
    let mut parts = std::iter::from_fn(|| {
        let last_feed = lines.get(..4096).and_then(|it| it.iter().rposition(|&byte| byte == b'\n'));
        lines.split_off(..last_feed.map_or(lines.len(), |at| at + 1)).filter(|it| !it.is_empty())
    });
    let written = parts.try_for_each(|part| io::Write::write_all(&mut stdout, part));
    let _ = fcntl_lock(&stdout, FlockOperation::Unlock);
    written
}

/// The CPU time that a process has used, and the bytes that it has in memory.
pub fn usage(id: u32) -> Option<(Duration, u64)> {
    let stat = std::fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields = Vec::from_iter(stat.rsplit(')').next()?.split_whitespace());
    let [user, system, pages] = [11, 12, 21].map(|at| fields.get(at)?.parse::<u64>().ok());
    let time =
        Duration::from_secs(user? + system?) / rustix::param::clock_ticks_per_second() as u32;
    Some((time, pages? * rustix::param::page_size() as u64))
}

/// This machine's name.
pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

/// The ids of this process's user and group.
pub fn owner() -> (u32, u32) {
    (process::geteuid().as_raw(), process::getegid().as_raw())
}
