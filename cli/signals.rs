use std::io::{IsTerminal, stderr};

use clap::Parser;
use rustix::process::{Signal, getpid, kill_process};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::config::{self, Tables};

/// A token that SIGTERM or Ctrl-C cancels.
pub fn stopping() -> std::io::Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stopping = CancellationToken::new();
    let cancel_on_drop = stopping.clone().drop_guard();
    tokio::spawn(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        drop(cancel_on_drop);
    });
    Ok(stopping)
}

/// At each SIGHUP, reads the settings again and hands them to `apply`.
pub fn reload_on_hangup<P: Parser>(
    apply: impl Fn(P, Tables) -> anyhow::Result<()> + Send + 'static,
) -> std::io::Result<()> {
    let mut hangups = signal(SignalKind::hangup())?;
    let had_terminal = stderr().is_terminal();
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            // Then it is the terminal's own hang-up, and nobody could stop us afterwards.
            if had_terminal && !stderr().is_terminal() {
                let _ = kill_process(getpid(), Signal::TERM);
                return;
            }
            match config::load().and_then(|(arguments, tables)| apply(arguments, tables)) {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => tracing::error!("cannot reload, so nothing has changed: {error:#}"),
            }
        }
    });
    Ok(())
}
