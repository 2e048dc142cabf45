//! Converts records from format 1 to format 2.
//!
//! In format 1 a record is the byte 1 and a MessagePack value in which each struct is an array. A job has the length of
//! that value (four bytes, big-endian) before it, and its body after it. In format 2 each struct is a map, and a field's
//! number is its position in format 1, counted from 1. The shapes below say where format 1 has structs. They describe
//! what 0.1.0 wrote, so they never change when the model does.

use rmpv::Value;
use serde::{Deserialize, Serialize};

use crate::codec::record;

#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RecordKind {
    Job,
    Outcome,
    ResultLabels,
    Channel,
}

enum Shape {
    /// A struct, or nil for an absent one. Only the fields that hold structs or enums are listed, by number.
    Struct(&'static [(usize, &'static Shape)]),
    /// A map with one entry, from a variant's name to its value. Only the variants that hold structs are listed.
    Enum(&'static [(&'static str, &'static Shape)]),
}

/// A struct whose fields are all plain values.
static FLAT: Shape = Shape::Struct(&[]);

/// Its signer, policy and source.
static JOB: Shape = Shape::Struct(&[(2, &FLAT), (8, &POLICY), (9, &SOURCE)]);
/// Its retry and extras.
static POLICY: Shape = Shape::Struct(&[(2, &RETRY), (7, &EXTRAS)]);
static RETRY: Shape = Shape::Enum(&[("Doubling", &FLAT), ("Jittered", &FLAT)]);
/// Its lane limits and cron.
static EXTRAS: Shape = Shape::Struct(&[(2, &LANE_LIMITS), (3, &FLAT)]);
/// Its rate.
static LANE_LIMITS: Shape = Shape::Struct(&[(2, &FLAT)]);
static SOURCE: Shape = Shape::Enum(&[("Relay", &FLAT), ("Callback", &PARENT), ("Channel", &DELIVERY)]);
/// Its job.
static PARENT: Shape = Shape::Struct(&[(2, &JOB)]);
/// Its channel's key, and its trail.
static DELIVERY: Shape = Shape::Struct(&[(2, &FLAT), (3, &FLAT)]);
/// Its response.
static OUTCOME: Shape = Shape::Struct(&[(1, &FLAT)]);
/// Its outcome.
static CHANGE: Shape = Shape::Struct(&[(3, &OUTCOME)]);
/// Its key, signer, outlet and rate.
static CHANNEL: Shape = Shape::Struct(&[(2, &FLAT), (4, &FLAT), (11, &OUTLET), (12, &FLAT)]);
static OUTLET: Shape = Shape::Enum(&[("Poll", &FLAT), ("Push", &PUSH), ("Forward", &FLAT)]);
/// Its retry.
static PUSH: Shape = Shape::Struct(&[(3, &RETRY)]);

/// `None` if the record is not in format 1.
pub fn convert(kind: RecordKind, old: &[u8]) -> Option<Vec<u8>> {
    let old = old.strip_prefix(&[1])?;
    let shape = match kind {
        RecordKind::Job => {
            let (length, rest) = old.split_first_chunk()?;
            let (fields, body) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
            return Some(record::encode_with_body(&read(&JOB, fields)?, 2 * fields.len(), body));
        }
        RecordKind::Outcome => &OUTCOME,
        RecordKind::ResultLabels => &FLAT,
        RecordKind::Channel => &CHANNEL,
    };
    Some(record::encode(&read(shape, old)?))
}

/// An entry of the event log is three words and a record, with spaces between them. Format 2 has a fourth word, the
/// size of the job's record, which is 0 if it is not known.
pub fn convert_event(entry: &[u8]) -> Option<Vec<u8>> {
    let change = entry.splitn(4, |byte| *byte == b' ').nth(3)?;
    let words = &entry[..entry.len() - change.len()];
    Some([words, b"0 ", &record::encode(&read(&CHANGE, change.strip_prefix(&[1])?)?)].concat())
}

fn read(shape: &Shape, mut bytes: &[u8]) -> Option<Value> {
    Some(number_fields(shape, rmpv::decode::read_value(&mut bytes).ok()?))
}

fn number_fields(shape: &Shape, value: Value) -> Value {
    let convert =
        |shape: Option<&Shape>, value| if let Some(shape) = shape { number_fields(shape, value) } else { value };
    match (shape, value) {
        (Shape::Struct(nested), Value::Array(fields)) => {
            let shape_of = |number| nested.iter().find(|(listed, _)| *listed == number).map(|(_, shape)| *shape);
            let entry = |(value, number): (Value, usize)| (number.to_string().into(), convert(shape_of(number), value));
            Value::Map(fields.into_iter().zip(1..).map(entry).collect())
        }
        (Shape::Enum(variants), Value::Map(entries)) => {
            let entry = |(name, value): (Value, Value)| {
                let shape = variants.iter().find(|(listed, _)| name.as_str() == Some(listed)).map(|(_, shape)| *shape);
                (name, convert(shape, value))
            };
            Value::Map(entries.into_iter().map(entry).collect())
        }
        (_, value) => value,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::outcome::{Outcome, Response};

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn an_outcome_keeps_every_field_and_is_converted_only_once(status: u16, body: Vec<u8>, error: Option<String>, truncated: bool) {
            let body = bytes::Bytes::from(body);
            let old = [vec![1], rmp_serde::to_vec(&((status, (), &body, truncated, false), &error)).unwrap()].concat();
            let new = convert(RecordKind::Outcome, &old).unwrap();
            let response = Some(Response { status, headers: None, body: Some(body), truncated, wants_base64: false });
            prop_assert_eq!(record::decode(&new), Ok(Outcome { response, error }));
            prop_assert_eq!(convert(RecordKind::Outcome, &new), None);
        }

        #[test]
        fn a_cut_job_is_left_as_it_is(body in "[a-z]{0,20}", cut in 0..8usize) {
            let old = [&[1, 0, 0, 0, 3, 0x91, 0xa1, b'x'], body.as_bytes()].concat();
            prop_assert!(convert(RecordKind::Job, &old).unwrap().ends_with(body.as_bytes()));
            prop_assert_eq!(convert(RecordKind::Job, &old[..cut]), None);
        }
    }
}
