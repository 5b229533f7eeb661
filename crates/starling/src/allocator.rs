//! mimalloc for small blocks, and the system's allocator for the rest.
//!
//! Trees and conversations grow through one size class after another. mimalloc keeps the large pages of each class
//! for each thread, and so came to hold several times the memory that was in use.
#![allow(unsafe_code)]

use std::{
    alloc::{GlobalAlloc, Layout, System},
    time::Duration,
};

use mimalloc::MiMalloc;

const SMALL_BYTES_MAX: usize = 8 << 10;
const TRIM_INTERVAL: Duration = Duration::from_secs(5);

#[global_allocator]
static ALLOCATOR: BySize = BySize;

struct BySize;

fn is_small(size: usize) -> bool {
    size <= SMALL_BYTES_MAX
}

/// Gives free pages back to the kernel from now on. By itself glibc frees only the end of each thread's arena, and a
/// busy node then holds three times what it uses there.
pub fn keep_trim() {
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(TRIM_INTERVAL);
            // SAFETY: the call takes the allocator's own locks, and touches no block in use.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0)
            };
        }
    });
}

// SAFETY: a block is freed with the size that it has, so it always goes back to the allocator that made it.
unsafe impl GlobalAlloc for BySize {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_small(layout.size()) { MiMalloc.alloc(layout) } else { System.alloc(layout) } }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if is_small(layout.size()) { MiMalloc.alloc_zeroed(layout) } else { System.alloc_zeroed(layout) } }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if is_small(layout.size()) { MiMalloc.dealloc(block, layout) } else { System.dealloc(block, layout) } }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        unsafe {
            match (is_small(layout.size()), is_small(size)) {
                (true, true) => MiMalloc.realloc(block, layout, size),
                (false, false) => System.realloc(block, layout, size),
                _ => {
                    let moved = self.alloc(Layout::from_size_align_unchecked(size, layout.align()));
                    if !moved.is_null() {
                        moved.copy_from_nonoverlapping(block, size.min(layout.size()));
                        self.dealloc(block, layout);
                    }
                    moved
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_bytes_when_it_changes_hands() {
        let mut bytes: Vec<u8> = (0..=255).collect();
        bytes.resize(4 * SMALL_BYTES_MAX, 7);
        bytes.truncate(257);
        bytes.shrink_to_fit();
        assert!(bytes.into_iter().eq((0..=255).chain([7])));
    }
}
