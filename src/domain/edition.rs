use serde::{Deserialize, Serialize};

use super::{Amount, CampaignId, Label, Terms, TermsChange, Time};

/// The terms that an order keeps as they were when it was won, beside its price.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub title: Label,
    pub shop_id: Option<Label>,
    pub face_value: Option<Amount>,
    pub campaign_id: Option<CampaignId>,
    pub valid_from: Option<Time>,
    pub valid_until: Option<Time>,
    pub valid_for_days: Option<i64>,
    pub refund_unused: bool,
}

impl Edition {
    pub fn of(terms: &Terms) -> Self {
        let Terms {
            title,
            shop_id,
            face_value,
            campaign_id,
            valid_from,
            valid_until,
            valid_for_days,
            refund_unused,
            ..
        } = terms.clone();
        Self {
            title,
            shop_id,
            face_value,
            campaign_id,
            valid_from,
            valid_until,
            valid_for_days,
            refund_unused,
        }
    }

    pub fn added_to(self, others: TermsChange) -> TermsChange {
        TermsChange {
            title: Some(self.title),
            shop_id: Some(self.shop_id),
            face_value: Some(self.face_value),
            valid_from: Some(self.valid_from),
            valid_until: Some(self.valid_until),
            valid_for_days: Some(self.valid_for_days),
            refund_unused: Some(self.refund_unused),
            ..others
        }
    }
}
