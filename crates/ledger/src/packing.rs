//! Compresses the JSON that the ledger has for every job.
//!
//! A record is too short to compress well by itself, so Zstandard is given typical records as its
//! dictionary. Stored records can be read only with the same dictionary: never change that file.

use std::cell::RefCell;
use std::io;

use serde::Serialize;
use zstd::bulk::{Compressor, Decompressor};

use crate::{LedgerError, Result};

const DICTIONARY: &[u8] = include_bytes!("packing-dictionary.txt");
const LEVEL: i32 = 3;
/// No record comes near this size, so a larger one is damaged.
const MAX_BYTES: u64 = 1 << 30;

thread_local! {
    static COMPRESSOR: RefCell<Option<Compressor<'static>>> = const { RefCell::new(None) };
    static DECOMPRESSOR: RefCell<Option<Decompressor<'static>>> = const { RefCell::new(None) };
}

fn compressor() -> io::Result<Compressor<'static>> {
    let mut compressor = Compressor::with_dictionary(LEVEL, DICTIONARY)?;
    compressor.include_checksum(true).map(|()| compressor)
}

pub(crate) fn pack_bytes(bytes: &[u8]) -> Result<Vec<u8>> {
    COMPRESSOR.with_borrow_mut(|kept| {
        let compressor = kept.take().map_or_else(compressor, Ok)?;
        Ok(kept.insert(compressor).compress(bytes)?)
    })
}

pub(crate) fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    pack_bytes(&serde_json::to_vec(value)?)
}

pub(crate) fn unpack(packed: &[u8]) -> Result<Vec<u8>> {
    let damaged = || LedgerError::Damaged("a record cannot be decompressed".to_owned());
    let size = zstd::zstd_safe::get_frame_content_size(packed).ok().flatten();
    let size = size.filter(|size| *size <= MAX_BYTES).ok_or_else(damaged)?;
    DECOMPRESSOR.with_borrow_mut(|kept| {
        let decompressor =
            kept.take().map_or_else(|| Decompressor::with_dictionary(DICTIONARY), Ok)?;
        kept.insert(decompressor).decompress(packed, size as usize).map_err(|_| damaged())
    })
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use super::*;

    #[test]
    fn dictionary_is_the_one_that_stored_records_need() {
        assert_eq!(Sha256::digest(DICTIONARY)[..4], [80, 154, 238, 154]);
    }

    #[test]
    fn change_of_any_byte_is_damage_or_has_no_effect() {
        let packed = pack(&"the script exited with code 0, and that is all").unwrap();
        let whole = unpack(&packed).unwrap();
        for place in 0..packed.len() {
            let mut changed = packed.clone();
            changed[place] ^= 1;
            match unpack(&changed) {
                Ok(bytes) => assert_eq!(bytes, whole),
                Err(error) => assert!(matches!(error, LedgerError::Damaged(_))),
            }
        }
    }
}
