//! Runs scripts on one connection to one partition. `include/protocol.lua` reads the arguments that are built here.

use std::sync::Arc;

use bytes::Bytes;
use redis::{ErrorKind, RedisError, RedisResult, Value, aio::MultiplexedConnection};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    memory::{MemoryGauge, MemoryReading},
    script::{Payloads, Script, Source},
};
use crate::codec::record::FORMAT_VERSION;

/// ElastiCache Serverless refuses a request with more arguments.
const MAX_ARGUMENTS: usize = 3999;
/// The command, the script, the key count and the key come before the payloads, and three arguments follow them.
const MAX_PLAIN_PAYLOADS: usize = MAX_ARGUMENTS - 7;

#[derive(Clone)]
pub struct ScriptRunner {
    pub connection: MultiplexedConnection,
    /// The start of every key of the partition.
    pub prefix: Arc<str>,
    pub is_sharded: bool,
    pub memory: Arc<MemoryGauge>,
}

/// What every script is told in addition to its request.
#[derive(Serialize)]
struct Context {
    format: u8,
    /// Pub/sub is sharded, as it is on a Cluster.
    is_sharded: bool,
    /// Sent only to scripts that check how full Redis is.
    #[serde(skip_serializing_if = "Option::is_none")]
    memory: Option<MemoryReading>,
}

impl ScriptRunner {
    /// Runs a script that has no payloads in either direction.
    pub async fn run<S: Script>(&mut self, request: &S) -> RedisResult<S::Reply> {
        Ok(self.run_with(request, Payloads::NONE).await?.0)
    }

    pub async fn run_with<S: Script>(&mut self, request: &S, payloads: &Payloads) -> RedisResult<(S::Reply, Payloads)> {
        // Each try encodes the request anew, which gives a repeated move in the overflow new names.
        let (source, request) = (S::source(), encode(request));
        let reply = match self.send(source, ["EVALSHA", &source.hash], &request, payloads).await {
            Err(error) if error.code() == Some("NOSCRIPT") => {
                self.send(source, ["EVAL", source.text], &request, payloads).await
            }
            reply => reply,
        };
        decode(reply?)
    }

    pub async fn read_strings(&mut self, names: &[String]) -> RedisResult<Vec<Bytes>> {
        let mut values = Vec::with_capacity(names.len());
        for names in names.chunks(MAX_ARGUMENTS - 1) {
            let mut command = redis::cmd("MGET");
            names.iter().for_each(|name| _ = command.arg([&self.prefix, &**name].concat()));
            values.extend(command.query_async::<Vec<Value>>(&mut self.connection).await?.into_iter().map(bytes_of));
        }
        Ok(values)
    }

    async fn send(
        &mut self,
        source: &Source,
        [verb, hash_or_text]: [&str; 2],
        request: &[u8],
        payloads: &Payloads,
    ) -> RedisResult<Value> {
        let bytes = request.len() + payloads.all().iter().map(Bytes::len).sum::<usize>();
        let (memory, _in_flight) = if source.reads_memory {
            let (reading, in_flight) = self.memory.read_for_call(&mut self.connection, &self.prefix, bytes).await?;
            (Some(reading), in_flight)
        } else {
            (None, self.memory.count_call(bytes))
        };
        let context = encode(&Context { format: FORMAT_VERSION, is_sharded: self.is_sharded, memory });

        let (plain, excess) = payloads.all().split_at(payloads.all().len().min(MAX_PLAIN_PAYLOADS));
        let mut command = redis::Cmd::with_capacity(plain.len() + 7, bytes + 256);
        command.arg(verb).arg(hash_or_text).arg(1).arg(&*self.prefix);
        plain.iter().for_each(|payload| _ = command.arg(&payload[..]));
        command.arg(&pack(excess)[..]).arg(request).arg(&context[..]);
        command.query_async(&mut self.connection).await
    }
}

/// Uses the human-readable mode, so that ids are written as text, as they appear in Redis keys.
fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut serializer = rmp_serde::Serializer::new(Vec::with_capacity(256)).with_struct_map().with_human_readable();
    value.serialize(&mut serializer).expect("requests encode, and a Vec takes any bytes");
    serializer.into_inner()
}

/// Packs the payloads that exceed the argument limit into one argument, so that a call of any size is still one
/// request, and so one atomic step.
fn pack(payloads: &[Bytes]) -> Vec<u8> {
    let mut packed = Vec::new();
    rmp::encode::write_array_len(&mut packed, payloads.len() as u32).expect("a Vec takes any bytes");
    for payload in payloads {
        // Redis's MessagePack has no binary type, but its strings take any bytes.
        rmp::encode::write_str_len(&mut packed, payload.len() as u32).expect("a Vec takes any bytes");
        packed.extend_from_slice(payload);
    }
    packed
}

fn decode<T: DeserializeOwned>(reply: Value) -> RedisResult<(T, Payloads)> {
    let unexpected = |cause: String| RedisError::from((ErrorKind::UnexpectedReturnType, "unexpected reply", cause));
    let parts = reply.extract_error()?.into_sequence().ok().and_then(|parts| <[Value; 2]>::try_from(parts).ok());
    let Some([Value::BulkString(fields), Value::Array(payloads)]) = parts else {
        return Err(unexpected("the script did not return `reply(...)`".to_owned()));
    };
    let fields = T::deserialize(&mut rmp_serde::Deserializer::from_read_ref(&fields).with_human_readable())
        .map_err(|error| unexpected(format!("{}: {error}", std::any::type_name::<T>())))?;
    Ok((fields, payloads.into_iter().map(bytes_of).collect()))
}

fn bytes_of(value: Value) -> Bytes {
    if let Value::BulkString(bytes) = value { bytes.into() } else { Bytes::new() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded!())]

        #[test]
        fn packing_keeps_every_payload_in_order(given in prop::collection::vec(prop::collection::vec(any::<u8>(), 0..300), 0..40)) {
            let packed = pack(&Vec::from_iter(given.iter().cloned().map(Bytes::from)));
            let rmpv::Value::Array(items) = rmpv::decode::read_value(&mut &packed[..]).unwrap() else { panic!("not an array") };
            prop_assert_eq!(Vec::from_iter(items.iter().map(|item| item.as_slice().unwrap().to_vec())), given);
        }
    }
}
