//! Tracks how many jobs a consumer can hold, and how many it holds now. `include/capacity.lua` shares the free room
//! between users, origins and lanes.

use std::collections::HashMap;

use serde::Serialize;

use super::{claim::ClaimedJob, ticket::Ticket};
use crate::model::lane::Lane;

/// A number of jobs, and the bytes of their records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Occupancy {
    pub slots: usize,
    pub bytes: usize,
}

#[derive(Clone, Serialize)]
pub struct Capacity {
    total: Occupancy,
    held: Occupancy,
    held_by_lane: HashMap<Lane, LaneOccupancy>,
    /// The crash count of each held job that has been in a crash.
    crashes: Vec<u32>,
}

#[derive(Clone, Default, Serialize)]
struct LaneOccupancy {
    #[serde(flatten)]
    held: Occupancy,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<Lane>,
}

impl Capacity {
    pub fn new(total: Occupancy) -> Self {
        Self { total, held: Occupancy::default(), held_by_lane: HashMap::new(), crashes: Vec::new() }
    }

    /// Returns whether there are now more slots than before.
    pub fn set_total_slots(&mut self, slots: usize) -> bool {
        std::mem::replace(&mut self.total.slots, slots) < slots
    }

    pub fn has_room(&self) -> bool {
        self.held.slots < self.total.slots && self.held.bytes < self.total.bytes
    }

    /// A job counts for at most half of the bytes, as it does in `include/claimed.lua`.
    fn bytes_of(&self, ticket: &Ticket) -> usize {
        ticket.bytes.min(self.total.bytes / 2)
    }

    pub fn hold(&mut self, ClaimedJob { ticket, origin, .. }: &ClaimedJob) {
        let bytes = self.bytes_of(ticket);
        let lane = self.held_by_lane.entry(ticket.lane.clone()).or_default();
        if origin.is_some() {
            lane.origin.clone_from(origin);
        }
        for held in [&mut self.held, &mut lane.held] {
            held.slots += 1;
            held.bytes += bytes;
        }
        self.crashes.extend(Some(ticket.crashes).filter(|crashes| *crashes > 0));
    }

    pub fn release(&mut self, ticket: &Ticket) {
        let bytes = self.bytes_of(ticket);
        let Some(lane) = self.held_by_lane.get_mut(&ticket.lane) else { return };
        for held in [&mut self.held, &mut lane.held] {
            held.slots -= 1;
            held.bytes -= bytes;
        }
        if lane.held.slots == 0 {
            self.held_by_lane.remove(&ticket.lane);
        }
        if let Some(index) = self.crashes.iter().position(|crashes| *crashes == ticket.crashes) {
            self.crashes.swap_remove(index);
        }
    }
}
