//! Binds and connects to the daemon's socket, however long its path is.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

use tokio::net::UnixStream;

/// Returns a short name for a socket, whose address holds only 107 bytes. The name is valid while
/// the returned directory is open.
fn short_name(socket: &Path) -> io::Result<(File, PathBuf)> {
    let dir = File::options()
        .read(true)
        .custom_flags(nix::libc::O_PATH)
        .open(socket.parent().unwrap_or(socket))?;
    let name = format!("/proc/self/fd/{}", dir.as_raw_fd());
    Ok((dir, Path::new(&name).join(socket.file_name().unwrap_or_default())))
}

/// Binds the socket. The caller must have checked that no daemon listens on an existing one.
pub fn listen(socket: &Path) -> io::Result<UnixListener> {
    let _ = std::fs::remove_file(socket);
    let (_dir, name) = short_name(socket)?;
    UnixListener::bind(name)
}

/// Fails unless the socket is the caller's own or root's, since the caller is about to send scripts
/// and secrets.
pub async fn connect(socket: &Path) -> io::Result<UnixStream> {
    let (_dir, name) = short_name(socket)?;
    let stream = UnixStream::connect(name).await?;
    if ![0, nix::unistd::geteuid().as_raw()].contains(&stream.peer_cred()?.uid()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is another user's"));
    }
    Ok(stream)
}
