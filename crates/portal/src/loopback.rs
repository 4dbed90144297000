//! Tells which account on this host has made a TCP connection.

use std::net::{IpAddr, SocketAddr};

use onequeue_server::listen::Peer;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

// The numbers and the layouts are those of sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
const REQUEST_BYTES: u32 = 72;
/// Offsets in the answer, which is a `nlmsghdr` and then an `inet_diag_msg`.
const TYPE_AT: usize = 4;
const STATE_AT: usize = 17;
const UID_AT: usize = 80;
const INODE_AT: usize = 84;

/// Bounds the threads that strangers can keep busy.
static LOOKUPS: Semaphore = Semaphore::const_new(4);

struct Socket {
    uid: u32,
    inode: u64,
}

fn padded(address: SocketAddr) -> Vec<u8> {
    match address.ip() {
        IpAddr::V4(ip) => [&ip.octets()[..], &[0; 12]].concat(),
        IpAddr::V6(ip) => ip.octets().to_vec(),
    }
}

/// Asks for the one socket, which takes no longer on a host with many.
fn ask_kernel(theirs: SocketAddr, ours: SocketAddr) -> Option<Socket> {
    let family = if theirs.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let request: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8], // No sequence number or sender.
        &[u8::try_from(family.as_raw()).ok()?, IPPROTO_TCP, 0, 0],
        &[0xff; 4], // Any state.
        &theirs.port().to_be_bytes(),
        &ours.port().to_be_bytes(),
        &padded(theirs),
        &padded(ours),
        &[0; 4],    // Any interface.
        &[0xff; 8], // No socket cookie.
    ];
    let (kind, protocol) = (SocketType::DGRAM, Some(netlink::SOCK_DIAG));
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)
            .ok()?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut answer = [0; 1024];
    rustix::net::recv(&kernel, &mut answer, RecvFlags::DONTWAIT).ok()?;
    let number = |at: usize| Some(u32::from_ne_bytes(*answer.get(at..)?.first_chunk()?));
    // If there is no such connection, the kernel answers with an error, or with a listener on that port.
    let is_found = answer[TYPE_AT..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && answer[STATE_AT] != TCP_LISTEN;
    is_found.then_some(Socket { uid: number(UID_AT)?, inode: number(INODE_AT)?.into() })
}

/// Reads the table of all sockets, for a kernel that has no sock_diag.
fn search_table(theirs: SocketAddr, ours: SocketAddr) -> Option<Socket> {
    let tables = [procfs::net::tcp, procfs::net::tcp6];
    let mut rows = tables.into_iter().flat_map(|read| read().unwrap_or_default());
    let row =
        rows.find(|row| (plain(row.local_address), plain(row.remote_address)) == (theirs, ours))?;
    Some(Socket { uid: row.uid, inode: row.inode })
}

/// An IPv4 address in its own form, also where an IPv6 socket has it.
fn plain(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn owner(theirs: SocketAddr, ours: SocketAddr) -> Option<u32> {
    let socket = ask_kernel(theirs, ours).or_else(|| search_table(theirs, ours))?;
    // A socket that its process has closed has no inode, and is listed as root's.
    (socket.inode != 0).then_some(socket.uid)
}

/// The peer at `theirs`, with its uid if it has come over loopback.
pub(super) async fn peer(stream: &TcpStream, theirs: SocketAddr) -> Peer {
    let look_up = async {
        let ours = stream.local_addr().ok().filter(|_| plain(theirs).ip().is_loopback())?;
        let _turn = LOOKUPS.acquire().await;
        tokio::task::spawn_blocking(move || owner(plain(theirs), plain(ours))).await.ok()?
    };
    look_up.await.map_or(Peer::Afar(theirs), |uid| Peer::Loopback(theirs, uid))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn connection_has_an_owner_only_while_it_is_open() {
        // Not every host has IPv6.
        for listener in ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind) {
            let ours = listener.local_addr().unwrap();
            let client = TcpStream::connect(ours).unwrap();
            let (_accepted, theirs) = listener.accept().unwrap();
            assert_eq!(owner(theirs, ours), Some(nix::unistd::geteuid().as_raw()));
            let inode = nix::sys::stat::fstat(&client).unwrap().st_ino;
            assert_eq!(ask_kernel(theirs, ours).unwrap().inode, inode);
            // The table can skip a row if it changes while it is read.
            assert_eq!((0..10).find_map(|_| search_table(theirs, ours)).unwrap().inode, inode);
            assert!(ask_kernel(ours, SocketAddr::new(ours.ip(), 1)).is_none());
            drop(client);
            assert_eq!(owner(theirs, ours), None);
        }
    }
}
