//! What the portal knows about a request before it knows the user.

use std::net::IpAddr;

#[derive(Clone, Copy, Debug)]
pub struct PortalAddress {
    pub port: u16,
    /// The random part of a personal portal's host name, if the portal uses one.
    pub private_name: Option<u64>,
}

/// A browser that is not authenticated yet.
pub struct Visitor {
    /// The address at which the request reached the portal.
    pub portal: PortalAddress,
    /// The address that the request came from.
    pub address: IpAddr,
    /// The user who made the connection, if the connection came over loopback.
    pub uid: Option<u32>,
    /// The secrets in the request's session cookies.
    pub cookies: Vec<String>,
}
