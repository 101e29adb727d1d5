//! Shared memory, and hints about ordinary memory.
#![allow(unsafe_code)]

use std::io;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::ptr;

use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::mm::{self, Advice, MapFlags, ProtFlags};
pub use rustix::param::page_size;

/// Zeroed memory that can only grow. It has no name in any file system, so the kernel frees it when
/// its last user is gone, however they go. Pages cost nothing until they are touched.
pub fn create(size: u64) -> io::Result<OwnedFd> {
    let file = fs::memfd_create("ardea", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::ftruncate(&file, size)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

/// Lengthens such memory.
pub fn grow(file: BorrowedFd<'_>, size: u64) -> io::Result<()> {
    Ok(fs::ftruncate(file, size)?)
}

/// Gives back the pages of a part of it, which then reads as zeros.
pub fn release(file: BorrowedFd<'_>, part: std::ops::Range<u64>) {
    let flags = fs::FallocateFlags::PUNCH_HOLE | fs::FallocateFlags::KEEP_SIZE;
    let _ = fs::fallocate(file, flags, part.start, part.end - part.start);
}

/// Parts of a shared file, mapped side by side.
pub struct Mapping {
    start: *mut u8,
    len: usize,
}

// SAFETY: a mapping belongs to the process, not to a thread, and gives out only a raw pointer.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Maps each `(offset, length)` right after the one before. Both are multiples of a page.
    pub fn new(file: BorrowedFd<'_>, parts: &[(u64, usize)]) -> io::Result<Self> {
        let len = parts.iter().map(|(_, len)| len).sum();
        // SAFETY: the kernel chooses the address, so nothing is replaced.
        let start = unsafe {
            mm::mmap_anonymous(ptr::null_mut(), len, ProtFlags::empty(), MapFlags::PRIVATE)?
        };
        let mapping = Self { start: start.cast(), len };
        let (access, flags) =
            (ProtFlags::READ | ProtFlags::WRITE, MapFlags::SHARED | MapFlags::FIXED);
        let mut at = start;
        for &(offset, len) in parts {
            // SAFETY: this replaces only a part of the range that was reserved above.
            unsafe { mm::mmap(at, len, access, flags, file, offset)? };
            at = at.wrapping_byte_add(len);
        }
        Ok(mapping)
    }

    /// The first byte.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the range is this value's own, and whoever uses its pointer keeps it alive.
        let _ = unsafe { mm::munmap(self.start.cast(), self.len) };
    }
}

/// Asks for huge pages under a large buffer that is yet to be touched, to spare TLB misses.
pub fn prefer_huge_pages<T>(buffer: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let skipped = buffer.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let len = size_of_val(buffer).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if len > 0 {
        let start = buffer.as_mut_ptr().wrapping_byte_add(skipped).cast();
        // SAFETY: the range lies inside `buffer`, and this advice changes none of its contents.
        let _ = unsafe { mm::madvise(start, len, Advice::LinuxHugepage) };
    }
}

/// Starts loading the cache line at an address, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and has no effect that a program can observe.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as above.
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{0}]", in(reg) address, options(nostack, readonly));
    }
}

/// As [`prefetch`], for a line that will be written.
#[inline(always)]
pub fn prefetch_to_write<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prefetchw [{0}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: as in `prefetch`.
    unsafe {
        std::arch::asm!("prfm pstl1keep, [{0}]", in(reg) address, options(nostack, readonly));
    }
}

/// The bytes that this process holds in memory and shares with no other.
pub fn private_bytes() -> Option<u64> {
    let text = std::fs::read_to_string("/proc/self/statm").ok()?;
    let mut pages = text.split(' ').skip(1).map_while(|it| it.parse::<u64>().ok());
    Some(pages.next()?.saturating_sub(pages.next()?) * page_size() as u64)
}

/// The memory of this machine, or of this process's control group if that has less.
pub fn capacity() -> u64 {
    let group = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    let machine = rustix::system::sysinfo();
    group.trim().parse().unwrap_or(u64::MAX).min(machine.totalram * u64::from(machine.mem_unit))
}

/// Whether the kernel has killed a process of this container for lack of memory, since this was last asked.
pub fn has_run_out() -> bool {
    static KILLS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    let files = ["/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"];
    let text = String::from_iter(files.map(|it| std::fs::read_to_string(it).unwrap_or_default()));
    let kills = text.lines().find_map(|it| it.strip_prefix("oom_kill ")?.parse().ok()).unwrap_or(0);
    // Only the first process of a container can be sure that the group is its own.
    std::process::id() == 1 && KILLS.swap(kills, std::sync::atomic::Ordering::Relaxed) < kills
}
