//! Records as Redis strings. `lua/prelude.lua` says which key holds what.

use std::error::Error;

use crate::store::{CounterKey, LogEntry, LogHead, Row, WriterRecord};

type Decoded<T> = Result<T, Box<dyn Error>>;

pub(super) fn counter(counter: &CounterKey) -> String {
    [&counter.rule, ":", &counter.partition].concat()
}

/// A row's `seq` or a writer's `beat`, with the rest of the record.
pub(super) fn record(order: u64, expires_at: u64, data: &str) -> String {
    format!("{order} {expires_at} {data}")
}

pub(super) fn head(head: LogHead) -> String {
    format!("{} {}", head.revision, head.lineage)
}

fn split(bytes: &[u8], separator: char) -> Decoded<(&str, &str)> {
    Ok(str::from_utf8(bytes)?.split_once(separator).ok_or("a field is missing")?)
}

pub(super) fn decode_number(bytes: &[u8]) -> Decoded<u64> {
    Ok(str::from_utf8(bytes)?.parse()?)
}

fn decode_record(record: &[u8]) -> Decoded<(u64, u64, String)> {
    let (order, rest) = split(record, ' ')?;
    let (expires_at, data) = rest.split_once(' ').ok_or("the data is missing")?;
    Ok((order.parse()?, expires_at.parse()?, data.to_owned()))
}

/// Decodes a row that was found by its counter.
pub(super) fn decode_row_of(counter: &CounterKey, writer: &[u8], record: &[u8]) -> Decoded<Row> {
    decode_row(counter.clone(), decode_number(writer)?, record)
}

/// Decodes a row that was found by its writer.
pub(super) fn decode_row_by(writer: u64, counter: &[u8], record: &[u8]) -> Decoded<Row> {
    let (rule, partition) = split(counter, ':')?;
    decode_row(CounterKey { rule: rule.into(), partition: partition.into() }, writer, record)
}

fn decode_row(counter: CounterKey, writer: u64, record: &[u8]) -> Decoded<Row> {
    let (seq, expires_at, data) = decode_record(record)?;
    Ok(Row { counter, writer, seq, expires_at, data })
}

pub(super) fn decode_writer(writer: &[u8], record: &[u8]) -> Decoded<WriterRecord> {
    let (beat, expires_at, data) = decode_record(record)?;
    Ok(WriterRecord { writer: decode_number(writer)?, beat, expires_at, data })
}

pub(super) fn decode_head(head: &[u8]) -> Decoded<LogHead> {
    let (revision, lineage) = split(head, ' ')?;
    Ok(LogHead { revision: revision.parse()?, lineage: lineage.parse()? })
}

pub(super) fn decode_entry(head: &[u8], data: Option<Vec<u8>>) -> Decoded<LogEntry> {
    let data = String::from_utf8(data.ok_or("its data is missing")?)?;
    Ok(LogEntry { head: decode_head(head)?, data })
}
