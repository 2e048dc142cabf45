//! A migration that is caught halfway, by a crash or by a second process.

use std::time::Duration;

use super::checks::Upgrade;
use crate::harness::*;

/// Copies the record of one ended job many times, which makes the migration last. Nothing refers to the copies.
const ADD_COPIES: &str = "
    local record = redis.call('GET', redis.call('KEYS', KEYS[1] .. 'ended:*')[1])
    for number = 1, 50000 do
      redis.call('SET', string.format('%sended:%08x-0000-4000-8000-000000000000', KEYS[1], number), record)
    end";

/// Returns the format of each distinct value among every so many of those copies, in order.
const FORMATS_OF_COPIES: &str = "
    local formats, is_seen = {}, {}
    for number = 1, 50000, tonumber(ARGV[1]) do
      local record = redis.call('GET', string.format('%sended:%08x-0000-4000-8000-000000000000', KEYS[1], number))
      if not is_seen[record] then formats[#formats + 1], is_seen[record] = string.byte(record), true end
    end
    table.sort(formats)
    return formats";

async fn prepare_a_long_migration() -> Upgrade {
    let upgrade = Upgrade::prepare(Redis::single(&["--appendfsync", "no"]).await).await;
    upgrade.redis.call::<()>(&["EVAL", ADD_COPIES, "1", &upgrade.redis.key("")]);
    upgrade
}

fn formats_of_copies(redis: &Redis, step: u32) -> Vec<u32> {
    redis.call(&["EVAL", FORMATS_OF_COPIES, "1", &redis.key(""), &step.to_string()])
}

fn is_halfway(redis: &Redis) -> bool {
    redis.call::<bool>(&["EXISTS", &redis.key("migration")]) && formats_of_copies(redis, 100) == [1, 2]
}

/// Leaves the process frozen in mid-migration. It runs only in short turns, so it cannot finish while we look.
async fn freeze_halfway(upgrade: &Upgrade, process: &Process) {
    until("some records are converted and others are not", async || {
        process.signal(Signal::CONT);
        tokio::time::sleep(Duration::from_millis(10)).await;
        process.signal(Signal::STOP);
        assert!(!upgrade.is_migrated(), "the migration ended before it could be interrupted");
        is_halfway(&upgrade.redis)
    })
    .await;
}

async fn check_everything(upgrade: &Upgrade, api: &Api) {
    upgrade.check_what_is_stored(api).await;
    // A copy that was converted twice, or not at all, would differ from the others.
    assert_eq!(formats_of_copies(&upgrade.redis, 1), [2]);
    let _consumer = upgrade.consumer().await;
    upgrade.check_what_is_delivered(api).await;
}

#[tokio::test]
async fn a_migration_resumes_after_kill_9() {
    let upgrade = prepare_a_long_migration().await;
    let (mut listener, api) = upgrade.spawn_listener();
    freeze_halfway(&upgrade, &listener).await;
    listener.kill();
    assert!(is_halfway(&upgrade.redis));

    listener.restart();
    check_everything(&upgrade, &api).await;
}

#[tokio::test]
async fn two_processes_migrate_at_once() {
    let mut upgrade = prepare_a_long_migration().await;
    let (first, first_api) = upgrade.spawn_listener();
    freeze_halfway(&upgrade, &first).await;

    // The second logs in as another user, which tells its connections from those of the first.
    upgrade.redis.relayer_url = upgrade.redis.url.replace("//", "//relayer:p%40ss@");
    let (_second, second_api) = upgrade.spawn_listener();
    until("the second has connected", async || upgrade.redis.says(&["CLIENT", "LIST"], "user=relayer")).await;
    first.signal(Signal::CONT);

    first_api.is_ready().await;
    check_everything(&upgrade, &second_api).await;
}

/// Adds entries to the event log, which repeat the change of its last entry. The first few are large.
const ADD_EVENTS: &str = "
    local change = string.match(redis.call('LINDEX', KEYS[1], -1), '^%S+ %S+ %S+ (.*)$')
    for number = 1, 5000 do
      redis.call('RPUSH', KEYS[1], number .. ' - ' .. string.rep('0', number <= 100 and 50000 or 1) .. ' ' .. change)
    end";

#[tokio::test]
async fn a_long_event_log_is_converted_whole_and_in_order() {
    let upgrade = Upgrade::prepare(Redis::single(&["--appendfsync", "no"]).await).await;
    let log = upgrade.redis.key("events");
    upgrade.redis.call::<()>(&["EVAL", ADD_EVENTS, "1", &log]);
    let (_listener, api) = upgrade.spawn_listener();
    api.is_ready().await;

    let entries: Vec<Vec<u8>> = upgrade.redis.call(&["LRANGE", &log, "-5000", "-1"]);
    assert_eq!(entries.len(), 5000);
    for (index, entry) in entries.iter().enumerate() {
        let parts: Vec<_> = entry.splitn(5, |byte| *byte == b' ').collect();
        assert_eq!((parts[0], parts[4][0]), ((index + 1).to_string().as_bytes(), 2));
    }
}
