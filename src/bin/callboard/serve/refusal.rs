//! Why a request was not served, as a status and `{error}`.

use std::fmt::Display;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use callboard::Error;
use schemars::JsonSchema;
use serde::Serialize;

/// Why a request was not served.
#[derive(Debug, Serialize, JsonSchema, thiserror::Error)]
#[error("{error}")]
pub struct Refusal {
    #[serde(skip)]
    status: StatusCode,
    error: String,
}

/// How a route writes a [`Refusal`].
#[derive(Clone, Copy)]
pub enum ErrorForm {
    Plain,
    OpenAi,
}

/// Why a request was not served, as OpenAI's API says it.
#[derive(Serialize, JsonSchema)]
pub struct OpenAiRefusal {
    error: OpenAiError,
}

#[derive(Serialize, JsonSchema)]
struct OpenAiError {
    message: String,
    #[serde(rename = "type")]
    kind: &'static str,
    /// Always `null`.
    param: (),
    code: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: StatusCode, error: impl Display) -> Self {
        Self { status, error: error.to_string() }
    }

    pub fn bad_request(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn forbidden(error: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn unfit(error: impl Display) -> Self {
        Self::new(StatusCode::UNPROCESSABLE_ENTITY, error)
    }

    pub fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub fn in_openai_form(self) -> OpenAiRefusal {
        let (kind, code) = match self.status {
            StatusCode::UNAUTHORIZED => ("invalid_request_error", Some("invalid_api_key")),
            StatusCode::NOT_FOUND => ("invalid_request_error", Some("model_not_found")),
            StatusCode::TOO_MANY_REQUESTS => ("rate_limit_error", Some("rate_limit_exceeded")),
            status if status.is_server_error() => ("server_error", None),
            _ => ("invalid_request_error", None),
        };
        OpenAiRefusal { error: OpenAiError { message: self.error, kind, param: (), code } }
    }

    pub fn response(self) -> HttpResponse {
        self.response_in(ErrorForm::Plain)
    }

    pub fn response_in(self, form: ErrorForm) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        match self.status {
            StatusCode::UNAUTHORIZED => {
                response.insert_header((header::WWW_AUTHENTICATE, "Bearer"))
            }
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                response.insert_header((header::RETRY_AFTER, "1"))
            }
            StatusCode::REQUEST_TIMEOUT => response.force_close(),
            _ => &mut response,
        };
        match form {
            ErrorForm::Plain => response.json(self),
            ErrorForm::OpenAi => response.json(self.in_openai_form()),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        if let Error::KeyReused(_) = error {
            return Self::unfit("this Idempotency-Key was used with another body");
        }
        let status = StatusCode::from_u16(error.http_status());
        Self::new(status.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR), error)
    }
}
