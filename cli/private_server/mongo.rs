//! Starts the private MongoDB, on a Unix socket.

use std::{
    ffi::OsString,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tokio::net::UnixStream;

use super::{DataDir, Launch, PrivateServer, find_program};

/// How long to wait for MongoDB to start. This is enough to see a start fail, and after it relaying goes ahead anyway.
const TIMEOUT: Duration = Duration::from_secs(3);
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');

/// By default MongoDB takes half of the machine's memory, and writes diagnostic data every second. We give it a small
/// cache, and let much of that be dirty. Job ids are random, so each one changes another page of their index, and with
/// the default of 5% those pages would be written out again and again. The benchmark reads the same file.
const FLAGS: &str = include_str!("mongod_flags.txt");

pub fn is_installed() -> bool {
    find_program(&["mongod"]).is_some()
}

/// Returns the running server and its URL.
pub async fn start(data: &DataDir) -> anyhow::Result<(PrivateServer, String)> {
    let program = find_program(&["mongod"]).context("mongod is not on the PATH")?;
    let (folder, socket) = data.for_server("mongo")?;
    let socket = socket.to_str().context("the data folder's path is not UTF-8")?;
    ensure!(!socket.contains(','), "mongod cannot listen in a --data-dir whose path has a comma");
    let mut arguments: Vec<OsString> = FLAGS.lines().chain(["--bind_ip", socket]).map(Into::into).collect();
    arguments.extend(["--dbpath".into(), folder.clone().into()]);

    let launch = Launch { name: "mongod", program, arguments, log: folder.join("log"), check_data: |_| Ok(()) };
    let began = Instant::now();
    let server =
        PrivateServer::start(launch, async || began.elapsed() > TIMEOUT || UnixStream::connect(socket).await.is_ok())
            .await?;
    Ok((server, format!("mongodb://{}/relayer", utf8_percent_encode(socket, RESERVED))))
}
