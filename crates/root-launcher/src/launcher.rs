//! The one part of site mode that keeps root. All that it reads is a uid and a socket, for which it
//! starts an agent. The agent becomes that user before it reads from the socket. If an IP address
//! follows the uid, it starts a check of that user's account instead, which only writes to the socket.
//! If a limit on memory follows the uid, the agent makes a cgroup for a local job while it is root.

use std::ffi::CString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv6Addr};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use nix::unistd::{Uid, User, initgroups, setgid, setuid};
use rustix::net::{
    AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketFlags, SocketType, recvmsg, sendmsg, socketpair,
};

use super::agent::{AGENT, Reply, hear, socket};
use crate::local::Cgroup;

/// The hidden command of the `onequeue` binary that checks an account, and answers with an [`AccountVerdict`].
pub const CHECK_ACCOUNT: &str = "__check-account";
const MEMORY_OPTION: &str = "--memory-mb=";
const NOBODY: u32 = 65534;

/// Why the host does not let a user log in, if it does not. An error says why the check itself failed.
pub type AccountVerdict = Reply<Option<String>>;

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
        self.request(&uid.to_ne_bytes())
    }

    /// The same for the agent of a local job.
    pub(crate) fn start_limited(&self, uid: u32, memory_mb: Option<u64>) -> io::Result<UnixStream> {
        match memory_mb {
            Some(limit) => self.request(&[&uid.to_ne_bytes()[..], &limit.to_ne_bytes()].concat()),
            None => self.start(uid),
        }
    }

    /// Asks whether the host would let that user log in from that address.
    pub async fn check_account(self: Arc<Self>, uid: u32, from: IpAddr) -> AccountVerdict {
        let from = match from {
            IpAddr::V4(address) => address.to_ipv6_mapped(),
            IpAddr::V6(address) => address,
        };
        let message = [&uid.to_ne_bytes()[..], &from.octets()].concat();
        let ask = async {
            let started = tokio::task::spawn_blocking(move || self.request(&message)).await??;
            hear(&mut socket(started.as_fd())?).await
        };
        ask.await.unwrap_or_else(|_: io::Error| Err("the check gave no answer".to_owned()))
    }

    fn request(&self, message: &[u8]) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        let (sockets, mut space) = ([theirs.as_fd()], [MaybeUninit::uninit(); 64]);
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&sockets));
        sendmsg(&self.0, &[IoSlice::new(message)], &mut control, SendFlags::NOSIGNAL)?;
        Ok(ours)
    }
}

/// The arguments of the process that a message asks for. Gives nothing if it is no such message.
fn arguments_for(message: &[u8], service: Uid) -> Option<Vec<String>> {
    let (uid, rest) = message.split_first_chunk()?;
    let uid = u32::from_ne_bytes(*uid).to_string();
    if rest.is_empty() {
        return Some(vec![AGENT.to_owned(), uid, service.to_string()]);
    }
    if let Ok(limit) = rest.try_into().map(u64::from_ne_bytes) {
        return Some(vec![
            AGENT.to_owned(),
            uid,
            service.to_string(),
            format!("{MEMORY_OPTION}{limit}"),
        ]);
    }
    let from = Ipv6Addr::from(<[u8; 16]>::try_from(rest).ok()?).to_canonical();
    Some(vec![CHECK_ACCOUNT.to_owned(), uid, service.to_string(), from.to_string()])
}

/// Serves the daemon, which runs as `service`, until that closes the channel.
pub fn serve(channel: &OwnedFd, service: Uid) -> io::Result<()> {
    Cgroup::remove_those_of_ended_agents();
    loop {
        let (mut message, mut space) = ([0; 20], [MaybeUninit::uninit(); 64]);
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let receive = || {
            recvmsg(
                channel,
                &mut [IoSliceMut::new(&mut message)],
                &mut control,
                RecvFlags::CMSG_CLOEXEC,
            )
        };
        let length = rustix::io::retry_on_intr(receive)?.bytes;
        let Some(arguments) = message.get(..length).and_then(|it| arguments_for(it, service))
        else {
            return Ok(());
        };
        let Some(RecvAncillaryMessage::ScmRights(mut sockets)) = control.drain().next() else {
            continue;
        };
        let Some(socket) = sockets.next() else { continue };
        let has_cgroup = arguments.iter().any(|word| word.starts_with(MEMORY_OPTION));
        let mut agent = Command::new("/proc/self/exe");
        agent.arg0("oq-agent").args(arguments);
        agent
            .env_clear()
            .current_dir("/")
            .stdin(socket)
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        // If this fails the socket closes, which the daemon reports.
        if let Ok(mut agent) = agent.spawn() {
            let _ = std::thread::Builder::new().spawn(move || {
                let _ = agent.wait();
                if has_cgroup {
                    Cgroup::remove(&Cgroup::name_for_agent(agent.id()));
                }
            });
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
