//! Loopback ports that no concurrent test will take.
//!
//! A port from `bind(0)` can go to any outgoing connection before its server binds it, or while that server restarts.
//! So each process claims a block below the ephemeral range, by listening on the block's first port.

use std::net::{Ipv4Addr, TcpListener};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU16, Ordering};

const BLOCK: u16 = 500;

static CLAIM: LazyLock<(u16, TcpListener)> = LazyLock::new(|| {
    let mut starts = (12_000..32_000).step_by(BLOCK.into());
    starts.find_map(|start| Some((start, listen(start)?))).expect("a free block of loopback ports")
});

fn listen(port: u16) -> Option<TcpListener> {
    TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok()
}

pub fn free_port() -> u16 {
    static NEXT: AtomicU16 = AtomicU16::new(0);
    // Probing by connecting, because a probe's listener could live on for a moment in another thread's fork.
    (0..BLOCK)
        .map(|_| CLAIM.0 + 1 + NEXT.fetch_add(1, Ordering::Relaxed) % (BLOCK - 1))
        .find(|&port| std::net::TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err())
        .expect("a free loopback port")
}
