//! What release 0.2.0 added to the stores. The server's tests look at its keys, people and boards.
//!
//! Its servers filled each store in the same way, and two of them crashed and were replaced.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokenweir::history::{Field, HistoryOptions, Query};
use tokenweir::store::{Row, Store};
use tokenweir::{Cause, Policy, Request, RuleSpec, Usage, to_timestamp};
use tokenweir::{Credit, Dimension, ManualClock, Options, SECOND, Service, Status, Subjects};
use tokenweir_core::{Compare, Hold, Ledger, Manner, Overlap, RowData, SavedRow, Spent, Time};

use crate::format::fixture;

pub const FOLDER: &str = "release-0.2";
const DOLLAR: u64 = 1_000_000_000;

pub async fn finds_everything(store: Arc<dyn Store>) {
    let rows = all_rows(&*store).await;
    no_field_is_dropped(&rows);

    let given: Value = serde_json::from_str(&fixture(FOLDER, "given.json")).unwrap();
    let clock = ManualClock::at(given["saved_at"].as_u64().unwrap() * SECOND);
    let history = Some(HistoryOptions::default());
    let options = Options { clock: clock.clock(), history, ..Options::default() };
    let service = Service::new(store, options).await.unwrap();
    service.start().await.unwrap();
    has_its_history(&service).await;
    has_counts_that_were_moved_or_carried(&service);
    has_credit_and_remembers_its_key(&service).await;
    has_a_billing_day_and_an_allow_list(&service);
    has_resets_that_were_filed(&service);
    has_a_refund_of_anothers_charge(&service, &rows);
    has_an_override_of_a_manager(&service);
    has_news_of_a_line(&service, &rows);
    has_counts_at_a_cut(&service, &rows);
    has_what_pools_have_returned(&service).await;
    has_an_override_with_no_template(&service);
    has_a_debt(&service, &clock);
    service.close().await.unwrap();
}

fn counter(service: &Service, path: &str) -> Status {
    let [status] = service.statuses_for(Subjects::user_path(path)).unwrap().try_into().unwrap();
    status
}

async fn all_rows(store: &dyn Store) -> Vec<Row> {
    let mut rows = Vec::new();
    for record in store.survey().await.unwrap().writers {
        rows.extend(store.rows_after(record.writer, 0, 1_000).await.unwrap());
    }
    rows
}

fn no_field_is_dropped(rows: &[Row]) {
    assert!(rows.len() >= 8, "{rows:?}");
    for row in rows {
        let read: RowData = serde_json::from_str(&row.data).unwrap();
        let stored: Value = serde_json::from_str(&row.data).unwrap();
        assert_eq!(serde_json::to_value(read).unwrap(), stored);
    }
}

async fn has_its_history(service: &Service) {
    let subtree = Some("/team".to_owned());
    let query = Query { group_by: vec![Field::UserPath], subtree, ..Query::default() };
    let rows = service.usage(&query).await.unwrap().rows;
    let costs: Vec<_> = rows.iter().map(|row| row.totals.cost / DOLLAR as i64).collect();
    assert_eq!(costs, [70, 60, 4, 3, 45]);
}

fn has_counts_that_were_moved_or_carried(service: &Service) {
    let expected = [
        // An override, and one that has its own zone and took its start from the template.
        ("/team/ann", 70, 100),
        ("/team/dan", 3, 80),
        // A raise of another cap, over a rule whose zone was changed between two charges.
        ("/lab", 11, 20),
    ];
    for (path, used, limit) in expected {
        let status = service.statuses_matching(Subjects::user_path(path)).unwrap().remove(0);
        assert_eq!(status.used[Dimension::Cost], used * DOLLAR, "{path}");
        assert_eq!(status.limit(Dimension::Cost), Some(limit * DOLLAR), "{path}");
    }
    assert_eq!(counter(service, "/lab").limit(Dimension::Requests), Some(900));
}

async fn has_credit_and_remembers_its_key(service: &Service) {
    let bob = counter(service, "/team/bob");
    assert_eq!(bob.credit[Dimension::Cost], 15 * DOLLAR);
    let credit = Credit::Cost(25 * DOLLAR as i64);
    service.add_credit(bob.rule.id(), Some("/team/bob"), credit, "order-1").await.unwrap();
    service.record(Subjects::user_path("/team/bob"), Usage::tokens(1, 0).costing(DOLLAR)).unwrap();
    assert_eq!(counter(service, "/team/bob").credit[Dimension::Cost], 14 * DOLLAR);
    assert_eq!(counter(service, "/prepaid/eve").credit[Dimension::Cost], 7 * DOLLAR);
}

fn has_a_billing_day_and_an_allow_list(service: &Service) {
    let cy = counter(service, "/team/cy");
    assert_eq!(cy.used[Dimension::Cost], 4 * DOLLAR);
    assert_eq!(to_timestamp(cy.window.unwrap().1).to_string(), "2027-01-15T00:00:00Z");

    let admits = |model| service.try_acquire(&Subjects::user_path("/interns").model(model).into());
    assert!(admits("gpt-4o").is_ok() && admits("o3").is_err());
}

/// Each of three children used $5, and then two were among 70 that were reset. One went on.
fn has_resets_that_were_filed(service: &Service) {
    let used = |path| counter(service, path).used[Dimension::Cost] / DOLLAR;
    assert_eq!(["/school/0", "/school/1", "/school/kept"].map(used), [0, 2, 5]);
}

/// One server counted nine requests, and another took four of them back.
fn has_a_refund_of_anothers_charge(service: &Service, rows: &[Row]) {
    assert!(rows.iter().any(|row| row.data.contains(r#""refunded""#)));
    assert_eq!(counter(service, "/refunded").used[Dimension::Requests], 5);
}

fn has_an_override_of_a_manager(service: &Service) {
    let statuses = service.statuses_matching(Subjects::user_path("/team/kim/bot")).unwrap();
    let overridden = statuses.iter().find(|status| status.template.is_some()).unwrap();
    assert_eq!(overridden.limit(Dimension::Requests), Some(7));
    assert_eq!(overridden.rule.spec().manager_path.as_deref(), Some("/team"));
}

/// A scan returned $1 for each child of one pool. Another has $5, of which its template has $3.
async fn has_what_pools_have_returned(service: &Service) {
    let used = |path| counter(service, path).used[Dimension::Cost] / DOLLAR;
    assert_eq!(["/wide/0", "/wide/1", "/wide/2", "/wide/3"].map(used), [1; 4]);

    let pool = service.rules().into_iter().find(|rule| rule.subject() == "/pooled/pia").unwrap();
    let unfiltered = RuleSpec { only_model: Vec::new(), ..pool.spec().clone() };
    service.upsert_rules([unfiltered]).await.unwrap();
    assert_eq!(used("/pooled/pia"), 5);
}

fn has_an_override_with_no_template(service: &Service) {
    let orphan = counter(service, "/orphan/oz");
    assert!(orphan.rule.spec().template_optional);
    assert_eq!(orphan.limit(Dimension::Cost), Some(20 * DOLLAR));
}

/// A ledger that has just read the row of a path's rule which has this field, and that row.
fn reader_of(service: &Service, path: &str, field: &str, rows: &[Row]) -> (Ledger, Value, Time) {
    let rule = counter(service, path).rule;
    let data_of = |row: &Row| serde_json::from_str::<Value>(&row.data).unwrap();
    let mut of_rule = rows.iter().filter(|row| row.counter.rule == rule.id().to_string());
    let row = of_rule.find(|row| data_of(row).get(field).is_some()).expect(field);
    let data = data_of(row);
    let now = Time::from_nanos(data["saved_at"].as_u64().unwrap());
    let mut ledger = Ledger::new(Policy::default());
    ledger.set_rule(rule.clone(), data["epoch"].as_u64().unwrap(), now);
    ledger.replica(now).handle_row(SavedRow {
        rule: rule.id(),
        key: "".into(),
        writer: row.writer,
        seq: row.seq,
        kept_until: Time::NEVER,
        data: serde_json::from_str(&row.data).unwrap(),
    });
    (ledger, data, now)
}

/// A large call waited on the server that crashed. A small one leaves room for it while that is news.
fn has_news_of_a_line(service: &Service, rows: &[Row]) {
    let (mut ledger, _, now) = reader_of(service, "/queue", "line", rows);
    let small = Request::new(Subjects::user_path("/queue")).tokens(1, 0);
    let mut refusal_at = |time| {
        let refusal = ledger.admit(&small, Manner::AtOnce, &mut Hold::default(), time).err()?;
        Some(refusal.exceeded().unwrap().cause)
    };
    assert_eq!(refusal_at(now), Some(Cause::Queued));
    assert_eq!(refusal_at(now + Duration::from_secs(5).into()), None);
}

/// That server had counted $1 at a cut, and $2 since. With $10 in history then, there are $12 now.
fn has_counts_at_a_cut(service: &Service, rows: &[Row]) {
    let (mut ledger, row, now) = reader_of(service, "/new", "cut", rows);
    let id = counter(service, "/new").rule.id();
    ledger.begin_cut(Time::from_nanos(row["cut"]["at"].as_u64().unwrap()));
    let spent = Spent { usage: Usage::default().costing(10 * DOLLAR), ..Spent::default() };
    let backfill = ledger.backfills_of(id, now)[0];
    ledger.backfill(backfill, &[spent], Compare::AtCut, &mut Overlap::default(), now);
    assert_eq!(ledger.status(id, now).unwrap().used[Dimension::Cost], 12 * DOLLAR);
}

/// One answer took six minutes' tokens, which a sliding window alone would forget in two.
fn has_a_debt(service: &Service, clock: &ManualClock) {
    let admits = || service.check(&Subjects::user_path("/long").into()).is_ok();
    clock.advance(Duration::from_secs(150));
    assert!(!admits());
    clock.advance(Duration::from_secs(300));
    assert!(admits());
}
