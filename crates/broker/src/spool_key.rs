//! The secret with which a ledger signs what it leaves in the spool. Users can write to their spools,
//! and two ledgers can share one.

use hmac::{Hmac, Mac};
use onequeue_auth::sha256;
use onequeue_ledger::{Ledger, LedgerError};
use sha2::Sha256;

const BOOKMARK: &str = "spool-key";

pub(crate) struct SpoolKey(String);

impl SpoolKey {
    /// Returns the ledger's key, and makes it if there is none yet.
    pub async fn of(ledger: &Ledger) -> Result<Self, LedgerError> {
        if let Some(key) = ledger.read(|records| records.bookmark(BOOKMARK)).await? {
            return Ok(Self(key));
        }
        let key = format!("{}{}", onequeue_spool::random_id(), onequeue_spool::random_id());
        let write = ledger.write(move |transaction| {
            transaction.put_bookmark(BOOKMARK, &key)?;
            Ok(Self(key))
        });
        write.await
    }

    /// Returns a name for the ledger that does not reveal the key.
    pub fn ledger_name(&self) -> String {
        format!("{:.12}", sha256(&self.0))
    }

    fn signature(&self, text: &str) -> Option<String> {
        let mac = Hmac::<Sha256>::new_from_slice(self.0.as_bytes()).ok()?;
        Some(format!("{:x}", mac.chain_update(text).finalize().into_bytes()))
    }

    /// Returns a line with the signature, followed by the text.
    pub fn sign(&self, text: &str) -> Option<String> {
        Some(format!("{}\n{text}", self.signature(text)?))
    }

    pub fn has_signed(&self, signed: &str) -> bool {
        // Comparing digests keeps the time that this takes from telling the right signature.
        signed.split_once('\n').is_some_and(|(signature, text)| {
            self.signature(text).is_some_and(|right| sha256(right) == sha256(signature))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn signature_holds_only_for_the_same_text_and_ledger() {
        let key = SpoolKey("one".to_owned());
        let signed = key.sign("uid 7").unwrap();
        assert!(key.has_signed(&signed));
        assert!(!key.has_signed(&signed.replace("uid 7", "uid 0")));
        assert!(!key.has_signed("uid 7"));
        assert!(!SpoolKey("two".to_owned()).has_signed(&signed));
    }
}
