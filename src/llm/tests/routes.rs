use super::Provider::{Anthropic, Ollama, OpenAi, OpenAiCompatible};
use super::*;

fn url(provider: Provider, api: Option<Api>, base: Option<&str>) -> String {
    Route::new(provider, api, base, "m")
        .map_or_else(|error| error.to_string(), |(_, url)| url.into())
}

#[test]
fn each_provider_has_a_default() {
    assert_eq!(url(OpenAi, None, None), "https://api.openai.com/v1/responses");
    assert_eq!(url(OpenAi, Some(Api::Chat), None), "https://api.openai.com/v1/chat/completions");
    assert_eq!(url(Anthropic, None, None), "https://api.anthropic.com/v1/messages");
    assert_eq!(url(Ollama, None, None), "http://127.0.0.1:11434/api/chat");
}

#[test]
fn a_base_may_hold_any_part_of_the_path() {
    for (provider, base, expected) in [
        (OpenAi, "http://h", "http://h/v1/chat/completions"),
        (OpenAi, "http://h/v1//", "http://h/v1/chat/completions"),
        (OpenAi, "http://h/v1beta/openai", "http://h/v1beta/openai/chat/completions"),
        (OpenAi, "http://h/chat/completions", "http://h/chat/completions"),
        (OpenAi, "http://h/v1/responses", "http://h/v1/responses"),
        (OpenAi, "https://eu.api.openai.com/v1", "https://eu.api.openai.com/v1/responses"),
        (
            OpenAi,
            "https://r.openai.azure.com/",
            "https://r.openai.azure.com/openai/v1/chat/completions",
        ),
        (OpenAiCompatible, "http://h/d/x?v=1", "http://h/d/x/chat/completions?v=1"),
        (Anthropic, "http://h/v1/", "http://h/v1/messages"),
        (Anthropic, "http://h/gate", "http://h/gate/v1/messages"),
        (Anthropic, "http://h/v1/messages", "http://h/v1/messages"),
        (Ollama, "http://h/v1", "http://h/api/chat"),
        (Ollama, "https://h/api/", "https://h/api/chat"),
        (Ollama, "h", "http://h:11434/api/chat"),
        (Ollama, "h:80", "http://h/api/chat"),
        (OpenAi, "h:8000/v1", "baseUrl must start with http:// or https://"),
        (OpenAi, "ftp://h", "baseUrl must start with http:// or https://"),
        (OpenAi, "http://", "baseUrl is not a valid URL: empty host"),
    ] {
        assert_eq!(url(provider, None, Some(base)), expected, "{base}");
    }
}

#[test]
fn only_openai_has_a_choice_of_api() {
    assert!(url(Ollama, Some(Api::Responses), None).starts_with("provider ollama has no api"));
    assert!(url(Anthropic, Some(Api::Chat), None).starts_with("provider anthropic has no api"));
}

#[test]
fn a_default_key_serves_only_the_providers_own_origin() {
    let variable =
        |provider, base| Route::new(provider, None, base, "m").unwrap().0.default_key_variable();
    assert_eq!(variable(OpenAi, None), Some("OPENAI_API_KEY"));
    assert_eq!(
        variable(Anthropic, Some("https://api.anthropic.com/v1")),
        Some("ANTHROPIC_API_KEY")
    );
    assert_eq!(variable(Ollama, None), None);
    for base in
        ["http://api.openai.com", "https://api.openai.com.test", "https://api.anthropic.com"]
    {
        assert_eq!(variable(OpenAi, Some(base)), None, "{base}");
    }
}

#[test]
fn azures_older_form_takes_its_key_in_a_header_of_its_own() {
    let header = |base| Route::new(OpenAi, None, Some(base), "m").unwrap().0.key_header();
    assert_eq!(header("https://r.openai.azure.com/openai/v1"), ("authorization", "Bearer "));
    assert_eq!(header("https://r.openai.azure.com/openai/deployments/d"), ("api-key", ""));
}

#[test]
fn names_are_read_in_any_case_and_written_in_one() {
    assert_eq!("OpenAI-Compatible".parse::<Provider>().unwrap(), OpenAiCompatible);
    assert_eq!(json!([OpenAi, Api::Responses]), json!(["openai", "responses"]));
    assert_eq!(
        serde_json::from_value::<Api>(json!("v2")).unwrap_err().to_string(),
        "api must be one of chat, responses, got: v2"
    );
}
