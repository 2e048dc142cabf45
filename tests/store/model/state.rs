//! What must be true of each job, and the callers that make jobs.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use clap::Parser;
use relayer_shared::{
    codec::units::Millis,
    model::{
        event::EventKind,
        id::Id,
        job::{Job, Mode, Source},
        lane::Lane,
        new_job::{NewJob, Start},
        outcome::State,
        policy::{Extras, LaneLimits, Persistence, Policy},
        pubsub::{Channel, Content, Message, Trail},
        retry::Retry,
    },
    runtime::settings::Settings,
    store::{ClaimedJob, Found, Intake, Origin, Publication, Publisher, Registration, Store, Submission},
};

use super::invariant::Snapshot;
use crate::harness::{Redis, until};

pub const HOUR: Millis = Millis::hours(1);
pub const HANDLER: &str = "model";
/// Each lane's name, and the most that it may have in flight.
const LANES: [(&str, usize); 4] = [("free", usize::MAX), ("two", 2), ("five", 5), ("ordered", 1)];

#[derive(Parser)]
struct Flags {
    #[command(flatten)]
    settings: Settings,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Place {
    Waiting,
    /// Its timer outlasts the test.
    Delayed,
    Leased(Arc<str>),
    Ended(State),
}

pub struct Entry {
    pub id: Id,
    pub job: Job,
    pub lane: Lane,
    pub limit: usize,
    pub place: Place,
    pub attempts: u32,
    pub is_dead_letter: bool,
    /// The job was cancelled in flight.
    pub is_cancelling: bool,
}

impl Entry {
    pub fn is_unfinished(&self) -> bool {
        !matches!(self.place, Place::Ended(_))
    }
}

pub struct Model {
    pub redis: Redis,
    pub connection: ::redis::Connection,
    pub store: Store,
    intake: Intake,
    publisher: Publisher,
    pub random: fastrand::Rng,
    /// In the order in which they joined their lanes.
    pub jobs: Vec<Entry>,
    /// Every lease that a job was ever in, current or not.
    pub claims: Vec<(Arc<str>, Id)>,
    pub claimed: HashMap<(Arc<str>, Id), ClaimedJob>,
    pub settles: u64,
    pub paused: Vec<Lane>,
    /// What the handler has read. Absent if there is no handler.
    pub events: Option<Vec<(Id, EventKind)>>,
    /// How often each kind of thing has happened.
    pub seen: BTreeMap<&'static str, usize>,
}

impl Model {
    pub async fn start(redis: Redis, seed: u64, has_handler: bool) -> Self {
        let flags = Flags::parse_from(["model", "--redis-url", &redis.url, "--redis-timeout", "1m"]);
        let handlers = has_handler.then(|| Registration { name: HANDLER.to_owned(), max_backlog: None });
        let store = Store::open(&flags.settings, &[], Vec::from_iter(handlers)).await.unwrap();
        Self {
            connection: ::redis::Client::open(&*redis.url).unwrap().get_connection().unwrap(),
            redis,
            intake: Intake::start(store.clone()),
            publisher: Publisher::start(store.clone()),
            store,
            random: fastrand::Rng::with_seed(seed),
            jobs: Vec::new(),
            claims: Vec::new(),
            claimed: HashMap::new(),
            settles: 0,
            paused: Vec::new(),
            events: has_handler.then(Vec::new),
            seen: BTreeMap::new(),
        }
    }

    pub fn note(&mut self, kind: &'static str) {
        *self.seen.entry(kind).or_default() += 1;
    }

    fn recent(&mut self, count: usize) -> Option<usize> {
        (count > 0).then(|| count - 1 - self.random.usize(..count.min(40)))
    }

    /// Does one random operation, and returns its name.
    pub async fn step(&mut self) -> String {
        let job = self.recent(self.jobs.len());
        let claim = self.recent(self.claims.len()).map(|index| self.claims[index].clone());
        let (roll, choice) = (self.random.u8(..100), self.random.u8(..12));
        match (roll, job, claim) {
            (0..14, ..) => self.enqueue(usize::from(choice) % LANES.len(), choice % 3).await,
            (14..19, ..) => self.publish().await,
            (19..46, _, Some(claim)) => self.settle(&[claim], choice).await,
            (46..51, _, Some((token, _))) => self.settle_lease(&token, choice).await,
            (51..60, _, Some((token, _))) => self.end_lease(token, roll < 58).await,
            (60..65, Some(job), _) => self.cancel(job).await,
            (65..67, Some(job), _) => self.replay(job).await,
            (67..69, Some(job), _) => {
                self.replay(self.jobs.iter().rposition(|entry| entry.is_dead_letter).unwrap_or(job)).await
            }
            (69..72, Some(job), _) => self.pause_or_resume(self.jobs[job].lane.clone()).await,
            (72..74, ..) => self.resume_all().await,
            (74..76, ..) => self.toggle_channel(1 + 2 * u32::from(choice % 2)).await,
            (76..78, ..) => self.feed_handler().await,
            (78..82, ..) => self.let_time_pass(),
            (82, ..) if choice < 6 => self.break_a_lane().await,
            _ => self.claim().await,
        }
        format!("roll {roll}, choice {choice}")
    }

    /// `start` is 0 for a job that may be delayed.
    pub async fn enqueue(&mut self, lane: usize, start: u8) {
        let ((name, limit), id) = (LANES[lane], self.store.new_id());
        let (start, place) = match (start, self.random.u8(..4)) {
            (0, 0) => (Start::After(HOUR), Place::Delayed),
            (0, 1) if name != "ordered" => (Start::After(Millis(3)), Place::Waiting),
            _ => (Start::Now, Place::Waiting),
        };
        let is_ordered = (name == "ordered").then_some(true);
        let lane_limits = LaneLimits { concurrency: u32::try_from(limit).ok(), is_ordered, ..LaneLimits::default() };
        let policy = Policy {
            persistence: self.random.bool().then_some(Persistence::Status),
            retry: Retry::Waits(vec![Millis(1); if self.random.u8(..8) == 0 { 0 } else { 99 }]),
            extras: Some(Box::new(Extras { lane: Some(name.to_owned()), lane_limits, ..Extras::default() })),
            ..Policy::default()
        };
        let job = Job {
            owner: "ann".to_owned(),
            signer: Default::default(),
            mode: Mode::Local,
            topic: None,
            method: "GET".to_owned(),
            url: "http://127.0.0.1:1/".to_owned(),
            headers: Default::default(),
            policy,
            source: Source::Relay { path: "/".to_owned(), http_version: "1.1".to_owned() },
            body_len: 0,
            body: Default::default(),
        };
        let lane = Lane::named("ann", name);
        let new = NewJob { start, ..NewJob::new(id, lane.clone(), job.clone()) };
        self.jobs.push(Entry { id, job, lane, limit, place, attempts: 0, is_dead_letter: false, is_cancelling: false });
        self.intake.submit(&mut Submission::new([new])).await.unwrap();
    }

    /// Each channel must get one new job, at the end of its lane.
    async fn publish(&mut self) {
        let content = Content::new("", "", Default::default());
        let messages = vec![Message::new(self.store.new_id(), "t".parse().unwrap(), content, Trail::default())];
        let publication = Arc::new(Publication { messages, origin: Origin::Caller, owner: "admin".to_owned() });
        self.publisher.offer(publication).await.unwrap().await.unwrap();
        let channels: Vec<Arc<Channel>> = self.store.catalog().channels().cloned().collect();
        for channel in channels {
            let (lane, limit) = (channel.lane(), channel.outlet.concurrency().unwrap() as usize);
            let ticket: String = self.redis.call(&["LINDEX", &self.redis.key(&format!("lane:{lane}")), "-1"]);
            let id = ticket[..36].parse().unwrap();
            let Some(Found::Unfinished(job)) = self.store.job(id).await.unwrap() else { panic!("{id} has no record") };
            self.jobs.push(Entry {
                id,
                job,
                lane,
                limit,
                place: Place::Waiting,
                attempts: 0,
                is_dead_letter: false,
                is_cancelling: false,
            });
        }
    }

    pub async fn check(&mut self) -> Result<(), String> {
        let snapshot = Snapshot::take(&mut self.connection, &self.redis.key(""));
        snapshot.rare_states().into_iter().for_each(|state| self.note(state));
        snapshot.check(&self.jobs)?;
        match self.store.find_stranded(usize::MAX).await.unwrap().first() {
            Some(finding) => Err(format!("the audit would repair {finding}")),
            None => Ok(()),
        }
    }

    /// With no pause left, a consumer that succeeds must get every job, with no help from the audit.
    pub async fn drain(&mut self) {
        self.resume_all().await;
        for index in 0..self.jobs.len() {
            if self.jobs[index].place == Place::Delayed {
                self.cancel(index).await;
            }
        }
        until("every job has ended", async || {
            self.resume_all().await;
            self.let_time_pass();
            self.claim().await;
            let claims = std::mem::take(&mut self.claims);
            self.deliver(&claims).await;
            self.check().await.unwrap();
            !self.jobs.iter().any(Entry::is_unfinished)
        })
        .await;
    }

    /// Each job's result and events agree with its end, and nothing else of it is left.
    pub async fn check_ends(&mut self) {
        self.claim().await;
        self.resume_all().await;
        let letters: Vec<_> = self.jobs.iter().filter(|entry| entry.is_dead_letter).map(|entry| entry.id).collect();
        assert_eq!(self.store.purge(&letters).await.unwrap(), letters.len());
        while self.store.trim_and_list_handlers().await.unwrap().iter().any(|handler| handler.backlog > 0) {
            self.feed_handler().await;
        }
        for entry in &self.jobs {
            let Place::Ended(state) = entry.place else { panic!("{} is unfinished", entry.id) };
            let result = self.store.result(entry.id, 0).await.unwrap().map(|result| result.state);
            assert_eq!(result, entry.job.policy.persistence.map(|_| state));
            if let Some(events) = &self.events {
                let own: Vec<_> =
                    events.iter().filter(|(id, _)| *id == entry.id).map(|(_, kind)| kind.name()).collect();
                assert_eq!((own[0], serde_json::json!(own.last())), ("pending", serde_json::json!(state)));
            }
        }
        let at_rest = "catalog catalog_changes channel channels control cursors handler idle last_values \
                       last_value_owners rejecting rejections result tombstones topics usage user_bytes";
        let is_left = |key: &String| !at_rest.split(' ').any(|kind| key.split(':').nth(2) == Some(kind));
        assert_eq!(self.redis.keys().into_iter().filter(is_left).collect::<Vec<_>>(), Vec::<String>::new());
    }
}
