//! The Beacon verbs that need no state of the connection. Each checks permission, calls the store and answers.

use std::sync::Arc;

use http::StatusCode;
use relayer_shared::{
    codec::msgpack::NIL,
    model::{
        job::Mode,
        pubsub::{EncodedMessage, Message, Topic},
        user::permissions::{Scope, lacking},
    },
    store::{Creation, Deletion, Link, LinkChange, Linking, Origin, Publication, PublishError, Resource, Store},
};

use super::{
    request,
    response::{NO_RESOURCE, Refusal, Response},
};
use crate::{app::App, auth::user::User};

pub type Answer = Result<Response<'static>, Refusal>;

pub struct Target<'a> {
    pub app: &'a App,
    pub user: &'a User,
    /// The request's path, or `None` for the root.
    pub path: Option<Topic>,
}

impl Target<'_> {
    /// The path, if it is not the root and the user has this permission on it.
    fn permitted(&self, scope: &Scope, permission: &str, for_root: Refusal) -> Result<&Topic, Refusal> {
        permit(scope, permission, self.path.as_ref().ok_or(for_root)?)
    }

    pub fn readable(&self) -> Result<&Topic, Refusal> {
        self.permitted(&self.user.topics.read, "read", NO_RESOURCE)
    }

    fn writable(&self) -> Result<&Topic, Refusal> {
        self.permitted(&self.user.topics.write, "write", NO_RESOURCE)
    }
}

fn permit<'a>(scope: &Scope, permission: &str, path: &'a Topic) -> Result<&'a Topic, Refusal> {
    if scope.has(path.as_str()) { Ok(path) } else { Err(Refusal::Forbidden(lacking(permission, path.as_str()))) }
}

fn too_many_nodes() -> Refusal {
    Refusal::OverLimit("the tree has its limit of 100,000 resources and directories".to_owned())
}

/// Submits a write, and returns a future for its outcome. Writes take effect in the order in which this function
/// returns. A write that meets a full channel is refused at once, since waiting would let later writes overtake it.
pub async fn put(
    target: &Target<'_>,
    value: &[u8],
) -> Result<impl Future<Output = Result<(), PublishError>> + use<>, Refusal> {
    let Target { app, user, .. } = target;
    let encoded = EncodedMessage::from_msgpack(app.store.new_id(), target.writable()?.clone(), &user.name, value);
    Ok(app
        .publisher
        .offer(Arc::new(Publication {
            messages: vec![Message::of(encoded)],
            origin: Origin::Resource,
            owner: user.name.clone(),
        }))
        .await?)
}

pub async fn post(target: &Target<'_>, value: &[u8]) -> Answer {
    let path = target.permitted(&target.user.topics.create, "create", NO_RESOURCE)?;
    let mut status = StatusCode::OK;
    loop {
        match put(target, value).await?.await {
            Err(PublishError::NoResource) => {}
            written => return Ok(written.map(|()| Response::done(status))?),
        }
        match target.app.store.create_node(path, false).await? {
            Creation::Created => status = StatusCode::CREATED,
            Creation::IsResource => {}
            Creation::IsDirectory => return Err(Refusal::NotFound("this path is a directory")),
            Creation::BelowResource => return Err(Refusal::NotFound("this path is below a resource")),
            Creation::TooMany => return Err(too_many_nodes()),
        }
    }
}

pub async fn create(target: &Target<'_>, is_directory: bool) -> Answer {
    let taken = || Refusal::Invalid("this path is taken".to_owned());
    let path = target.permitted(&target.user.topics.create, "create", taken())?;
    match target.app.store.create_node(path, is_directory).await? {
        Creation::Created => Ok(Response::done(StatusCode::CREATED)),
        Creation::IsResource | Creation::IsDirectory => Err(taken()),
        Creation::BelowResource => Err(Refusal::Invalid("this path is below a resource".to_owned())),
        Creation::TooMany => Err(too_many_nodes()),
    }
}

pub async fn delete(target: &Target<'_>) -> Answer {
    let scope = &target.user.topics.delete;
    let path = target.permitted(scope, "delete", Refusal::NotFound("the root cannot be deleted"))?;
    let all_below = path.and_below();
    match target.app.store.delete_node(path, scope.covers(&all_below)).await? {
        Deletion::Deleted => Ok(Response::done(StatusCode::OK)),
        Deletion::Missing => Err(Refusal::NotFound("there is nothing at this path")),
        Deletion::IsDirectory => Err(Refusal::Forbidden(lacking("delete", all_below.as_str()))),
    }
}

pub async fn get(target: &Target<'_>) -> Answer {
    target.app.store.read_resource(target.readable()?, None).await?.map(value_of).ok_or(NO_RESOURCE)
}

pub fn value_of(resource: Resource) -> Response<'static> {
    Response::with(resource.value.as_ref().map_or(NIL, EncodedMessage::msgpack).to_vec())
}

pub async fn link(target: &Target<'_>, source: &[u8], is_linked: bool) -> Answer {
    let source = if source == NIL { Err("it is missing".to_owned()) } else { request::path(source) };
    let source = source.map_err(|error| Refusal::Invalid(format!("PAYL must be the source's path: {error}")))?;
    let source = source.ok_or(NO_RESOURCE)?;
    let writes_source = target.user.topics.write.has(source.as_str());
    let (destination, change) = match (is_linked, writes_source) {
        (true, true) => (target.writable()?, LinkChange::Link),
        (true, false) => (target.writable()?, LinkChange::LinkBestEffort),
        // Every link adds to the cost of writing its source, so anyone who may write the source may remove the link.
        (false, true) => (target.path.as_ref().ok_or(NO_RESOURCE)?, LinkChange::Unlink),
        (false, false) => (target.writable()?, LinkChange::Unlink),
    };
    if is_linked {
        permit(&target.user.topics.read, "read", &source)?;
    }
    let store = &target.app.store;
    if matches!(change, LinkChange::LinkBestEffort) && has_working_link(store, &source, destination).await? {
        return Ok(Response::done(StatusCode::OK));
    }
    let maker = (target.app.access.users.mode() == Mode::Shared).then_some(&*target.user.name);
    match store.set_link(&source, destination, change, maker).await? {
        Linking::Done => Ok(Response::done(StatusCode::OK)),
        Linking::Missing if is_linked => Err(Refusal::NotFound("the source or the destination is no resource")),
        Linking::Missing => Err(Refusal::NotFound("there is no such link")),
        Linking::Cycle => Err(Refusal::Conflict("this link would close a cycle")),
        Linking::TooMany => Err(Refusal::OverLimit("there are 10,000 links, which is the limit".to_owned())),
    }
}

/// Whether the link exists as a normal link that is not suspended. A user who can make only a best-effort link must not
/// replace such a link by repeating it.
async fn has_working_link(store: &Store, source: &Topic, destination: &Topic) -> Result<bool, Refusal> {
    store.refresh_catalog().await?;
    let (catalog, directory) = (store.catalog(), store.directory());
    let is_working = |link: &Link| link.check(source, &directory).is_ok() && !link.is_best_effort(source, &directory);
    Ok(catalog.link(source, destination).is_some_and(is_working))
}
