//! URLs that name no store, and URLs in logs.

use tokenweir::store::{StoreError, redact_url};

use crate::support::refusal;

#[tokio::test]
async fn a_wrong_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("", "expected memory"),
        ("limits.db", "sqlite://FILE"),
        ("sqlite://", "sqlite://FILE"),
        ("sqlite://:memory:", "use memory"),
        ("sqlite:///no/such.db?mode=rwc", "no options"),
        ("mysql://app:s3cr3t@127.0.0.1/db", "mysql://app:***@"),
        ("host=127.0.0.1 password=s3cr3t", "expected memory"),
        ("postgres://app:s3cr3t@127.0.0.1:port/db", "port"),
        ("postgres://app:s3cr3t@127.0.0.1/db?sslmode=on", "sslmode must be"),
        ("postgres://127.0.0.1/db?password=s3cr3t&colour=red", "colour"),
        ("postgres://127.0.0.1/db?sslmode=require&sslrootcert=system", "verify-full"),
        ("mongodb://app:s3cr3t@127.0.0.1:port/db", "port"),
        ("mongodb://app:s3cr3t/db", "port"),
        ("mongodb+srv://app:s3cr3t@127.0.0.1:1,127.0.0.1:2/db", "one host"),
        ("redis://:s3cr3t@127.0.0.1:port", "invalid port"),
        ("redis://:s3cr3t@127.0.0.1:65536/0", "invalid port"),
        ("redis://:s3cr3t@[::1/0", "IPv6"),
        ("redis://:s3cr3t@127.0.0.1/first", "database number"),
        ("redis://127.0.0.1?ssl=true&password=s3cr3t", "only Redis options"),
        ("redis://:s3cr3t@127.0.0.1:1,", "host"),
        ("redis://127.0.0.1/0?sentinel_password=s3cr3t", "need redis+sentinel://"),
        ("redis+sentinel://:s3cr3t@127.0.0.1", "primary's name"),
        ("redis+sentinel://127.0.0.1?sentinel_password=s3cr3t@s3cr3t", "name"),
        ("redis+sentinel://:s3cr3t@127.0.0.1,127.0.0.1:port/mymaster", "invalid port"),
        ("redis+sentinel://:s3cr3t@127.0.0.1/0/mymaster", "database number"),
        ("redis+sentinel://127.0.0.1/mymaster?sentinel_password=a&s3cr3t", "only Redis options"),
        ("redis-sentinel://s3cr3t@127.0.0.1#mymaster", "redis+sentinel://HOST"),
        ("redis+cluster://:s3cr3t@127.0.0.1", "redis://HOST for a cluster"),
    ] {
        let error = refusal(url).await;
        assert!(matches!(error, StoreError::InvalidUrl(_)), "{url}: {error}");
        let shown = format!("{error} {error:?}");
        assert!(shown.contains(cause) && !shown.contains("s3cr3t"), "{url}: {shown}");
    }
}

#[test]
fn redacting_hides_every_kind_of_password() {
    for (url, shown) in [
        ("memory", "memory"),
        ("sqlite:///a:b@c.db", "sqlite:///a:b@c.db"),
        ("postgres://app@db:5432/x?sslmode=require", "postgres://app@db:5432/x?sslmode=require"),
        ("postgres://app:p@ss/w?o#r:d@db/x", "postgres://app:***@db/x"),
        ("postgres://app:a@db/x?SslPassword=b&c", "postgres://app:***@db/x?SslPassword=***"),
        ("postgres://db:5432/x?password=a@b", "postgres://db:***"),
        ("postgres://app:a&pass=b@db", "postgres://app:***"),
        ("mongodb://app:é@a:1,b:2/x", "mongodb://app:***@a:1,b:2/x"),
        ("mongodb://a/?authMechanismProperties=K:v", "mongodb://a/?authMechanismProperties=***"),
        ("redis://:word@cache", "redis://:***@cache"),
        ("rediss://word@cache", "rediss://***@cache"),
        (
            "redis+sentinel://:a@b,c/d?sentinel_password=e",
            "redis+sentinel://:***@b,c/d?sentinel_password=***",
        ),
        ("host=db password = word", "host=db password =***"),
    ] {
        assert_eq!(redact_url(url), shown);
    }
}
