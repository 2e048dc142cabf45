//! The path parameter that is either the id or the name of a job or schedule.

use relayer_shared::model::{id::Id, name::NameKind};
use serde::Deserialize;
use utoipa::IntoParams;

use super::{admin::owner::owner_named, call::Call, error::ApiError, reply::Answer};

#[derive(Deserialize, IntoParams)]
pub struct IdOrName {
    /// An id, or a name that you gave in `X-Relayer-Name`.
    id: String,
}

#[derive(Default, Deserialize, IntoParams)]
pub struct OwnerQuery {
    /// For admins: the user whose name it is.
    pub owner: Option<String>,
}

impl IdOrName {
    pub fn text(&self) -> &str {
        self.id.trim()
    }

    /// Calls `act` with the id that is meant, and returns `None` if there is none. A name may itself look like an id, so
    /// an id for which `act` finds nothing is tried as a name too.
    pub async fn act_on<T, F: Future<Output = Answer<T>>>(
        &self,
        call: &Call,
        (kind, query): (NameKind, &OwnerQuery),
        act: impl Fn(Id) -> F,
    ) -> Answer<Option<T>> {
        let user = call.user()?;
        let owner = owner_named(&user, query.owner.as_deref())?.unwrap_or_else(|| user.name.clone());
        let look_up = || call.app.store.id_named(&owner, kind, self.text());
        let id = match self.text().parse() {
            Ok(id) => match act(id).await {
                Err(ApiError::NotFound(_)) => look_up().await.ok().flatten(),
                answer => return answer.map(Some),
            },
            Err(_) => look_up().await?,
        };
        let Some(id) = id else { return Ok(None) };
        act(id).await.map(Some)
    }
}
