use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::Range;
use std::path::Path;
use std::{fmt, fs};

use anyhow::{Context, Result};
use tokio::net::TcpSocket;

/// Below the ranges from which Linux and macOS number outgoing connections, one of which could otherwise take the
/// port of a node that is about to start or restart.
const PORTS: Range<u16> = 20_000..30_000;
const TRIES: usize = 1_000;

/// A loopback TCP port that stays free for one process to listen on, however often that process restarts.
///
/// The claim is the UDP port of the same number. Every other `Port` on the machine respects it, and it needs no
/// clean-up after a crash.
#[derive(Debug)]
pub struct Port {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl Port {
    pub fn reserve() -> Result<Self> {
        (0..TRIES)
            .find_map(|_| Self::claim(SocketAddr::from((Ipv4Addr::LOCALHOST, rand::random_range(PORTS)))).ok())
            .with_context(|| format!("no loopback port in {PORTS:?} is free"))
    }

    /// The port that `file` names, or else a new one, which is written there.
    pub(crate) fn noted_in(file: &Path) -> Result<Self> {
        if let Ok(address) = fs::read_to_string(file) {
            let taken = || format!("{address}, which {} names, is in use; stop what uses it", file.display());
            return Self::claim(address.parse()?).with_context(taken);
        }
        let port = Self::reserve()?;
        fs::write(file, port.to_string())?;
        Ok(port)
    }

    pub fn number(&self) -> u16 {
        self.address.port()
    }

    fn claim(address: SocketAddr) -> std::io::Result<Self> {
        let claim = UdpSocket::bind(address)?;
        // The probe does not listen: a child that another thread is spawning holds a copy of it for a moment.
        let probe = TcpSocket::new_v4()?;
        probe.set_reuseaddr(true)?;
        probe.bind(address)?;
        Ok(Self { address, _claim: claim })
    }
}

/// As `HOST:PORT`.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}
