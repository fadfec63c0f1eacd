use std::collections::HashMap;

use serde::Serialize;

use super::Episode;
use super::checker::{Kind, Violation};
use super::history::{History, Outcome};
use crate::domain::Time;

#[derive(Debug, Serialize)]
pub struct Report {
    pub rows: Vec<Row>,
    /// Empty if every promise held.
    pub failures: Vec<String>,
}

/// What happened from one episode's start to the next one's.
#[derive(Debug, Default, Serialize)]
pub struct Row {
    pub faults: Vec<String>,
    pub accepted: usize,
    pub unknown: usize,
    pub lost: usize,
    /// Orders that were only ever `202`, in a Redis whose data was destroyed.
    pub lost_with_redis: usize,
    pub duplicated: usize,
    pub oversold: usize,
    pub stranded: usize,
    /// From the lifting of the fault until every instance stored an order again. `None` if the next
    /// fault came first.
    pub seconds_to_recover: Option<f64>,
}

impl Report {
    pub(super) fn new(episodes: &[Episode], history: &History, violations: &[Violation]) -> Self {
        let row = |(index, episode): (usize, &Episode)| {
            let is_undisturbed = |recovered: &Time| {
                episodes.get(index + 1).is_none_or(|next| *recovered <= next.began)
            };
            let recovered = episode.recovered.filter(is_undisturbed);
            Row {
                faults: episode.faults.iter().map(ToString::to_string).collect(),
                seconds_to_recover: recovered
                    .map(|recovered| (recovered - episode.lifted).as_seconds_f64()),
                ..Row::default()
            }
        };
        let mut rows: Vec<_> = episodes.iter().enumerate().map(row).collect();
        let mut count = |at: Time, column: fn(&mut Row) -> &mut usize| {
            let index = episodes.partition_point(|episode| episode.began <= at).saturating_sub(1);
            rows.get_mut(index).into_iter().for_each(|row| *column(row) += 1);
        };

        let mut first_told = HashMap::new();
        for attempt in &history.attempts {
            match attempt.outcome {
                Outcome::Won { order, .. } => {
                    _ = first_told.entry(order).or_insert(attempt.answered)
                }
                Outcome::Unknown => count(attempt.answered, |row| &mut row.unknown),
                Outcome::Refused(_) => {}
            }
        }
        first_told.into_values().for_each(|at| count(at, |row| &mut row.accepted));
        for violation in violations {
            match violation.kind {
                Kind::Lost => count(violation.at, |row| &mut row.lost),
                Kind::LostWithRedis => count(violation.at, |row| &mut row.lost_with_redis),
                Kind::Duplicated => count(violation.at, |row| &mut row.duplicated),
                Kind::Oversold => count(violation.at, |row| &mut row.oversold),
                Kind::Stranded => count(violation.at, |row| &mut row.stranded),
                Kind::Denied
                | Kind::Phantom
                | Kind::Revived
                | Kind::Rebuilt
                | Kind::Redrawn
                | Kind::Overtaken => {}
            }
        }

        let broken = violations.iter().filter(|violation| !violation.kind.is_excused());
        Self {
            rows,
            failures: broken
                .map(|violation| {
                    format!("{}: {} at {}", violation.kind, violation.what, violation.at)
                })
                .collect(),
        }
    }
}
