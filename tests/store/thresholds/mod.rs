//! Code that works in steps or stops at a limit has a second path, which small tests never take. `list.txt` names every
//! such number in the scripts and the consumer, with the test that goes past it.

mod claims;
mod cleanup;
mod clocks;
mod dead_letters;
mod events;
mod lanes;
mod list;
mod overflow;
mod resources;
mod schedules;
mod topics;

use futures_util::{StreamExt, stream};

use crate::harness::*;

/// A Redis that does not wait for the disk, since these tests write a lot. It still survives `kill -9`.
async fn quick_redis() -> Redis {
    Redis::single(&["--appendfsync", "no"]).await
}

/// Makes `count` calls, many at a time, and returns their answers in order.
async fn many<T>(count: usize, call: impl AsyncFn(usize) -> T) -> Vec<T> {
    stream::iter(0..count).map(|number| call(number)).buffered(64).collect().await
}

/// Publishes the numbers below `count`, in batches of the largest size.
async fn publish_numbers(api: &Api, topic: &str, count: u64) {
    for first in (0..count).step_by(1000) {
        api.publish_all(topic, first..count.min(first + 1000)).await;
    }
}

/// Runs Lua in Redis, to set up a state that would take too long to reach through the API.
fn seed(redis: &Redis, script: &str, keys: &[&str]) {
    let (count, keys) = (keys.len().to_string(), keys.iter().map(|key| redis.key(key)).collect::<Vec<_>>());
    let words = ["EVAL", script, &count].into_iter().chain(keys.iter().map(String::as_str));
    redis.call::<()>(&words.collect::<Vec<_>>());
}

/// Lets this process hold a connection for each of several thousand deliveries.
fn allow_many_connections() {
    // A reservation lasts as long as the process, and a large one would leave other tests short. Any raises the limit.
    assert_eq!(relayer_shared::runtime::open_files::reserve(1, "this test's connections"), 1);
}

/// The config file of one `exec` handler that runs this shell code. `keys` are further lines of its entry.
fn handler_config(script: &str, keys: &str) -> File {
    File::with(format!("[[handlers]]\ntype = 'exec'\ncommand = '''{script}'''\n{keys}\n"))
}

/// Shell code for a handler that confirms each event once it has added it to `log`.
fn copy_events_to(log: &File) -> String {
    let program = "import sys\n\
                   log = open(sys.argv[1], 'a')\n\
                   for line in sys.stdin: log.write(line); log.flush(); print('ok', flush=True)";
    format!("exec python3 -c \"{program}\" {}", log.path())
}

/// A last line that is still being written is left out.
fn events_in(log: &File) -> Vec<Value> {
    std::fs::read_to_string(log.path()).unwrap().lines().filter_map(|line| serde_json::from_str(line).ok()).collect()
}
