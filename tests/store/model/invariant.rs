//! The invariant, checked on Redis's keys and with none of the store's own code: every unfinished job is in exactly one
//! place, and something is due to move it.

use std::collections::{BTreeMap, BTreeSet};

use super::state::{Entry, Place};

/// Returns every key but the records, each with the items of its value. A hash has its fields and values in turn. The
/// three numbers of the lanes' counts come as three hashes.
const READ_ALL: &str = "
  local read = { list = { 'LRANGE', 0, -1 }, hash = { 'HGETALL' }, zset = { 'ZRANGE', 0, -1 }, set = { 'SMEMBERS' } }
  local all = {}
  for _, key in ipairs(redis.call('KEYS', ARGV[1] .. '*')) do
    local name = string.sub(key, #ARGV[1] + 1)
    local kind = string.match(name, '^[^:]*')
    local command = not string.find(' result letter cancelling events ended job channels last_values user_bytes lane_counts ', ' ' .. kind .. ' ', 1, true)
      and read[redis.call('TYPE', key).ok]
    if command or kind == 'job' then
      all[#all + 1] = { name, command and redis.call(command[1], key, unpack(command, 2)) or {} }
    end
  end
  local fields, by_name = redis.call('HGETALL', ARGV[1] .. 'lane_counts'), { {}, {}, {} }
  for index = 1, #fields, 2 do
    local counts = { struct.unpack('>ddd', fields[index + 1]) }
    for which, items in ipairs(by_name) do
      if counts[which] > 0 then items[#items + 1], items[#items + 2] = fields[index], string.format('%d', counts[which]) end
    end
  end
  for which, name in ipairs({ 'depths', 'lane_bytes', 'busy' }) do all[#all + 1] = { name, by_name[which] } end
  return all";

pub struct Snapshot(BTreeMap<String, Vec<String>>);

fn require(holds: bool, breach: impl FnOnce() -> String) -> Result<(), String> {
    if holds { Ok(()) } else { Err(breach()) }
}

impl Snapshot {
    pub fn take(connection: &mut redis::Connection, prefix: &str) -> Self {
        let keys: Vec<(String, Vec<String>)> =
            redis::cmd("EVAL").arg(READ_ALL).arg(0).arg(prefix).query(connection).unwrap();
        Self(keys.into_iter().collect())
    }

    fn items(&self, key: &str) -> &[String] {
        self.0.get(key).map_or(&[], Vec::as_slice)
    }

    fn has(&self, key: &str, item: &str) -> bool {
        self.items(key).iter().any(|other| other == item)
    }

    fn count_in(&self, hash: &str, field: &str) -> usize {
        self.items(hash).chunks(2).find(|pair| pair[0] == field).map_or(0, |pair| pair[1].parse().unwrap())
    }

    /// The keys that hold each job's ticket.
    fn places(&self) -> BTreeMap<&str, Vec<&str>> {
        let mut places = BTreeMap::<_, Vec<_>>::new();
        for (key, items) in &self.0 {
            let step = match key.split(':').next().unwrap() {
                "lane" | "held_back" | "suspects" => 1,
                "timed" | "lease" => 2,
                _ => continue,
            };
            items.iter().step_by(step).for_each(|item| places.entry(&item[..36]).or_default().push(key.as_str()));
        }
        places.retain(|id, _| !self.has("cancelled", id));
        places
    }

    /// The sizes in the tickets of a lane's unfinished jobs, with 250 bytes for each job.
    fn ticket_bytes(&self, lane: &str, jobs: &[Entry]) -> usize {
        let ids: BTreeSet<_> = jobs
            .iter()
            .filter(|job| job.is_unfinished() && job.lane.as_str() == lane)
            .map(|job| job.id.to_string())
            .collect();
        let holders = self.0.iter().filter(|(key, _)| {
            ["lane", "held_back", "suspects", "timed", "lease"].contains(&key.split(':').next().unwrap())
        });
        let tickets = holders.flat_map(|(_, items)| items).filter(|item| item.len() > 36 && ids.contains(&item[..36]));
        tickets.map(|ticket| ticket.split(' ').nth(1).unwrap().parse::<usize>().unwrap() + 250).sum()
    }

    /// So that the test can show that it has been through them.
    pub fn rare_states(&self) -> Vec<&'static str> {
        let is_held_back = self.0.contains_key("held_back:ann/lanes/free");
        let states = [
            ("held back", is_held_back),
            ("held back with no control", is_held_back && !self.0.contains_key("control:ann/lanes/free")),
            ("suspect", self.0.contains_key("suspects")),
        ];
        states.into_iter().filter(|(_, holds)| *holds).map(|(state, _)| state).collect()
    }

    pub fn check(&self, jobs: &[Entry]) -> Result<(), String> {
        let (mut places, mut depths, mut busy, mut waiting) =
            (self.places(), BTreeMap::new(), BTreeMap::new(), BTreeSet::new());
        for entry in jobs {
            let (id, lane) = (entry.id.to_string(), entry.lane.as_str());
            let has_record = self.0.contains_key(&format!("job:{id}"));
            require(has_record == (entry.is_unfinished() || entry.is_dead_letter), || {
                format!("{id} has a record: {has_record}")
            })?;
            let found = places.remove(&*id).unwrap_or_default();
            let wrong_place = || format!("{id} should be {:?}, and is in {found:?}", entry.place);
            require(found.len() == usize::from(entry.is_unfinished()), wrong_place)?;
            let Some(key) = found.first() else {
                require(!self.has("last_errors", &id) && !self.has("attempts", &id), || {
                    format!("{id} left its error")
                })?;
                continue;
            };
            let (is_busy, is_due) = match (key.split_once(':'), &entry.place) {
                (Some(("lease", token)), Place::Leased(expected)) if token == &**expected => {
                    (true, self.has("leases", token))
                }
                (Some(("lane" | "held_back", name)), Place::Waiting) if name == lane => (false, {
                    waiting.insert(lane);
                    true
                }),
                (None, Place::Waiting | Place::Delayed) if *key == "timed" => {
                    (entry.lane.is_of_channel(), self.has("timers", &id))
                }
                // Every claim looks at the suspects.
                (None, Place::Waiting) => (true, true),
                _ => return Err(wrong_place()),
            };
            require(is_due, || format!("{id} is in {key}, which never runs out"))?;
            *depths.entry(lane).or_insert(0) += 1;
            *busy.entry(lane).or_insert(0) += usize::from(is_busy);
        }
        require(places.is_empty(), || format!("tickets of no job: {places:?}"))?;
        require(self.items("depths").len() == 2 * depths.len(), || "an empty lane has a depth".to_owned())?;
        let counted_lanes = self.items("lane_bytes").iter().step_by(2).filter(|lane| !lane.ends_with("/events"));
        require(counted_lanes.map(String::as_str).collect::<BTreeSet<_>>().iter().eq(depths.keys()), || {
            "the ledger has other lanes than those with jobs".to_owned()
        })?;
        for (lane, depth) in depths {
            require(self.count_in("lane_bytes", lane) == self.ticket_bytes(lane, jobs), || {
                format!("the ledger miscounts {lane}")
            })?;
            let counted = (self.count_in("depths", lane), self.count_in("busy", lane));
            require(counted == (depth, busy[lane]), || {
                format!("{lane} counts {counted:?}, not {:?}", (depth, busy[lane]))
            })?;
            let control = format!("control:{lane}");
            let is_stopped =
                self.has(&control, "is_paused") || self.has(&control, "is_suspended") && self.has("suspended", lane);
            // The end of a busy job wakes a lane that has a control.
            let will_be_woken = busy[lane] > 0 && self.0.contains_key(&control);
            let is_due = self.has("ready", lane) || is_stopped || will_be_woken;
            require(is_due || !waiting.contains(lane), || format!("nothing is due to move {lane}"))?;
        }
        Ok(())
    }
}
