//! What consumers do.

use std::sync::Arc;

use relayer_shared::{
    codec::units::Millis,
    model::{
        decision::{Decision, Next},
        event::EventKind,
        id::{Id, Partition},
        lane::Lane,
        mask::Mask,
        outcome::{Outcome, Response, State},
    },
    store::{BatchId, Capacity, Claimant, HandlerLease, Lease, Occupancy, SettleReply, Settlement, WantedEvents},
};

use super::state::{Entry, HANDLER, HOUR, Model, Place};

const DELIVERED: u8 = 0;
const UNREACHED: u8 = 11;

fn claimant() -> Claimant {
    Claimant { name: "model".into(), lease: HOUR }
}

impl Model {
    pub async fn claim(&mut self) {
        let (lease, slots) = (Lease::new(Partition(0)), self.random.usize(2..40));
        let token = lease.token.clone();
        let capacity = Capacity::new(Occupancy { slots, bytes: 1 << 20 });
        let claim = self.store.claim(&lease, &claimant(), &capacity).await.unwrap();
        assert!(claim.jobs.len() <= slots);
        for claimed in claim.jobs {
            let index = self.jobs.iter().position(|entry| entry.id == claimed.ticket.id).unwrap();
            let entry = &self.jobs[index];
            assert_eq!(
                (&entry.place, entry.attempts, &entry.job),
                (&Place::Waiting, claimed.ticket.attempts, claimed.job.as_ref().unwrap())
            );
            assert!(!self.paused.contains(&entry.lane));
            // A deleted channel's jobs are handed out with no limit, to be cancelled.
            let limit = if self.has_lost_channel(entry) { usize::MAX } else { entry.limit };
            let in_lane = |other: &&Entry| other.lane == entry.lane;
            let in_flight = self.jobs.iter().filter(in_lane).filter(|other| matches!(other.place, Place::Leased(_)));
            assert!(in_flight.count() < limit);
            assert!(limit > 1 || self.jobs[..index].iter().filter(in_lane).all(|older| older.place != Place::Waiting));
            self.jobs[index].place = Place::Leased(token.clone());
            self.claims.push((token.clone(), claimed.ticket.id));
            self.claimed.insert((token.clone(), claimed.ticket.id), claimed);
        }
    }

    pub fn has_lost_channel(&self, entry: &Entry) -> bool {
        entry.lane.channel().is_some_and(|id| self.store.catalog().by_id(id).is_none())
    }

    /// Also moves the job in the model, if it is still under this lease. Returns whether it was.
    fn settlement(&mut self, (token, id): &(Arc<str>, Id), choice: u8) -> (Settlement, bool) {
        let index = self.jobs.iter().position(|entry| entry.id == *id).unwrap();
        let (failure, wait) = (Outcome::failure("failed"), Millis(self.random.u64(..3)));
        let not_found = Response { status: 404, headers: None, body: None, truncated: false, wants_base64: false };
        let (outcome, next, end, kind) = match choice {
            _ if self.has_lost_channel(&self.jobs[index]) => {
                (failure, Next::Cancel, Some(State::Cancelled), "cancelled")
            }
            DELIVERED..4 => (Outcome::default(), Next::End, Some(State::Completed), "delivered"),
            4 => (Outcome { response: Some(not_found), error: None }, Next::End, Some(State::Completed), "rejected"),
            5 => (failure, Next::End, Some(State::Error), "failed"),
            6 => (Outcome::default(), Next::Postpone(wait), None, "postponed"),
            7 if self.random.bool() => (failure, Next::Suspend, None, "suspended"),
            _ => (failure, Next::Retry(wait), None, "retried"),
        };
        let (entry, is_tried) = (&mut self.jobs[index], !matches!(next, Next::Postpone(_) | Next::Suspend));
        let settlement = Settlement {
            claimed: self.claimed[&(token.clone(), *id)].clone(),
            decision: Decision { is_transport_failure: choice == UNREACHED, ..Decision::new(outcome, next) },
        };
        let is_current = entry.place == Place::Leased(token.clone());
        if is_current {
            entry.is_dead_letter = kind == "failed" || kind == "rejected" && entry.job.policy.persistence.is_none();
            let end = end.or(entry.is_cancelling.then_some(State::Cancelled));
            (entry.place, entry.attempts) =
                (end.map_or(Place::Waiting, Place::Ended), entry.attempts + u32::from(is_tried));
            self.note(kind);
        }
        (settlement, is_current)
    }

    /// The batch is sometimes sent twice, as after a lost reply.
    pub async fn settle(&mut self, claims: &[(Arc<str>, Id)], choice: u8) {
        let (mut settlements, mut stale) = (Vec::new(), 0);
        for claim in claims {
            let (settlement, is_current) = self.settlement(claim, choice);
            // A consumer settles each job of a lease once, so a stale outcome never shares a batch with a current one.
            if is_current || claims.len() == 1 {
                stale += usize::from(!is_current);
                settlements.push(settlement);
            }
        }
        self.settles += 1;
        let batch = BatchId { session: "model", number: self.settles };
        for _ in 0..self.random.u8(1..=2) {
            let reply =
                self.store.settle((Partition(0), batch), &settlements, &claimant(), &Mask::new(&[]), HOUR).await;
            assert_eq!(reply.unwrap(), SettleReply { stale, ..SettleReply::default() });
        }
    }

    pub async fn deliver(&mut self, claims: &[(Arc<str>, Id)]) {
        self.settle(claims, DELIVERED).await;
    }

    pub async fn settle_lease(&mut self, token: &Arc<str>, choice: u8) {
        let claims: Vec<_> = self.claims.iter().filter(|(other, _)| other == token).cloned().collect();
        self.settle(&claims, choice).await;
    }

    pub async fn end_lease(&mut self, token: Arc<str>, has_crashed: bool) {
        let place_after =
            |entry: &Entry| if entry.is_cancelling { Place::Ended(State::Cancelled) } else { Place::Waiting };
        let held = self.jobs.iter_mut().filter(|entry| entry.place == Place::Leased(token.clone()));
        let count = held.map(|entry| entry.place = place_after(entry)).count();
        let returned = if has_crashed {
            let now = self.store.renew(Partition(0), &[token], Millis(0), 0).await.unwrap().time;
            self.store.renew(Partition(0), &[], HOUR, now + 1).await.unwrap().rescued
        } else {
            self.store.hand_back(Partition(0), &[token]).await.unwrap()
        };
        assert_eq!(returned, count);
    }

    /// Fails enough attempts in a row to open the breaker of the lane that has no limit.
    pub async fn break_a_lane(&mut self) {
        let lane = Lane::named("ann", "free");
        for _ in 0..30 {
            self.enqueue(0, 1).await;
        }
        for _ in 0..20 {
            self.claim().await;
            let is_held = |(token, id): &&(Arc<str>, Id)| {
                self.jobs
                    .iter()
                    .any(|entry| entry.id == *id && entry.lane == lane && entry.place == Place::Leased(token.clone()))
            };
            let held: Vec<_> = self.claims.iter().filter(is_held).cloned().collect();
            self.settle(&held, UNREACHED).await;
        }
    }

    /// Brings a breaker to its next probe, or its ramp to the last step, which would otherwise take too long.
    pub fn let_time_pass(&mut self) {
        let script = "if redis.call('HEXISTS', KEYS[1], 'probe_at') == 1 then
                        redis.call('HSET', KEYS[1], 'probe_at', 1)
                        redis.call('ZADD', KEYS[2], 'XX', 1, ARGV[1])
                      elseif redis.call('HEXISTS', KEYS[1], 'ramp') == 1 then
                        redis.call('HSET', KEYS[1], 'ramp', 1023)
                        redis.call('ZADD', KEYS[2], 1, ARGV[1])
                      end";
        let (lane, key) = ("ann/lanes/free", |name: &str| self.redis.key(name));
        self.redis.call::<()>(&["EVAL", script, "2", &key(&format!("control:{lane}")), &key("ready"), lane]);
    }

    pub async fn feed_handler(&mut self) {
        let Some(events) = &mut self.events else { return };
        let lease = HandlerLease { partition: Partition(0), handler: HANDLER.to_owned(), token: "model".to_owned() };
        let batch = self
            .store
            .take_events(&lease, HOUR, WantedEvents { max_events: self.random.usize(1..400), after: None, kinds: &[] })
            .await
            .unwrap()
            .unwrap();
        for event in &batch.events {
            let id = event.id.unwrap();
            assert!(batch.jobs.contains_key(&id), "the record of {id} is gone before its events");
            let kind = event.change.kind;
            events.extend((kind.is_state() && kind != EventKind::PersistenceState).then_some((id, kind)));
        }
        self.store.release_handler_lease(&lease, batch.events.last().map(|event| event.number)).await.unwrap();
        self.note("event");
    }
}
