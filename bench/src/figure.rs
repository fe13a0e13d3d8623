//! What a trial measures.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Figures = BTreeMap<Figure, f64>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Figure {
    /// User and system time of all the client's threads, for one operation.
    Cpu,
    Rate,
    P50,
    P99,
    PeakMemory,
    MemoryAboveIdle,
    MemoryPerStream,
    /// Operations in flight, divided by the share of one core that they took.
    StreamsPerThread,
}

impl Figure {
    pub fn unit(self) -> &'static str {
        match self {
            Self::Cpu => "µs CPU",
            Self::Rate => "runs/s",
            Self::P50 => "ms, p50",
            Self::P99 => "ms, p99",
            Self::PeakMemory => "MB at peak",
            Self::MemoryAboveIdle => "MB above idle",
            Self::MemoryPerStream => "KB a stream",
            Self::StreamsPerThread => "streams",
        }
    }

    /// Above 1 when `ours` is the better of the two.
    pub fn ratio(self, ours: f64, theirs: f64) -> f64 {
        match self {
            Self::Rate | Self::StreamsPerThread => ours / theirs,
            _ => theirs / ours,
        }
    }
}

/// The value that `share` of `values` do not exceed.
pub fn percentile(values: &mut [f64], share: f64) -> Option<f64> {
    values.sort_by(f64::total_cmp);
    let rank = (values.len() as f64 * share).ceil() as usize;
    values.get(rank.saturating_sub(1)).copied()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ratio_above_one_is_in_our_favour() {
        assert_eq!(Figure::Cpu.ratio(10.0, 30.0), 3.0);
        assert_eq!(Figure::Rate.ratio(10.0, 40.0), 0.25);
    }

    #[test]
    fn percentiles_go_by_rank() {
        assert_eq!(percentile(&mut [9.0, 1.0, 2.0], 0.5), Some(2.0));
        assert_eq!(percentile(&mut Vec::from_iter((1..=200).map(f64::from)), 0.99), Some(198.0));
        assert_eq!(percentile(&mut [], 0.5), None);
    }
}
