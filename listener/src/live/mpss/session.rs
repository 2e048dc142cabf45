//! Authenticates one MPSS client, and carries out its publishes and subscriptions.

use std::{sync::Arc, time::Duration};

use futures_util::future::OptionFuture;
use relayer_shared::{
    model::{
        id::Id,
        pubsub::{Content, EncodedMessage, Message, TopicFilter},
    },
    store::{Origin, PublishError},
};
use tokio::io::AsyncRead;

use super::{
    incoming::{self, Action, Incoming, MAX_SUBJECTS, ZeroEnded},
    outgoing,
};
use crate::{
    app::App,
    auth::{user::User, users::AuthError, waits::WaitPermit},
    live::{
        frames::{Frames, sleep_until_deadline},
        hub::{Outbox, Subscription},
    },
};

/// How long a publish waits while a channel is full or Redis is unavailable. The wait is long because MPSS has no
/// acknowledgements, and the only way to refuse a publish is to close the connection.
const TIMEOUT: Duration = Duration::from_secs(60);

pub struct Session<'a> {
    app: &'a App,
    outbox: Arc<Outbox>,
    user: Option<Arc<User>>,
    permit: Option<WaitPermit>,
    subscription: Option<Subscription>,
    /// Publishes that arrived together, which are gathered here so that they share one call to Redis.
    unpublished: Vec<Vec<Message>>,
}

impl<'a> Session<'a> {
    pub fn new(app: &'a App, outbox: Arc<Outbox>) -> Self {
        Self { app, outbox, user: None, permit: None, subscription: None, unpublished: Vec::new() }
    }

    /// Reads and handles messages until the connection ends. An error is the reason to send to the client.
    pub async fn run(mut self, reader: &mut (impl AsyncRead + Unpin)) -> Result<(), String> {
        let (mut frames, reader) = (Frames::new(ZeroEnded::default()), &mut self.app.metered(reader));
        let stopping = self.app.stopping.child_token();
        let deadline = self.app.authentication_deadline();
        loop {
            let revoked = OptionFuture::from(self.user.as_ref().map(|user| user.revoked.cancelled()));
            let first = tokio::select! {
                first = frames.next(reader) => first?,
                () = sleep_until_deadline(deadline), if self.user.is_none() => return Err("no message with a token came in time (--header-timeout)".to_owned()),
                Some(()) = revoked => return Err(AuthError::Revoked.to_string()),
                () = stopping.cancelled() => None,
            };
            let Some(first) = first else { return Ok(()) };
            let taken = async {
                let mut next = Some(first);
                while let Some(message) = next {
                    self.take(&message).await?;
                    next = frames.buffered()?;
                }
                Ok::<(), String>(())
            };
            // The messages that came before an invalid one are still published.
            let taken = taken.await;
            self.publish().await.and(taken)?;
            if self.user.is_some() {
                reader.budget = self.app.budget.clone();
            }
        }
    }

    async fn take(&mut self, message: &[u8]) -> Result<(), String> {
        let Some(Incoming { token, action }) = incoming::read(message)? else { return Ok(()) };
        let user = match &self.user {
            Some(user) => user.clone(),
            None => {
                let user = self.identify(token)?;
                self.permit = Some(self.app.waits.permit(&user.name)?);
                self.user.insert(user).clone()
            }
        };
        // MPSS can refuse a message only by closing the connection, so a user who is over their rate is slowed down.
        while let Err((_, wait)) = user.count_request() {
            self.publish().await?;
            if self.app.stopping.run_until_cancelled(tokio::time::sleep(wait)).await.is_none() {
                break;
            }
        }
        match action {
            Action::Subscribe(subjects) => self.subscribe(&user, &subjects).await,
            Action::Publish { stamp, values } => {
                values.iter().try_for_each(|(topic, _)| user.topics.check_publish(topic))?;
                let (note, partition) =
                    (Some(outgoing::note(stamp.as_deref()).into()), self.app.store.partitions().home);
                let encoded = |(topic, data)| {
                    EncodedMessage::from_content(Id::new(partition), topic, Content::new("", &user.name, data))
                };
                self.unpublished.push(
                    values
                        .into_iter()
                        .map(|value| Message { note: note.clone(), ..Message::of(encoded(value)) })
                        .collect(),
                );
                Ok(())
            }
        }
    }

    fn identify(&self, token: Option<String>) -> Result<Arc<User>, String> {
        self.app.access.users.identify(token.as_deref().map(str::as_bytes)).map_err(|unknown| match unknown {
            AuthError::NoToken => "the first message needs a token".to_owned(),
            other => other.to_string(),
        })
    }

    async fn subscribe(&mut self, user: &User, subjects: &[TopicFilter]) -> Result<(), String> {
        self.publish().await?;
        let readable = subjects.iter().map(|subject| user.topics.readable(subject)).collect::<Result<Vec<_>, _>>()?;
        let subscription = match &mut self.subscription {
            Some(subscription) => subscription,
            None => self
                .subscription
                .insert(self.app.hub.subscribe(self.outbox.clone(), 0).await.map_err(|error| error.for_callers())?),
        };
        subscription.extend(readable.into_iter().flatten());
        if subscription.filter_count() > MAX_SUBJECTS {
            return Err(format!("a connection may subscribe to at most {MAX_SUBJECTS} subjects"));
        }
        Ok(())
    }

    async fn publish(&mut self) -> Result<(), String> {
        let publishes = std::mem::take(&mut self.unpublished);
        let Some(user) = &self.user else { return Ok(()) };
        let published = self
            .app
            .publisher
            .publish_in_order(&publishes, (Origin::Caller, &user.name), TIMEOUT, &self.app.stopping)
            .await;
        published.map_err(|error| match error {
            PublishError::Store(error) => error.for_callers(),
            other => other.to_string(),
        })
    }
}
