//! Every call of the API. Routing, access and the OpenAPI document are all read from this table.

use std::future::ready;

use futures_util::FutureExt;
use tokenweir::Rule;

use super::route::Route;
use super::{
    credits, decisions, insights, key_import, keys, monitoring, openapi, paging, people, resets,
    rules, settling, status, usage,
};
use crate::fronts::forward_auth;
use crate::fronts::json::StatusObject;
use crate::fronts::json::usage::{UsageQuery, UsageReport};
use crate::identity::keys::{KeyChanges, KeySpec};
use crate::identity::people::PersonRole::{Manager, Viewer};
use crate::identity::people::PersonSpec;
use crate::identity::tokens::Role::{Admin, Anyone, Metrics, Service};

/// It is searched from the top, so the calls that are made most often come first.
#[rustfmt::skip]
pub static ROUTES: &[Route] = &[
    Route::post("/api/v1/acquire", Service, |it| decisions::acquire(it.api, &it.body).boxed())
        .named("Acquire", "Admit a call, and hold its estimate")
        .body::<decisions::AcquireBody>()
        .answer::<decisions::Acquired>()
        .errors(&[429, 503]),
    Route::post("/api/v1/settle", Service, |it| settling::settle(it.api, &it.body).boxed())
        .named("Settle", "Charge what a call used, and free its hold")
        .body::<settling::Settlement>()
        .errors(&[404, 503]),
    Route::get("/api/v1/forward-auth", Service, |it| it.api.forward_auth.answer(it.head).boxed())
        .named("ForwardAuth", "Admit a request for nginx, Traefik or Caddy")
        .or_peers(|api, peer| api.forward_auth.trusts(peer))
        .query::<forward_auth::ForwardQuery>()
        // nginx announces the client's body and does not send it.
        .ignoring_body()
        .errors(&[429, 503]),
    Route::post("/api/v1/check", Service, |it| decisions::check(it.api, &it.body).boxed())
        .named("Check", "Answer as acquire would, and charge nothing")
        .body::<decisions::AcquireBody>()
        .answer::<decisions::Checked>()
        .errors(&[503]),
    Route::post("/api/v1/renew", Service, |it| settling::renew(it.api, &it.body).boxed())
        .named("Renew", "Extend a reservation")
        .body::<settling::Renewal>()
        .errors(&[404, 503]),
    Route::post("/api/v1/record", Service, |it| settling::record(it.api, &it.body).boxed())
        .named("Record", "Charge usage that had no reservation")
        .body::<settling::RecordBody>()
        .errors(&[503]),
    Route::get("/api/v1/status", Service, |it| status::list(it).boxed())
        .named("Status", "Show what is used and left")
        .or_people(Viewer)
        .query::<status::StatusQuery>()
        .answer::<status::StatusList>()
        .errors(&[503]),

    Route::get("/api/v1/rules", Service, |it| rules::list(it).boxed())
        .named("ListRules", "List the rules")
        .or_people(Viewer)
        .query::<paging::Query>()
        .answer::<rules::RuleList>(),
    Route::put("/api/v1/rules", Admin, |it| rules::put(it).boxed())
        .named("PutRules", "Create or edit rules, all of them or none")
        .or_people(Manager)
        .body::<rules::Written>()
        .max_body_bytes(64 << 20)
        .answer::<rules::RuleList>()
        .conditional()
        .errors(&[503]),
    Route::get("/api/v1/rules/{id}", Service, |it| rules::get(it).boxed())
        .named("GetRule", "Show a rule")
        .or_people(Viewer)
        .answer::<Rule>()
        .conditional()
        .errors(&[404, 503]),
    Route::patch("/api/v1/rules/{id}", Admin, |it| rules::patch(it).boxed())
        .named("PatchRule", "Change some fields of a rule, and keep the others")
        .or_people(Manager)
        .body::<rules::Patch>()
        .answer::<Rule>()
        .conditional()
        .errors(&[404, 503]),
    Route::delete("/api/v1/rules/{id}", Admin, |it| rules::delete(it).boxed())
        .named("DeleteRule", "Delete a manual rule")
        .or_people(Manager)
        .conditional()
        .errors(&[404, 409, 503]),
    Route::post("/api/v1/rules/{id}/reset", Admin, |it| resets::one_rule(it).boxed())
        .named("ResetRule", "Clear the counts of a rule, or of one child")
        .or_people(Manager)
        .optional_body::<resets::Reset>()
        .errors(&[404, 503]),
    Route::post("/api/v1/rules/{id}/credits", Admin, |it| credits::add(it).boxed())
        .named("AddCredit", "Add to a balance that is spent after the allowance, or take back")
        .or_people(Manager)
        .body::<credits::NewCredit>()
        .answer::<StatusObject>()
        .errors(&[404, 409, 503]),
    Route::post("/api/v1/reset", Admin, |it| resets::all_rules(it).boxed())
        .named("ResetAll", "Clear the counts of every rule")
        .errors(&[503]),

    Route::get("/api/v1/rules/{id}/children", Admin, |it| insights::children(it).boxed())
        .named("Children", "List a rule's children or callers, from the heaviest on or by name")
        .or_people(Viewer)
        .query::<insights::ChildQuery>()
        .answer::<insights::ChildList>()
        .errors(&[404, 409, 503]),
    Route::get("/api/v1/overview", Admin, |it| insights::overview(it.api).boxed())
        .named("Overview", "Show the cluster's traffic and instances")
        .answer::<insights::Overview>(),
    Route::get("/api/v1/overview/rules", Admin, |it| insights::rules(it).boxed())
        .named("RuleActivity", "Search and sort the rules, with their activity")
        .or_people(Viewer)
        .query::<insights::ActivityQuery>()
        .answer::<insights::ActivityList>(),
    Route::get("/api/v1/refusals", Admin, |it| insights::refusals(it).boxed())
        .named("Refusals", "List each caller's latest refusals")
        .or_people(Viewer)
        .query::<insights::SearchQuery>()
        .answer::<insights::RefusalList>(),
    Route::get("/api/v1/waiting", Admin, |it| insights::waiting(it.api, it.query).boxed())
        .named("Waiting", "List who waits for room on this instance")
        .query::<insights::SearchQuery>()
        .answer::<insights::WaitingList>(),

    Route::get("/api/v1/usage", Admin, |it| usage::report(it).boxed())
        .named("Usage", "Report who spent what")
        .or_people(Viewer)
        .query::<UsageQuery>()
        .answer::<UsageReport>()
        .errors(&[404, 503]),
    Route::get("/api/v1/alerts", Admin, |it| usage::alerts(it).boxed())
        .named("Alerts", "List the latest alerts")
        .or_people(Viewer)
        .query::<usage::AlertQuery>()
        .answer::<usage::AlertList>()
        .errors(&[503]),

    Route::get("/api/v1/keys", Admin, |it| keys::list(it).boxed())
        .named("ListKeys", "List or search the managed keys")
        .or_people(Manager)
        .query::<keys::KeyQuery>()
        .answer::<keys::KeyList>(),
    Route::post("/api/v1/keys", Admin, |it| keys::create(it).boxed())
        .named("CreateKey", "Create a key of the proxy")
        .or_people(Manager)
        .body::<KeySpec>()
        .answer::<keys::CreatedKey>()
        .errors(&[503]),
    Route::post("/api/v1/keys/import", Admin, |it| key_import::import(it).boxed())
        .named("ImportKeys", "Create a key for each row of a CSV file, all of them or none")
        .or_people(Manager)
        .csv_body()
        .max_body_bytes(8 << 20)
        .answer::<key_import::Imported>()
        .errors(&[503]),
    Route::post("/api/v1/keys/revoke", Admin, |it| keys::revoke_matching(it).boxed())
        .named("RevokeKeys", "Revoke a key by its value, or all keys at and below a path")
        .or_people(Manager)
        .body::<keys::Revocation>()
        .answer::<keys::Revoked>()
        .errors(&[503]),
    Route::patch("/api/v1/keys/{id}", Admin, |it| keys::patch(it).boxed())
        .named("PatchKey", "Change what a key stands for, and keep its secret")
        .or_people(Manager)
        .body::<KeyChanges>()
        .answer::<keys::KeyObject>()
        .errors(&[404, 503]),
    Route::delete("/api/v1/keys/{id}", Admin, |it| keys::revoke(it).boxed())
        .named("RevokeKey", "Revoke a key")
        .or_people(Manager)
        .errors(&[404, 503]),

    Route::get("/api/v1/me", Admin, |it| ready(people::me(it)).boxed())
        .named("Me", "Tell whose token this is")
        .or_people(Viewer)
        .answer::<people::Me>(),
    Route::get("/api/v1/tokens", Admin, |it| ready(people::list(it)).boxed())
        .named("ListTokens", "List the tokens of viewers and managers")
        .answer::<people::TokenList>(),
    Route::post("/api/v1/tokens", Admin, |it| people::create(it).boxed())
        .named("CreateToken", "Create a token for a viewer or a manager")
        .body::<PersonSpec>()
        .answer::<people::CreatedToken>()
        .errors(&[503]),
    Route::delete("/api/v1/tokens/{id}", Admin, |it| people::revoke(it).boxed())
        .named("RevokeToken", "Revoke a person's token")
        .errors(&[404, 503]),

    Route::get("/api/v1/openapi.json", Service, |_| ready(Ok(openapi::answer())).boxed())
        .named("OpenApi", "This document"),
    Route::get("/metrics", Metrics, |it| monitoring::scrape(it.api).boxed())
        .named("Metrics", "Metrics for Prometheus")
        .answer_text(),
    // Anyone may call a probe, so it waits for no body.
    Route::get("/healthz", Anyone, |_| ready(monitoring::liveness()).boxed())
        .named("Alive", "Tell that the process serves")
        .ignoring_query()
        .ignoring_body()
        .answer::<monitoring::Probe>(),
    Route::get("/readyz", Anyone, |it| ready(monitoring::readiness(it.api)).boxed())
        .named("Ready", "Tell whether it can decide")
        .ignoring_query()
        .ignoring_body()
        .answer::<monitoring::Probe>()
        .errors(&[503]),
];
