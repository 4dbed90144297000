//! The launcher: the loop that stays root, and starts one process for each of the daemon's requests.

use std::io::{self, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::unistd::Uid;
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SocketFlags, SocketType,
    recvmsg, socketpair,
};

use crate::{Cgroup, Request};

/// Returns the launcher's end and the daemon's end of a new channel.
pub(crate) fn channel() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

/// Serves the daemon until it closes the channel or sends something that is no request. `service`
/// is the daemon's user.
pub(crate) fn serve(channel: &OwnedFd, service: Uid) -> io::Result<()> {
    Cgroup::remove_those_of_ended_agents();
    loop {
        let mut message = [0; Request::MAX_BYTES];
        let mut space = [MaybeUninit::uninit(); 64];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            let mut buffers = [IoSliceMut::new(&mut message)];
            recvmsg(channel, &mut buffers, &mut control, RecvFlags::CMSG_CLOEXEC)
        };
        let length = rustix::io::retry_on_intr(receive)?.bytes;
        let Some(request) = message.get(..length).and_then(Request::parse) else {
            return Ok(());
        };
        if let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next()
            && let Some(socket) = sockets.next()
        {
            start(request, socket, service);
        }
    }
}

/// If the process cannot be started, the socket closes, and the daemon reports the failure.
fn start(request: Request, socket: OwnedFd, service: Uid) {
    let mut command = Command::new("/proc/self/exe");
    command.arg0("oq-agent").args(request.arguments(service)).env_clear().current_dir("/");
    command.stdin(socket).stdout(Stdio::null()).stderr(Stdio::null());
    let Ok(mut child) = command.spawn() else { return };
    let _ = std::thread::Builder::new().spawn(move || {
        let _ = child.wait();
        if let Request::Agent { memory_mb: Some(_), .. } = request {
            Cgroup::remove(&Cgroup::name_for_agent(child.id()));
        }
    });
}
