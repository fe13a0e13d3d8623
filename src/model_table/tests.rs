use serde_json::{Value, json};

use super::*;
use crate::timestamp::Timestamp;

fn at(time: &str) -> Timestamp {
    humantime::parse_rfc3339(time).unwrap().into()
}

fn table_with(prices: Value) -> Result<ModelTable, serde_json::Error> {
    let models = json!([{ "id": "m", "match": { "equals": "m" }, "prices": prices }]);
    let table = json!([{ "id": "own", "api_pattern": "http://models", "models": models }]);
    ModelTable::from_json(&table.to_string())
}

#[test]
fn every_bundled_seller_is_found_without_parsing_the_others() {
    let whole: Vec<Seller> = serde_json::from_str(BUNDLED).unwrap();
    assert!(whole.len() > 30);
    for seller in whole {
        let found = ModelTable::default().seller(&seller.id).map(|found| found.models.len());
        assert_eq!(found, Some(seller.models.len()), "{}", seller.id);
    }
}

#[test]
fn a_seller_is_known_by_its_address() {
    let table = ModelTable::default();
    for (url, seller) in [
        ("https://api.groq.com/openai/v1", Some("groq")),
        ("https://team.openai.azure.com/openai/v1", Some("azure")),
        ("https://generativelanguage.googleapis.com/v1beta/openai", Some("google")),
        ("https://gateway.example/https://api.groq.com", None),
        ("http://127.0.0.1:8000/v1", None),
    ] {
        assert_eq!(table.seller_at(url), seller, "{url}");
    }
}

#[test]
fn a_model_is_found_by_any_of_its_names() {
    let table = ModelTable::default();
    for (seller, model) in [
        ("anthropic", "claude-haiku-4-5-20251001"),
        ("openai", "GPT-5"),
        ("openai", "gpt-5-20250807"),
        ("openai", "gpt-6.2-sol-2026-11-17"),
        ("azure", "gpt-5"),
    ] {
        let entry = table.find(seller, model).unwrap();
        assert!(entry.context_window > entry.max_output_tokens, "{model}");
        assert!(entry.max_output_tokens.is_some(), "{model}");
    }
    assert!(table.find("openai", "m").is_none() && table.find("nobody", "gpt-5").is_none());
}

#[test]
fn a_price_follows_the_prompts_size_the_date_and_the_hour() {
    let tiered = json!({ "base": 2, "tiers": [{ "start": 100, "price": 4 }] });
    let night = json!({ "start_time": "22:00:00Z", "end_time": "02:00:00+00:00" });
    let table = table_with(json!([
        { "prices": { "input_mtok": 1 } },
        { "constraint": { "start_date": "2030-01-02" }, "prices": { "input_mtok": tiered } },
        { "constraint": night, "prices": { "input_mtok": 0.5 } },
    ]));
    let entry = table.unwrap().find("own", "m").unwrap();
    let input = |tokens, time| entry.rates(tokens, at(time)).unwrap().input;
    assert_eq!(input(101, "2030-01-01T12:00:00Z"), 1.0);
    assert_eq!(input(100, "2030-01-02T12:00:00Z"), 2.0);
    assert_eq!(input(101, "2030-01-02T02:00:00Z"), 4.0);
    assert_eq!(input(101, "2030-01-02T01:59:00Z"), 0.5);
}

#[test]
fn a_model_that_is_paid_for_in_another_unit_is_not_free() {
    let rates = |prices| table_with(prices).unwrap().find("own", "m")?.rates(1, Timestamp::EPOCH);
    assert_eq!(rates(json!({ "audio_hours": 5 })), None);
    assert_eq!(rates(json!({ "requests_kcount": 5 })).unwrap().fee, 0.005);
    assert_eq!(rates(json!({})), Some(ListedRates::default()));
    assert!(table_with(json!({ "input_mtok": -1 })).is_err());
}
