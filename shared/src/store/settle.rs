use std::sync::Arc;

use redis::Cmd;

use super::{NewJob, Store, StoreError, record::encode, script};
use crate::{
    event::Change,
    id::{Id, Partition},
    outcome::Outcome,
    units::Millis,
};

/// Everything that follows from one attempt. The store applies all of it or none.
pub struct Settlement {
    pub token: Arc<str>,
    pub id: Id,
    pub verdict: Verdict,
    pub result: Option<Outcome>,
    /// Callbacks, or the publishing of a webhook's answer.
    pub sequels: Vec<NewJob>,
    /// Counts in the ticket's `refusals`.
    pub is_refused: bool,
    /// A transport failure, which counts toward the lane's circuit breaker.
    pub is_unreached: bool,
    /// For a callback: its parent, and the outcome to show in the parent's result.
    pub parent: Option<(Id, Outcome)>,
    pub events: Vec<Change>,
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Done,
    /// Its channel is gone.
    Cancelled,
    Retry(Millis),
    /// No attempt was made, and none is used up.
    Postpone(Millis),
    /// With the job's topic, which listings filter by.
    Dead(Outcome, String),
}

impl Settlement {
    fn write(&self, command: &mut Cmd) {
        command.arg(&*self.token).arg(self.id.to_string());
        match &self.verdict {
            Verdict::Done => command.arg("done"),
            Verdict::Cancelled => command.arg("cancelled"),
            Verdict::Retry(wait) => command.arg("retry").arg(wait.0),
            Verdict::Postpone(wait) => command.arg("postpone").arg(wait.0),
            Verdict::Dead(outcome, topic) => {
                command.arg("dead").arg(encode(outcome)).arg(topic).arg(outcome.error.as_deref().unwrap_or_default())
            }
        };
        if let Some(result) = &self.result {
            command.arg("result").arg(encode(result));
        }
        for sequel in &self.sequels {
            sequel.write(command.arg("job"));
        }
        if self.is_unreached {
            command.arg("unreached");
        }
        if self.is_refused {
            command.arg("refused");
        }
        if let Some((id, outcome)) = &self.parent {
            command.arg("parent").arg(id.to_string()).arg(encode(outcome));
        }
        for change in &self.events {
            command.arg("event").arg(encode(change));
        }
        command.arg("end");
    }
}

impl Store {
    /// Returns how many settlements had lost their lease, and so changed nothing.
    pub async fn settle(
        &self,
        partition: Partition,
        settlements: &[Settlement],
        result_ttl: Millis,
    ) -> Result<usize, StoreError> {
        let arguments = |command: &mut Cmd| {
            command.arg(result_ttl.0);
            settlements.iter().for_each(|settlement| settlement.write(command));
        };
        self.link(partition).run(&script::SETTLE, arguments).await
    }
}
