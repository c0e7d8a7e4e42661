//! What the trait promises to callers who take turns. One instance writes and another reads.

use tokenweir::store::{CounterKey, LogEntry, Mark, Page, Row, WriterRecord};

use crate::support::*;

pub async fn a_new_store_is_empty(Pair(a, _): Pair) {
    assert_eq!(read(&a, &[]).await, []);
    assert_eq!(read(&a, &[counter("")]).await, []);
    assert_eq!(a.rows_after(1, 0, 10).await.unwrap(), []);
    let survey = a.survey().await.unwrap();
    assert_eq!((survey.writers, survey.head), (vec![], None));
    assert_eq!(a.log_after(0).await.unwrap(), []);
    assert!(a.claim(&[]).await.unwrap().is_empty());
    assert_eq!(a.mark("x").await.unwrap(), None);
    assert!(!a.collect(LATER, 10).await.unwrap());
    a.trim_log(5).await.unwrap();
    assert!(a.append(&entry(1, 1)).await.unwrap());
    assert_eq!(a.log_after(0).await.unwrap(), [entry(1, 1)]);
}

pub async fn exchange_returns_every_writers_rows(Pair(a, b): Pair) {
    let other_rule = CounterKey { rule: "R1".into(), partition: "x".into() };
    let unread = Row { counter: other_rule, ..row("x", 1, 4) };
    save(&a, &[row("x", 1, 1), row("y", 1, 2), row("z", 1, 3), unread]).await;
    let wanted = [counter("x"), counter("y"), counter("absent")];
    let found = b.exchange(&[row("x", 2, 1), row("w", 2, 2)], &wanted).await.unwrap();
    assert_eq!(sorted(found), [row("x", 1, 1), row("y", 1, 2), row("x", 2, 1)]);
}

pub async fn a_row_is_replaced_only_by_a_greater_seq(Pair(a, b): Pair) {
    save(&a, &[row("x", 1, 9)]).await;
    save(&a, &[Row { data: "{}".into(), expires_at: 1, ..row("x", 1, 9) }]).await;
    save(&a, &[row("x", 1, 7), row("y", 1, 8)]).await;
    a.collect(1, 10).await.unwrap();
    assert_eq!(b.rows_after(1, 0, 10).await.unwrap(), [row("y", 1, 8), row("x", 1, 9)]);
    save(&a, &[row("x", 1, 10)]).await;
    assert_eq!(b.rows_after(1, 0, 10).await.unwrap(), [row("y", 1, 8), row("x", 1, 10)]);
    assert_eq!(read(&b, &[counter("x")]).await, [row("x", 1, 10)]);
}

pub async fn partitions_are_compared_byte_by_byte(Pair(a, b): Pair) {
    let odd = r#"a A é 日本語 NULL 1 01 1.0 : a: a:1 1:a {x} } $where a.b * % _ ' " \ a,b ';--"#;
    let mut partitions: Vec<_> = odd.split(' ').map(String::from).collect();
    partitions
        .extend(["", " ", "a ", " a", "1 a", "e\u{301}", "\u{feff}", "\u{2028}"].map(Into::into));
    // Text that does not compress, at the limit and differing only at its end.
    let mut random = fastrand::Rng::with_seed(1);
    let long: String = (0..255).map(|_| random.char('\u{10000}'..='\u{10ffff}')).collect();
    partitions.extend(["😀", "😁", r#"'"\$"#].map(|end| format!("{long}{end}")));

    let rows: Vec<_> = (1..).zip(&partitions).map(|(seq, text)| row(text, 1, seq)).collect();
    save(&a, &rows).await;
    for expected in rows.chunks(1) {
        assert_eq!(read(&b, &counters(expected)).await, expected);
    }
    assert_eq!(b.rows_after(1, 0, 100).await.unwrap(), rows);
    partitions.sort();
    assert_eq!(scan(&*b, "r1", 1).await, partitions);
    a.collect(LATER, 100).await.unwrap();
    assert_eq!(read(&b, &counters(&rows)).await, []);
}

pub async fn numbers_are_exact_below_two_to_the_53(Pair(a, b): Pair) {
    const TOP: u64 = (1 << 53) - 1;
    let top = [Row { expires_at: TOP, ..row("x", TOP, TOP) }];
    save(&a, &[row("x", TOP, TOP - 1)]).await;
    save(&a, &top).await;
    a.collect(TOP - 1, 10).await.unwrap();
    assert_eq!(b.rows_after(TOP, TOP - 1, usize::MAX).await.unwrap(), top);
    assert_eq!(b.rows_after_except(TOP, 0, 1, &["r1".into()]).await.unwrap().next, Some(TOP));
    assert_eq!(b.rows_after(TOP - 1, 0, 1).await.unwrap(), []);

    a.announce(&record(TOP, TOP - 1)).await.unwrap();
    assert_eq!(a.announce(&record(TOP, TOP)).await.unwrap(), Some(TOP - 1));
    assert!(a.append(&entry(TOP - 1, TOP)).await.unwrap());
    assert!(a.append(&entry(TOP, TOP)).await.unwrap());
    let survey = b.survey().await.unwrap();
    assert_eq!((survey.writers, survey.head), (vec![record(TOP, TOP)], Some(entry(TOP, TOP).head)));
    assert_eq!(b.log_after(TOP - 1).await.unwrap(), [entry(TOP, TOP)]);
    assert_eq!(a.claim(&[mark("top", TOP), mark("zero", 0)]).await.unwrap(), [TOP, 0]);
    assert_eq!(b.claim(&[mark("top", 1), mark("zero", 1)]).await.unwrap(), [TOP, 0]);
}

pub async fn a_writers_rows_come_in_pages_by_seq(Pair(a, b): Pair) {
    let rows: Vec<_> = (1..=4_500).map(|seq| row(9_999 - seq, 1, seq * 2)).collect();
    save(&a, &rows.iter().rev().cloned().collect::<Vec<_>>()).await;
    save(&a, &[row("another's", 2, 3)]).await;
    let mut cursor = 0;
    for page in rows.chunks(1_000) {
        assert_eq!(b.rows_after(1, cursor, 1_000).await.unwrap(), page);
        cursor = page.last().unwrap().seq;
    }
    assert_eq!(b.rows_after(1, cursor, 1_000).await.unwrap(), []);
    assert_eq!(b.rows_after(1, 0, 0).await.unwrap(), []);
    assert_eq!(read(&b, &counters(&rows)).await, rows);
    assert!(!a.collect(LATER, 5_000).await.unwrap());
    assert_eq!(b.rows_after(1, 0, 1).await.unwrap(), []);
}

fn row_of(rule: &str, partition: impl ToString, writer: u64, seq: u64) -> Row {
    let counter = CounterKey { rule: rule.into(), partition: partition.to_string() };
    Row { counter, ..row("", writer, seq) }
}

pub async fn a_page_leaves_out_the_rows_of_some_rules(Pair(a, b): Pair) {
    let rules = ["r1", "r10", "r2", "r1", "R1", "r2"];
    let rows: Vec<_> =
        (1..).zip(rules).map(|(n, rule)| row_of(rule, format!("r1:{n}"), 1, n * 10)).collect();
    save(&a, &rows).await;
    save(&a, &[row_of("r10", "another's", 2, 15)]).await;
    let both = ["r1".to_owned(), "r2".to_owned()];
    for (after, limit, left_out, kept, next) in [
        (0, 2, &both[..], &[1][..], Some(20)),
        (20, 2, &both, &[], Some(40)),
        (40, 3, &both, &[4], None),
        (0, 4, &both[..1], &[1, 2], Some(40)),
        (0, usize::MAX, &both, &[1, 4], None),
        (10, 2, &[], &[1, 2], Some(30)),
        (40, 3, &[], &[4, 5], None),
        (60, 1, &both, &[], None),
        (0, 0, &both, &[], None),
    ] {
        let page = b.rows_after_except(1, after, limit, left_out).await.unwrap();
        let rows = kept.iter().map(|index: &usize| rows[*index].clone()).collect();
        assert_eq!(page, Page { rows, next }, "{limit} after {after}, but for {left_out:?}");
    }
}

pub async fn a_scan_finds_each_of_a_rules_partitions_once(Pair(a, b): Pair) {
    assert!(scan(&*b, "r1", 10).await.is_empty());
    for writer in 1..=3 {
        let rows: Vec<_> = (1..=40).map(|seq| row(seq * writer + 100, writer, seq)).collect();
        save(&a, &rows).await;
    }
    let neighbours = ["r", "r0", "r10", "R1", "r2"];
    save(&a, &Vec::from_iter((50..).zip(neighbours).map(|(seq, it)| row_of(it, "x", 1, seq))))
        .await;
    let is_written = |n: &u64| (1..=3).any(|writer| n.is_multiple_of(writer) && n / writer <= 40);
    let expected: Vec<_> = (1..=120).filter(is_written).map(|n| (n + 100).to_string()).collect();
    for limit in [2, 7, 1_000] {
        assert_eq!(scan(&*b, "r1", limit).await, expected);
    }
    assert!(b.partitions_of("r1", None, 2).await.unwrap().found.len() < 40);
    assert_eq!(scan(&*b, "r", 1_000).await, ["x"]);
}

pub async fn announce_keeps_the_greatest_beat(Pair(a, b): Pair) {
    assert_eq!(a.announce(&record(1, 0)).await.unwrap(), None);
    assert_eq!(b.announce(&record(1, 10)).await.unwrap(), Some(0));
    let repeat = WriterRecord { data: "{}".into(), expires_at: 1, ..record(1, 10) };
    assert_eq!(a.announce(&repeat).await.unwrap(), Some(10));
    assert_eq!(a.announce(&record(1, 9)).await.unwrap(), Some(10));
    assert_eq!(a.announce(&record(2, 1)).await.unwrap(), None);
    a.collect(1, 10).await.unwrap();
    let mut writers = b.survey().await.unwrap().writers;
    writers.sort_by_key(|record| record.writer);
    assert_eq!(writers, [record(1, 10), record(2, 1)]);
}

pub async fn the_log_only_moves_forward(Pair(a, b): Pair) {
    for (revision, is_added) in [(1, true), (1, false), (9, true), (5, false), (10, true)] {
        assert_eq!(a.append(&entry(revision, is_added.into())).await.unwrap(), is_added);
    }
    assert_eq!(b.survey().await.unwrap().head, Some(entry(10, 1).head));
    assert_eq!(b.log_after(0).await.unwrap(), [entry(1, 1), entry(9, 1), entry(10, 1)]);
    assert_eq!(b.log_after(9).await.unwrap(), [entry(10, 1)]);
    assert_eq!(b.log_after(10).await.unwrap(), []);
}

pub async fn trimming_keeps_the_revision_given(Pair(a, b): Pair) {
    for revision in 1..=4 {
        a.append(&entry(revision, 1)).await.unwrap();
    }
    a.trim_log(3).await.unwrap();
    a.trim_log(1).await.unwrap();
    assert!(!b.append(&entry(2, 1)).await.unwrap());
    assert_eq!(b.log_after(0).await.unwrap(), [entry(3, 1), entry(4, 1)]);

    a.trim_log(99).await.unwrap();
    assert_eq!(b.survey().await.unwrap().head, None);
    assert!(b.append(&entry(2, 7)).await.unwrap());
    assert_eq!(a.log_after(0).await.unwrap(), [entry(2, 7)]);
}

pub async fn a_log_entry_may_be_large(Pair(a, b): Pair) {
    let large = LogEntry { data: format!("\"{}\"", "€1".repeat(4_500_000)), ..entry(1, 1) };
    let entries = [large, LogEntry { data: String::new(), ..entry(2, 1) }];
    for entry in &entries {
        assert!(a.append(entry).await.unwrap());
    }
    assert!(b.log_after(0).await.unwrap() == entries);
}

pub async fn the_first_claim_wins(Pair(a, b): Pair) {
    let long = "$".repeat(64);
    assert_eq!(a.claim(&[mark("m", 1), mark(&long, 2)]).await.unwrap(), [1, 2]);
    let repeat = Mark { expires_at: 1, ..mark("m", 6) };
    let second = [mark("z", 3), mark(&long, 4), mark("M", 5), repeat];
    assert_eq!(b.claim(&second).await.unwrap(), [3, 2, 5, 1]);
    a.collect(1, 10).await.unwrap();
    assert_eq!(a.mark("m").await.unwrap(), Some(1));
    assert_eq!(a.mark("M").await.unwrap(), Some(5));
}

pub async fn collect_deletes_only_what_has_expired(Pair(a, b): Pair) {
    fill(&a).await;
    save(&a, &[Row { expires_at: 100, ..row("kept", 2, 1) }]).await;
    a.announce(&WriterRecord { expires_at: 100, ..record(2, 1) }).await.unwrap();
    a.claim(&[Mark { expires_at: 100, ..mark("old", 1) }]).await.unwrap();

    assert!(!b.collect(99, 10).await.unwrap());
    assert_eq!(a.rows_after(2, 0, 10).await.unwrap().len(), 1);
    assert_eq!(a.survey().await.unwrap().writers.len(), 2);
    assert_eq!(a.mark("old").await.unwrap(), Some(1));

    assert!(!b.collect(100, 10).await.unwrap());
    assert_eq!(a.rows_after(2, 0, 10).await.unwrap(), []);
    assert_eq!(a.claim(&[mark("old", 2)]).await.unwrap(), [2]);
    assert_filled(&a).await;
}

pub async fn collect_stops_at_its_limit(Pair(a, b): Pair) {
    save(&a, &(1..=5).map(|seq| row(seq, 1, seq)).collect::<Vec<_>>()).await;
    for (more, left) in [(true, 3), (true, 1), (false, 0)] {
        assert_eq!(b.collect(LATER, 2).await.unwrap(), more);
        assert_eq!(a.rows_after(1, 0, 10).await.unwrap().len(), left);
    }
    let marks = |value| [1, 2, 3].map(|id| mark(id, value));
    a.claim(&marks(1)).await.unwrap();
    assert!(b.collect(LATER, 2).await.unwrap());
    assert_eq!(a.claim(&marks(0)).await.unwrap().iter().sum::<u64>(), 1);
}

pub async fn closing_loses_nothing(Pair(a, b): Pair) {
    fill(&a).await;
    a.close().await;
    a.close().await;
    assert_filled(&b).await;
    assert_filled(&a).await;
}
