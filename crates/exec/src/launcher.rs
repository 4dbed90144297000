//! The daemon's end of its channel to the root launcher.

use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use onequeue_root_launcher::Request;
use onequeue_root_launcher::account_check::AccountVerdict;

use crate::agent::{receive_line, socket};
use crate::descriptors;

pub struct Launcher(OwnedFd);

impl From<OwnedFd> for Launcher {
    fn from(channel: OwnedFd) -> Self {
        Self(channel)
    }
}

impl Launcher {
    /// Returns a socket to a new agent of the user's. `memory_mb` is the limit of a local job.
    pub fn start_agent(&self, uid: u32, memory_mb: Option<u64>) -> io::Result<UnixStream> {
        self.send(Request::Agent { uid, memory_mb })
    }

    /// Asks whether the host would let the user log in from the address `from`.
    pub async fn check_account(self: Arc<Self>, uid: u32, from: IpAddr) -> AccountVerdict {
        let request = Request::CheckAccount { uid, from };
        let ask = async {
            let started = tokio::task::spawn_blocking(move || self.send(request)).await??;
            receive_line(&mut socket(started.as_fd())?).await
        };
        ask.await.unwrap_or_else(|_: io::Error| Err("the check gave no answer".to_owned()))
    }

    fn send(&self, request: Request) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        descriptors::send(&self.0, &request.to_bytes(), &[theirs.as_fd()])?;
        Ok(ours)
    }
}
