//! Makes the C library give memory back after a burst of work. Left alone, glibc keeps the peak for ever.

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
pub fn keep_lean() {
    const TRIM_PERIOD: std::time::Duration = std::time::Duration::from_secs(3);
    // SAFETY: these only set numbers in the allocator, which locks itself.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, (*crate::support::work::CORES).clamp(2, 16) as i32);
        // Fixed, since glibc would raise them with each large buffer that is freed.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 300 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20);
    }
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TRIM_PERIOD);
            // SAFETY: it releases only pages that hold no allocation.
            unsafe { libc::malloc_trim(0) };
        }
    });
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
pub fn keep_lean() {}
