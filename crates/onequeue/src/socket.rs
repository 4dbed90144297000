//! The daemon's socket, under a name that fits however deep its directory lies.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};

use tokio::net::{UnixListener, UnixStream};

/// A socket's address holds 107 bytes. The name is good while the returned directory is open.
fn short_name(socket: &Path) -> io::Result<(File, PathBuf)> {
    let dir = File::open(socket.parent().unwrap_or(socket))?;
    let name = format!("/proc/self/fd/{}", dir.as_raw_fd());
    Ok((dir, Path::new(&name).join(socket.file_name().unwrap_or_default())))
}

/// The caller must own the ledger, so that a socket that is there is a dead daemon's.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(socket);
    let (_dir, name) = short_name(socket)?;
    UnixListener::bind(name)
}

/// Fails unless the daemon is the caller's own: it is about to be sent scripts and secrets.
pub async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let (_dir, name) = short_name(socket)?;
    let stream = UnixStream::connect(name).await?;
    if stream.peer_cred()?.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is another user's"));
    }
    Ok(stream)
}
