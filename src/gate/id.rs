use std::fmt;
use std::str::FromStr;

use crate::domain::{CampaignId, Invalid, Shard, VoucherId, serde_as_string};

/// Whose gate it is. The text is part of key names and of messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum GateId {
    Campaign(CampaignId),
    Voucher(VoucherId),
}

impl GateId {
    pub fn voucher(self) -> Option<VoucherId> {
        if let Self::Voucher(id) = self { Some(id) } else { None }
    }

    pub fn campaign(self) -> Option<CampaignId> {
        if let Self::Campaign(id) = self { Some(id) } else { None }
    }

    pub fn shard(self) -> Shard {
        match self {
            Self::Campaign(id) => id.shard(),
            Self::Voucher(id) => id.shard(),
        }
    }
}

impl From<VoucherId> for GateId {
    fn from(id: VoucherId) -> Self {
        Self::Voucher(id)
    }
}

impl From<CampaignId> for GateId {
    fn from(id: CampaignId) -> Self {
        Self::Campaign(id)
    }
}

impl fmt::Display for GateId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Campaign(id) => write!(f, "c{id}"),
            Self::Voucher(id) => id.fmt(f),
        }
    }
}

impl FromStr for GateId {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        match text.strip_prefix('c') {
            Some(id) => id.parse().map(Self::Campaign),
            None => text.parse().map(Self::Voucher),
        }
    }
}

serde_as_string!(GateId);
