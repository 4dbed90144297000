//! Converts between the stored types and the domain types.
//!
//! The macros declare a stored type together with both of its conversions. The conversions name
//! every field and variant, so any change of the domain type stops the build until the stored type
//! has an answer to that change.

use std::collections::BTreeMap;

use jiff::Timestamp;

/// The stored form of the domain type `D`.
pub(super) trait Stored<D> {
    fn store(value: &D) -> Self;
    fn load(self) -> D;
}

/// Declares the stored form of a struct. A field is `name: Type`, or `stored_name as domain_name:
/// Type` where the two names differ.
macro_rules! stored_struct {
    (
        $(#[$attribute:meta])*
        struct $stored:ident for $domain:path {
            $($(#[$field_attribute:meta])* $key:ident $(as $field:ident)?: $type:ty,)*
        }
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        $(#[$attribute])*
        pub(super) struct $stored {
            $($(#[$field_attribute])* $key: $type,)*
        }

        const _: () = {
            use $crate::stored::convert::Stored;
            type Domain = $domain;

            impl Stored<Domain> for $stored {
                fn store(value: &Domain) -> Self {
                    let Domain { $($($field:)? $key,)* } = value;
                    Self { $($key: Stored::store($key),)* }
                }

                fn load(self) -> Domain {
                    $(let $key = Stored::load(self.$key);)*
                    Domain { $($($field:)? $key,)* }
                }
            }
        };
    };
}

/// Declares the stored form of an enum whose variants hold no data. A variant is `Name`, or
/// `StoredName as DomainName` where the two names differ. JSON has the stored name in snake case.
macro_rules! stored_enum {
    (
        $(#[$attribute:meta])*
        enum $stored:ident for $domain:path {
            $($(#[$variant_attribute:meta])* $key:ident $(as $variant:ident)?,)*
        }
    ) => {
        #[derive(serde::Serialize, serde::Deserialize)]
        #[serde(rename_all = "snake_case")]
        $(#[$attribute])*
        pub(super) enum $stored {
            $($(#[$variant_attribute])* $key,)*
        }

        const _: () = {
            use $crate::stored::convert::{Stored, domain_variant};
            type Domain = $domain;

            impl Stored<Domain> for $stored {
                fn store(value: &Domain) -> Self {
                    match value {
                        $(domain_variant!(Domain, $key $(as $variant)?) => Self::$key,)*
                    }
                }

                fn load(self) -> Domain {
                    match self {
                        $(Self::$key => domain_variant!(Domain, $key $(as $variant)?),)*
                    }
                }
            }
        };
    };
}

macro_rules! domain_variant {
    ($domain:ident, $key:ident) => {
        $domain::$key
    };
    ($domain:ident, $key:ident as $variant:ident) => {
        $domain::$variant
    };
}

pub(super) use {domain_variant, stored_enum, stored_struct};

macro_rules! stored_unchanged {
    ($($type:ty),*) => {$(
        impl Stored<$type> for $type {
            fn store(value: &$type) -> Self {
                value.clone()
            }

            fn load(self) -> $type {
                self
            }
        }
    )*};
}

stored_unchanged!(bool, i32, i64, u32, u64, usize, f32, String, Timestamp);

impl<D, S: Stored<D>> Stored<Box<D>> for S {
    fn store(value: &Box<D>) -> Self {
        <S as Stored<D>>::store(value)
    }

    fn load(self) -> Box<D> {
        Box::new(<S as Stored<D>>::load(self))
    }
}

impl<D, S: Stored<D>> Stored<Option<D>> for Option<S> {
    fn store(value: &Option<D>) -> Self {
        value.as_ref().map(S::store)
    }

    fn load(self) -> Option<D> {
        self.map(S::load)
    }
}

impl<D, S: Stored<D>> Stored<Vec<D>> for Vec<S> {
    fn store(values: &Vec<D>) -> Self {
        values.iter().map(S::store).collect()
    }

    fn load(self) -> Vec<D> {
        self.into_iter().map(S::load).collect()
    }
}

impl<D1, D2, S1: Stored<D1>, S2: Stored<D2>> Stored<(D1, D2)> for (S1, S2) {
    fn store((first, second): &(D1, D2)) -> Self {
        (S1::store(first), S2::store(second))
    }

    fn load(self) -> (D1, D2) {
        (self.0.load(), self.1.load())
    }
}

impl<DK: Ord, DV, SK: Stored<DK> + Ord, SV: Stored<DV>> Stored<BTreeMap<DK, DV>>
    for BTreeMap<SK, SV>
{
    fn store(map: &BTreeMap<DK, DV>) -> Self {
        map.iter().map(|(key, value)| (SK::store(key), SV::store(value))).collect()
    }

    fn load(self) -> BTreeMap<DK, DV> {
        self.into_iter().map(|(key, value)| (key.load(), value.load())).collect()
    }
}

/// For `skip_serializing_if`, on a count or a flag that most records leave at its default.
pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
