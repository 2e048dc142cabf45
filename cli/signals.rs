use clap::Parser;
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
    tokio::spawn(async move {
        while hangups.recv().await.is_some() {
            match config::load().and_then(|(arguments, tables)| apply(arguments, tables)) {
                Ok(()) => tracing::info!("reloaded"),
                Err(error) => tracing::error!("cannot reload, so nothing has changed: {error:#}"),
            }
        }
    });
    Ok(())
}
