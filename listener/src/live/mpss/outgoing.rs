//! Encodes the messages that MPSS clients are sent. Their library treats every key except `_timeStamp` as a subject, so
//! we can add no keys of our own.

use relayer_shared::{
    codec::moment,
    model::{id::random_token, view},
};

use super::incoming::STAMP;
use crate::live::hub::Update;

/// Messages are padded to this length, because the clients' library reads only when this many bytes are waiting.
const MIN_MESSAGE_LEN: usize = 64;

/// Makes the note that all the messages of one publish share: a random token and the publisher's timestamp. The note
/// lets us send them to subscribers as one message, with that timestamp.
pub fn note(stamp: Option<&str>) -> String {
    format!("{} {}", random_token(), stamp.unwrap_or_default())
}

pub fn messages(updates: &[Update]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for publish in updates.chunk_by(Update::goes_with) {
        let records =
            publish.iter().map(|update| &update.message.encoded).filter(|encoded| encoded.topic.as_str() != STAMP);
        // A link may write a subject that the publisher wrote too, so we keep only the last value of each subject.
        let mut seen = std::collections::HashSet::new();
        let latest = records.rev().filter(|encoded| seen.insert(encoded.topic.as_str()));
        let mut subjects: Vec<_> =
            latest.map(|encoded| (encoded.topic.as_str(), encoded.content().data.get())).collect();
        subjects.reverse();
        let first = &publish[0].message;
        match first.note.split_once(' ').filter(|(_, stamp)| !stamp.is_empty()) {
            _ if subjects.is_empty() => {}
            Some((_, stamp)) => write(&mut bytes, &subjects, stamp),
            None => write(&mut bytes, &subjects, &first.encoded.created().as_millisecond().to_string()),
        }
    }
    bytes
}

pub fn refusal(reason: &str) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, &[("error", &serde_json::Value::from(reason).to_string())], &moment::now().to_string());
    bytes
}

/// Appends one message. The values and the timestamp must already be JSON text.
fn write(bytes: &mut Vec<u8>, subjects: &[(&str, &str)], stamp: &str) {
    let start = bytes.len();
    for (index, (key, value)) in subjects.iter().chain([&(STAMP, stamp)]).enumerate() {
        bytes.push(if index == 0 { b'{' } else { b',' });
        bytes.extend(view::to_json(key));
        bytes.push(b':');
        bytes.extend_from_slice(value.as_bytes());
    }
    bytes.push(b'}');
    bytes.resize(bytes.len().max(start + MIN_MESSAGE_LEN), b' ');
    bytes.push(0);
}
