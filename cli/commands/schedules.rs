//! `relayer schedules`: lists the schedules, and shows, edits, pauses, resumes, runs or deletes one.

use std::{num::NonZeroUsize, time::Duration};

use http::Method;
use serde_json::Value;

use crate::{
    client::{Client, given, settings_object},
    config::ONE_CALL,
    terminal::{cell, error_cell, table},
};

#[derive(clap::Args)]
#[command(next_help_heading = ONE_CALL)]
pub struct Schedules {
    #[command(subcommand)]
    action: Option<Action>,
    /// The most to list
    #[arg(long, default_value = "1000", value_name = "COUNT")]
    limit: NonZeroUsize,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List them, which is the default
    List,
    /// Show a schedule, and how its last runs ended
    Show(One),
    /// Change a schedule's cron, timezone, method, url, headers or body, and print its id
    Edit {
        #[command(flatten)]
        one: One,
        /// A JSON object, as in {"cron":"0 9 * * *"}, or - to read it from standard input
        settings: String,
    },
    /// Print the next five times of a cron pattern
    Preview {
        pattern: String,
        /// The default is UTC
        #[arg(long, value_name = "ZONE", help_heading = ONE_CALL)]
        timezone: Option<String>,
    },
    /// Skip a schedule's ticks until it is resumed
    Pause(One),
    /// End a pause
    Resume(One),
    /// Queue a schedule's job now, and print the job's id
    Run(One),
    /// Delete a schedule. The jobs that it has made go on
    Delete(One),
}

#[derive(clap::Args)]
struct One {
    /// The schedule's id or name
    schedule: String,
    /// For admins: the user whose name it is
    #[arg(long, value_name = "USER", help_heading = ONE_CALL)]
    owner: Option<String>,
}

impl Schedules {
    pub async fn run(&self) -> anyhow::Result<()> {
        let client = &self.client;
        let call = async |method, one: &One, action: &[&str]| {
            client
                .call(method, &[&["schedules", &one.schedule], action].concat(), &given(&[("owner", &one.owner)]))
                .await
        };
        match &self.action {
            None | Some(Action::List) => {
                let schedules = client.collect(&["schedules"], &[], "schedules", self.limit.get()).await?;
                client.print_list("schedules", schedules, "There is no schedule.", listing);
            }
            Some(Action::Show(one)) => client.print(&call(Method::GET, one, &[]).await?, details),
            Some(Action::Edit { one, settings }) => {
                let request = client
                    .request(Method::PATCH, &["schedules", &one.schedule], &given(&[("owner", &one.owner)]))
                    .await?;
                let answer = client.ask(request.body(settings_object(settings)?.to_string()), Duration::ZERO).await?;
                client.print(&answer, |answer| cell(&answer["id"]));
            }
            Some(Action::Preview { pattern, timezone }) => {
                let query = [&[("pattern", pattern.as_str())], &given(&[("timezone", timezone)])[..]].concat();
                client.print(&client.call(Method::GET, &["cron"], &query).await?, |answer| {
                    answer["next"].as_array().into_iter().flatten().map(cell).collect::<Vec<_>>().join("\n")
                });
            }
            Some(Action::Pause(one)) => client.print(&call(Method::POST, one, &["pause"]).await?, |_| "Paused.".into()),
            Some(Action::Resume(one)) => {
                client.print(&call(Method::POST, one, &["resume"]).await?, |_| "Resumed.".into())
            }
            Some(Action::Run(one)) => client.print(&call(Method::POST, one, &["run"]).await?, |job| cell(&job["id"])),
            Some(Action::Delete(one)) => client.print(&call(Method::DELETE, one, &[]).await?, |_| "Deleted.".into()),
        }
        Ok(())
    }
}

fn listing(schedules: &[Value]) -> String {
    let row = |schedule: &Value| {
        let [id, name, owner, cron, timezone] =
            ["id", "name", "owner", "cron", "timezone"].map(|field| cell(&schedule[field]));
        let next = match schedule["suspended"].as_str() {
            Some(_) => "suspended".to_owned(),
            None if schedule["paused"] == true => "paused".to_owned(),
            None => cell(&schedule["next"]),
        };
        [id, name, owner, cron, timezone, next, outcome(&schedule["runs"][0]), cell(&schedule["request"]["url"])]
    };
    table(["ID", "NAME", "OWNER", "CRON", "TIMEZONE", "NEXT", "LAST RUN", "URL"], schedules.iter().map(row))
}

fn details(schedule: &Value) -> String {
    let row = |run: &Value| [cell(&run["date"]), cell(&run["id"]), outcome(run), error_cell(&run["error"])];
    let runs = match schedule["runs"].as_array().filter(|runs| !runs.is_empty()) {
        Some(runs) => table(["RUN AT", "JOB", "OUTCOME", "ERROR"], runs.iter().map(row)),
        None => "It has not run yet.".to_owned(),
    };
    format!("{}\n\n{runs}", listing(std::slice::from_ref(schedule)))
}

fn outcome(run: &Value) -> String {
    match (&run["outcome"], &run["error"]) {
        (Value::Null, Value::String(_)) => "retrying".to_owned(),
        (Value::Null, _) if run.is_object() => "unfinished".to_owned(),
        (outcome, _) => cell(outcome),
    }
}
