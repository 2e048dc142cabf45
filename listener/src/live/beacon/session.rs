//! Runs one Beacon connection. Requests take effect, and are answered, in the order in which they came.

use std::{collections::VecDeque, sync::Arc};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use http::StatusCode;
use relayer_shared::{codec::msgpack::NIL, model::pubsub::Topic};
use tokio::time::Instant;

use super::{
    listing,
    request::{self, Request},
    response::{Refusal, Response},
    streams::Streams,
    transport::{Incoming, Transport},
    verbs::{self, Target},
};
use crate::{
    app::App,
    auth::{user::User, waits::WaitPermit},
    live::frames::sleep_until_deadline,
};

/// Consecutive PUTs are pipelined so that they share calls to Redis, up to this many requests or this many bytes.
const MAX_PUTS_UNDER_WAY: usize = 256;
const MAX_BYTES_UNDER_WAY: usize = 256 * 1024;

pub struct Session {
    app: Arc<App>,
    streams: Streams,
    /// The pending answers of PUTs that have been sent to Redis, each with the size of its request.
    puts: VecDeque<(BoxFuture<'static, Vec<u8>>, usize)>,
    unsent: Vec<Vec<u8>>,
    /// The time at which the connection is closed, unless the client has authenticated by then.
    authentication_deadline: Option<Instant>,
    /// Every user that this connection has authenticated as. It is closed if any of them is revoked, so that no stream
    /// outlasts its user's permissions.
    users: Vec<Arc<User>>,
    /// The connection counts toward the share of the first of those users.
    permit: Option<WaitPermit>,
}

impl Session {
    pub fn new(app: Arc<App>) -> Self {
        Self {
            authentication_deadline: app.authentication_deadline(),
            app,
            streams: Streams::default(),
            puts: VecDeque::new(),
            unsent: Vec::new(),
            users: Vec::new(),
            permit: None,
        }
    }

    pub async fn run(mut self, mut transport: impl Transport) {
        let outbox = self.streams.outbox.clone();
        let mut reasons_to_end = FuturesUnordered::from_iter([self.app.stopping.clone().cancelled_owned()]);
        let (mut is_open, mut watched) = (true, 0);
        while is_open {
            for user in &self.users[watched..] {
                reasons_to_end.push(user.revoked.clone().cancelled_owned());
                transport.socket().budget = self.app.budget.clone();
            }
            watched = self.users.len();
            let under_way: usize = self.puts.iter().map(|(_, size)| size).sum();
            let authentication_deadline = self.authentication_deadline;
            let has_room = self.puts.len() < MAX_PUTS_UNDER_WAY && under_way < MAX_BYTES_UNDER_WAY;
            tokio::select! {
                incoming = transport.receive(), if has_room => is_open = self.take(incoming).await,
                () = self.answer_puts(), if under_way > 0 => {}
                batch = outbox.next() => self.unsent.extend(self.streams.updates(&self.app, batch).await),
                _ = reasons_to_end.next() => is_open = false,
                () = sleep_until_deadline(authentication_deadline) => is_open = false,
            }
            if !is_open {
                self.finish_puts().await;
            }
            is_open &= transport.send(&std::mem::take(&mut self.unsent)).await;
        }
        drop(self);
        // This future is boxed, like those of the rarer verbs, so that an idle connection's task stays small.
        Box::pin(transport.close()).await;
    }

    /// Waits for the oldest pending PUT, and queues its answer with those of any following PUTs that have finished too.
    async fn answer_puts(&mut self) {
        let Some((oldest, _)) = self.puts.front_mut() else { return };
        let mut ready = Some(oldest.await);
        while let Some(answer) = ready {
            self.unsent.push(answer);
            self.puts.pop_front();
            ready = self.puts.front_mut().and_then(|(next, _)| next.now_or_never());
        }
    }

    async fn finish_puts(&mut self) {
        while !self.puts.is_empty() {
            self.answer_puts().await;
        }
    }

    /// Handles one incoming message, and returns whether the connection stays open.
    async fn take(&mut self, incoming: Incoming) -> bool {
        let goes_on = !matches!(incoming, Incoming::Broken(_) | Incoming::Closed);
        let refuse = |id, error| Some(Response::from(Refusal::Invalid(error)).encode(id));
        let answer = match incoming {
            Incoming::Message(message) => match Request::decode(&message) {
                Ok(request) => {
                    let response =
                        self.perform(&request, message.len()).await.unwrap_or_else(|refusal| Some(refusal.into()));
                    response.map(|response| response.encode(request.id))
                }
                Err((id, error)) => refuse(id, error),
            },
            Incoming::Unreadable(error) | Incoming::Broken(error) => refuse(NIL, error),
            Incoming::Nothing | Incoming::Closed => None,
        };
        if let Some(answer) = answer {
            self.finish_puts().await;
            self.unsent.push(answer);
        }
        goes_on
    }

    /// Carries out a request. Returns `None` for a PUT, whose answer is added to `puts` and sent later.
    async fn perform(&mut self, request: &Request<'_>, size: usize) -> Result<Option<Response<'static>>, Refusal> {
        let user = self.app.access.users.identify_by_name(request.credentials()).ok_or(Refusal::Unauthorized)?;
        if self.permit.is_none() {
            // A deadline that has passed closes the connection, once the refusal has been sent.
            self.authentication_deadline = Some(Instant::now());
            self.permit = Some(self.app.waits.permit(&user.name).map_err(Refusal::Full)?);
        }
        self.authentication_deadline = None;
        user.count_request().map_err(|(cause, _)| Refusal::Full(cause))?;
        if !self.users.iter().any(|known| Arc::ptr_eq(known, &user)) {
            self.users.push(user.clone());
        }
        let path = request::path(request.path).map_err(|error| Refusal::Invalid(format!("invalid PATH: {error}")));
        if request.verb() != "PUT" {
            self.finish_puts().await;
            return Box::pin(self.perform_alone(request, &user, path)).await.map(Some);
        }
        let (written, id) = (
            verbs::put(&Target { app: &self.app, user: &user, path: path? }, request.payload).await?,
            request.id.to_vec(),
        );
        let answer = async move {
            written
                .await
                .map_or_else(|error| Refusal::from(error).into(), |()| Response::done(StatusCode::OK))
                .encode(&id)
        };
        self.puts.push_back((answer.boxed(), size));
        Ok(None)
    }

    async fn perform_alone(
        &mut self,
        request: &Request<'_>,
        user: &User,
        path: Result<Option<Topic>, Refusal>,
    ) -> Result<Response<'static>, Refusal> {
        let target = path.map(|path| Target { app: &self.app, user, path });
        match request.verb() {
            "POST" => verbs::post(&target?, request.payload).await,
            "CREATE" => verbs::create(&target?, false).await,
            "MKDIR" => verbs::create(&target?, true).await,
            "DELETE" => verbs::delete(&target?).await,
            "LIST" if request.has_flag("LINKS") => listing::links(&target?).await,
            "LIST" => listing::list(&target?, !request.has_flag("NONRECURSIVE")).await,
            "GET" => verbs::get(&target?).await,
            "STREAM" => self.streams.start(&target?, request.id, &mut self.unsent).await,
            "STOP" => self.streams.stop(target?.path, request.id),
            "LINK" => verbs::link(&target?, request.payload, true).await,
            "UNLINK" => verbs::link(&target?, request.payload, false).await,
            _ => Err(Refusal::UnknownVerb),
        }
    }
}
