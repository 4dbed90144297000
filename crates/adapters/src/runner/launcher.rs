//! The one part of site mode that keeps root. All that it reads is a uid and a socket, for which it
//! starts an agent. The agent becomes that user before it reads from the socket.

use std::ffi::CString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use nix::unistd::{Uid, User, initgroups, setgid, setuid};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};

use super::agent::AGENT;

const NOBODY: u32 = 65534;

/// The daemon's end.
pub struct Launcher(OwnedFd);

/// The launcher's end, and the daemon's.
pub fn channel() -> io::Result<(OwnedFd, OwnedFd)> {
    Ok(socketpair(AddressFamily::UNIX, SocketType::SEQPACKET, SocketFlags::CLOEXEC, None)?)
}

impl Launcher {
    /// Takes the channel off stdin, so that no child inherits it.
    pub fn from_stdin() -> io::Result<Self> {
        let channel = io::stdin().as_fd().try_clone_to_owned()?;
        nix::unistd::dup2_stdin(std::fs::File::open("/dev/null")?)?;
        Ok(Self(channel))
    }

    /// Gives a socket to a new agent of that user's.
    pub(crate) fn start(&self, uid: u32) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let (sockets, mut space) = ([theirs.as_fd()], [MaybeUninit::uninit(); 64]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        sendmsg(&self.0, &[IoSlice::new(&uid.to_ne_bytes())], &mut control, SendFlags::NOSIGNAL)?;
        Ok(ours)
    }
}

/// Serves the daemon, which runs as `service`, until that closes the channel.
pub fn serve(channel: &OwnedFd, service: Uid) -> io::Result<()> {
    loop {
        let (mut uid, mut space) = ([0; 4], [MaybeUninit::uninit(); 64]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            recvmsg(
                channel,
                &mut [IoSliceMut::new(&mut uid)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        };
        if rustix::io::retry_on_intr(receive)?.bytes != uid.len() {
            return Ok(());
        }
        let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next() else {
            continue;
        };
        let Some(socket) = sockets.next() else { continue };
        let mut agent = Command::new("/proc/self/exe");
        agent.arg0("oq-agent").args([
            AGENT,
            &u32::from_ne_bytes(uid).to_string(),
            &service.to_string(),
        ]);
        agent
            .env_clear()
            .current_dir("/")
            .stdin(socket)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // If this fails the socket closes, which the daemon reports.
        if let Ok(mut agent) = agent.spawn() {
            let _ = std::thread::Builder::new().spawn(move || agent.wait());
        }
    }
}

/// The account of that uid, unless it is root's, the service's or another of the system's own.
pub fn ordinary_user(uid: u32, service: Uid) -> Result<User, String> {
    let definitions = std::fs::read_to_string("/etc/login.defs").unwrap_or_default();
    let least =
        definitions.lines().find_map(|line| line.strip_prefix("UID_MIN")?.trim().parse().ok());
    match User::from_uid(uid.into()) {
        Ok(Some(user))
            if uid < least.unwrap_or(1000).max(1) || [NOBODY, service.as_raw()].contains(&uid) =>
        {
            Err(format!(
                "{} is root or a system account, which Onequeue does not act as",
                user.name
            ))
        }
        Ok(Some(user)) => Ok(user),
        Ok(None) => Err("the user has no account on the daemon's host".to_owned()),
        Err(error) => Err(format!("the user's account cannot be looked up: {error}")),
    }
}

/// Gives up root for good.
pub fn become_user(user: &User) -> io::Result<()> {
    initgroups(&CString::new(user.name.as_str())?, user.gid)?;
    Ok(setgid(user.gid).and_then(|()| setuid(user.uid))?)
}
