//! What a person knows of a job that they look for. The same search works on unfinished jobs, on dead letters and in
//! the history.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde::Serialize;

use super::{
    job::Job,
    mask::{MASKED, Mask},
    statuses::Statuses,
};

#[derive(Clone, Default)]
pub struct Search {
    /// A part of the target's URL, as [`Self::url_part`] gives it.
    pub url: Option<String>,
    /// The status of the target's last answer.
    pub statuses: Option<Statuses>,
    pub trace_id: Option<String>,
    pub name: Option<String>,
    /// In lower case.
    pub id_prefix: Option<String>,
    /// URLs are searched as they are shown, so that a search cannot test guesses of a secret.
    pub mask: Mask,
}

/// What a script can check of a search, though it cannot decode a record. See `queue/include/search.lua`.
#[derive(Serialize)]
pub(crate) struct ScriptSearch<'a> {
    id_prefix: Option<&'a str>,
    statuses: Option<&'a Statuses>,
    /// In lower case. The fields of a matching record have all of these somewhere.
    texts: Vec<String>,
}

impl Search {
    /// Spells a part of a URL as stored URLs have it, and in lower case.
    pub fn url_part(text: &str) -> String {
        const ENCODED: &AsciiSet = &CONTROLS.add(b' ');
        utf8_percent_encode(text, ENCODED).to_string().to_ascii_lowercase()
    }

    pub fn needs_record(&self) -> bool {
        self.url.is_some() || self.trace_id.is_some() || self.name.is_some()
    }

    pub fn is_empty(&self) -> bool {
        !self.needs_record() && self.statuses.is_none() && self.id_prefix.is_none()
    }

    /// Checks the parts that need the job's record. `None` is a record that cannot be read.
    pub fn matches_record(&self, job: Option<&Job>) -> bool {
        let Some(job) = job else { return !self.needs_record() };
        let extras = job.policy.extras();
        self.url.as_ref().is_none_or(|part| self.mask.url(&job.url).to_ascii_lowercase().contains(part))
            && (self.trace_id.is_none() || self.trace_id == extras.trace_id)
            && (self.name.is_none() || self.name == extras.name)
    }

    pub(crate) fn for_script(&self) -> Option<ScriptSearch<'_>> {
        let url_pieces = self.url.iter().flat_map(|part| part.split(|c| MASKED.contains(c)));
        let texts = url_pieces.chain(self.trace_id.as_deref()).chain(self.name.as_deref());
        (!self.is_empty()).then(|| ScriptSearch {
            id_prefix: self.id_prefix.as_deref(),
            statuses: self.statuses.as_ref(),
            texts: texts.filter(|text| !text.is_empty()).map(str::to_ascii_lowercase).collect(),
        })
    }
}
