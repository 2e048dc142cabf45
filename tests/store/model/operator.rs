//! What operators do.

use relayer_shared::{
    model::{
        id::Partition,
        job::Mode,
        lane::Lane,
        outcome::State,
        pubsub::{Channel, ChannelKey, Outlet, Overflow, Push},
    },
    store::{Cancellation, Found, LaneChange},
};

use super::state::{Entry, HOUR, Model, Place};

impl Model {
    pub async fn cancel(&mut self, index: usize) {
        let entry = &mut self.jobs[index];
        let expected = match entry.place {
            Place::Leased(_) => {
                entry.is_cancelling = true;
                Cancellation::InFlight
            }
            Place::Ended(_) => Cancellation::Over,
            Place::Waiting | Place::Delayed => {
                entry.place = Place::Ended(State::Cancelled);
                Cancellation::Cancelled
            }
        };
        assert_eq!(self.store.cancel(entry.id, &entry.job).await.unwrap(), expected);
        if expected == Cancellation::Cancelled {
            self.note("cancelled");
        }
    }

    pub async fn replay(&mut self, index: usize) {
        let is_dead = self.jobs[index].is_dead_letter;
        let Some(Found::Dead(letter)) = self.store.job(self.jobs[index].id).await.unwrap() else {
            return assert!(!is_dead);
        };
        assert_eq!((is_dead, self.store.replay(vec![letter]).await.unwrap()), (true, 1));
        let entry = Entry {
            place: Place::Waiting,
            attempts: 0,
            is_dead_letter: false,
            is_cancelling: false,
            ..self.jobs.remove(index)
        };
        self.jobs.push(entry);
        self.note("replayed");
    }

    pub async fn pause_or_resume(&mut self, lane: Lane) {
        let is_paused = !self.paused.contains(&lane);
        self.store
            .change_lane(&lane, &LaneChange { is_paused: Some(is_paused), ..LaneChange::default() })
            .await
            .unwrap()
            .unwrap();
        self.paused.retain(|other| *other != lane);
        if is_paused {
            self.paused.push(lane);
            self.note("paused");
        }
    }

    /// No listener has announced users, so every suspended lane is permitted too.
    pub async fn resume_all(&mut self) {
        for lane in self.paused.clone() {
            self.pause_or_resume(lane).await;
        }
        self.store.resume_permitted_lanes(Partition(0), 0).await.unwrap();
    }

    /// Registers the push channel that has this concurrency, or deletes it if it is there.
    pub async fn toggle_channel(&mut self, concurrency: u32) {
        let key = ChannelKey { topic: "t".parse().unwrap(), name: concurrency.to_string() };
        let webhooks = vec!["http://127.0.0.1:1/".to_owned()];
        let push = Push {
            webhooks,
            to: None,
            retry: None,
            timeout: HOUR,
            keys: Vec::new(),
            concurrency,
            turn: Default::default(),
            ..Push::default()
        };
        let new = Channel {
            id: self.store.new_id(),
            filters: vec![key.topic.clone()],
            key: key.clone(),
            owner: "ann".to_owned(),
            signer: Default::default(),
            mode: Mode::Local,
            conditions: Default::default(),
            capacity: 1_000_000,
            max_bytes: 1 << 30,
            overflow: Overflow::Block,
            outlet: Outlet::Push(push),
            rate: None,
        };
        let old = self.store.catalog().get(&key);
        assert!(self.store.set_channel(old.as_ref(), old.is_none().then_some(&new)).await.unwrap());
        self.store.refresh_catalog().await.unwrap();
        if let Some(old) = old {
            self.paused.retain(|lane| *lane != old.lane());
            self.note("channel deleted");
        }
    }
}
