//! Reads request bodies within the limits on size, time and memory.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use http_body_util::BodyExt;
use hyper::body::Body;
use relayer_shared::{
    codec::units::Size,
    runtime::budget::{Budget, Buffer, SMALL_BODY},
};
use tokio::time::{Instant, timeout, timeout_at};

use super::{ApiError, Call};

const MAX_WAIT_FOR_MEMORY: Duration = Duration::from_secs(10);
const MAX_WAIT_TO_DISCARD: Duration = Duration::from_secs(1);

impl Call {
    pub async fn read_body(&self) -> Result<Bytes, ApiError> {
        self.read_body_within((self.app.settings.max_body, "--max-body"), &self.app.budget).await
    }

    /// The limit comes with the name of the setting that it is from.
    pub async fn read_body_within(
        &self,
        (Size(limit), setting): (Size, &str),
        budget: &Budget,
    ) -> Result<Bytes, ApiError> {
        let too_large = || ApiError::BodyTooLarge(format!("the body is over {} ({setting})", Size(limit)));
        if self
            .headers
            .get_all(TRANSFER_ENCODING)
            .iter()
            .any(|coding| !coding.as_bytes().eq_ignore_ascii_case(b"chunked"))
        {
            return Err(ApiError::invalid(
                "the only Transfer-Encoding served is chunked; name others in Content-Encoding",
            ));
        }
        let announced = self.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse().ok());
        if announced.is_some_and(|length| length > limit) {
            return Err(too_large());
        }
        let Some(mut chunks) = self.body.lock().ok().and_then(|mut body| body.take()) else { return Ok(Bytes::new()) };

        let allowed = self.app.settings.body_timeout;
        let too_slow = |_| ApiError::TooSlow(format!("the body did not arrive within {allowed} (--body-timeout)"));
        let mut deadline = Instant::now() + allowed.duration();
        let mut buffer = Buffer::new(budget, announced.unwrap_or(limit));
        let broken = || ApiError::invalid("the body broke off, or its chunks are malformed");
        loop {
            // The select is biased towards chunks. hyper hands over everything that it has read before it reaches the
            // end of input, so a complete body is never mistaken for a broken one.
            let chunk = tokio::select! {
                biased;
                chunk = timeout_at(deadline, chunks.frame()) => chunk.map_err(too_slow)?,
                () = self.connection.input_ended.cancelled() => return Err(broken()),
            };
            let Some(chunk) = chunk.transpose().map_err(|_| broken())? else { break };
            let chunk = chunk.into_data().unwrap_or_default();
            if !buffer.make_room(&chunk) {
                let asked = Instant::now();
                wait_for_memory(buffer.wait_for_room()).await?;
                deadline += asked.elapsed();
            }
            if !buffer.push(&chunk) {
                return Err(too_large());
            }
        }
        Ok(buffer.finish())
    }

    /// Reads and drops a small body that the answer did not need. Returns false if a body is left unread. hyper then
    /// closes the connection, and the caller must be told so, or its next request would get no answer.
    pub async fn discard_body(&self) -> bool {
        let Some(mut body) = self.body.lock().ok().and_then(|mut body| body.take()) else { return true };
        let is_small = body.size_hint().exact().is_some_and(|bytes| bytes <= SMALL_BODY as u64);
        let read_to_end = async { while let Some(Ok(_)) = body.frame().await {} };
        is_small && !self.headers.contains_key(EXPECT) && timeout(MAX_WAIT_TO_DISCARD, read_to_end).await.is_ok()
    }
}

pub async fn wait_for_memory<T>(reserving: impl Future<Output = T>) -> Result<T, ApiError> {
    timeout(MAX_WAIT_FOR_MEMORY, reserving).await.map_err(|_| {
        ApiError::Unavailable("this listener's memory for large bodies is taken (--max-buffered); try again".to_owned())
    })
}
