//! What an earlier release stored must open, whole.

use tokenweir::{Dimension, ManualClock, Options, SECOND, Service, Subjects, Usage, store};

const SAVED_AT: u64 = 1_798_879_243 * SECOND;
/// Bob's, which was settled.
const RESERVATION: &str = "AQADxWnHAvpaAAobq-nFmSsY9ucjUI0fuBj2569N2Aw4AAAAAAAAAGQAAAAAAAPQkC90ZWFtL2JvYgpvcGVuYWkKZ3B0LTRvCgoKCpjqRbIz1slcFaTWnPltQgQ";

#[tokio::test]
async fn format_1_opens_with_its_rules_counts_resets_and_settles() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("format-1.db");
    rusqlite::Connection::open(&file).unwrap().execute_batch(include_str!("format-1.sql")).unwrap();
    let store = store::open(&format!("sqlite://{}", file.display())).await.unwrap();
    let options = Options { clock: ManualClock::at(SAVED_AT).clock(), ..Options::default() };
    let service = Service::new(store, options).await.unwrap();
    service.start().await.unwrap();

    let rules: Vec<_> =
        service.rules().iter().map(|rule| format!("{} {rule}", rule.id())).collect();
    let expected = [
        "9da2a21a0ad9874a user path /interns denied",
        "1b041d41a96a92b0 user path /team per day",
        "3f0baa0cd05ebaaf user path /team per month",
        "0f6f1e60c0ecfcad provider OpenAI per day",
        "d7ca4457d9330ce0 model gpt-4o concurrent",
    ];
    assert_eq!(rules, expected);

    let lease = service.find_lease(RESERVATION).unwrap();
    service.settle_lease(&lease, Usage::tokens(100, 50)).await.unwrap();
    let used = |path| {
        let statuses = service.statuses_for(Subjects::user_path(path).provider("openai")).unwrap();
        statuses.iter().map(|status| status.used[Dimension::Requests]).collect::<Vec<_>>()
    };
    // The team's, the child's and the provider's. Bob was reset.
    assert_eq!(
        ["/team/alice", "/team/zoë", "/team/bob"].map(used),
        [[5, 3, 5], [5, 1, 5], [5, 0, 5]]
    );
    let team = service.status("3f0baa0cd05ebaaf".parse().unwrap()).unwrap();
    assert_eq!((team.used[Dimension::Tokens], team.used[Dimension::Cost]), (750, 1_250_000_000));
}
