use tokenweir_usage::Api::*;
use tokenweir_usage::Operation::*;
use tokenweir_usage::{Endpoint, OddPath};

#[test]
fn vendors_paths_are_classified() {
    #[rustfmt::skip]
    let calls = [
        ("POST", "/v1/chat/completions?x=/../", OpenAi, Chat, None),
        ("POST", "/chat/completions", OpenAi, Chat, None),
        ("POST", "/v1beta/openai/chat/completions", OpenAi, Chat, None),
        ("POST", "/openai/deployments/Mine/chat/completions?api-version=1", OpenAi, Chat, Some("Mine")),
        ("POST", "/openai/v1/responses", OpenAi, Responses, None),
        ("POST", "/v1/responses/compact", OpenAi, Compact, None),
        ("POST", "/v1/responses/input_tokens", OpenAi, CountTokens, None),
        ("GET", "/v1/responses", OpenAi, ResponsesSocket, None),
        ("POST", "/v1/audio/translations", OpenAi, Transcription, None),
        ("GET", "/v1/realtime?a=b&model=openai%2Fgpt-realtime", OpenAi, Realtime, Some("openai/gpt-realtime")),
        ("GET", "/v1/models/llama3:8b", OpenAi, ListModels, Some("llama3:8b")),
        ("POST", "/v1/messages?beta=true", Anthropic, Messages, None),
        ("POST", "/v1/messages/count_tokens", Anthropic, CountTokens, None),
        ("POST", "/v1/projects/p/locations/l/publishers/anthropic/models/c@1:streamRawPredict", Anthropic, Messages, Some("c@1")),
        ("POST", "/v1/models/g:generateContent", Gemini, Generate, Some("g")),
        ("POST", "/v1beta/models/google/g-2.5:streamGenerateContent?alt=sse", Gemini, StreamGenerate, Some("google/g-2.5")),
        ("POST", "/v1beta1/projects/p/locations/l/publishers/google/models/g:countTokens", Gemini, CountTokens, Some("g")),
        ("POST", "/v1beta/models/g:batchEmbedContents", Gemini, Embed, Some("g")),
        ("GET", "/v1beta/models", Gemini, ListModels, None),
        ("POST", "/v1/messages/batches", Anthropic, Unmeterable, None),
        ("POST", "/v1beta/models/g:generateContent:countTokens", Gemini, Unmeterable, None),
        ("POST", "/v1/files", OpenAi, Unmeterable, None),
        ("DELETE", "/v1/models/mine", OpenAi, Unmeterable, None),
        ("POST", "/v1beta/models/g:batchGenerateContent", Gemini, Unmeterable, None),
        ("GET", "/v1beta/models/g:generateContent", Gemini, Unmeterable, None),
        ("GET", "/v1/models/g:generateContent", OpenAi, Unmeterable, None),
    ];
    for (method, path, api, operation, model) in calls {
        let endpoint = Endpoint::classify(method, path).unwrap();
        assert_eq!(
            (endpoint.api, endpoint.operation, endpoint.model.as_deref()),
            (api, operation, model),
            "{path}"
        );
    }
}

#[test]
fn fetching_and_cancelling_name_the_response() {
    for (method, path, operation) in [
        ("GET", "/v1/responses/resp_A?stream=true", FetchResponse),
        ("POST", "/v1/responses/resp_A/cancel", CancelResponse),
    ] {
        let endpoint = Endpoint::classify(method, path).unwrap();
        assert_eq!(
            (endpoint.operation, endpoint.response_id.as_deref()),
            (operation, Some("resp_A"))
        );
    }
}

#[test]
fn odd_paths_are_never_classified() {
    for (path, error) in [
        ("/v1/files/../chat/completions", OddPath::Segment),
        ("/v1/./chat/completions", OddPath::Segment),
        ("/v1//chat/completions", OddPath::Segment),
        ("/v1/chat/completions/", OddPath::Segment),
        ("v1/chat/completions", OddPath::Segment),
        ("/v1/chat%2Fcompletions", OddPath::Character),
        ("/v1/files/%2e%2e/responses", OddPath::Character),
        ("/v1/chat/completions;x", OddPath::Character),
        ("/v1/files\\..\\responses", OddPath::Character),
        ("/v1beta/models/g:generateContent#:countTokens", OddPath::Character),
        ("/openai/deployments/o1%2Fchat/completions", OddPath::Character),
        ("/openai/deployments/o1%3F/completions", OddPath::Character),
        ("/openai/deployments/o1%252F/completions", OddPath::Character),
        ("/openai/deployments/a%2F..%2Fo1/completions", OddPath::Segment),
        ("/v1beta/models/g%3AgenerateContent:countTokens", OddPath::Character),
        (
            "/v1/projects/p%2F/locations/l/publishers/google/models/g:embedContent",
            OddPath::Character,
        ),
        ("/V1/Chat/Completions", OddPath::LetterCase),
        ("/v1beta/models/g:GenerateContent", OddPath::LetterCase),
    ] {
        assert_eq!(Endpoint::classify("POST", path), Err(error), "{path}");
    }
    assert_eq!(
        Endpoint::classify("GET", "/v1/realtime?model=a&%6Dodel=b"),
        Err(OddPath::RepeatedModel)
    );
}

#[test]
fn the_model_in_a_path_can_be_replaced() {
    for (method, path, model, expected) in [
        (
            "POST",
            "/v1beta/models/g/a:generateContent?key=k",
            "b",
            "/v1beta/models/b:generateContent?key=k",
        ),
        ("POST", "/openai/deployments/a/embeddings", "b?c", "/openai/deployments/b%3Fc/embeddings"),
        ("GET", "/v1/realtime?model=a&x=1", "b&c", "/v1/realtime?model=b%26c&x=1"),
        ("POST", "/openai/deployments/a/embeddings", "b/c", "/openai/deployments/b%2Fc/embeddings"),
        ("POST", "/v1/messages", "b", "/v1/messages"),
    ] {
        assert_eq!(
            Endpoint::classify(method, path).unwrap().path_with_model(path, model),
            expected
        );
    }
}
