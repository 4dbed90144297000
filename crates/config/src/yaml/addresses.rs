//! Deserializers for network addresses, whose errors say what form is expected.

use std::net::SocketAddr;

use serde::de::{Deserialize, Deserializer, Error, Unexpected};
use url::{ParseError, Url};

pub(crate) fn socket_address<'de, D: Deserializer<'de>>(source: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(source)?;
    let expected = "an IP address and a port, such as 127.0.0.1:8470";
    text.parse().map_err(|_| Error::invalid_value(Unexpected::Str(&text), &expected))
}

/// For a field that defaults to `None`. A key with no value never reaches this function.
pub(crate) fn optional_socket_address<'de, D: Deserializer<'de>>(
    source: D,
) -> Result<Option<SocketAddr>, D::Error> {
    socket_address(source).map(Some)
}

/// For a field that defaults to `None`. A key with no value never reaches this function.
pub(crate) fn optional_url<'de, D: Deserializer<'de>>(source: D) -> Result<Option<Url>, D::Error> {
    let text = String::deserialize(source)?;
    match Url::parse(&text) {
        Ok(url) => Ok(Some(url)),
        Err(ParseError::RelativeUrlWithoutBase) => {
            let expected = "a whole URL, such as https://hpc.example.org";
            Err(Error::invalid_value(Unexpected::Str(&text), &expected))
        }
        Err(error) => Err(Error::custom(format_args!("{error}: {text:?}"))),
    }
}
