//! Signs a received webhook afresh, since the app's library refuses a signature that is a few minutes old.

use relayer_shared::{codec::moment, model::job::Job, store::StoreError};

use super::Worker;

impl Worker {
    /// The secret is the one that the address has now, so a backlog follows a rotation. If the address is gone, the job
    /// keeps the provider's signature.
    pub(super) async fn sign_afresh(&self, job: &mut Job) -> Result<(), StoreError> {
        let Some(name) = &job.policy.extras().signed_by_inbound else { return Ok(()) };
        // Another user may have taken the name since.
        let inbound = self.store.recent_inbound(name).await?.filter(|inbound| inbound.owner == job.owner);
        let mut headers = job.headers.to_map();
        if let Some(inbound) = inbound.filter(|inbound| inbound.verifier.scheme.has_timestamp())
            && inbound.verifier.sign_afresh(&mut headers, &job.body, moment::now() / 1000).is_some()
        {
            job.headers = headers.iter().collect();
        }
        Ok(())
    }
}
