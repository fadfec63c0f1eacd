use serde::{Deserialize, Serialize};

use super::{Amount, CampaignId, Label, Terms, TermsChange};

/// The terms that an order keeps as they were when it was won, beside its price.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Edition {
    pub title: Label,
    pub shop_id: Option<Label>,
    pub face_value: Option<Amount>,
    pub campaign_id: Option<CampaignId>,
}

impl Edition {
    pub fn of(terms: &Terms) -> Self {
        let Terms { title, shop_id, face_value, campaign_id, .. } = terms.clone();
        Self { title, shop_id, face_value, campaign_id }
    }

    pub fn added_to(self, others: TermsChange) -> TermsChange {
        TermsChange {
            title: Some(self.title),
            shop_id: Some(self.shop_id),
            face_value: Some(self.face_value),
            ..others
        }
    }
}
