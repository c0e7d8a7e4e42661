//! Times and rows, against what wrote them.

use clap::Parser;
use jiff::Timestamp;
use jiff::tz::{Offset, TimeZone};
use serde_json::Value;
use tokenweir::SECOND;
use tokenweir_fuzz::{generate, mutate};

use super::Args;
use super::columns::Columns;
use super::csv::Table;
use super::field::{Field, Fields};
use super::jsonl::Objects;
use super::row::{Notation, Row};
use super::time::moment;
use super::trace::Rows;
use crate::number::Comma;

const IN_UTC: [&str; 17] = [
    "%s",
    "%s000",
    "%s.000000",
    "%F %T",
    "%Y%m%dT%H%M%SZ",
    "%Y/%-m/%-d %-H:%M:%S",
    "%Y.%m.%d %T",
    "%d.%m.%Y %T",
    "%d/%m/%Y %T",
    "%m-%d-%Y %T",
    "%-m/%-d/%Y, %-I:%M:%S\u{202F}%p",
    "%-m/%-d/%y %T",
    "%d.%m.%y %T",
    "%d-%b-%y %T",
    "%b %-d, %Y @ %T.000",
    "%A, %B %-d, %Y at %-I:%M:%S %p",
    "%a %b %e %T UTC %Y",
];
const WITH_OFFSET: [&str; 6] = [
    "%FT%T%:z",
    "%F %T %z UTC",
    "%d/%b/%Y:%T %z",
    "%a, %d %b %Y %T %z",
    "%a %b %-d %T %Y %z",
    "%a %b %d %Y %T GMT%z (Some Time)",
];

fn notation() -> Notation<'static> {
    Notation {
        comma: Comma::Unknown,
        time_format: None,
        time_unit: None,
        in_milliseconds: Fields::default(),
    }
}

#[test]
fn a_time_in_any_format_is_exact_or_called_ambiguous() {
    generate(3000, |rng| {
        let seconds = rng.i64(1_000_000_000..3_000_000_000);
        let (format, offset) = match rng.u8(..3) {
            0 => (rng.choice(WITH_OFFSET), rng.i32(-48..56) * 900),
            _ => (rng.choice(IN_UTC), 0),
        };
        let zone = TimeZone::fixed(Offset::from_seconds(offset).unwrap());
        let format = format.unwrap();
        let time = Timestamp::from_second(seconds).unwrap().to_zoned_datetime(zone);
        let text = time.strftime(format).to_string();
        match moment(text.as_bytes(), notation()) {
            Ok(nanos) => assert_eq!(nanos, seconds as u64 * SECOND, "{text}"),
            Err(why) => assert!(why.contains("order") && time.day() <= 12, "{text} {why}"),
        }
    });
}

#[test]
fn a_damaged_time_that_jiff_reads_is_that_time() {
    let time = Timestamp::from_second(1_741_946_400).unwrap().to_zoned_datetime(TimeZone::UTC);
    let formats = IN_UTC.iter().chain(&WITH_OFFSET).chain(&["%FT%T.123456%:z"; 40]);
    let examples: Vec<_> = formats.map(|format| time.strftime(format).to_string()).collect();
    mutate(&examples, 5000, |text| {
        let theirs = String::from_utf8_lossy(text).parse::<Timestamp>();
        let (Ok(ours), Ok(theirs)) = (moment(text, notation()), theirs) else { return false };
        assert_eq!(i128::from(ours), theirs.as_nanosecond());
        true
    });
}

/// The path and the input of each row, up to the first wrong one.
fn read(mut rows: impl Rows, columns: &mut Columns) -> Vec<(String, u64)> {
    let next = || {
        let mut row = Row::new();
        let mut text = String::new();
        let is_row = rows.read(&mut row, &mut text, columns).ok()?;
        is_row.then(|| (row.text(Field::UserPath, &text).to_owned(), row.input_tokens))
    };
    std::iter::from_fn(next).collect()
}

fn args() -> Args {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        args: Args,
    }

    Command::parse_from(["replay", "--config", "config", "log"]).args
}

#[test]
fn a_line_of_json_gives_the_values_that_a_full_parser_finds() {
    let args = args();
    let line =
        r#"{"x":{"input_tokens":1},"time":5,"user_path":"\/é","input_tokens":1.5e3,"y":["\""]}"#;
    mutate(&[line], 5000, |line| {
        let mut columns = Columns::new(&args).unwrap();
        let rows = read(Objects::new(line, notation()), &mut columns);
        let ([(path, tokens)], Ok(object)) = (&rows[..], serde_json::from_slice::<Value>(line))
        else {
            return false;
        };
        assert!(object["user_path"].as_str().is_none_or(|given| given.trim_ascii() == path));
        assert!(
            object["input_tokens"]
                .as_f64()
                .is_none_or(|given| (given - *tokens as f64).abs() < 1e-9)
        );
        true
    });
}

#[test]
fn a_table_reads_the_same_through_any_buffer() {
    let args = args();
    let table = "Title\n\nuser_path,Date,time,input_tokens\r\n\"/a,\n\",2025-03-14,10:00,\"1,000\"\n/b,,7,NULL\nTotal,,,1000\n";
    mutate(&[table, &table.replace(',', ";")], 500, |table| {
        let through = |capacity| {
            let mut columns = Columns::new(&args).unwrap();
            let input = std::io::BufReader::with_capacity(capacity, table);
            Some(read(Table::new(table, input, &mut columns, notation()).ok()?, &mut columns))
        };
        let rows = through(1 << 10);
        assert_eq!(through(1 + table.len() % 7), rows);
        rows.is_some_and(|rows| !rows.is_empty())
    });
}
