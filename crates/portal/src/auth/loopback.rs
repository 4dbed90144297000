//! Finds the user on this host who has made a TCP connection.

use std::net::{IpAddr, SocketAddr};

use onequeue_server::listen::Peer;
use rustix::net::{AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType, netlink};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

// These constants and message layouts are defined in sock_diag(7).
const SOCK_DIAG_BY_FAMILY: u16 = 20;
const NLM_F_REQUEST: u16 = 1;
const IPPROTO_TCP: u8 = 6;
const TCP_LISTEN: u8 = 10;
const REQUEST_BYTES: u32 = 72;
/// Offsets in the kernel's reply, which is a `nlmsghdr` followed by an `inet_diag_msg`.
const TYPE_OFFSET: usize = 4;
const STATE_OFFSET: usize = 17;
const UID_OFFSET: usize = 80;
const INODE_OFFSET: usize = 84;

/// Limits the threads that unauthenticated clients can keep busy.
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

/// Looks up one socket with sock_diag, which stays fast on a host with many sockets.
fn ask_kernel(client_address: SocketAddr, server_address: SocketAddr) -> Option<Socket> {
    let family = if client_address.is_ipv4() { AddressFamily::INET } else { AddressFamily::INET6 };
    let request: [&[u8]; 12] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &NLM_F_REQUEST.to_ne_bytes(),
        &[0; 8], // No sequence number or sender.
        &[u8::try_from(family.as_raw()).ok()?, IPPROTO_TCP, 0, 0],
        &[0xff; 4], // Any state.
        &client_address.port().to_be_bytes(),
        &server_address.port().to_be_bytes(),
        &padded(client_address),
        &padded(server_address),
        &[0; 4],    // Any interface.
        &[0xff; 8], // No socket cookie.
    ];
    let kind = SocketType::DGRAM;
    let protocol = Some(netlink::SOCK_DIAG);
    let kernel =
        rustix::net::socket_with(AddressFamily::NETLINK, kind, SocketFlags::CLOEXEC, protocol)
            .ok()?;
    rustix::net::send(&kernel, &request.concat(), SendFlags::empty()).ok()?;
    let mut reply = [0; 1024];
    rustix::net::recv(&kernel, &mut reply, RecvFlags::DONTWAIT).ok()?;
    let number = |offset: usize| Some(u32::from_ne_bytes(*reply.get(offset..)?.first_chunk()?));
    // If there is no such connection, the kernel answers with an error, or with a listener on that port.
    let is_found = reply[TYPE_OFFSET..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes())
        && reply[STATE_OFFSET] != TCP_LISTEN;
    is_found.then_some(Socket { uid: number(UID_OFFSET)?, inode: number(INODE_OFFSET)?.into() })
}

/// Reads the table of all sockets, for a kernel that has no sock_diag.
fn search_table(client_address: SocketAddr, server_address: SocketAddr) -> Option<Socket> {
    let tables = [procfs::net::tcp, procfs::net::tcp6];
    let mut rows = tables.into_iter().flat_map(|read| read().unwrap_or_default());
    let row = rows.find(|row| {
        (canonical(row.local_address), canonical(row.remote_address))
            == (client_address, server_address)
    })?;
    Some(Socket { uid: row.uid, inode: row.inode })
}

/// Converts an IPv4-mapped IPv6 address to plain IPv4.
fn canonical(address: SocketAddr) -> SocketAddr {
    SocketAddr::new(address.ip().to_canonical(), address.port())
}

fn owner(client_address: SocketAddr, server_address: SocketAddr) -> Option<u32> {
    let socket = ask_kernel(client_address, server_address)
        .or_else(|| search_table(client_address, server_address))?;
    // A socket that its process has closed has no inode, and is listed as root's.
    (socket.inode != 0).then_some(socket.uid)
}

/// Returns the peer at `client_address`, with its uid if it connected over loopback.
pub(crate) async fn peer(stream: &TcpStream, client_address: SocketAddr) -> Peer {
    let look_up = async {
        if !canonical(client_address).ip().is_loopback() {
            return None;
        }
        let server_address = stream.local_addr().ok()?;
        let _permit = LOOKUPS.acquire().await;
        tokio::task::spawn_blocking(move || {
            owner(canonical(client_address), canonical(server_address))
        })
        .await
        .ok()?
    };
    look_up.await.map_or(Peer::Remote(client_address), |uid| Peer::Loopback(client_address, uid))
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn connection_has_an_owner_only_while_it_is_open() {
        // Not every host has IPv6.
        for listener in ["127.0.0.1:0", "[::1]:0"].into_iter().flat_map(TcpListener::bind) {
            let server_address = listener.local_addr().unwrap();
            let client = TcpStream::connect(server_address).unwrap();
            let (_accepted, client_address) = listener.accept().unwrap();
            assert_eq!(
                owner(client_address, server_address),
                Some(nix::unistd::geteuid().as_raw())
            );
            let inode = nix::sys::stat::fstat(&client).unwrap().st_ino;
            assert_eq!(ask_kernel(client_address, server_address).unwrap().inode, inode);
            // The table can skip a row if it changes while it is read.
            assert_eq!(
                (0..10).find_map(|_| search_table(client_address, server_address)).unwrap().inode,
                inode
            );
            assert!(ask_kernel(server_address, SocketAddr::new(server_address.ip(), 1)).is_none());
            drop(client);
            assert_eq!(owner(client_address, server_address), None);
        }
    }
}
