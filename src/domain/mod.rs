//! What the product talks about, and the rules that need no I/O.

mod event;
mod id;
mod input;
mod money;
mod order;
mod page;
mod payment;
mod text;
mod voucher;

pub use event::{Delivery, DeliveryStatus, Event, Subject};
pub use id::{DeliveryId, EventId, OrderId, ParkedId, Shard, Tick, VoucherId};
pub use input::{FieldError, Invalid, Reason, parse_time};
pub use money::{Amount, Currency};
pub use order::{Order, OrderStatus, RedemptionCode};
pub use page::{Page, Paging};
pub use payment::{Payment, PaymentStatus};
pub use text::{Description, Label, Text, UserId};
pub use voucher::{Refusal, Terms, TermsChange, Voucher, VoucherState};

pub type Time = chrono::DateTime<chrono::Utc>;

/// Lets a type that has `Display` and `FromStr` travel as a string, checked on the way in.
macro_rules! serde_as_string {
    ($name:ty) => {
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_string;
