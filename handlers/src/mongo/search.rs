//! Searches the events of all jobs, with the index that has the least to read.

use std::collections::HashMap;

use futures_util::{TryStreamExt, future::try_join_all};
use mongodb::{
    bson::{Bson, Document, doc, oid::ObjectId},
    error::Result,
    options::Hint,
};
use relayer_shared::model::{event::EventKind, id::Id, lane::Lane, search::Search, user::ADMIN, view::NO_TOPIC};

use super::{
    Database, HistoryError, Page, document_id,
    indexes::{self, FIRST_BAD_STATUS, Listing, STATUS_FIELD, TARGET_FIELD},
    reader::{QUERY_TIMEOUT, Query, in_time, lacks_index},
};

/// Up to this many documents of an owner or a topic are read one by one. With more, a scan of the wide index is quicker.
const MAX_DOCUMENTS_READ: u64 = 50_000;
/// The events that say where a job stands, and not how its result or its callback went.
const JOB_STATES: [EventKind; 6] = [
    EventKind::Pending,
    EventKind::Processing,
    EventKind::Retrying,
    EventKind::Completed,
    EventKind::Error,
    EventKind::Cancelled,
];

/// Which events to search for. `since` and `until` are in Unix milliseconds, and both are inclusive.
#[derive(Default)]
pub struct Filter<'a> {
    pub owner: Option<&'a str>,
    pub topic: Option<&'a str>,
    pub lane: Option<&'a Lane>,
    pub search: Search,
    /// The published event whose deliveries are wanted.
    pub event: Option<Id>,
    /// An empty list matches every state.
    pub states: Vec<EventKind>,
    /// Only the events that are their job's present state.
    pub only_latest: bool,
    pub since: Option<i64>,
    pub until: Option<i64>,
}

impl Filter<'_> {
    fn state_names(&self) -> Vec<&'static str> {
        let is_wanted = |state: &&EventKind| {
            let has_no_answer = matches!(state, EventKind::Pending | EventKind::Processing | EventKind::Cancelled);
            (self.states.is_empty() || self.states.contains(state))
                && (!self.only_latest || JOB_STATES.contains(state))
                && !(has_no_answer && self.search.statuses.is_some())
        };
        EventKind::STATES.iter().filter(is_wanted).map(|state| state.name()).collect()
    }

    /// The owner and the topic, each only if an index for listings has it in order.
    fn indexed_names(&self) -> (Option<&str>, Option<&str>) {
        let topic = self.topic.filter(|topic| *topic != NO_TOPIC);
        (self.owner.filter(|owner| *owner != ADMIN || topic.is_some()), topic)
    }

    /// The index that has only the wanted owner's or topic's events in a range, if there is one.
    fn narrow_index(&self) -> Option<Hint> {
        Some(match self.indexed_names() {
            (None, None) => return None,
            (Some(owner), None) => Listing::Owner.half_with(owner),
            (None, Some(topic)) => Listing::Topic.half_with(topic),
            (Some(_), Some(topic)) => Listing::OwnerAndTopic.half_with(topic),
        })
    }

    /// The conditions that the indexes for listings have in order.
    fn listing_conditions(&self, cursor: Option<ObjectId>) -> Document {
        let end = document_id::first_at(self.until.map_or(i64::MAX, |until| until.saturating_add(1)));
        let range = doc! {"$gte": document_id::first_at(self.since.unwrap_or(0)), "$lt": cursor.map_or(end, |cursor| cursor.min(end))};
        let mut conditions = doc! {"state": {"$in": self.state_names()}, "_id": range};
        let (owner, topic) = self.indexed_names();
        for (field, value) in [("owner", owner), ("topic", topic)] {
            conditions.extend(value.map(|value| (field.to_owned(), value.into())));
        }
        conditions
    }

    fn statuses(&self) -> Option<Vec<i32>> {
        let wanted = self.search.statuses.as_ref()?;
        Some((100..600).filter(|status| wanted.contains(*status)).map(i32::from).collect())
    }

    fn other_conditions(&self) -> Document {
        let Search { url, trace_id, name, id_prefix, .. } = &self.search;
        let (indexed_owner, indexed_topic) = self.indexed_names();
        let conditions: [(_, Option<Bson>); 9] = [
            ("owner", self.owner.filter(|_| indexed_owner.is_none()).map(Bson::from)),
            ("topic", self.topic.filter(|_| indexed_topic.is_none()).map(Bson::from)),
            ("lane", self.lane.map(|lane| lane.as_str().into())),
            ("event", self.event.map(|id| id.to_string().into())),
            ("traceID", trace_id.as_ref().map(Bson::from)),
            ("name", name.as_ref().map(Bson::from)),
            ("id", id_prefix.as_ref().map(|prefix| doc! {"$gte": prefix, "$lt": format!("{prefix}~")}.into())),
            (TARGET_FIELD, url.as_ref().map(|part| doc! {"$regex": escaped(part), "$options": "i"}.into())),
            (STATUS_FIELD, self.statuses().map(|statuses| doc! {"$in": statuses}.into())),
        ];
        conditions.into_iter().filter_map(|(field, condition)| Some((field.to_owned(), condition?))).collect()
    }

    /// An index that leads straight to the few jobs that can match, if there is one.
    fn selective_index(&self) -> Option<Document> {
        (self.search.id_prefix.as_ref().map(|_| indexes::by_job()))
            .or(self.event.map(|_| indexes::by_event()))
            .or(self.search.trace_id.as_ref().map(|_| indexes::by_trace()))
            .or(self.search.name.as_ref().map(|_| indexes::by_name()))
    }
}

/// Makes a regular expression that matches exactly this text.
pub(super) fn escaped(text: &str) -> String {
    text.chars()
        .flat_map(|c| c.is_ascii_punctuation().then_some('\\').into_iter().chain([c]))
        .collect::<String>()
        .replace('\0', r"\x00")
}

impl Database {
    /// The events of all jobs that match, newest first.
    pub async fn search(
        &self,
        wanted: &Filter<'_>,
        cursor: Option<&str>,
        limit: usize,
    ) -> std::result::Result<Page, HistoryError> {
        let cursor = cursor.map(ObjectId::parse_str).transpose().map_err(|_| HistoryError::BadCursor)?;
        in_time(async {
            let mut page = self.read_page(self.plan(wanted, cursor, limit).await?, limit).await?;
            if wanted.only_latest {
                self.drop_superseded(&mut page).await?;
            }
            Ok(page)
        })
        .await
    }

    async fn plan(&self, wanted: &Filter<'_>, cursor: Option<ObjectId>, limit: usize) -> Result<Query> {
        let query = |filter, index| Query { filter, index, order: ("_id", -1) };
        let (listing, others) = (wanted.listing_conditions(cursor), wanted.other_conditions());
        let filter: Document = listing.clone().into_iter().chain(others.clone()).collect();
        let for_listing = wanted.narrow_index().unwrap_or_else(|| Hint::Keys(indexes::wide()));
        if let Some(index) = wanted.selective_index() {
            return Ok(query(filter, Hint::Keys(index)));
        }
        let is_narrowed = wanted.narrow_index().is_some();
        if others.is_empty() || is_narrowed && self.has_few(listing, for_listing.clone()).await? {
            return Ok(query(filter, for_listing));
        }
        let (conditions, index) = self.prepare_scan(wanted, filter.clone()).await?;
        // MongoDB runs a query on one core, so each state is scanned by a query of its own.
        let scans =
            wanted.state_names().into_iter().map(|state| self.scan(conditions.clone(), &index, state, limit + 1));
        match try_join_all(scans).await {
            Ok(ids) => Ok(query(doc! {"_id": {"$in": ids.concat()}}, Hint::Keys(doc! {"_id": 1}))),
            Err(error) if lacks_index(&error) => Ok(query(filter, for_listing)),
            Err(error) => Err(error),
        }
    }

    async fn has_few(&self, conditions: Document, index: Hint) -> Result<bool> {
        let count = self.collections().await?.states.count_documents(conditions).hint(index);
        match count.limit(MAX_DOCUMENTS_READ).max_time(QUERY_TIMEOUT).await {
            Err(error) if lacks_index(&error) => Ok(true),
            count => Ok(count? < MAX_DOCUMENTS_READ),
        }
    }

    /// Chooses the index to scan, and rewords the conditions for it. For an exact value in one of an index's later fields,
    /// MongoDB would seek anew after each key that differs, which takes up to seven times as long as testing every key. It
    /// cannot seek for a regular expression in a group, nor for a remainder.
    async fn prepare_scan(&self, wanted: &Filter<'_>, mut conditions: Document) -> Result<(Document, Document)> {
        for (field, value) in
            [("lane", wanted.lane.map(Lane::as_str)), ("owner", wanted.owner), ("topic", wanted.topic)]
        {
            conditions.extend(
                value.map(|value| (field.to_owned(), doc! {"$regex": format!(r"(?:^{}\z)", escaped(value))}.into())),
            );
        }
        match wanted.statuses().as_deref() {
            Some(statuses @ &[lowest, ..]) if lowest >= FIRST_BAD_STATUS => {
                // MongoDB merges one scan for each status, but no more than 200, so we name only those that occur.
                let states = &self.collections().await?.states;
                let mut found = states
                    .distinct(STATUS_FIELD, doc! {STATUS_FIELD: {"$gte": FIRST_BAD_STATUS}})
                    .max_time(QUERY_TIMEOUT)
                    .await?;
                found.retain(|status| status.as_i32().is_some_and(|status| statuses.contains(&status)));
                // With an empty list, MongoDB would not see that the partial index applies.
                found.push(lowest.into());
                conditions.insert(STATUS_FIELD, doc! {"$in": found});
                return Ok((conditions, indexes::by_bad_status()));
            }
            Some(&[status]) => drop(conditions.insert(STATUS_FIELD, doc! {"$mod": [1000, status]})),
            _ => {}
        }
        Ok((conditions, indexes::wide()))
    }

    /// Returns the ids of the newest documents in this state that match. It reads only the index, and no document.
    async fn scan(&self, mut filter: Document, index: &Document, state: &str, limit: usize) -> Result<Vec<Bson>> {
        filter.insert("state", state);
        let states = self.collections().await?.states.clone_with_type::<Document>();
        let find = states.find(filter).projection(doc! {"_id": 1}).sort(doc! {"_id": -1}).limit(limit as i64);
        let found = find.hint(Hint::Keys(index.clone())).max_time(QUERY_TIMEOUT).await?;
        found.map_ok(|mut document| document.remove("_id").unwrap_or_default()).try_collect().await
    }

    /// Removes the events after which their job has changed its state again, as a replayed job has.
    async fn drop_superseded(&self, page: &mut Page) -> Result<()> {
        let ids: Vec<_> = page.events.iter().filter_map(|event| event["id"].as_str()).collect();
        let pipeline = [
            doc! {"$match": {"id": {"$in": ids}, "state": {"$in": JOB_STATES.map(EventKind::name).to_vec()}}},
            doc! {"$group": {"_id": "$id", "seq": {"$max": "$seq"}}},
        ];
        let states = &self.collections().await?.states;
        let aggregate = || states.aggregate(pipeline.clone()).max_time(QUERY_TIMEOUT);
        let found = match aggregate().hint(Hint::Keys(indexes::by_job())).await {
            Err(error) if lacks_index(&error) => aggregate().await?,
            found => found?,
        };
        let last_of = |job: Document| (job.get_str("_id").unwrap_or_default().to_owned(), job.get_i64("seq").ok());
        let last_seqs: HashMap<_, _> = found.map_ok(last_of).try_collect().await?;
        page.events
            .retain(|event| event["id"].as_str().and_then(|id| last_seqs.get(id)) == Some(&event["seq"].as_i64()));
        Ok(())
    }
}
