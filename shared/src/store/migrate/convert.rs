//! Goes through a partition's data, and converts it in bounded steps.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::records::{self, RecordKind};
use crate::{
    codec::record,
    model::{id::Id, lane::Lane, pubsub::Channel},
    store::{
        error::StoreError,
        redis::{
            runner::ScriptRunner,
            script::{Done, PayloadRange, Payloads, Step, script},
        },
    },
};

/// One step reads and writes about this much, or a single record that is larger.
const MAX_STEP_BYTES: usize = 4 << 20;
/// `attempts.lua` reads this many tickets of a lane at once.
const TICKETS_PER_STEP: usize = 2000;

/// What `scan.lua` goes through.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum Scanned {
    Keys,
    Channels,
    Depths,
    Busy,
    Timers,
}

#[derive(Serialize)]
struct Scan {
    scanned: Scanned,
    cursor: String,
}

#[derive(Deserialize)]
struct ScanReply {
    /// `"0"` once the scan is over.
    cursor: String,
    records: Vec<Location>,
    /// The keys of lists of tickets.
    lanes: Vec<String>,
}

/// Where a record is stored: in a string, or in a field of a hash.
#[derive(Serialize, Deserialize)]
struct Location {
    key: String,
    field: Option<String>,
    kind: RecordKind,
    bytes: usize,
}

script!("migrate/scan.lua": Scan => ScanReply);

#[derive(Serialize)]
struct ReadRecords<'a> {
    locations: &'a [Location],
}

#[derive(Deserialize)]
struct ReadRecordsReply {
    records: PayloadRange,
}

script!("migrate/read.lua": ReadRecords<'_> => ReadRecordsReply);

#[derive(Serialize)]
struct WriteRecords<'a> {
    converted: Vec<Converted<'a>>,
    records: PayloadRange,
}

/// A converted record's place, and what the ledger must know of it.
#[derive(Serialize)]
struct Converted<'a> {
    at: &'a Location,
    job: Option<JobFacts>,
    channel: Option<ChannelFacts>,
}

#[derive(Serialize)]
struct JobFacts {
    lane: Lane,
    origin: Option<Lane>,
}

#[derive(Serialize)]
struct ChannelFacts {
    id: Id,
    lane: Lane,
    is_poll: bool,
}

impl<'a> Converted<'a> {
    fn new(at: &'a Location, record: &Bytes) -> Self {
        let job = matches!(at.kind, RecordKind::Job).then(|| record::decode_job_preview(record.clone()).ok());
        let channel = matches!(at.kind, RecordKind::Channel).then(|| record::decode::<Channel>(record).ok());
        Self {
            at,
            job: job
                .flatten()
                .and_then(|job| Lane::of(&job).map(|lane| JobFacts { origin: lane.origin_of(&job), lane })),
            channel: channel.flatten().map(|channel| ChannelFacts {
                id: channel.id,
                lane: channel.lane(),
                is_poll: channel.outlet.is_poll(),
            }),
        }
    }
}

script!("migrate/write.lua": WriteRecords<'_> => Done);

#[derive(Serialize)]
struct NoteAttempts<'a> {
    lane_key: &'a str,
    first: usize,
    count: usize,
}

script!("migrate/attempts.lua": NoteAttempts<'_> => Step);

#[derive(Serialize)]
struct MoveEvents {
    /// How long the old log was when its first entries were read.
    length: usize,
    /// Those entries, converted.
    converted: PayloadRange,
}

#[derive(Deserialize)]
struct MoveEventsReply {
    length: usize,
    /// The next entries of the old log.
    entries: PayloadRange,
}

script!("migrate/events.lua": MoveEvents => MoveEventsReply);

/// Converts everything but the event log. Returns how many records that took.
pub async fn keys(scripts: &mut ScriptRunner) -> Result<usize, StoreError> {
    let mut converted = 0;
    for scanned in [Scanned::Keys, Scanned::Channels, Scanned::Depths, Scanned::Busy, Scanned::Timers] {
        // A cursor means nothing after a failover, so none is stored. A scan that starts again skips what is converted.
        let mut next = Some("0".to_owned());
        while let Some(cursor) = next {
            let page = scripts.run(&Scan { scanned, cursor }).await?;
            let mut rest = &page.records[..];
            while !rest.is_empty() {
                let step = rest.split_off(..step_len(rest)).unwrap_or_default();
                converted += convert_records(scripts, step).await?;
            }
            for lane_key in &page.lanes {
                let mut request = NoteAttempts { lane_key, first: 0, count: TICKETS_PER_STEP };
                while scripts.run(&request).await?.has_more {
                    request.first += TICKETS_PER_STEP;
                }
            }
            next = (page.cursor != "0").then_some(page.cursor);
        }
    }
    Ok(converted)
}

/// How many of these records fit in one step. It is at least one.
fn step_len(locations: &[Location]) -> usize {
    let bytes_before = locations.iter().scan(0, |sum, location| Some(std::mem::replace(sum, *sum + location.bytes)));
    bytes_before.take_while(|bytes| *bytes < MAX_STEP_BYTES).count()
}

/// A record that cannot be read stays as it is. It was corrupt for 0.1.0 too, and is reported when it is next needed.
async fn convert_records(scripts: &mut ScriptRunner, locations: &[Location]) -> Result<usize, StoreError> {
    let (reply, old) = scripts.run_with(&ReadRecords { locations }, Payloads::NONE).await?;
    let (converted, new): (Vec<_>, Vec<_>) = (locations.iter().zip(old.range(reply.records)))
        .filter_map(|(location, old)| Some((location, Bytes::from(records::convert(location.kind, old)?))))
        .map(|(location, new)| (Converted::new(location, &new), new))
        .unzip();
    let mut payloads = Payloads::default();
    let request = WriteRecords { converted, records: payloads.add_all(new) };
    scripts.run_with(&request, &payloads).await?;
    Ok(request.converted.len())
}

/// Converts the event log, and returns how many entries it had. Changing an entry in the middle of a long list is slow,
/// so entries move from the front of the old list to the back of a new one.
pub async fn events(scripts: &mut ScriptRunner) -> Result<usize, StoreError> {
    let (mut length, mut entries, mut count) = (0, Vec::new(), 0);
    loop {
        let mut payloads = Payloads::default();
        let request = MoveEvents { length, converted: payloads.add_all(entries) };
        let (reply, old) = scripts.run_with(&request, &payloads).await?;
        if reply.entries.is_empty() {
            return Ok(count);
        }
        let convert = |entry: &Bytes| records::convert_event(entry).map_or_else(|| entry.clone(), Bytes::from);
        (length, entries) = (reply.length, old.range(reply.entries).iter().map(convert).collect());
        count += entries.len();
    }
}
