//! `relayer status` and `relayer health`: show a deployment's totals, and check that it is ready.

use anyhow::ensure;
use http::Method;
use relayer_shared::store::INTAKE_SHARE;
use serde_json::Value;

use super::handlers;
use crate::{
    client::Client,
    terminal::{age, cell, escaped},
};

#[derive(clap::Args)]
pub struct Status {
    #[command(flatten)]
    client: Client,
}

impl Status {
    pub async fn run(&self) -> anyhow::Result<()> {
        let status = self.client.call(Method::GET, &["status"], &[]).await?;
        self.client.print(&status, as_text);
        ensure!(status["consumers"] != 0, "no consumer is running, so nothing is delivered");
        ensure!(
            status["redis_memory_share"].as_f64() <= Some(INTAKE_SHARE),
            "Redis is so full that new work is refused"
        );
        self.client.call(Method::GET, &["readyz"], &[]).await.map(drop)
    }

    pub async fn check_health(&self) -> anyhow::Result<()> {
        self.client.print(&self.client.call(Method::GET, &["readyz"], &[]).await?, |_| "Ready.".to_owned());
        Ok(())
    }
}

fn as_text(status: &Value) -> String {
    let title = escaped(&format!("Relayer {}, as {}", cell(&status["version"]), cell(&status["user"])));
    if status["admin"] != true {
        return format!("{title}\nTotals are for admins. `relayer lanes` and `relayer dead` show your own jobs.");
    }
    let advice = if status["dead_letters"] == 0 { "" } else { "; `relayer dead` says why" };
    let retried = if status["failing_lanes"] == 0 { "" } else { ", with retries left; `relayer lanes` says why" };
    let rows = [
        ("consumers", cell(&status["consumers"])),
        ("backlog", format!("{}; the oldest has waited {}", status["backlog"], age(&status["oldest_age_ms"]))),
        ("failing lanes", format!("{}{retried}", status["failing_lanes"])),
        ("dead letters", format!("{}{advice}", status["dead_letters"])),
        (
            "so far",
            ["accepted", "delivered", "rejected", "failed"].map(|way| format!("{} {way}", status[way])).join(", "),
        ),
        ("Redis", format!("{:.0}% full", 100.0 * status["redis_memory_share"].as_f64().unwrap_or(0.0))),
    ];
    let unusual = [
        ("suspended", "suspended_lanes", "lanes, whose owners lack a permission; `relayer lanes` says which"),
        ("repairs", "audit_repairs", "of stranded work; the consumers' logs say where"),
    ];
    let unusual = unusual.into_iter().filter(|(_, field, _)| status[field].as_u64() > Some(0));
    let rows = rows.into_iter().chain(unusual.map(|(name, field, text)| (name, format!("{} {text}", status[field]))));
    let rows = rows.map(|(name, text)| format!("{name:<14}{text}")).collect::<Vec<_>>().join("\n");
    format!("{title}\n\n{rows}\n\n{}", handlers::listing(status))
}
