use crate::common::{ADMIN_TOKEN, Client, SERVICE_TOKEN, Server};

const FOR_SERVICES: [(&str, &str, u16); 12] = [
    ("POST", "/api/v1/acquire", 200),
    ("POST", "/api/v1/check", 200),
    ("POST", "/api/v1/record", 200),
    ("POST", "/api/v1/settle", 400),
    ("POST", "/api/v1/renew", 400),
    ("GET", "/api/v1/status", 200),
    ("GET", "/api/v1/rules", 200),
    ("GET", "/api/v1/rules/0123456789abcdef", 404),
    ("GET", "/api/v1/nothing", 404),
    ("POST", "/api/v1/rules/0123456789abcdef/more", 404),
    ("GET", "/api/v1/acquire", 405),
    ("POST", "/healthz", 405),
];
const FOR_ADMINS: [(&str, &str, u16); 4] = [
    ("PUT", "/api/v1/rules", 400),
    ("DELETE", "/api/v1/rules/0123456789abcdef", 404),
    ("POST", "/api/v1/rules/0123456789abcdef/reset", 404),
    ("POST", "/api/v1/reset", 200),
];

#[tokio::test]
async fn every_call_admits_only_the_tokens_that_it_should() {
    let server = Server::start("keys: [{ key: a-callers-key, user_path: /a }]");
    let longer = format!("{ADMIN_TOKEN}x");
    let strangers = [None, Some(""), Some("a-callers-key"), Some(&ADMIN_TOKEN[..8]), Some(&longer)];
    for token in strangers.into_iter().chain([Some(SERVICE_TOKEN), Some(ADMIN_TOKEN)]) {
        let client = Client::new(server.address, token);
        for call @ (method, path, status) in FOR_SERVICES.into_iter().chain(FOR_ADMINS) {
            let expected = match token {
                Some(SERVICE_TOKEN) if FOR_ADMINS.contains(&call) => 403,
                Some(SERVICE_TOKEN | ADMIN_TOKEN) => status,
                _ => 401,
            };
            let reply = client.send(method, path, "{}").await;
            assert_eq!(reply.status, expected, "{method} {path} with {token:?}");
            if expected != 200 {
                reply.error(expected);
            }
        }
        for path in ["/healthz", "/readyz"] {
            assert_eq!(client.send("GET", path, "").await.ok()["status"], "ok");
        }
    }
    assert!(!server.output().contains("token-for-tests"));
}

#[tokio::test]
async fn a_wrong_method_is_told_the_right_ones() {
    let server = Server::start("");
    let reply = server.admin.send("POST", "/api/v1/rules", "{}").await;
    assert_eq!(reply.header("allow"), Some("GET, PUT"));
}
