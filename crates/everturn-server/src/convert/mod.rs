//! Between the core's types and the API's. Nothing further in knows the API, so each can change without the other.

mod application;
mod ask;
mod cluster;
mod conclusion;
mod config;
mod conversation;
mod data;
mod event;
mod extension;
mod filter;
mod image;
mod job;
mod request;
mod snapshot;
mod tasks;
mod token;
mod transcript;

use std::time::Duration;

use everturn_core::{ConversationId, EntryId, Timestamp};

pub(crate) use application::{delivery, schedule_plan, schedule_status, signal_key, task_summary, task_value};
pub use application::{new_task, task_record};
pub use ask::{AskName, Asker, verdict};
pub(crate) use ask::{asks, ruling};
pub(crate) use cluster::cluster;
pub use conclusion::{from_worker, hello};
pub(crate) use config::{config, reconfigure};
pub(crate) use conversation::conversation;
pub use data::transaction;
pub(crate) use data::{address, artifact, document, scope};
pub use event::{commit, update};
pub(crate) use extension::{extension_status, worker_status};
pub(crate) use filter::filter;
use job::job_id;
pub use job::to_worker;
pub(crate) use request::reach;
pub use request::submission;
pub(crate) use snapshot::{reason, summary};
pub use snapshot::{receipt, snapshot, withdrawal};
pub(crate) use tasks::task_tree;
pub(crate) use token::{caller, rights, token};
pub use transcript::{entry, messages};

use crate::error::ApiError;

/// Protobuf's times and durations end here. A reply that held a later or longer one could not be written as JSON.
const END_OF_9999_MS: u64 = 253_402_300_799_999;
const TEN_THOUSAND_YEARS: Duration = Duration::from_secs(315_576_000_000);

/// In protobuf, an empty string is an absent one.
pub(crate) fn given(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

pub(crate) fn entry_id(id: u64) -> Option<EntryId> {
    (id != 0).then_some(EntryId(id))
}

pub(crate) fn conversation_id(id: u64) -> ConversationId {
    if id == 0 { ConversationId::ROOT } else { ConversationId(id) }
}

/// An enum's value. One from a newer client is refused rather than taken for the default.
pub(crate) fn known<T: TryFrom<i32>>(field: &str, value: i32) -> Result<T, ApiError> {
    value.try_into().map_err(|_| ApiError::invalid(format!("{field} has a value that this node does not know")))
}

pub(crate) fn time(Timestamp(ms): Timestamp) -> Option<pbjson_types::Timestamp> {
    let ms = ms.min(END_OF_9999_MS);
    Some(pbjson_types::Timestamp { seconds: (ms / 1000) as i64, nanos: (ms % 1000) as i32 * 1_000_000 })
}

/// A time before the epoch becomes the epoch.
fn timestamp(pbjson_types::Timestamp { seconds, nanos }: pbjson_types::Timestamp) -> Timestamp {
    Timestamp(0) + duration(pbjson_types::Duration { seconds, nanos })
}

/// A negative one becomes zero.
pub(crate) fn duration(sent: pbjson_types::Duration) -> Duration {
    let nanos = Duration::from_nanos(sent.nanos.try_into().unwrap_or_default());
    sent.seconds
        .try_into()
        .map_or(Duration::ZERO, |seconds| Duration::from_secs(seconds) + nanos)
        .min(TEN_THOUSAND_YEARS)
}

#[test]
fn a_wait_for_ever_can_be_written_as_json() {
    use everturn_proto::v1::{TaskRecord, WorkflowPolicy};

    let for_ever = duration(pbjson_types::Duration { seconds: i64::MAX, nanos: 0 });
    let workflow = Some(WorkflowPolicy { max_delay: Some(for_ever.into()), ..WorkflowPolicy::default() });
    let task = TaskRecord { workflow, wake_time: time(Timestamp(0) + for_ever), ..TaskRecord::default() };
    let descriptor = crate::json::API.get_message_by_name("everturn.v1.TaskRecord").unwrap();
    let mut message = prost_reflect::DynamicMessage::new(descriptor);
    message.transcode_from(&task).unwrap();
    assert_eq!(serde_json::to_value(message).unwrap()["wakeTime"], "9999-12-31T23:59:59.999Z");
}
