//! The JSON in which jobs, requests and trends are stored.
//!
//! The types here mirror those of `onequeue_model`, which can therefore be renamed and reshaped
//! without a migration. Every later version must read what this one writes: never rename or remove
//! a stored field or variant, and give each new field a default.

mod array;
mod attempt;
mod convert;
mod file_name;
mod job;
mod kind;
mod phase;
mod request;
mod routing;
mod trend;

#[cfg(test)]
mod tests;

use convert::Stored;
pub use job::record_bytes;
use onequeue_model::trend::Trend;
use onequeue_model::{Job, Request};
pub(crate) use request::SplitRequest;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Gives a domain value the JSON of its stored form: `Json(&job)` is written, and `Json<Job>` is
/// read.
pub struct Json<T>(pub T);

macro_rules! json_through {
    ($domain:ty, $stored:ty) => {
        impl Serialize for Json<&$domain> {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                <$stored>::store(self.0).serialize(serializer)
            }
        }

        impl<'de> Deserialize<'de> for Json<$domain> {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                Ok(Self(<$stored>::deserialize(deserializer)?.load()))
            }
        }
    };
}

json_through!(Job, job::Job);
json_through!(Request, request::Request);
json_through!(Trend, trend::Trend);
